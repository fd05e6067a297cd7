"""The thread count follows the machine. Step times here come from a model of one, not a clock."""

from pathlib import Path

import pytest

from chatui.engine.native.context import Context
from chatui.engine.threads import ThreadCount, thread_counts
from tests.support.chats import chat_on
from tests.support.rig import Rig, chatter
from tests.support.scripted import Scripted


class Machine:
    """A step takes 0.2 s on one core. With more threads than free cores it takes a second."""

    def __init__(self, cores, *, fixed=False):
        self.threads, self.now = ThreadCount(cores, fixed=fixed), 0.0

    def run(self, steps, free):
        """The counts that were used, and the share of the best rate."""
        counts, began = [], self.now
        for _ in range(steps):
            counts.append(count := self.threads.count)
            seconds = 0.2 / count if count <= free else 1.0
            self.now += seconds
            self.threads.record("step", seconds, seconds * min(count, free * 0.9), self.now)
        return counts, steps * 0.2 / free / (self.now - began)


@pytest.mark.parametrize("cores", [2, 8, 16])
def test_threads_are_given_up_within_a_few_steps_and_taken_back(cores):
    machine = Machine(cores)
    assert set(machine.run(200, cores)[0]) == {cores}
    counts, share = machine.run(5000, cores // 2)
    assert (counts[:3], share > 0.9) == ([cores, cores, cores // 2], True)
    assert machine.run(5000, cores)[0][-1000:] == [cores] * 1000


def test_contention_that_was_there_from_the_start_is_noticed():
    assert Machine(8).run(8, 4)[0][2:6] == [4] * 4


def test_a_fixed_count_never_changes():
    assert set(Machine(8, fixed=True).run(50, 4)[0]) == {8}


def test_steps_of_another_kind_are_not_taken_for_contention():
    threads = ThreadCount(8, fixed=False)
    for now, (kind, seconds) in enumerate([("one", 0.01)] * 9 + [("many", 1.0)] * 9):
        threads.record(kind, seconds, seconds * 8, now)
        assert threads.count == 8


@pytest.mark.parametrize(
    ("flags", "after"), [({}, [2, 2]), ({"threads": 4}, [4, 4]), ({"threads_batch": 4}, [2, 4])]
)
def test_only_a_flag_fixes_the_count(flags, after):
    chat = chat_on(backend := Scripted(), flags=flags)
    chat.settings.shared.config.change((), {"threads": 4})
    chat.models.use(Path("a.gguf"))
    phases = thread_counts(backend.loads[0], 4)
    for threads in phases:
        for now in range(2):
            threads.record("step", 1.0, 0.5, now)
    assert [threads.count for threads in phases] == after


def test_prefill_and_decode_each_run_with_their_own_count(tiny, monkeypatch):
    rig, used = Rig(tiny(), threads=1, threads_batch=2), []
    monkeypatch.setattr(Context, "use_threads", lambda _, count: used.append(count))
    rig.say(chatter(rig, 4), "Hi")
    assert used == [2, 1, 1, 1]
