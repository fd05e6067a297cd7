"""What must hold for any input to each parser that is our own. Each is true if it was taken."""

import functools
import json
import re
from contextlib import closing, suppress
from datetime import datetime
from xml.etree.ElementTree import fromstring

import msgspec
from rich.cells import cell_len

from chatui.attachments.formats.pdf_layout import lay_out
from chatui.attachments.formats.pdf_tables import TableFinder, TextRun
from chatui.backends.remote.chunks import ChunkReader
from chatui.backends.remote.failures import MALFORMED
from chatui.backends.remote.ollama_api import as_chunk
from chatui.conversation.legacy import parse_tags
from chatui.conversation.parts import render
from chatui.conversation.store import ConversationStore
from chatui.engine.prompt.template import ChatTemplate
from chatui.engine.sampling.detokenizer import Detokenizer
from chatui.errors import ChatuiError
from chatui.hardware import fitting
from chatui.hardware.memory import Device, Memory
from chatui.library.characters import character_body, parse_character
from chatui.library.convert.adapter import AdapterConversion
from chatui.library.gguf.facts import facts_of
from chatui.library.gguf.header import read_header
from chatui.library.presets import parse_preset, preset_text
from chatui.library.themes import load_themes
from chatui.markdown.maths import to_mathml
from chatui.protocol.dialogue import Dialogue, Window
from chatui.protocol.messages import Generate
from chatui.protocol.tools import definition
from chatui.render.markdown.layout import MarkdownLayout
from chatui.render.markdown.stream import TextStream
from chatui.render.maths import displayed, on_one_line
from chatui.render.palette import Palette
from chatui.render.transcript.pages import Pages
from chatui.serve.apis.completions import ChatCompletions, TextCompletions
from chatui.serve.apis.messages import Messages
from chatui.serve.apis.responses import Responses
from chatui.serve.parameters import Defaults, read_request
from chatui.settings import Loading, Sampling
from chatui.training.examples import read_examples
from chatui.transfer.bundle import Member
from chatui.transfer.cards import card_in_json, card_in_png
from chatui.transfer.documents import WRITERS
from chatui.transfer.reading import read_conversations
from tests.support import templates
from tests.support.calls import parsed
from tests.support.chats import seen_in_window
from tests.support.exports import run_import
from tests.support.shared import DATA
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_peft

_PALETTE = Palette(load_themes().get("dusk"))
_PROPERTIES = {"a": {"type": "string"}, "n": {"type": "integer"}}
_TOOLS = [definition("f", "", {"properties": _PROPERTIES})]


def _pieces(data, sized_by):
    size = 1 + sum(sized_by[:2]) % 9
    return [data[at : at + size] for at in range(0, len(data), size)]


def gguf(data, path):
    path.write_bytes(data)
    with suppress(ChatuiError):
        model = facts_of(read_header(path)).footprint
        memory = Memory(2**33, 2**34, (Device("", "", 2**32, 2**32),))
        fitting.explain(model, Loading(), memory, fitting.choose(model, Loading(), memory))
        return True


def conversations(data, path):
    """What is taken can be shown, sent and exported, and its export is taken too."""
    path.write_bytes(data)
    with closing(ConversationStore.in_memory()) as store:
        try:
            added = store.add(read_conversations(path))
        except ChatuiError:
            assert not store.listings()
            return False
        for conversation in (store.open(each.id) for each in added):
            pages = Pages(conversation, _PALETTE)
            pages.begin_frame(40)
            assert all(len(pages.lines(entry)) for entry in pages.entries())
            msgspec.msgpack.encode(seen_in_window(conversation, 512))
            documents = {kind: write(conversation).encode() for kind, write in WRITERS.items()}
            path.write_bytes(documents["json"])
            assert not store.add(read_conversations(path))[0].messages
            assert not conversation.store_error
        return True


def front_matter(data, path):
    try:
        preset = parse_preset("", data.decode(errors="replace").replace("\r", ""), path)
    except ChatuiError as error:
        if not error.cause.startswith(f"{path}, line "):
            raise
        return False
    again = parse_preset("", preset_text(preset.system, preset.settings, ()), path)
    assert (again.system, again.settings) == (preset.system, preset.settings)
    return True


def markdown(data, _path):
    text, width = data.decode(errors="replace"), 12 + len(data) % 70
    streamed, whole = (TextStream(MarkdownLayout(width, _PALETTE)) for _ in range(2))
    for piece in _pieces(text, data):
        streamed.feed(piece)
    whole.feed(text)
    assert list(streamed.lines()) == list(whole.lines())
    for line in whole.lines():
        assert not re.search("[\x00-\x1f\x7f-\x9f]", line.text)
        assert sum(cell_len(part.text.rstrip(" ")) for part in line.segments) <= width
    assert render(parse_tags(text)) == text
    return True


def reasoning(data, _path):
    def split(pieces):
        stream, parts = Detokenizer("<think>" * (len(data) % 2), ["END"]), []
        for piece in pieces:
            parts += [] if stream.stopped else [stream.feed(piece)]
        return ["".join(texts) for texts in zip(*parts, stream.flush(), strict=True)]

    assert split(_pieces(data, data)) == split([data])
    assert "END" not in split([data])[0]
    return True


def request(data, _path):
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        return False
    is_taken = False
    for kind in (ChatCompletions, TextCompletions, Messages, Responses):
        with suppress(ChatuiError):
            if isinstance(document, dict):
                work = read_request(kind(document).request, Defaults(), chat=kind.is_chat)
                is_taken = bool(msgspec.msgpack.encode(work))
    return is_taken


@functools.cache
def _syntaxes():
    files = sorted(DATA.glob("templates/*.jinja"))
    sources = [
        templates.KEEPS_THINKING,
        templates.CALLS_IN_PYTHON,
        *(file.read_text("utf-8") for file in files),
    ]
    found = {}
    for source in sources:
        with suppress(ChatuiError):
            template = ChatTemplate(source, bos="<s>", eos="</s>")
            found[repr(template.calls.syntax)] = template
    return list(found.values())


def tool_calls(data, _path):
    """In every known syntax, the pieces give what the whole gives, and a call's JSON is sound."""
    text, is_taken = data.decode(errors="replace"), False
    for template in _syntaxes():
        results = [parsed(template, _TOOLS, text, size=size) for size in (3, 10**6)]
        streamed, whole = (
            (t, r, [(c.name, c.arguments) for c in calls]) for t, r, calls in results
        )
        assert streamed == whole
        assert msgspec.msgpack.encode(results[0])
        is_taken = is_taken or bool(whole[2])
    return is_taken


def maths(data, _path):
    source = f"$${data.decode(errors='replace')}$$"
    line, lines = on_one_line(source), displayed(source, 60)
    assert "\n" not in (line or "")
    assert len(lines or ()) <= 1 or max(map(cell_len, lines)) <= 60
    if markup := to_mathml(source):
        assert {node.tag.rpartition("}")[2][0] for node in fromstring(markup).iter()} <= {"m", "n"}
    return bool(line or lines)


def importers(data, path):
    path.write_bytes(data)
    with closing(ConversationStore.in_memory()) as store:
        try:
            conversations, _, _ = run_import(path, store)
        except ChatuiError:
            return False
        for conversation in conversations:
            assert all(write(conversation).encode() is not None for write in WRITERS.values())
            assert not conversation.store_error
        return bool(conversations)


def page_layout(data, _path):
    """Wherever a page's words stand, each is in its text."""
    spans = [
        TextRun(f"<{n}>", 2 * x, 2 * x + width, 3 * y, 4 + size % 12)
        for n, (x, y, width, size) in enumerate(zip(*[iter(data)] * 4, strict=False))
    ]
    words = {span.text for span in spans}
    tables = TableFinder()
    tables.begin_page([(30, 0, 30, 800), *((0, y, 600, y) for y in data[:9])])
    assert set(re.findall(r"<\d+>", lay_out(spans[2:], spans[:2], tables))) == words
    return bool(words)


def cards(data, path):
    """The preset that a card becomes gives the same character back."""
    path.write_bytes(data)
    read = card_in_png if data.startswith(b"\x89PNG") else card_in_json
    try:
        card = read(Member("card", len(data), lambda: path.open("rb")))
    except ChatuiError:
        return False
    if card:
        body = character_body(card.system, card.character)
        _, again = parse_character(card.character.name, body.encode().decode())
        assert [e.keys for e in again.lore] == [e.keys for e in card.character.lore]
        assert again.greeting.split() == card.character.greeting.split()
        assert again.for_user("Ann").name == card.character.name
    return bool(card)


def examples(data, path):
    """As JSON Lines and as CSV. Every example can be sent to the engine."""
    is_taken = False
    for file in (path.with_suffix(".jsonl"), path.with_suffix(".csv")):
        file.write_bytes(data)
        with suppress(ChatuiError):
            for example in read_examples(file):
                assert example.turns[-1].role != example.reply.role == "assistant"
                is_taken = bool(msgspec.msgpack.encode(example))
    return is_taken


def server_lines(data, _path):
    """Of Ollama's stream or of OpenAI's. The backend reports one that is `MALFORMED`."""
    dialogue = Dialogue(conversation="c", system="", turns=(), date=datetime(2026, 1, 1))
    events = []
    request = Generate("r", dialogue, Sampling(), top_logprobs=2)
    reader = ChunkReader(request, Window(), events.append)
    try:
        for line in data.splitlines():
            reader.take(as_chunk(json.loads(line)))
    except MALFORMED:
        return False
    return bool(msgspec.msgpack.encode([*events, reader.finish()]))


def adapter_config(data, path):
    """With the weights of a sound PEFT adapter."""
    folder, model = path.with_name("peft"), path.with_name("tiny.gguf")
    if not folder.exists():
        write_peft(folder, {"model.layers.0.mlp.up_proj": (tiny_models.HIDDEN, tiny_models.WIDTH)})
        tiny_models.write(model)
    path.write_bytes(data)
    with suppress(ChatuiError):
        weights = folder / "adapter_model.safetensors"
        conversion = AdapterConversion(path, weights, read_header(model))
        conversion.write(path.with_name("adapter.gguf"), lambda *_: None)
        return (
            read_header(path.with_name("adapter.gguf")).tensors.keys() == conversion.shapes.keys()
        )
