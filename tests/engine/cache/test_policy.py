"""The pure decisions, without a model."""

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chatui.engine.batching import prefill_budget, share_batch
from chatui.engine.cache.plan import CachedSequence, CachePlan, CacheTarget, plan
from chatui.engine.cache.shift import find_shift
from chatui.engine.native.memory import MemoryTraits
from chatui.engine.tokens import Span
from chatui.hardware.cpus import logical_cpus, usable_cores
from chatui.hardware.fitting import full_window
from chatui.protocol.window import exchanges_to_drop
from chatui.settings import Loading

TEN = list(range(10))
RECURRENT = MemoryTraits("gap", recurrent=True)


def test_the_last_token_is_always_decoded():
    assert plan(CachedSequence(TEN, 10), CacheTarget(TEN), MemoryTraits()) == CachePlan(9)


def test_recurrent_memory_goes_back_only_to_a_checkpoint():
    held = CachedSequence(TEN, 10, checkpoints=[2, 5, 9])
    assert plan(held, CacheTarget([*TEN[:7], 99, 99]), RECURRENT) == CachePlan(5, rollback=True)
    assert plan(held, CacheTarget([0, 99]), RECURRENT) == CachePlan(0)
    assert plan(held, CacheTarget([*TEN, 99]), RECURRENT) == CachePlan(10)


def test_a_sliding_window_is_cut_only_where_its_cells_are_all_there():
    held, memory = CachedSequence(TEN, 10, first_position=4), MemoryTraits(sliding_window=4)
    assert plan(held, CacheTarget([*TEN[:8], 99]), memory).reused == 8
    assert plan(held, CacheTarget([*TEN[:7], 99]), memory).reused == 0


def test_an_edit_is_never_shifted_out():
    assert plan(
        CachedSequence(TEN, 10), CacheTarget([0, 1, *TEN[5:], 99]), MemoryTraits()
    ) == CachePlan(2)


def test_a_shift_can_take_out_several_spans():
    after = [0, 3, 4, 8, 9, 99]
    shift = find_shift([*TEN, 99], after, stretches=[3])
    result = plan(CachedSequence(TEN, 10), CacheTarget(after, shift), MemoryTraits())
    assert result == CachePlan(10, removals=(Span(1, 3), Span(5, 8)))


@pytest.mark.parametrize(("max_skipped", "reused"), [(7, 8), (6, 1)])
def test_a_gap_is_left_only_while_the_positions_last(max_skipped, reused):
    held = CachedSequence(TEN, 10, positions=[0, *range(6, 15)], inexact_from=1)
    stages = [[*TEN, 99], [0, *TEN[3:], 99]]
    target = CacheTarget(stages[-1], find_shift(*stages), max_skipped=max_skipped)
    assert plan(held, target, MemoryTraits("gap")).reused == reused


def test_the_first_token_is_never_shifted_out():
    assert find_shift(TEN, TEN[3:]) is None


def test_the_cell_before_a_note_stands_in_for_the_line_break_that_joins_it_on():
    before = [*range(30), 99]
    after = [0, 1, 2, 50, *range(10, 15), 50, *range(20, 30), 99]
    shift = find_shift(before, after, stretches=[3, 9, 10])
    assert shift.removals == (Span(3, 9), Span(16, 20))


def test_a_note_never_keeps_the_cells_of_another_that_begins_alike():
    three, four = [50, 1, 2, 3, 9], [50, 1, 2, 4, 9]
    shift = find_shift([0, *three, *four, 60, 61], [0, *four, 60, 61], stretches=[1, 6])
    assert shift.removals == (Span(1, 6),)


def test_a_pictures_cell_never_stands_in():
    assert find_shift([0, 1, -5, -5, *TEN[4:]], [0, 1, 50, *TEN[4:]], stretches=[2, 9]) is None


@given(st.data(), st.booleans(), st.integers(0, 4))
def test_a_plan_always_leaves_a_proper_prefix_of_the_goal(data, recurrent, sliding):
    tokens = st.lists(st.integers(0, 2), min_size=1, max_size=20)
    before = data.draw(tokens)
    stages = [before]
    for _ in range(data.draw(st.integers(0, 2))):
        start, end = sorted(data.draw(st.integers(0, len(stages[-1]) - 1)) for _ in range(2))
        stages.append(stages[-1][:start] + stages[-1][end:])
    cached = before[: data.draw(st.integers(0, len(before)))] + data.draw(tokens)[1:]
    held = CachedSequence(
        cached, data.draw(st.integers(0, len(cached))), 0, range(1, len(cached), 3)
    )

    stretches = sorted(data.draw(st.sets(st.integers(0, 20), max_size=3)))

    result = plan(
        held,
        CacheTarget(stages[-1], find_shift(before, stages[-1], stretches), max_skipped=9),
        MemoryTraits("gap" if recurrent else "shift", recurrent, sliding),
    )
    left = [
        t
        for at, t in enumerate(cached[: result.keep])
        if not any(a <= at < b for a, b in result.removals)
    ]
    assert len(left) == result.reused
    assert stretches or left == stages[-1][: result.reused], "only a joint has a stand-in"
    assert result.reused < len(stages[-1])
    assert result.keep <= held.trusted


@pytest.mark.parametrize(
    ("exchanges", "fixed", "dropped"),
    [
        ([100] * 10, 50, 3),
        ([400, 400], 300, 1),
        ([100, 800], 100, 1),
        ([100, 900], 100, 2),
        ([], 2000, 0),
    ],
)
def test_a_quarter_of_the_window_is_freed_but_the_latest_exchange_stays_if_it_fits(
    exchanges, fixed, dropped
):
    assert exchanges_to_drop(1000, len(exchanges), lambda n: fixed + sum(exchanges[n:])) == dropped


def test_streaming_replies_are_never_crowded_out_of_a_batch():
    assert share_batch([500, 1, 40, 1], 128) == [128, 1, 0, 1]


def test_a_read_that_cannot_be_aborted_is_cut_by_time():
    assert prefill_budget(512, 250, all_on_gpu=True, streaming=False) == 256
    assert prefill_budget(512, 100, all_on_gpu=False, streaming=True) == 15
    assert prefill_budget(128, 100, all_on_gpu=False, streaming=False) == 128


@pytest.mark.parametrize(("fixed_s", "rate"), [(0.1, 250), (0.2, 250), (0.02, 4000), (0.5, 20)])
def test_a_gpus_step_does_not_shrink_itself(fixed_s, rate):
    def achieved(tokens):
        return tokens / (fixed_s + tokens / rate)

    step = 2
    for _ in range(20):
        step = prefill_budget(512, achieved(step), all_on_gpu=True, streaming=False)
    assert achieved(step) > 0.75 * achieved(512)


@pytest.mark.parametrize(
    ("requested", "trained", "window"),
    [(-1, 262_144, 16_384), (-1, 8192, 8192), (0, 262_144, 262_144), (500, 8192, 500)],
)
def test_the_default_window_is_the_models_own_up_to_a_cap(requested, trained, window):
    assert full_window(Loading(ctx_size=requested), trained) == window


@pytest.mark.parametrize(
    ("allowed", "files", "cores"),
    [
        (range(16), {}, 8),
        ([0, 1, 2], {}, 3),
        (
            [0, 8],
            {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": "0,8" for n in (0, 8)},
            1,
        ),
        (range(16), {"sys/devices/cpu_core/cpus": "0-3,6"}, 5),
        ([8, 9], {"sys/devices/cpu_core/cpus": "0-3"}, 2),
        (range(16), {"sys/fs/cgroup/cpu.max": "250000 100000"}, 2),
        (range(16), {"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        (range(16), {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "50000 100000"}, 1),
        (
            range(16),
            {
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "400000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            4,
        ),
    ],
)
def test_threads_follow_the_usable_physical_cores(tmp_path, monkeypatch, allowed, files, cores):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 8)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: allowed, raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


def test_a_cpu_is_spare_only_within_the_affinity_and_the_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(8), raising=False)
    assert logical_cpus(tmp_path) == 8
    (tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/cpu.max").write_text("400000 100000")
    assert logical_cpus(tmp_path) <= 4
