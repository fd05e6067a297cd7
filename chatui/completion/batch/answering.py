"""Many prompts from a JSON Lines file, answered together and written in their order."""

import asyncio
import difflib
import json
import re
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec.structs import asdict, replace

from chatui.backends import outcome
from chatui.chat.chat import Chat
from chatui.completion.batch.files import Row
from chatui.completion.request import Completion, call_json, request_for, take_tools
from chatui.conversation.message import new_id
from chatui.errors import ChatuiError, EngineUnavailable, UsageError
from chatui.files.fingerprints import Weights, digest
from chatui.files.lines import NumberedLine
from chatui.files.text import valid_unicode
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Adapter, Turn
from chatui.protocol.messages import NO_LOSS, Constraint, Finished, Generate, Score, Scored
from chatui.protocol.reasoning import ReasoningSplitter
from chatui.protocol.tools import decode_tools
from chatui.settings import (
    PER_REQUEST,
    AnswerFormat,
    ChatOptions,
    Decoding,
    Reasoning,
    Sampling,
    changed,
    schema,
)
from chatui.settings.schema import settings
from chatui.transfer.message_list import parse_turns

_OWN_KEYS = ("id", "prompt", "messages", "system", "tools", "tool_choice", "expected")
_LIKE_A_SETTING = 0.82
"""`temprature` and `topk` are this near to one, and `topic` and `speed_up` are not."""
_AHEAD = 8
"""Lines that may be under way for each sequence, so that one long reply doesn't idle the rest."""


async def setup_digests(chat: Chat) -> tuple[str, ...]:
    """Of all but a line that decides its answer, so that no file mixes two set-ups.

    Rows get the first. The others are what earlier releases wrote for the same set-up: 0.2.0
    counted two options that a batch doesn't use, and 0.1.0 knew models and adapters by name.
    """
    conversation = chat.conversation
    model = chat.model
    get = chat.settings.get
    adapters = await chat.adapters.refresh()
    given = changed(get(Sampling), get(Reasoning), get(AnswerFormat), get(Decoding))
    options = changed(get(ChatOptions))
    earlier = given | {n: options[n] for n in ("read_ahead", "quick_swap") if n in options}
    are_files = model.can(Capability.ADAPTER_FILES)
    by_content = [
        (Weights(Path(a.path)).digest() if are_files else a.path, a.scale, a.layers)
        for a in adapters
    ]
    by_name = [(a.name, a.scale) for a in conversation.adapters]
    tools = chat.app.toolbox.flags.declared
    constraint = Constraint.of(get(AnswerFormat))
    texts = list(filter(None, [model.template, constraint and constraint.source]))
    identity = model.identity()
    return (
        digest(identity, conversation.system, by_content, given, *tools, *texts),
        digest(identity, conversation.system, by_content, earlier, *tools, *texts),
        digest(model.name, conversation.system, by_name, earlier, *tools),
    )


async def check_settings(chat: Chat) -> None:
    """Refuse a faulty schema, grammar or template option now, by asking for an empty reply."""
    request = request_for([Turn("", "user", "")], chat.settings.values() | {"max_tokens": 0})
    options = request.dialogue.options
    if (request.constraint or options.effort or options.kwargs) and chat.model.can(
        Capability.TOKENIZE
    ):
        await outcome(chat.model.backend, request, Finished)


async def run(
    chat: Chat, lines: list[NumberedLine], setup: str, write: Callable[[Row], None]
) -> None:
    """`chat` has the set-up that every line starts from."""
    model = chat.model
    adapters = await chat.adapters.refresh()
    writer = {
        "model": (await model.load()).name,
        "adapters": [adapter.as_json() for adapter in chat.conversation.adapters],
    }
    parallel = model.loading().parallel
    turns = asyncio.Semaphore(parallel)
    scoring = asyncio.Lock()

    async def answer(line: NumberedLine) -> Row:
        row = line.stamp(setup) | writer
        reply = Completion()
        try:
            document = _parse(line)
            row |= {"id": document["id"]} if "id" in document else {}
            if line.unit == "row":
                document = {column: _typed(column, cell) for column, cell in document.items()}
            document = _with_expected(document)
            request, extra = _request(document, chat, adapters)
            row |= {"extra": extra} if extra else {}
            async with turns:
                async with aclosing(model.backend.request(request)) as events:
                    async for event in events:
                        reply.take(event)
                        chat.events.emit(event)
                if (expected := document.get("expected")) is not None:
                    text = expected if isinstance(expected, str) else json.dumps(expected)
                    async with scoring:  # A decode has room for the logits of one.
                        loss = await _loss(chat, request, valid_unicode(text), reply)
                    row |= {"expected": text, "expected_loss": loss}
        except EngineUnavailable:
            raise  # The line is not at fault, and is tried again on resuming.
        except ChatuiError as error:
            return row | {"error": f"{error.cause} {error.hint}".strip()}
        end = reply.finished
        row |= {"text": reply.text, "reasoning": reply.reasoning, "finish_reason": end.reason}
        return (
            row
            | asdict(end.usage)
            | {"seed": end.seed, "tool_calls": list(map(call_json, end.calls))}
        )

    waiting = deque(lines)
    running = deque[asyncio.Task[Row]]()
    try:
        while waiting or running:
            while waiting and len(running) < parallel * _AHEAD:
                running.append(asyncio.create_task(answer(waiting.popleft())))
            row = await running[0]
            running.popleft()
            write(row)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _loss(chat: Chat, request: Generate, expected: str, reply: Completion) -> float | None:
    """The mean negative log-likelihood of its tokens with thinking off, if the model can tell."""
    if not chat.model.can(Capability.SCORE):
        return None
    dialogue = request.dialogue
    (splitter := ReasoningSplitter("")).feed(expected)
    if splitter.marked:
        raise UsageError(NO_LOSS, "Take the thinking out of the expected answer.")
    names = [re.escape(tool["name"]) for tool in decode_tools(dialogue.options.tools)]
    if any(re.search(rf'"{name}"|={name}>|\b{name}\(', expected) for name in names):
        raise UsageError(NO_LOSS, "The expected answer is a call.")
    if (await chat.model.load()).switches_thinking:
        dialogue = replace(dialogue, options=replace(dialogue.options, thinking=False))
    elif reply.reasoning:
        raise UsageError(NO_LOSS, "This model can't skip thinking.")
    score = Score(new_id(), dialogue, Turn("", "assistant", expected), 0, is_exact=True)
    losses: list[float] = []
    async with aclosing(chat.model.backend.request(score)) as events:
        async for event in events:
            if isinstance(event, Scored):
                losses += (-each.chosen.logprob for each in event.logprobs)
    return round(fmean(losses), 5) if losses else None


def _parse(line: NumberedLine) -> Row:
    try:
        value = json.loads(line.text)
    except (ValueError, RecursionError) as error:
        place = (
            f" at column {error.colno}: {error.msg}"
            if isinstance(error, json.JSONDecodeError)
            else ""
        )
        raise UsageError(f"Not JSON{place}.") from None
    if isinstance(value, str | list):
        return {"prompt" if isinstance(value, str) else "messages": value}
    if not isinstance(value, dict):
        raise UsageError('A line is {"prompt": text} or {"messages": [...]}.')
    return value


def _typed(column: str, cell: Any) -> object:
    """A setting's cell as `/set` reads it, or with a spreadsheet's decimal comma."""
    setting = schema(*PER_REQUEST).get("temp" if column == "temperature" else column)
    if setting is None:
        return cell
    if setting.type is int and re.search(r"[.,]\d{3}", cell):  # 1.000 would be read as 1.
        raise UsageError(f"{column} is {cell}.", "Write it with digits alone.")
    return setting.read(cell.replace(",", ".") if setting.type is float else cell)


def _with_expected(document: Row) -> Row:
    """A training example ends with the answer that is hoped for."""
    match document.get("messages"):
        case [*earlier, {"role": "assistant", **last}] if earlier and "expected" not in document:
            if any(map(last.get, ("tool_calls", "reasoning_content", "reasoning", "thinking"))):
                raise UsageError(NO_LOSS, "End the example with an answer that has neither.")
            if isinstance(answer := last.get("content"), str):
                return document | {"messages": earlier, "expected": answer}
    return document


def _request(document: Row, chat: Chat, adapters: tuple[Adapter, ...]) -> tuple[Generate, Row]:
    """And the keys that are the user's own."""
    values = {"temp" if k == "temperature" else k: v for k, v in document.items() if v is not None}
    tools, choice = take_tools(values, chat.tools.toolbox.flags.declared)
    known = [*_OWN_KEYS, *schema(*PER_REQUEST)]
    extra = {name: values.pop(name) for name in list(values) if name not in known}
    for name in extra:
        spelling = name.lower().replace("-", "_")
        near = difflib.get_close_matches(spelling, [*known, "temperature"], 1, _LIKE_A_SETTING)
        if near or spelling in settings():
            hint = f"Did you mean {near[0]}?" if near else "Give it as a flag."
            raise UsageError(f"chatui can't use the key {name}.", hint)
    if ("prompt" in values) == ("messages" in values):
        found = f"It has: {', '.join(document)}." if extra else ""
        raise UsageError("A line needs either a prompt or messages.", found)
    entries = values.get("messages", [{"role": "user", "content": values.get("prompt")}])
    if "system" in values and isinstance(entries, list):
        entries = [{"role": "system", "content": values["system"]}, *entries]
    system, turns = parse_turns(entries, "this line")
    request = request_for(
        turns,
        chat.settings.values() | values,
        system=system or chat.conversation.system,
        adapters=adapters,
        tools=tools,
        tool_choice=choice,
    )
    return request, extra
