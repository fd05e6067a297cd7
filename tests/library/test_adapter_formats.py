"""MLX adapters, experts, embeddings and alpha_pattern. tests/models compares them with PEFT."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from chatui.errors import ChatuiError
from chatui.library.adapters.library import AdapterLibrary
from chatui.library.adapters.spec import AdapterSpec
from chatui.library.convert import alpha_pattern
from chatui.library.gguf.header import read_header
from tests.library.test_adapters import UP, converted, products
from tests.support.program import chatui
from tests.support.servers.hub import hub
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_mlx, write_peft
from tests.support.weights.checkpoints import write_safetensors

QUERY = {"model.layers.0.self_attn.q_proj": (tiny_models.WIDTH, tiny_models.WIDTH)}
FUSED = {"target_parameters": ["experts.down_proj"], "peft_version": "0.22.0"}


@pytest.fixture
def pairs(tmp_path):
    return write_peft(tmp_path / "peft", UP | QUERY)


def model_with(path, tensors, architecture="qwen3moe", experts=4):
    """Only a header to convert for."""
    zeros = {name: np.zeros(shape, np.float32) for name, shape in tensors.items()}
    metadata = {f"{architecture}.expert_count": experts, f"{architecture}.block_count": 1}
    return tiny_models.write_file(path, architecture, metadata, zeros)


@pytest.fixture
def moe(tmp_path):
    return model_with(tmp_path / "moe.gguf", {"blk.0.ffn_down_exps.weight": (4, 16, 8)})


def test_an_mlx_adapter_converts_as_its_peft_twin_does(tiny, tmp_path, pairs):
    ours = products(converted(tiny(), write_mlx(tmp_path / "mlx", pairs, scale=20)))
    for part, product in products(converted(tiny(), tmp_path / "peft")).items():
        np.testing.assert_allclose(ours[part], 10 * product, atol=1e-6)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"fine_tune_type": "dora"}, '"dora"'),
        ({"fine_tune_type": "full"}, '"full"'),
        ({"use_dora": True}, '"dora"'),
        ({"lora_parameters": None}, "positive scale"),
        ({"scale": "20"}, "positive scale"),
    ],
)
def test_other_mlx_fine_tunes_are_refused_by_name(tiny, tmp_path, pairs, config, named):
    with pytest.raises(ChatuiError, match=named):
        converted(tiny(), write_mlx(tmp_path / "mlx", pairs, **config))


@pytest.mark.parametrize(
    ("shapes", "named"),
    [
        ({"lora_a": (64, 4)}, "two halves"),
        ({"lora_a": (64, 4), "lora_b": (8, 96)}, "two halves"),
        ({"lora_a": (64, 4), "lora_b": (2, 96, 4)}, "two halves"),
        ({"lora_a": (64, 0), "lora_b": (0, 96)}, "no place"),
        ({"lora_a": (64, 4), "lora_b": (4, 96), "m": (96,)}, "no place for .*up_proj.m"),
        ({"lora_a": (2, 4, 64), "lora_b": (2, 96, 4)}, "64×96×2"),
        ({}, "no LoRA weights"),
    ],
)
def test_damaged_mlx_weights_are_refused(tiny, tmp_path, shapes, named):
    folder = write_mlx(tmp_path / "mlx", {})
    tensors = {f"model.layers.0.mlp.up_proj.{name}": np.ones(s) for name, s in shapes.items()}
    write_safetensors(folder / "adapters.safetensors", tensors)
    with pytest.raises(ChatuiError, match=named):
        converted(tiny(), folder)


def test_a_cut_off_mlx_file_is_refused(tiny, tmp_path, pairs):
    weights = write_mlx(tmp_path / "mlx", pairs) / "adapters.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(ChatuiError, match="incomplete"):
        converted(tiny(), weights)


def test_an_mlx_run_is_listed_with_its_checkpoints(tiny, tmp_path, pairs):
    for name in ("0000100_adapters.safetensors", "adapters.safetensors"):
        write_mlx(tmp_path / "runs/voice", pairs, name)
    files = AdapterLibrary(tiny(), [tmp_path / "runs"]).scan()
    assert [(file.name, file.rank, file.base, file.problem) for file in files] == [
        (name, 4, "Tiny-4bit", None) for name in ("voice", "voice/0000100_adapters")
    ]


def test_a_followed_mlx_run_moves_to_its_latest_checkpoint(tiny, tmp_path, pairs):
    names = [f"{step:07}_adapters.safetensors" for step in (100, 200)]
    first, latest = (write_mlx(tmp_path / "run", pairs, name) / name for name in names)
    library = AdapterLibrary(tiny())
    adapter = library.choose(AdapterSpec(str(first), follows=True))
    assert library.current(adapter).path == str(latest)


def test_mlx_checkpoints_keep_their_own_conversions(tiny, tmp_path, pairs):
    names = ("0000100_adapters.safetensors", "0000200_adapters.safetensors", "adapters.safetensors")
    paths = [write_mlx(tmp_path / "run", pairs, name) / name for name in names]
    library = AdapterLibrary(tiny())
    files = {library.loadable(library.choose(AdapterSpec(str(path)))).path for path in paths}
    assert [Path(file).exists() for file in files] == [True] * 3


def test_new_mlx_weights_are_noticed(tiny, tmp_path, pairs):
    library = AdapterLibrary(tiny())
    adapter = library.choose(AdapterSpec(str(write_mlx(tmp_path / "mlx", pairs))))
    before = library.loadable(adapter).path
    write_mlx(tmp_path / "next", write_peft(tmp_path / "peft", UP, (8,)))
    shutil.copy(tmp_path / "next/adapters.safetensors", tmp_path / "mlx")
    assert library.current(adapter).digest != adapter.digest
    assert library.loadable(adapter).path != before


def test_an_mlx_adapter_loads_by_its_hub_name(tiny, tmp_path, pairs):
    folder = write_mlx(tmp_path / "mlx", pairs, scale=20)
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    ask = ("ask", tiny(), "Hi", "-n", 8, "--temp", 0)
    with hub({"me/voice": files}, tmp_path / "hf") as (env, _):
        reply = chatui(*ask, "--lora", "me/voice", env=env).stdout
    assert "" != reply != chatui(*ask).stdout


def test_the_first_alpha_pattern_to_match_whole_parts_decides(tiny, tmp_path):
    patterns = {"proj": 1, r"0\.mlp\.(up|down)_proj": 32, "up_proj": 2}
    pairs = write_peft(tmp_path / "peft", QUERY | UP, alpha_pattern=patterns)
    _, (a, b) = pairs.values()
    ours = products(converted(tiny(), tmp_path / "peft"))
    np.testing.assert_allclose(ours["ffn_up"], 32 / 4 * b @ a, atol=1e-3)


def test_an_alpha_pattern_that_backtracks_is_given_up_on(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(alpha_pattern, "SECONDS", 0.2)
    write_peft(tmp_path / "peft", QUERY, alpha_pattern={r"(.|.|..)*(.|.|..)*\1\d\d": 4})
    with pytest.raises(ChatuiError, match="too complex"):
        converted(tiny(), tmp_path / "peft")


def test_experts_that_were_not_adapted_stay_as_they_are(moe, tmp_path):
    module = "model.layers.0.mlp.experts.2.down_proj"
    a, b = write_peft(tmp_path / "peft", {module: (16, 8)})[module]
    ours_a, ours_b = (tensor.data for tensor in converted(moe, tmp_path / "peft").tensors)
    expected = np.zeros((4, 16, 8))
    expected[2] = b @ a
    np.testing.assert_allclose(ours_b @ ours_a, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("modules", "rank", "config", "named"),
    [
        ({"experts.4.down_proj": (16, 8)}, 4, {}, "8×16×5"),
        ({"experts.0.down_proj": (16, 8), "experts.1.down_proj": (16, 4)}, 4, {}, "differ in size"),
        ({"experts.0.other": (16, 8)}, 4, {}, "no place for .*experts.0.other"),
        ({"experts": (16, 8)}, 8, {}, "no place for .*mlp.experts"),
        ({"experts.base_layer": (16, 8)}, 8, FUSED, "no place for .*base_layer"),
        ({"experts": (16, 8)}, 6, FUSED, "which has 4"),
        ({"experts": (16, 8)}, 8, FUSED | {"auto_mapping": {"unsloth_fixed": True}}, "Unsloth"),
        ({"experts": (16, 8)}, 8, FUSED | {"lora_B_layout": "grouped_by_expert"}, "Unsloth"),
    ],
)
def test_experts_without_a_sure_place_are_refused(moe, tmp_path, modules, rank, config, named):
    shapes = {f"model.layers.0.mlp.{name}": shape for name, shape in modules.items()}
    write_peft(tmp_path / "peft", shapes, (rank,), **config)
    with pytest.raises(ChatuiError, match=named):
        converted(moe, tmp_path / "peft")


def test_unsloths_experts_convert_if_they_are_packed_as_pefts(moe, tmp_path):
    marks = {"auto_mapping": {"unsloth_fixed": True}, "lora_B_layout": "rank_major"}
    write_peft(tmp_path / "peft", {"model.layers.0.mlp.experts": (16, 8)}, (8,), **FUSED | marks)
    shapes = [tensor.data.shape for tensor in converted(moe, tmp_path / "peft").tensors]
    assert shapes == [(4, 2, 8), (4, 16, 2)]


def test_models_that_stack_experts_differently_do_not_share_a_conversion(tmp_path):
    write_peft(tmp_path / "peft", {"model.layers.0.mlp.experts.0.up_proj": (8, 16)})
    for part, rows in (("ffn_up_exps", 8), ("ffn_gate_up_exps", 16)):
        model = model_with(tmp_path / f"{part}.gguf", {f"blk.0.{part}.weight": (4, rows, 16)})
        assert converted(model, tmp_path / "peft").tensors[0].name == f"blk.0.{part}.weight.lora_a"


def test_a_tied_embedding_is_refused(tmp_path):
    model = model_with(tmp_path / "m.gguf", {"token_embd.weight": (32, 8)}, "llama", 0)
    name = "base_model.model.model.embed_tokens.lora_embedding_"
    halves = {f"{name}A": np.ones((4, 32)), f"{name}B": np.ones((8, 4))}
    write_peft(tmp_path / "peft", {}, extra=halves)
    with pytest.raises(ChatuiError, match="embeddings are tied"):
        converted(model, tmp_path / "peft")


def test_an_mlx_embedding_is_refused(tiny, tmp_path):
    width, tokens = read_header(tiny()).tensors["token_embd.weight"].shape
    pairs = {"model.embed_tokens": (np.ones((4, tokens)), np.ones((width, 4)))}
    with pytest.raises(ChatuiError, match="adapts the embedding"):
        converted(tiny(), write_mlx(tmp_path / "mlx", pairs))
