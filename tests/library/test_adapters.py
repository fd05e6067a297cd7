"""Finding, checking and converting adapters."""

import shutil

import gguf
import numpy as np
import pytest

from chatui.errors import ChatuiError
from chatui.library.adapters.library import AdapterLibrary, user_folder
from chatui.library.adapters.spec import AdapterSpec, parse_spec
from chatui.library.convert import lora_layout
from chatui.library.gguf.header import read_header
from chatui.library.models.locate import locate_model
from tests.support.rig import Rig, distance
from tests.support.shared import ROOT, shared
from tests.support.weights import checkpoints, tiny_models
from tests.support.weights.adapters import write_lora, write_peft, write_vector

UP = {"model.layers.0.mlp.up_proj": (tiny_models.HIDDEN, tiny_models.WIDTH)}


def converted(model, folder):
    library = AdapterLibrary(model)
    return gguf.GGUFReader(library.loadable(library.choose(AdapterSpec(str(folder)))).path)


@pytest.mark.parametrize("name", ["pirate", "butler"])
def test_converted_tensors_equal_llama_cpps(small_model, name):
    ours = converted(small_model, shared(f"adapters/smollm2-135m/{name}"))
    theirs = gguf.GGUFReader(shared(f"adapters/smollm2-135m/{name}.gguf"))
    expected = {tensor.name: tensor.data for tensor in theirs.tensors}
    assert {tensor.name for tensor in ours.tensors} == set(expected)
    for tensor in ours.tensors:
        np.testing.assert_allclose(tensor.data, expected[tensor.name], rtol=1e-3, atol=1e-7)
    assert len({file.fields["adapter.lora.alpha"].contents() for file in (ours, theirs)}) == 1


@pytest.mark.parametrize("stabilised", [False, True], ids=["lora", "rslora"])
def test_a_peft_adapter_computes_what_merging_it_would(tmp_path, stabilised):
    weights = checkpoints.write_llama(tmp_path / "model")
    modules = {
        name.removesuffix(".weight"): values.shape
        for name, values in weights.items()
        if "_proj" in name or "lm_head" in name
    }
    pairs = write_peft(tmp_path / "peft", modules, (4, 16), use_rslora=stabilised)
    merged = dict(weights)
    for module, (a, b) in pairs.items():
        merged[f"{module}.weight"] = (
            weights[f"{module}.weight"] + 8 / len(a) ** (0.5 if stabilised else 1) * b @ a
        )

    rig = Rig(locate_model(str(tmp_path / "model")))
    chat = rig.chat(max_tokens=1)
    chat.conversation.set_setup(
        adapters=(rig.adapters.choose(AdapterSpec(str(tmp_path / "peft"))),)
    )
    rig.say(chat, "the lazy fox sings over a brown dog")
    tokens, logits, _ = rig.samples[0]
    frequencies = 10_000.0 ** (-np.arange(0, 16, 2) / 16)
    assert distance(logits, checkpoints.llama_logits(merged, tokens, frequencies)) < 0.05
    assert distance(logits, checkpoints.llama_logits(weights, tokens, frequencies)) > 0.2


@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "gemma2", "gemma3"])
def test_qwen_and_gemma_keep_their_row_order(tmp_path, architecture):
    model = tiny_models.write(tmp_path / "m.gguf", architecture=architecture)
    modules = {
        "model.language_model.layers.1.self_attn.q_proj": (64, 64),
        "model.vision_tower.encoder.layers.0.self_attn.q_proj": (8, 8),
    }
    (_, b), _ = write_peft(tmp_path / "peft", modules).values()
    _, ours = converted(model, tmp_path / "peft").tensors
    assert ours.name == "blk.1.attn_q.weight.lora_b"
    np.testing.assert_allclose(ours.data, b, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"alpha_pattern": {"up_proj": "4"}}, "alpha_pattern must give"),
        ({"alpha_pattern": ["up_proj"]}, "alpha_pattern must give"),
        ({"alpha_pattern": {"up_proj[": 4}}, "not a regular expression"),
        ({"alpha_pattern": {"(?R)": 4}}, "not a regular expression"),
        ({"alpha_pattern": {"(a{99}){99}": 4}}, "too complex"),
        ({"alpha_pattern": {"(" * 12 + "a" + ")+" * 12: 4}}, "too complex"),
        ({"target_parameters": "experts"}, "target_parameters must be"),
        ({"bias": "all"}, "biases"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"use_something_new": True}, "use_something_new"),
        ({"use_rslora": "false"}, "use_rslora"),
        ({"lora_alpha": 0}, "lora_alpha"),
        ({"extra": {"base_model.model.model.norm.weight": np.ones(64)}}, "model.norm.weight"),
    ],
)
def test_what_cannot_be_converted_faithfully_is_refused_by_name(tiny, tmp_path, options, named):
    write_peft(tmp_path / "peft", UP, **options)
    with pytest.raises(ChatuiError, match=named):
        converted(tiny(), tmp_path / "peft")


def test_a_pickle_is_never_opened(tiny, tmp_path):
    write_peft(tmp_path / "peft", UP)
    (tmp_path / "peft/adapter_model.safetensors").rename(tmp_path / "peft/adapter_model.bin")
    with pytest.raises(ChatuiError, match="a pickle"):
        converted(tiny(), tmp_path / "peft")


def test_a_peft_folder_is_converted_once_and_again_for_a_new_checkpoint(tiny, tmp_path):
    write_peft(tmp_path / "peft", UP)
    library, reports = AdapterLibrary(tiny()), []
    adapter = library.choose(AdapterSpec(str(tmp_path / "peft")))
    first = library.loadable(adapter)
    assert AdapterLibrary(tiny()).loadable(adapter, lambda *r: reports.append(r)) == first
    assert not reports
    write_peft(tmp_path / "peft", UP, (8,))
    assert gguf.GGUFReader(library.loadable(adapter).path).tensors[0].data.shape[0] == 8


def test_a_scan_finds_adapters_everywhere_and_says_why_some_do_not_fit(tiny, tmp_path):
    model = shutil.copy(tiny(), tmp_path / "model.gguf")
    write_lora(tmp_path / "beside.gguf")
    (tmp_path / "half a model.gguf").write_bytes(b"GGUF")
    write_lora(user_folder() / "own.gguf", rank=8)
    folder = tmp_path / "more/adapters"
    write_peft(folder / "run/checkpoint-50", UP)
    write_vector(folder / "mood.gguf")
    write_vector(folder / "deep.gguf", (9,))
    write_lora(folder / "wide.gguf", width=128)
    write_lora(folder / "qwen.gguf", architecture="qwen2")
    (folder / "broken.gguf").write_text("<html>")

    found = {file.name: file for file in AdapterLibrary(model, [folder]).scan()}
    assert [(f.name, f.rank, f.base) for f in found.values() if not f.problem] == [
        ("beside", 4, "Tiny 64"),
        ("mood", None, "any llama"),
        ("own", 8, "Tiny 64"),
        ("run/checkpoint-50", 4, "Tiny"),
    ]
    reasons = {"broken": "web page", "deep": "no layer", "qwen": "for qwen2", "wide": "128×96"}
    assert list(found)[4:] == list(reasons)
    assert all(reason in found[name].problem.cause for name, reason in reasons.items())


@pytest.mark.parametrize("layout", ["step-{}.gguf", "checkpoint-{}/voice.gguf", "epoch{}"])
def test_a_followed_run_moves_to_its_latest_whole_checkpoint(tiny, tmp_path, layout):
    paths = [tmp_path / "run" / layout.format(step) for step in (9, 10, 20, 100)]
    for path in paths:
        write_lora(path) if path.suffix else write_peft(path, UP)
    (paths[-1] if paths[-1].suffix else paths[-1] / "adapter_model.safetensors").write_bytes(b"")
    library = AdapterLibrary(tiny())
    followed = library.current(library.choose(AdapterSpec(str(paths[0]), follows=True)))
    assert followed.path == library.current(followed).path == str(paths[2])
    assert {file.path for file in library.scan([followed])} >= set(paths)


def test_a_mistyped_folder_is_not_taken_for_a_repository(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr("chatui.library.adapters.hub.fetch_adapter")
    write_peft(tmp_path / "runs/voice", UP)
    with pytest.raises(ChatuiError, match="Did you mean voice"):
        AdapterLibrary(tiny()).choose(AdapterSpec("runs/vioce"))


def test_adapters_of_one_name_are_told_apart(tiny, tmp_path):
    for name in ("a/x", "b/x", "a/step-1000", "a/step-500"):
        write_lora(tmp_path / f"{name}.gguf")
    library = AdapterLibrary(tiny(), [tmp_path])
    assert [file.name for file in library.scan()] == [
        "a/step-500",
        "a/step-1000",
        "a/x.gguf",
        "b/x.gguf",
    ]
    assert library.choose(AdapterSpec("b/x.gguf")).path == str(tmp_path / "b/x.gguf")
    with pytest.raises(ChatuiError, match="Several adapters are called x"):
        library.choose(AdapterSpec("x"))


def test_the_example_adapters_name_their_base_on_another_model(small_model):
    files = AdapterLibrary(small_model, [ROOT / "examples/adapters"]).scan()
    assert [(file.name, bool(file.problem)) for file in files] == [
        (name, is_for_another) for is_for_another in (False, True) for name in ("butler", "pirate")
    ]
    assert all("SmolLM2 360M" in file.problem.hint for file in files[2:])


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("a.gguf:-0.5", ("a.gguf", -0.5, None)),
        (r"C:\adapters\a", (r"C:\adapters\a", 1, None)),
        ("x:y.gguf", ("x:y.gguf", 1, None)),
        ("x:y.gguf:2:3-9", ("x:y.gguf", 2, (3, 9))),
        ("v.gguf:10-20", ("v.gguf", 1, (10, 20))),
        ("owner/name:.5", ("owner/name", 0.5, None)),
    ],
)
def test_a_scale_is_told_from_a_colon_in_a_path(text, spec):
    assert parse_spec(text) == AdapterSpec(*spec)


@pytest.mark.parametrize("scale", ["nan", "inf", "1e9", "", "0,5", "big"])
def test_a_scale_must_be_a_sane_number(scale):
    with pytest.raises(ChatuiError, match="A scale must be a number"):
        parse_spec(f"a.gguf:{scale}")


LINEAR = {"qkv": (192, 32), "z": (64, 32), "b": (2, 32), "a": (2, 32)}
ALL_LINEAR = {f"model.layers.0.linear_attn.in_proj_{part}": size for part, size in LINEAR.items()}
ALL_LINEAR["model.layers.0.linear_attn.out_proj"] = (32, 64)


def products(adapter):
    """What llama.cpp adds to each tensor."""
    alpha = adapter.fields["adapter.lora.alpha"].contents()
    halves = {tensor.name: tensor.data.astype(float) for tensor in adapter.tensors}
    return {
        name.split(".")[-3]: alpha / len(a) * halves[f"{name[:-1]}b"] @ a
        for name, a in halves.items()
        if name.endswith("_a")
    }


def test_all_linear_adapts_a_hybrid_whose_matrices_are_stacked(tmp_path):
    model = shared("models/hybrid-qwen35.gguf")
    pairs = write_peft(tmp_path / "peft", ALL_LINEAR)
    qkv, z, beta, alpha, out = (2 * b @ a for a, b in pairs.values())
    ours = products(converted(model, tmp_path / "peft"))
    expected = {"attn_qkv_gate": [qkv, z], "ssm_beta_alpha": [beta, alpha], "ssm_out": [out]}
    for name, parts in expected.items():
        np.testing.assert_allclose(ours[name], np.vstack(parts), atol=1e-3)
    rig = Rig(model)
    chat = rig.chat(max_tokens=1)
    chat.conversation.set_setup(
        adapters=(rig.adapters.choose(AdapterSpec(str(tmp_path / "peft"))),)
    )
    rig.say(chat, "Hello")
    assert rig.error_against_cold(adapters=chat.conversation.adapters) < 0.01
    assert rig.error_against_cold() > 0.05


def test_value_heads_are_put_in_llama_cpps_order(tmp_path):
    sizes = {"group_count": 2, "time_step_rank": 4, "state_size": 1}
    metadata = {f"qwen35.ssm.{key}": value for key, value in sizes.items()}
    model = read_header(tiny_models.write_file(tmp_path / "m.gguf", "qwen35", metadata, {}))
    rows = np.arange(8.0)[:, None]
    b = lora_layout.ordered_b(model, "blk.0.attn_qkv.weight", rows)
    a = lora_layout.ordered_a(model, "blk.0.ssm_out.weight", rows.T)
    assert b.ravel().tolist() == [0, 1, 2, 3, 4, 6, 5, 7]
    assert a.ravel().tolist() == [0, 1, 4, 5, 2, 3, 6, 7]


def test_the_copy_of_lm_head_that_peft_saves_is_left_out(tmp_path):
    head = checkpoints.write_llama(tmp_path / "model")["lm_head.weight"]
    model, copy = (
        locate_model(str(tmp_path / "model")),
        "base_model.model.lm_head.base_layer.weight",
    )
    write_peft(tmp_path / "peft", {"lm_head": head.shape}, extra={copy: head})
    assert list(products(converted(model, tmp_path / "peft"))) == ["output"]
    resized = np.vstack([head, head[:2]])
    write_peft(tmp_path / "resized", {"lm_head": resized.shape}, extra={copy: resized})
    with pytest.raises(ChatuiError, match="output"):
        converted(model, tmp_path / "resized")


def test_what_llama_cpp_cannot_adapt_in_gemma_4_is_remarked_on(tmp_path):
    model = tiny_models.write(tmp_path / "m.gguf", architecture="gemma4")
    unused = ("language_model.per_layer_model_projection", "embed_vision.embedding_projection")
    write_peft(tmp_path / "peft", UP | {f"model.{name}": (8, 8) for name in unused})
    library = AdapterLibrary(model)
    assert list(products(converted(model, tmp_path / "peft"))) == ["ffn_up"]
    assert "per_layer_model" in library.remark(library.choose(AdapterSpec(str(tmp_path / "peft"))))
