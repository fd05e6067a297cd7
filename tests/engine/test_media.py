"""Pictures and sounds on real mtmd, with projectors of random weights."""

import asyncio

import pytest

from chatui.conversation.context_window import dropped_count
from chatui.conversation.parts import Text
from chatui.engine.native.projector import Projector
from chatui.errors import ReplyNotStarted
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.gguf.header import read_header
from chatui.protocol.messages import Delta, Progress
from tests.support.chats import finish
from tests.support.media import picture, sound, write_projector
from tests.support.rig import Rig, distance
from tests.support.weights.adapters import write_lora
from tests.support.weights.tiny_models import NEVER_ENDING

KINDS = [
    ("attention", "idefics3"),
    ("sliding", "idefics3"),
    ("hybrid", "idefics3"),
    ("hybrid-qwen35", "qwen2vl_merger"),
]


@pytest.fixture
def encodings(monkeypatch):
    done, encode = [], Projector.encode
    monkeypatch.setattr(Projector, "encode", lambda *given: done.append(1) or encode(*given))
    return done


@pytest.fixture
def rig_for(tiny, tmp_path):
    def build(model="attention", kind="idefics3", **loading):
        header = read_header(tiny(model))
        width = header.metadata[f"{header.architecture}.embedding_length"]
        if not (path := tmp_path / f"{kind}.gguf").exists():
            write_projector(path, kind, width)
        return Rig(tiny(model), projector=path, **{"ctx_size": 1024} | loading)

    return build


def first_logits(rig, chat, *parts):
    rig.say(chat, parts)
    return rig.samples[0][1]


@pytest.mark.parametrize(("model", "kind"), KINDS)
def test_a_picture_is_read_once_and_never_taken_for_another(rig_for, encodings, model, kind):
    rig = rig_for(model, kind, cache_disk=0)
    chat = rig.chat(max_tokens=3, repeat_penalty=1.1, speculation=True)
    red = first_logits(rig, chat, picture(), Text("What?"))
    tiles = len(encodings)
    rig.regenerate(chat)
    assert distance(rig.samples[0][1], red) < 0.02
    usage = rig.say(chat, "And?").provenance.usage
    assert usage.prompt_tokens - usage.cached_tokens < 30
    rig.samples = []
    finish(chat.resend, 0, (picture(), Text("Other words")))
    edited = rig.samples[0][1]
    assert len(encodings) == tiles > 0

    cold = rig_for(model, kind, cache_disk=0)
    fresh = first_logits(cold, cold.chat(max_tokens=1), picture(), Text("Other words"))
    assert distance(edited, fresh) < 0.02
    blue = first_logits(rig, rig.chat(max_tokens=1), picture("blue"), Text("What?"))
    assert distance(blue, red) > 5 * distance(edited, fresh) + 1e-3


@pytest.mark.parametrize(("model", "kind"), KINDS)
def test_pictures_leave_the_window_with_nothing_read_again(rig_for, encodings, model, kind):
    rig = rig_for(model, kind, ctx_size=256)
    chat, sizes = rig.chat(max_tokens=2), []
    for shade in range(10):
        usage = rig.say(chat, (picture((shade, 0, 0)), Text(f"{shade}?"))).provenance.usage
        sizes.append(usage.prompt_tokens - usage.cached_tokens)
    assert dropped_count(chat.conversation) >= 4
    assert max(sizes[1:]) <= sizes[0] + 16
    assert len(encodings) == 10 * (5 if kind == "idefics3" else 1)


def test_a_drafts_picture_is_read_ahead_and_an_adapter_does_not_encode_it_again(
    rig_for, encodings, tmp_path
):
    rig = rig_for()
    chat = rig.chat(max_tokens=1)
    asyncio.run(chat.read_ahead.prefill((picture(),), paused=False))
    assert len(encodings) == 5
    before = first_logits(rig, chat, picture(), Text("What?"))
    assert rig.decoded < 25
    write_lora(tmp_path / "voice.gguf")
    chat.conversation.set_setup(
        adapters=(rig.adapters.choose(AdapterSpec(str(tmp_path / "voice.gguf"))),)
    )
    assert rig.regenerate(chat).provenance.usage.cached_tokens == 0
    assert (len(encodings), distance(rig.samples[0][1], before) > 0.01) == (5, True)


async def test_another_reply_moves_between_tiles_and_a_stop_ends_the_encoding(rig_for, encodings):
    rig = rig_for(parallel=2)
    writer, looker, seen = rig.chat(logit_bias=NEVER_ENDING), rig.chat(), set()
    writer.events.subscribe(lambda event: isinstance(event, Delta) and seen.add(len(encodings)))
    looker.events.subscribe(
        lambda e: isinstance(e, Progress) and len(encodings) >= 3 and looker.stop_reply()
    )
    writing = writer.send("Go on")
    reply = await looker.send((picture(), picture("blue"), Text("What?")))
    writer.stop_reply()
    await writing
    assert (reply.provenance.finish_reason, len(encodings) < 10, {1, 2} <= seen) == (
        "cancelled",
        True,
        True,
    )


def test_a_sound_is_heard_and_a_picture_is_refused_by_a_projector_for_sound(rig_for):
    rig = rig_for(kind="qwen2a", ctx_size=2048)
    low, high = (
        first_logits(rig, rig.chat(max_tokens=1), sound(p), Text("?")) for p in (200, 3000)
    )
    assert distance(low, high) > 1e-3
    with pytest.raises(ReplyNotStarted, match="can't see pictures"):
        rig.say(rig.chat(), (picture(),))


def test_a_typed_marker_is_text_and_a_model_without_a_projector_gets_the_name(rig_for, tiny):
    rig = rig_for()
    chat = rig.chat(max_tokens=1)
    rig.say(chat, "<__media__> [image: a.png]")
    assert min(rig.samples[0][0]) >= 0
    rig.say(chat, (picture(),))
    blind = Rig(tiny(), ctx_size=1024)
    later = blind.chat(max_tokens=1).sibling(chat.conversation)
    blind.say(later, "And?")
    assert blind.text(blind.samples[0][0]).count("[image: a.png]") == 2
    finish(later.resend, 2, (picture(), Text("Edited")))
    assert later.conversation.messages[2].parts == (picture(), Text("Edited"))


def test_another_models_projector_is_named(tiny, tmp_path):
    rig = Rig(tiny(), projector=write_projector(tmp_path / "other.gguf", width=128))
    with pytest.raises(ReplyNotStarted, match=r"Can't use the projector .*other\.gguf: .*mismatch"):
        rig.say(rig.chat(), (picture(),))


@pytest.mark.parametrize(
    ("settings", "least", "most"),
    [({}, 450, 512), ({"image_max_tokens": 900}, 450, 512), ({"batch_size": 2048}, 1000, 1120)],
)
def test_a_picture_that_is_read_in_one_batch_is_scaled_to_fit_it(rig_for, settings, least, most):
    rig = rig_for(kind="gemma4uv", ctx_size=4096, **settings)
    reply = rig.say(rig.chat(max_tokens=1), [picture(size=(1920, 1080)), Text("What?")])
    assert reply.provenance.finish_reason == "length"
    assert least <= sum(token < 0 for token in rig.samples[0][0]) <= most
