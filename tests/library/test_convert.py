import math

import numpy as np
import pytest
import sentencepiece

from chatui.errors import ChatuiError
from chatui.library.models.locate import locate_model
from tests.support.rig import Rig, distance
from tests.support.weights.checkpoints import HEAD, llama_logits, write_llama, write_safetensors

PLAIN = 10_000.0 ** (-np.arange(0, HEAD, 2) / HEAD)
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}


def llama3_frequency(frequency):
    wavelength = 2 * math.pi / frequency
    if wavelength < 128 / 4:
        return frequency
    if wavelength > 128:
        return frequency / 8
    blend = (128 / wavelength - 1) / 3
    return (1 - blend) * frequency / 8 + blend * frequency


@pytest.mark.parametrize(
    ("config", "frequencies"),
    [
        ({}, PLAIN),
        ({"rope_scaling": {"type": "linear", "factor": 4.0}}, PLAIN / 4),
        ({"rope_scaling": LLAMA3}, np.array([llama3_frequency(f) for f in PLAIN])),
        ({"rope_parameters": {"rope_type": "default", "rope_theta": 100}}, PLAIN**0.5),
    ],
    ids=["plain", "linear", "llama3", "rope_parameters"],
)
def test_a_converted_model_computes_what_its_checkpoint_does(tmp_path, config, frequencies):
    weights = write_llama(tmp_path / "model", **config)
    rig = Rig(locate_model(str(tmp_path / "model")))
    rig.say(rig.chat(max_tokens=1), "the lazy fox sings over a brown dog " * 4)
    tokens, logits, _ = rig.samples[0]
    assert distance(logits, llama_logits(weights, tokens, frequencies)) < 0.05
    assert distance(logits, llama_logits(weights, tokens, frequencies * 2)) > 0.1


def test_a_sentencepiece_vocabulary_tokenizes_as_it_did(tmp_path):
    write_llama(tmp_path / "model")
    vocabulary = Rig(locate_model(str(tmp_path / "model"))).vocabulary
    original = sentencepiece.SentencePieceProcessor(str(tmp_path / "model/tokenizer.model"))
    text = "the quick  dogs sing 歪 42\n"
    assert vocabulary.tokenize(text) == original.encode(text)
    assert (vocabulary.bos, vocabulary.eos, vocabulary.adds_bos) == (1, 2, True)


def test_a_folder_is_converted_once_and_again_when_it_changes(tmp_path):
    folder = tmp_path / "model"
    write_llama(folder)
    first = locate_model(str(folder))
    reports = []
    assert locate_model(str(folder), lambda *report: reports.append(report)) == first
    assert not reports
    write_llama(folder, rope_theta=5)
    assert locate_model(str(folder)) != first
    assert not first.exists()


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"architectures": ["Qwen2ForCausalLM"]}, "Qwen2ForCausalLM"),
        ({"rope_scaling": {"rope_type": "dynamic"}}, "dynamic RoPE"),
        ({"quantization_config": {"bits": 4}}, "quantised already"),
        ({"hidden_act": "gelu"}, "gelu"),
        ({"num_hidden_layers": 2}, "lack blk.1"),
        ({"vocab_size": 10}, "don't agree"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_the_alternative(tmp_path, config, reason):
    write_llama(tmp_path / "model", **config)
    with pytest.raises(ChatuiError, match=reason) as refusal:
        locate_model(str(tmp_path / "model"))
    assert "GGUF" in refusal.value.hint


def test_a_failed_conversion_leaves_no_file(tmp_path, home):
    weights = write_llama(tmp_path / "model")
    weights["model.norm.weight"][0] = np.nan
    write_safetensors(tmp_path / "model/model.safetensors", weights)
    with pytest.raises(ChatuiError, match="NaN"):
        locate_model(str(tmp_path / "model"))
    assert not [path for path in home.rglob("*") if path.is_file()]


def test_truncated_weights_are_refused(tmp_path):
    write_llama(tmp_path / "model")
    path = tmp_path / "model/model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ChatuiError, match="incomplete"):
        locate_model(str(tmp_path / "model"))
