"""Kills the app, a script or the engine that they share at seeded random moments.

    make kills ARGS="[COUNT] [SEED]"

The screen is the witness: a message that it showed as sent must be stored, and so must the reply
as it stood a second before the kill. A client's death must leave the other's reply whole, and the
engine running. Every third kill comes in the middle of another feature.
"""

import itertools
import os
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

import psutil

from chatui.backends.local import engines
from chatui.conversation.database.connection import default_path
from chatui.conversation.parts import from_text, words
from chatui.conversation.store import ConversationStore
from chatui.library.models.locate import locate_model
from tests.stress import features
from tests.support.program import CHATUI, chatui, has_ended, wait_until
from tests.support.shared import SMALL_MODEL
from tests.support.terminal import terminal

ENDLESS = ("-c", "512", "--logit-bias", "2-inf", "--logit-bias", "0-inf")
FLAGS = ("--chat", "kills", "-n", "200", *ENDLESS)


@dataclass
class Tally:
    kills: int = 0
    of_the_worker: int = 0
    of_a_script: int = 0
    in_a_reply: int = 0
    replies_compared: int = 0
    in_a_feature: int = 0


def words_of(text):
    return re.findall(r"[A-Za-z]{3,}", text)


def shown_reply(screen, question):
    """The words under the byline that follows the question, but for the last, which may be half."""
    reply = re.match(rf".*You\n +{re.escape(question)}\s+SmolLM[^\n]*\n(.*?)╭", screen, re.DOTALL)
    rows = reply[1].splitlines()[:-1] if reply else []  # The last says what chatui is doing.
    said = [row for row in rows if not row.lstrip().startswith(("▌", "…", "┄"))]
    return words_of(" ".join(said).replace(" copy ", " "))[:-1]


def clients_by_engine():
    return {record.pid: status.clients for record, status in engines.running()}


@contextmanager
def script_beside(model, question):
    """Its reply must be stored if it lives, and what was stored before it in any case."""
    before = stored_messages("script")
    command = [CHATUI, "ask", str(model), question, "--chat", "script", "-n", "60", *ENDLESS]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as script:
        yield script
        printed, _ = script.communicate(timeout=120)
    after = stored_messages("script")
    assert before.items() <= after.items()
    if script.returncode >= 0 and printed.strip():
        assert printed.strip() in [words(parts).strip() for parts in after.values()]


def kill_once(model, question, chance, tally):
    """Returns the reply's words as they stood a second before the kill."""
    with (
        terminal("run", model, *FLAGS, size=(100, 90)) as user,
        script_beside(model, question) as script,
    ):
        user.sees("H Help" if chance.random() < 0.2 else "CPU")
        (app,) = psutil.Process(int(user.tmux("display", "-p", "#{pane_pid}"))).children()
        (pid,) = wait_until(lambda: [pid for pid, count in clients_by_engine().items() if count])
        worker = psutil.Process(pid)
        user.say(question)
        wait_until(lambda: re.search(rf"You\n +{question}", user.screen), lambda: user.screen)

        views, end = [], time.monotonic() + chance.uniform(0, 4)
        while time.monotonic() < end:
            # A capture can catch half of a frame, with old rows below new ones.
            if (screen := user.screen) == user.screen:
                views.append((shown_reply(screen, question), time.monotonic()))
            time.sleep(0.1)
        victim = chance.choice([worker, app, app if script.poll() is not None else script])
        tally.in_a_reply += "Esc stops" in user.screen
        killed_at = time.monotonic()
        victim.kill()
        tally.kills += 1
        if victim is worker:
            tally.of_the_worker += 1
        tally.of_a_script += victim is script
        if victim is not app:
            wait_until(lambda: "Esc stops" not in user.screen)
            assert victim is worker or "The engine" not in user.screen
            user.press("C-q")
        user.sees("exit ")
    assert victim is not app or script.returncode == 0
    assert has_ended(worker) == (victim is worker)
    wait_until(lambda: not any(clients_by_engine().values()))
    return next((shown for shown, at in views[::-1] if at < killed_at - 1), [])


def stored_messages(name):
    """Of every branch, by id, from a database that has proved sound."""
    with closing(sqlite3.connect(default_path())) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        database.execute("INSERT INTO search (search) VALUES ('integrity-check')")
    with closing(ConversationStore.on_disk()) as store:
        return {m.id: m.parts for m in store.named(name, create=True).messages.everything()}


def kill_in_a_feature(model, steps, chance, tally):
    """What was stored before must be unchanged, and the conversation must go on."""
    flags = ("--chat=features", *features.ARGUMENTS)
    assert not chatui("ask", model, "Hello.", *flags).returncode
    before, count = stored_messages("features"), chance.randint(1, len(steps))
    with terminal("run", model, *flags, size=(100, 40)) as user:
        user.sees("CPU")
        (app,) = psutil.Process(int(user.tmux("display", "-p", "#{pane_pid}"))).children()
        for step in steps[:count]:
            wait_until(lambda: not re.search("Reading|Writing…", user.screen), lambda: user.screen)
            user.say(step) if isinstance(step, str) else user.press(*features.for_tmux(step))
            time.sleep(chance.uniform(0, 0.4))
        children = app.children()
        app.kill()
        wait_until(lambda: all(has_ended(c) or c.pid in clients_by_engine() for c in children))
        wait_until(lambda: not any(clients_by_engine().values()))
    tally.kills += 1
    tally.in_a_feature += 1
    assert before.items() <= stored_messages("features").items()
    assert not chatui("ask", model, "Still there?", *flags).returncode


def kill_in_a_story(model, sent, chance, tally):
    shown = kill_once(model, sent[-1], chance, tally)
    stored_messages("kills")
    with closing(ConversationStore.on_disk()) as store:
        conversation = store.named("kills")
        if conversation.draft == from_text(sent[-1]):  # The worker died first, and it came back.
            sent.pop()
            conversation.set_draft(from_text(""))
            conversation.save()
        messages = list(conversation.messages)
    assert [message.text for message in messages if message.role == "user"] == sent
    if shown:
        kept = "".join(words_of(messages[-1].text))
        assert "".join(shown[-3:]) in kept, (shown, messages[-1].text)
        tally.replies_compared += 1


def run(model, count, seed):
    chance, tally, sent = random.Random(seed), Tally(), []
    ConversationStore.on_disk().close()
    steps = itertools.cycle(features.FEATURES.values())
    with features.prepared() as able:
        for number in range(count):
            if number % 3 == 2:
                kill_in_a_feature(able, next(steps), chance, tally)
            else:
                sent.append(f"Tell story number {number}.")
                kill_in_a_story(model, sent, chance, tally)
    return tally


if __name__ == "__main__":
    count, seed = map(int, [*sys.argv[1:], *("200", "0")[len(sys.argv) - 1 :]])
    path = locate_model(SMALL_MODEL)
    with tempfile.TemporaryDirectory() as home:
        os.environ["CHATUI_HOME"] = home
        print(run(path, count, seed), "and nothing was lost")
