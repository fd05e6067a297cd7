"""Tool calls, as a model's reply has them."""

import json
import sys
from pathlib import Path

from chatui.engine.calls.parser import CallParser
from chatui.engine.prompt.template import CHATML, ChatTemplate
from chatui.engine.sampling.detokenizer import Detokenizer
from chatui.protocol.tools import ToolCall, new_call_id
from tests.support.shared import shared
from tests.support.templates import CALLS_IN_PYTHON


def source_of(name):
    own = {"": CHATML, "python": CALLS_IN_PYTHON}
    return own.get(name) or shared(f"templates/{name}.jinja").read_text("utf-8")


def template_named(name):
    return ChatTemplate(source_of(name), bos="<s>", eos="</s>")


def parsed(template, tools, reply, *, prompt="", size=1):
    """The text, the reasoning and the calls of a reply that comes in pieces of `size` bytes."""
    detokenizer = Detokenizer(prompt, (), parser=CallParser(template.calls.syntax, tools))
    data = reply.encode()
    pieces = [detokenizer.feed(data[at : at + size]) for at in range(0, len(data), size)]
    text, reasoning = map("".join, zip(*pieces, detokenizer.flush(), strict=True))
    return text, reasoning, detokenizer.calls


def call(name, **arguments):
    return ToolCall(new_call_id(), name, json.dumps(arguments))


MOCK_SERVER = {
    "command": sys.executable,
    "args": [str(Path(__file__).parent / "servers/mcp_server.py")],
}
