"""Gaps on real weights, and on each kind of memory through the command line."""

from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest

from chatui.conversation.context_window import window_start
from chatui.engine.native.context import BatchSlice
from tests.conftest import SHARED_MODELS
from tests.models.convert import GRANITE, real_model
from tests.support.program import chatui_json
from tests.support.rig import Rig, logits_of
from tests.support.shared import shared

PROSE = " ".join(topics[name] for name in ("objects", "execmodel", "types")).split()


@pytest.fixture(scope="session")
def yarn(small_model, tmp_path_factory):
    """SmolLM2 with YaRN switched on, under which a shift ruins the cache."""
    source, path = gguf.GGUFReader(small_model), tmp_path_factory.mktemp("yarn") / "yarn.gguf"
    writer = gguf.GGUFWriter(path, "llama")
    for name, field in source.fields.items():
        if not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, field.contents(), *field.types[:2])
    writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    writer.add_rope_scaling_factor(4)
    writer.add_rope_scaling_orig_ctx_len(8192)
    for tensor in source.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def perplexity(rows, tokens):
    chosen = [
        row[token] - np.logaddexp.reduce(row) for row, token in zip(rows, tokens, strict=True)
    ]
    return float(np.exp(-np.mean(chosen)))


@pytest.mark.parametrize("name", ["yarn", "granite"])
def test_ten_moves_leave_the_perplexity_of_a_fresh_read(name, request):
    if name == "yarn":
        rig = Rig(request.getfixturevalue("yarn"), ctx_size=1024)
    else:
        rig = Rig(real_model(GRANITE), ctx_size=1024, window_move="gap")
    assert rig.info.window_move == "gap"
    chat, words, starts = rig.chat("Copy the manual."), iter(PROSE), set()

    def take(count):
        return " ".join(next(words) for _ in range(count))

    while len(starts) <= 10:
        rig.script("Go on.")
        rig.say(chat, take(80))
        starts.add(window_start(chat.conversation))
    rig.script(tokens := [*rig.vocabulary.tokenize(take(130))[:128], rig.vocabulary.eos])
    rig.say(chat, "Go on.")
    prompt, _, has_gaps = rig.samples[0]
    assert has_gaps
    assert rig.samples[127][0] == prompt + tokens[:127], "the window should stay put meanwhile"
    fresh = [rig.cold_logits(prompt)]
    for position, token in enumerate(tokens[:127], len(prompt)):
        rig._cold.decode([BatchSlice(0, position, [token], 1)])
        fresh.append(logits_of(rig._cold, 0))
    ours = perplexity([logits for _, logits, _ in rig.samples[:128]], tokens[:128])
    print(f"{name}: {ours:.2f} against {(reference := perplexity(fresh, tokens[:128])):.2f}")
    # It can be lower, since the notes' cells were read with the sentences that have since left.
    assert 0.8 * reference <= ours <= 1.05 * reference


@pytest.mark.parametrize("name", [*SHARED_MODELS, "yarn"])
def test_each_turn_in_a_new_process_reads_little_more_than_its_message(name, request):
    model = request.getfixturevalue("yarn") if name == "yarn" else shared(f"models/{name}.gguf")
    vocabulary, in_all = Rig(model, ctx_size=512).vocabulary, 0
    for turn in range(10):
        message = " ".join(PROSE[turn * 50 : turn * 50 + 50])
        flags = ("--chat", "long", "-c", 512, "-n", 24, "--temp", 0, "--json")
        usage = chatui_json("ask", model, message, *flags)
        read = usage["prompt_tokens"] - usage["cached_tokens"]
        assert read <= len(vocabulary.tokenize(message)) + 48, turn
        in_all += read + usage["completion_tokens"]
    assert in_all > 700, "the window should have overflowed"
