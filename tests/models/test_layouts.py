"""The logits of converted adapters against PEFT's, on a tiny random model of each layout."""

import json
import subprocess

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from chatui.library.adapters.spec import AdapterSpec
from chatui.library.convert import lora_layout
from chatui.library.convert.sources import list_tensors, read_floats
from chatui.library.gguf.header import read_header
from tests.conftest import SMALL_MODEL
from tests.models import layouts
from tests.models.convert import converter
from tests.support.rig import Rig, distance
from tests.support.weights.adapters import save_peft, write_mlx

TOLERANCE = 0.01
RANK = 4
EXPERTS = 4
PROJECTIONS = ("gate_proj", "up_proj", "down_proj")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    python, script = converter()
    tokenizer = hf_hub_download(SMALL_MODEL, "tokenizer.json")
    command = [python, layouts.__file__, script, tokenizer, folder, *layouts.CASES]
    subprocess.run(command, check=True)
    return folder


def check(case, adapter):
    theirs = json.loads((case / "logits.json").read_text())
    base = np.array(theirs["base"])
    adapted = np.array(theirs["adapted"])
    rig = Rig(case / "model.gguf")
    chosen = rig.adapters.choose(AdapterSpec(str(adapter)))
    base_error = distance(rig.cold_logits(layouts.TOKENS), base)
    error = distance(rig.cold_logits(layouts.TOKENS, [chosen]), adapted)
    effect = distance(base, adapted)
    print(f"{case.name}: error {error:.4f}, without it {base_error:.4f}, effect {effect:.2f}")
    assert base_error < TOLERANCE
    assert effect > 20 * TOLERANCE
    assert error < TOLERANCE, "It differs from PEFT."


def saved_pairs(case):
    tensors = list_tensors(case / "adapter/adapter_model.safetensors")
    return {
        name.removeprefix("base_model.model.").removesuffix(".lora_A.weight"): (
            read_floats(tensor),
            read_floats(tensors[name.replace("lora_A", "lora_B")]),
        )
        for name, tensor in tensors.items()
        if name.endswith(".lora_A.weight")
    }


def unfused(case, container, names=PROJECTIONS):
    """The adapter's plain pairs, and its experts' gate, up and down pairs as stacks."""
    plain = {}
    stacks = {}
    for module, (a, b) in saved_pairs(case).items():
        if ".experts" not in module:
            plain[module] = (a, b)
            continue
        layer = ".".join(module.split(".")[:3])
        gate, up, down = (f"{layer}.{container}.{name}" for name in names)
        a = np.stack(np.split(a, EXPERTS))
        b = np.stack([b[:, expert::EXPERTS] for expert in range(EXPERTS)])
        if module.endswith(".base_layer"):
            gate_b, up_b = np.split(b, 2, axis=1)
            stacks[gate] = (a, gate_b)
            stacks[up] = (-a, -up_b)  # The same product, from an A that isn't the gate's.
        else:
            stacks[down] = (a, b)
    return plain, stacks


@pytest.mark.parametrize("name", layouts.CASES)
def test_an_adapter_computes_what_peft_does(built, name):
    check(built / name, built / name / "adapter")


@pytest.mark.parametrize("name", ["granitehybrid", "lfm2"])
def test_the_wrong_row_order_in_one_layer_is_noticed(built, monkeypatch, name):
    monkeypatch.setitem(lora_layout.INTERLEAVED, name, not lora_layout.INTERLEAVED[name])
    with pytest.raises(AssertionError, match="differs from PEFT"):
        check(built / name, built / name / "adapter")


def test_every_known_architecture_is_compared(built):
    compared = {read_header(path).architecture for path in built.glob("*/model.gguf")}
    assert compared == set(lora_layout.INTERLEAVED)


@pytest.mark.parametrize(
    ("name", "block", "names"),
    [
        ("qwen2moe", "mlp", PROJECTIONS),
        ("qwen35moe-fused", "mlp", PROJECTIONS),
        ("mixtral", "block_sparse_moe", ("w1", "w3", "w2")),
        ("lfm2moe", "feed_forward", ("w1", "w3", "w2")),
    ],
)
def test_a_module_for_each_expert_as_in_transformers_4(built, tmp_path, name, block, names):
    plain, stacks = unfused(built / name, f"{block}.experts.N", names)
    pairs = {module.replace(".mlp.", f".{block}."): pair for module, pair in plain.items()}
    for module, (a, b) in stacks.items():
        for expert in range(EXPERTS):
            pairs[module.replace(".N.", f".{expert}.")] = (a[expert], b[expert])
    check(built / name, save_peft(tmp_path / "twin", pairs))


def test_experts_as_peft_oriented_them_before_0_19_1(built, tmp_path):
    case = built / "qwen3moe"
    pairs = saved_pairs(case)
    for module, (a, b) in pairs.items():
        if ".experts" in module:
            old_a = np.vstack([b[:, expert::EXPERTS].T for expert in range(EXPERTS)])
            old_b = np.vstack([a[row::RANK] for row in range(RANK)]).T
            pairs[module] = (old_a, old_b)
    config = {"target_parameters": layouts.STACKS, "peft_version": "0.18.1"}
    check(case, save_peft(tmp_path / "twin", pairs, **config))


@pytest.mark.parametrize(
    ("name", "container"),
    [
        ("llama", ""),
        ("phi3", ""),
        ("qwen35", ""),
        ("qwen2moe", "mlp.switch_mlp"),
        ("granitehybrid-experts", "block_sparse_moe.switch_mlp"),
        ("gemma4-experts", "experts.switch_glu"),
    ],
)
def test_an_mlx_twin_computes_what_peft_does(built, tmp_path, name, container):
    plain, stacks = unfused(built / name, container)
    check(built / name, write_mlx(tmp_path / "twin", plain | stacks))
