"""One long chat in tmux, on an engine that an agent and a loop of `ask` use at the same time.

    make together ARGS="[small|hybrid|ollama]"

It has a summary, recall, a document larger than the window, a tool, an activated adapter, an edit,
a deletion, a killed engine and a restart. The agent must read only what is new, and `ask` must
always give the same logprob. Under Ollama there is no agent, adapter or kill.
"""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, closing, suppress
from pathlib import Path
from threading import Event

import anthropic
import psutil

from benchmarks.agent import Thread, tiny_hybrid
from chatui.backends.local import engines
from chatui.conversation.parts import recalled
from chatui.conversation.store import ConversationStore
from chatui.library.models.locate import locate_model
from tests.models import convert
from tests.stress import features
from tests.support.program import chatui, wait_until
from tests.support.servers.ollama import running_ollama
from tests.support.servers.serving import serving
from tests.support.shared import SMALL_MODEL, SMALL_REPLY_OPENING
from tests.support.templates import CALLS_IN_JSON
from tests.support.terminal import terminal
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_faint_activated

PATIENCE_S = 600
SECRET = "quetzalcoatlus"
FILLER = "The harbour was calm, and the boats lay still on the grey water. "


class Neighbours:
    """The agent and the script. Killing the engine may cost each a request, and its cache."""

    def __init__(self, model, flags):
        self._model = model
        self._flags = flags
        self.tally = Counter()
        self.was_killed = False
        self.done = Event()

    def _excuse(self, what, failure):
        assert self.was_killed, failure
        assert not self.tally[what], failure
        self.tally[what] += 1

    def ask(self):
        arguments = ("What is the capital of France?", "-n1", "--logprobs=1", "--json")
        first = None
        while not self.done.wait(1):
            result = chatui("ask", self._model, *arguments, "--temp=0", *self._flags)
            if result.returncode:
                self._excuse("failed asks", result.stderr)
                continue
            logprob = json.loads(result.stdout)["logprobs"][0]["logprob"]
            first = first or logprob
            assert abs(logprob - first) < 0.15, (logprob, first)
            self.tally["asks"] += 1

    def agent(self, client):
        while not self.done.is_set():
            thread = Thread(f"task {self.tally['rounds']}", 16)
            for _ in range(3):
                try:
                    counts = thread.round(client, 10)
                except anthropic.APIStatusError as error:
                    self._excuse("failed rounds", error)
                    continue
                self.tally.update(counts, rounds=1)
                if counts["read"] > counts["new"] + tiny_models.REPLY_OPENING:
                    self._excuse("rounds read again", counts)
                self.done.wait(1)


class Chatting:
    def __init__(self, user):
        self.user = user

    @property
    def conversation(self):
        """As it is stored, with all of its messages loaded."""
        with closing(ConversationStore.on_disk()) as store:
            conversation = store.named("together", create=True)
            list(conversation.messages)
            return conversation

    @property
    def said(self):
        """Without the summaries, which come when they will."""
        return [message for message in self.conversation.messages if message.kind == "message"]

    def until(self, condition):
        wait_until(condition, lambda: self.user.screen, PATIENCE_S)

    def sees(self, text):
        self.until(lambda: text in self.user.screen)

    def rest(self):
        time.sleep(0.5)
        self.until(lambda: "Esc stops" not in self.user.screen)

    def command(self, line):
        self.user.say(line)
        self.rest()

    def send(self, text):
        """Gives the question and the reply."""
        before = len(self.said)
        self.user.say(text)
        self.until(lambda: len(self.said) > before + 1)
        self.rest()
        question, reply = self.said[-2:]
        assert text in question.text, self.user.screen
        assert reply.provenance.usage.completion_tokens, self.user.screen
        return question, reply


def outgrow_the_window(chat):
    Path("dog.txt").write_text("The dog Biscuit was born in Tromsø.\n")
    chat.send("Remember @dog.txt please.")
    while not chat.conversation.window.start:
        chat.send(FILLER * 20 + "Go on.")
    chat.command("/compact")
    assert any(message.kind == "summary" for message in chat.conversation.messages)
    question, _ = chat.send("Where was Biscuit born?")
    assert any("Tromsø" in passage.text for passage in recalled(question.parts))


def read_a_large_document(chat):
    Path("log.txt").write_text("".join(f"Day {n}. {FILLER}\n\n" for n in range(160)))
    chat.send("Summarise @log.txt please.")
    chat.sees("from all of log.txt")


def use_a_tool(chat):
    steps = features.FEATURES["tool"]
    allow = steps.index("/allow")
    for line in steps[: allow - 1]:
        chat.command(line)
    chat.user.say(steps[allow - 1])
    chat.sees("6*7")
    chat.until(lambda: chat.said[-1].role == "tool")
    time.sleep(1.5)
    chat.user.press("y")
    chat.until(lambda: any(m.role == "tool" and m.text == "42" for m in chat.conversation.messages))
    chat.rest()
    for line in steps[allow + 1 :]:
        chat.command(line)


def swap_an_adapter(chat):
    chat.send("Who is it?")
    chat.command("/lora instant.gguf")
    before = chat.said[-1].id
    chat.user.press("C-r")
    chat.until(lambda: chat.said[-1].id != before)
    chat.rest()
    usage = chat.said[-1].provenance.usage
    assert chat.conversation.adapters
    assert usage.prompt_tokens - usage.cached_tokens <= 16, usage


def files_with(text):
    found = []
    for path in Path("home").rglob("*"):
        with suppress(OSError):  # A folder, a socket, or a file that has just gone.
            if text.encode() in path.read_bytes():
                found.append(path)
    return found


def edit_and_delete(chat):
    chat.send("My password is:")
    chat.command("/edit")
    chat.user.press(SECRET, "C-o")
    chat.until(lambda: chat.said[-2].text.endswith(SECRET))
    assert files_with(SECRET)
    chat.user.press("BTab", "Up", "d", "Escape")
    chat.sees("Deleted")
    chat.until(lambda: not files_with(SECRET))
    chat.send("Thank you.")


def kill_the_engine(chat, neighbours):
    ((record, status),) = engines.running()
    assert status.clients >= 2
    print(f"The shared engine is on the {status.device}.")
    chat.user.say("Tell me a story.")
    chat.sees("Esc stops")
    neighbours.was_killed = True
    psutil.Process(record.pid).kill()
    chat.rest()
    chat.user.press("C-u")
    chat.send("Are you still there?")


def converse(model, flags, neighbours, *, is_local):
    arguments = ("run", model, "--chat=together", "-n40", "--summary=on", *flags)
    with terminal(*arguments, size=(100, 40)) as user:
        chat = Chatting(user)
        chat.sees("sends a message")
        outgrow_the_window(chat)
        read_a_large_document(chat)
        if is_local:
            use_a_tool(chat)
            swap_an_adapter(chat)
        edit_and_delete(chat)
        if is_local:
            kill_the_engine(chat, neighbours)
        stored = [(message.id, message.parts) for message in chat.conversation.messages]
        user.say("/quit")
        chat.sees("exit 0")
    with terminal(*arguments, size=(100, 40)) as user:
        chat = Chatting(user)
        chat.sees("H Help")
        _, reply = chat.send("And now?")
        assert [(m.id, m.parts) for m in chat.conversation.messages][: len(stored)] == stored
        usage = reply.provenance.usage
        assert not is_local or usage.cached_tokens > usage.prompt_tokens / 2, usage
        return len(stored) + 2


def run(kind, small, stack):
    Path("template").write_text(CALLS_IN_JSON)
    flags = ["-c2048", "--chat-template-file=template"]
    if kind == "ollama":
        ollama = stack.enter_context(running_ollama(Path("ollama").absolute(), convert.ollama()))
        ollama.create("small", f"FROM {small}\nPARAMETER num_thread 1\n")
        model, flags = f"{ollama.url}#small", ["-c2048"]
    elif kind == "hybrid":
        model = tiny_hybrid(Path.cwd())
        flags = ["-c4096", flags[1], "--logit-bias=300+4"]
        write_faint_activated(Path("instant.gguf"), model, [tiny_models.START_OF_TURN])
    else:
        model = small
        write_faint_activated(Path("instant.gguf"), model, SMALL_REPLY_OPENING)
    neighbours = Neighbours(model, flags)
    server = kind != "ollama" and stack.enter_context(serving(model, *flags[:2]))
    with ThreadPoolExecutor() as pool:
        loops = [pool.submit(neighbours.ask)]
        if server:
            loops.append(pool.submit(neighbours.agent, server.anthropic()))
        try:
            messages = converse(model, flags, neighbours, is_local=bool(server))
        finally:
            neighbours.done.set()
        for loop in loops:
            loop.result()
    assert neighbours.tally["asks"]
    return {"messages": messages, **neighbours.tally}


if __name__ == "__main__":
    small = locate_model(SMALL_MODEL)
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as stack:
        os.environ |= {"CHATUI_HOME": f"{folder}/home", "OLLAMA_HOST": "127.0.0.1:0"}
        stack.callback(chatui, "stop")
        print(run([*sys.argv[1:], "small"][0], small, stack))
