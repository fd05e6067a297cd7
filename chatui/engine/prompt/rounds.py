"""Finds a reply's tool calls in a prompt, so that they can go back as the model wrote them.

A template writes a call out again from its arguments. One space of difference would have the rest
of the reply read again, and that may be a whole file.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from chatui.engine.calls.parser import CallParser
from chatui.engine.calls.syntax import SAMPLE_TOOLS, common_start
from chatui.engine.prompt.template import ChatTemplate
from chatui.engine.prompt.tool_messages import SAMPLE_ROUND
from chatui.engine.sampling.detokenizer import Detokenizer
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import TemplateOptions, Turn
from chatui.protocol.tools import decode_tools, encode_tools


class ReplyFrame(NamedTuple):
    """What stands between a message's last word and the first token of the reply to it."""

    header: str
    lead: str
    """What follows the header only while the reply is the next one, such as `<think>`."""


class ReplyPlace(NamedTuple):
    """From the end of its header to the token that ends it."""

    start: int
    end: int
    frame: ReplyFrame


class ToolRounds:
    """`endings` are the tokens that end a reply."""

    def __init__(self, template: ChatTemplate, endings: Sequence[str]) -> None:
        self._template = template
        self._ending = re.compile("|".join(map(re.escape, endings)) or "(?!)")
        self._frames = lru_cache(maxsize=8)(self._learn_frames)
        self._parse = lru_cache(maxsize=2048)(self._parse_anew)

    def find(
        self, prompt: str, inside: int, reply: Turn, options: TemplateOptions
    ) -> ReplyPlace | None:
        """`inside` is where the prompt has the first of the reply's own words."""
        if len(reply.calls) > 1 and not self._template.calls.syntax.separator:
            return None  # The template makes a message of each call.
        ending = self._ending.search(prompt, inside)
        places = []
        for frame in self._frames(replace(options, tools=encode_tools(SAMPLE_TOOLS))):
            header = prompt.rfind(frame.header, 0, inside)
            start = header + len(frame.header)
            if ending and header >= 0 and not self._ending.search(prompt, start, inside):
                places.append(ReplyPlace(start, ending.start(), frame))
        return max(places, key=lambda place: (place.start, len(place.frame.header)), default=None)

    def says(self, written: str, frame: ReplyFrame, reply: Turn, options: TemplateOptions) -> bool:
        """Whether that text is the reply as it now is, which may have been edited or shortened."""
        return self._parse(written, frame, options.tools) == _gist(reply)

    def _parse_anew(self, written: str, frame: ReplyFrame, tools: str) -> tuple[str, ...]:
        parser = CallParser(self._template.calls.syntax, decode_tools(tools))
        reader = Detokenizer(frame.header + frame.lead, (), parser=parser)
        text, reasoning = reader.feed(written.encode())
        last_text, last_reasoning = reader.flush()
        reply = Turn("", "assistant", text + last_text, reasoning + last_reasoning)
        return _gist(replace(reply, calls=reader.calls))

    def _learn_frames(self, options: TemplateOptions) -> list[ReplyFrame]:
        """One for a reply to the user and one for a reply to a result, if the template allows."""
        question, calls, result = SAMPLE_ROUND
        date = datetime.now()
        frames = []
        for history in ([question], SAMPLE_ROUND):
            with suppress(ChatuiError):
                later = [*history, calls, replace(result, text="LATER")]
                asking, answered = (
                    self._template.render("", turns, date, options).partition(history[-1].text)[2]
                    for turns in (history, later)
                )
                shared = common_start(asking, answered)
                # It must have nothing that is the sample's own, such as its tools or its call's id.
                endings = [ending.start() for ending in self._ending.finditer(shared)]
                header = shared[max(endings, default=0) :].rpartition(result.call_id)[2]
                after_calls = answered.partition("value_a")[2].partition("LATER")[0]
                if header and self._ending.search(after_calls):
                    frames.append(ReplyFrame(header, asking.removeprefix(shared)))
        return frames


def _gist(reply: Turn) -> tuple[str, ...]:
    return reply.text.strip(), reply.reasoning.strip(), *(call.meaning for call in reply.calls)
