"""Many prompts from a JSON Lines file, answered together and written in their order."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from typing import IO, Any, NamedTuple

from msgspec.structs import asdict, replace

from chatui import limits
from chatui.backends import outcome
from chatui.conversation.message import Message
from chatui.errors import ChatuiError, EngineUnavailable, UsageError, did_you_mean
from chatui.files.fingerprints import digest
from chatui.files.text import read_text, valid_unicode
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Adapter
from chatui.protocol.messages import Finished, Generate
from chatui.session.completion import FILE_SETTINGS, Completion, request_for
from chatui.session.session import Session
from chatui.session.settings import constraint_of
from chatui.settings import Sampling, resolve, schema
from chatui.transfer.message_list import MessageList, parse_message_list

Row = dict[str, Any]

_OWN_KEYS = ("id", "prompt", "messages", "system")
_AHEAD = 8
"""Lines that may be under way for each sequence, so that one long reply doesn't idle the rest."""


class Line(NamedTuple):
    number: int
    text: str
    setup: str = ""
    """A digest of all else that decides its answer."""

    @property
    def stamp(self) -> Row:
        """What ties a row to its line."""
        return {"line": self.number, "input": digest(self.text, self.setup)[:12]}


def read_lines(path: Path) -> list[Line]:
    lines = enumerate(read_text(path, limits.DATA).split("\n"), 1)
    return [Line(number, text.strip()) for number, text in lines if text.strip()]


def under(session: Session, lines: list[Line]) -> list[Line]:
    """So that one file never mixes the answers of two models or set-ups."""
    conversation, adapters = (
        session.conversation,
        [(a.name, a.scale) for a in session.conversation.adapters],
    )
    sampling, defaults = asdict(session.settings.sampling()), asdict(Sampling())
    changed = {name: value for name, value in sampling.items() if value != defaults[name]}
    setup = digest(session.model.name, conversation.system, adapters, changed)
    return [line._replace(setup=setup) for line in lines]


def resume(path: Path, lines: list[Line]) -> list[Row]:
    """The rows that are there already. Half of a last one is cut off, and nothing else changed."""
    try:
        *whole, torn = path.read_bytes().split(b"\n") if path.is_file() else [b""]
        rows = [json.loads(row) for row in whole]
        stamps = [{key: row[key] for key in ("line", "input")} for row in rows]
        if stamps != [line.stamp for line in lines[: len(rows)]] or not b'{"line"'.startswith(
            torn[:7]
        ):
            raise ValueError
        if torn:
            with path.open("r+b") as file:
                file.truncate(path.stat().st_size - len(torn))
    except OSError as error:
        raise ChatuiError(f"Can't use {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, RecursionError):
        cause = f"{path} is there already, with other lines, another model or other settings."
        raise ChatuiError(cause, "It has been left as it is. Name another, or delete it.") from None
    return rows


async def check_settings(session: Session) -> None:
    """Refuse a faulty schema, grammar or template option now, by asking for an empty reply."""
    sampling, model = replace(session.settings.sampling(), max_tokens=0), session.model
    is_doubtful = constraint_of(sampling) or sampling.effort or sampling.chat_template_kwargs
    if is_doubtful and model.can(Capability.TOKENIZE):
        request = request_for(MessageList("", [Message(role="user")]), sampling)
        await outcome(model.backend, request, Finished)


async def run(
    session: Session, lines: list[Line], out: IO[bytes], written: Callable[[Row], None]
) -> None:
    """`session` has the set-up that every line starts from."""
    adapters, parallel = (await session.dialogue()).adapters, session.model.loading().parallel
    turns = asyncio.Semaphore(parallel)

    async def answer(line: Line) -> Row:
        row, reply = line.stamp, Completion()
        try:
            document = _parse(line)
            row |= {"id": document["id"]} if "id" in document else {}
            async with (
                turns,
                aclosing(
                    session.model.backend.request(_request(document, session, adapters))
                ) as events,
            ):
                async for event in events:
                    reply.take(event)
        except EngineUnavailable:
            raise  # The line is not at fault, and is tried again on resuming.
        except ChatuiError as error:
            return row | {"error": f"{error.cause} {error.hint}".strip()}
        end = reply.finished
        row |= {"text": reply.text, "reasoning": reply.reasoning, "finish_reason": end.reason}
        return row | asdict(end.usage) | {"seed": end.seed}

    waiting, running = deque(lines), deque[asyncio.Task[Row]]()
    try:
        while waiting or running:
            while waiting and len(running) < parallel * _AHEAD:
                running.append(asyncio.create_task(answer(waiting.popleft())))
            row = await running[0]
            running.popleft()
            out.write(valid_unicode(json.dumps(row, ensure_ascii=False)).encode() + b"\n")
            out.flush()
            written(row)
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


def _parse(line: Line) -> Row:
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


def _request(document: Row, session: Session, adapters: tuple[Adapter, ...]) -> Generate:
    values = {"temp" if k == "temperature" else k: v for k, v in document.items() if v is not None}
    known = [*_OWN_KEYS, *(name for name in schema(Sampling) if name not in FILE_SETTINGS)]
    if unknown := next((name for name in values if name not in known), None):
        hint = did_you_mean(unknown, known) or "Your own data can go under id."
        raise UsageError(f"chatui can't use the key {unknown}.", hint)
    if ("prompt" in values) == ("messages" in values):
        raise UsageError("A line needs either a prompt or messages.")
    entries = values.get("messages", [{"role": "user", "content": values.get("prompt")}])
    if "system" in values and isinstance(entries, list):
        entries = [{"role": "system", "content": values["system"]}, *entries]
    messages = parse_message_list(entries, "this line")
    sampling = resolve(Sampling, values, asdict(session.settings.sampling()))
    return request_for(messages, sampling, system=session.conversation.system, adapters=adapters)
