"""Finding the models that other programs keep."""

import json
import os
import shutil

import pytest

from chatui.conversation.store import ConversationStore
from chatui.errors import ChatuiError
from chatui.library.gguf.model_file import check_chat_model
from chatui.library.hub.references import Reference, parse_reference
from chatui.library.models import catalogue as catalogue_module
from chatui.library.models.catalogue import catalogue
from chatui.library.models.locate import locate_model
from chatui.library.models.places import known_as
from chatui.library.models.suggestions import suggestions
from chatui.settings.config import config_path
from tests.support.encodings import SAVED_AS, put
from tests.support.program import chatui, chatui_json
from tests.support.rig import Rig
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_lora, write_vector

pytestmark = pytest.mark.usefixtures("hub_cache")


@pytest.fixture
def copy(tiny):
    def copy_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        return shutil.copyfile(tiny(), path)

    return copy_to


def in_hub_cache(cache, copy, repository, file):
    folder = cache / f"models--{repository.replace('/', '--')}"
    blob = copy(folder / "blobs" / file.replace("/", "").replace(".", ""))
    link = folder / "snapshots" / ("a" * 40) / file
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(blob)
    put(folder / "refs/main", "a" * 40)
    return link


def in_ollama(store, copy, name):
    digest = f"{abs(hash(name)):064x}"
    layers = [
        {"mediaType": "application/vnd.ollama.image.template", "digest": "sha256:00"},
        {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"},
    ]
    put(store / "manifests" / name, json.dumps({"layers": layers}))
    return copy(store / "blobs" / f"sha256-{digest}")


def listed(*folders):
    return {file.name: file for file in catalogue([str(folder) for folder in folders])}


def test_every_programs_layout_is_listed_and_each_name_loads(user_home, copy, hub_cache):
    paths = {
        "hub-Q4_K_M": in_hub_cache(hub_cache, copy, "own/hub-GGUF", "Q4/hub-Q4_K_M.gguf"),
        "own_old_m-Q8_0": copy(user_home / "llama-cache/own_old_m-Q8_0.gguf"),
        "studio": copy(user_home / ".lmstudio/models/own/studio-GGUF/studio.gguf"),
        "legacy": copy(user_home / ".cache/lm-studio/models/own/x/legacy.GGUF"),
        "tiny:latest": in_ollama(user_home / ".ollama/models", copy, "r.ai/library/tiny/latest"),
        "me/tuned:3b": in_ollama(user_home / ".ollama/models", copy, "r.ai/me/tuned/3b"),
        "é [b]: x": copy(user_home / "my models/deep/er/é [b]: x.gguf"),
    }
    put(user_home / ".ollama/models/manifests/r.ai/library/broken/latest", "{")
    put(config_path(), 'model_dirs = ["~/my models", "/nowhere"]')
    rows = {row["name"]: row for row in chatui_json("models", "--json")}
    assert {name: row["path"] for name, row in rows.items()} == {
        n: str(p) for n, p in paths.items()
    }
    assert {row["source"] for row in rows.values()} == {
        "Hugging Face", "llama.cpp", "LM Studio", "Ollama", "folder",
    }  # fmt: skip
    row = rows["studio"]
    assert (row["architecture"], row["context_length"], row["fits"]) == ("llama", 4096, "yes")
    for name, path in paths.items():
        assert locate_model(name, folders=["~/my models"]) == path
    assert chatui_json("ask", "tiny", "Hi", "-n", "1", "--json")["prompt_tokens"]
    assert "é [b]: x" in chatui("models").stdout


def test_a_stale_entry_hides_no_other_file_of_its_repository(user_home, copy, hub_cache):
    in_hub_cache(hub_cache, copy, "own/a", "a-Q8_0.gguf").resolve().unlink()
    in_hub_cache(hub_cache, copy, "own/a", "a-Q4_K_M.gguf")
    put(hub_cache / "models--own--a/refs/main", "b" * 40)
    kept = in_hub_cache(user_home / "llama-cache", copy, "own/b", "b-Q4_K_M.gguf")
    assert set(listed()) == {"a-Q4_K_M", "b-Q4_K_M"}
    assert locate_model("own/b", download=False) == kept


@SAVED_AS
def test_lm_studios_pointer_and_ollamas_variable_are_followed(user_home, copy, monkeypatch, save):
    put(user_home / ".lmstudio-home-pointer", save(f"{user_home / 'élse'}\n"))
    copy(user_home / "élse/models/a/b/moved.gguf")
    monkeypatch.setenv("OLLAMA_MODELS", str(user_home / "store"))
    in_ollama(user_home / "store", copy, "r.ai/library/far/1b")
    assert {"moved", "far:1b"} <= set(listed())


def test_what_another_program_fetched_is_not_downloaded_again(user_home, copy, hub_cache):
    copies = {
        "own/a": in_hub_cache(hub_cache, copy, "own/a", "a-UD-Q4_K_M.gguf"),
        "own/b:q8_0": copy(user_home / "llama-cache/own_b_b-Q8_0.gguf"),
        "https://huggingface.co/own/c/blob/main/c-Q5_K_M.gguf": copy(
            user_home / ".lmstudio/models/own/c/c-Q5_K_M.gguf"
        ),
        "own/d:Q6_K": in_ollama(user_home / ".ollama/models", copy, "hf.co/own/d/Q6_K"),
    }
    assert {name: locate_model(name, download=False) for name in copies} == copies
    with pytest.raises(ChatuiError, match="not on this machine"):
        locate_model("own/b:Q4_0", download=False)


def test_only_chat_models_are_listed_and_namesakes_are_told_apart(tmp_path, copy):
    folder = tmp_path / "models"
    for path in ("a/twin.gguf", "b/twin.gguf", "c/model.gguf"):
        copy(folder / path)
    (folder / "link.gguf").symlink_to(folder / "a/twin.gguf")
    (folder / "a/loop").symlink_to(folder)
    write_lora(folder / "adapter.gguf")
    write_vector(folder / "vector.gguf")
    tiny_models.write(folder / "mmproj.gguf", architecture="clip")
    tiny_models.write(folder / "embed.gguf", metadata={"llama.pooling_type": 1})
    tiny_models.write(folder / "split.gguf", shard_tensors=12)
    put(folder / "half.gguf", (folder / "a/twin.gguf").read_bytes()[:-8])
    files = listed(folder)
    assert list(files) == ["a/twin", "b/twin", "c/model", "split", "half"]
    assert files["split"].facts == files["c/model"].facts
    assert "incomplete" in files["half"].problem.cause


def test_a_file_that_was_chatted_with_is_known_by_name_and_renames_no_other(tmp_path, copy, home):
    copy(home / "data/models/twin.gguf")
    store = ConversationStore.on_disk()
    for name in ("far/lone.gguf", "far/twin.gguf"):
        store.note_model(str(copy(tmp_path / name)))
    store.note_model(str(tmp_path / "gone.gguf"))
    store.close()
    rows = chatui_json("models", "--json", env={"HF_HUB_CACHE": str(tmp_path / "hub")})
    assert {row["name"]: row["source"] for row in rows} == {
        "twin": "folder",
        "far/twin": "used before",
        "lone": "used before",
    }
    assert chatui("pull", "far/twin").stdout == f"{tmp_path / 'far/twin.gguf'}\n"
    assert chatui_json("info", "lone", "--json")["path"] == str(tmp_path / "far/lone.gguf")
    assert "Did you mean lone?" in chatui("info", "lone.gguf").stderr
    assert "Hi" in chatui_json("ask", "lone", "Hi", "--dry-run")["prompt"]


def test_a_header_is_read_again_only_when_its_file_has_changed(tmp_path, copy, monkeypatch, home):
    paths = [copy(tmp_path / f"m/{n}.gguf") for n in range(3)]
    listed(tmp_path / "m")
    read, check = [], catalogue_module.check_chat_model
    monkeypatch.setattr(catalogue_module, "check_chat_model", lambda p: read.append(p) or check(p))
    tiny_models.write(paths[1], "recurrent")
    assert listed(tmp_path / "m")["1"].facts.memory_kind == "recurrent"
    assert read == [paths[1]]
    put(home / "cache/models.json", "damaged")
    assert len(listed(tmp_path / "m")) == 3


def test_a_split_model_loads_from_any_shard_and_a_missing_one_is_named(tmp_path, tiny):
    tiny_models.write(tmp_path / "m.gguf", shard_tensors=12)
    shards = sorted(tmp_path.glob("m-*.gguf"))
    assert len(shards) == 3
    rigs = Rig(tiny()), Rig(locate_model(str(shards[2])))
    whole, split = (rig.say(rig.chat(max_tokens=8), "Hi").sampled for rig in rigs)
    assert whole == split
    for gone, given in ((shards[1], shards[0]), (shards[0], shards[2])):
        gone.unlink()
        with pytest.raises(ChatuiError, match=f"missing.*{gone.name}"):
            check_chat_model(locate_model(str(given)))


def test_an_ollama_blob_that_llama_cpp_refuses_says_so(tmp_path):
    blob = tiny_models.write(tmp_path / f"sha256-{'0' * 64}", architecture="ollamas-own")
    assert "load only in Ollama" in chatui("ask", blob, "Hi").stderr


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("a/b:Q8_0", Reference("a/b", "Q8_0")),
        ("hf.co/a/b:Q8_0", Reference("a/b", "Q8_0")),
        ("https://huggingface.co/a/b/", Reference("a/b")),
        ("https://huggingface.co/a/b/tree/main", Reference("a/b")),
        ("https://huggingface.co/a/b/tree/main/Q6_K", Reference("a/b", "Q6_K")),
        ("https://huggingface.co/a/b/blob/main/README.md", Reference("a/b")),
        (
            "huggingface.co/a/b/resolve/v2/d/m%20x.gguf?download=true",
            Reference("a/b", None, "d/m x.gguf", "v2"),
        ),
        ("https://huggingface.co/a/b?show_file_info=m.gguf", Reference("a/b", None, "m.gguf")),
        ("models/m.gguf", None),
    ],
)
def test_names_and_links(text, reference):
    assert parse_reference(text) == reference


def test_with_nothing_installed_models_are_suggested_and_none_is_fetched(hub_cache):
    result = chatui("models")
    assert all(parse_reference(s.name) and s.name in result.stderr for s in suggestions())
    assert "chatui pull" in chatui("info", "own/repo").stderr
    assert (result.stdout, hub_cache.exists()) == ("", False)


def test_each_of_ollamas_names_for_a_file_has_its_own_settings(user_home, copy):
    store = user_home / ".ollama/models"
    blob, manifests = in_ollama(store, copy, "r.ai/library/z/1b"), store / "manifests/r.ai/library"
    os.utime(manifests / "z/1b", (1, 1))
    put(manifests / "a/latest", (manifests / "z/1b").read_text())
    assert {name: file.key for name, file in listed().items()} == {
        "a:latest": "a:latest",
        "z:1b": "z:1b",
    }
    assert (locate_model("a"), known_as(blob)) == (blob, "z:1b")


def test_ollamas_newer_store_wins(user_home, copy):
    store = user_home / ".ollama/models"
    in_ollama(store, copy, "r.ai/library/tuned/1b")
    model = copy(store / "blobs/sha256-01")
    kinds = {"model": "01", "params": "03"}
    layers = [
        {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
        for kind, digest in kinds.items()
    ]
    put(store / "blobs/sha256-04", json.dumps({"layers": layers}))
    builds = [{"runner": "mlx", "digest": "sha256:05"}, {"runner": "ggml", "digest": "sha256:04"}]
    put(store / "manifests-v2/r.ai/library/tuned/1b", json.dumps({"manifests": builds}))
    (row,) = chatui_json("models", "--json")
    assert (row["path"], row["left_out"]) == (str(model), ["parameters"])


@pytest.mark.parametrize(
    ("architecture", "cause"),
    [("gptoss", "Ollama's own"), ("eagle3", "draft model"), ("dflash", "draft model")],
)
def test_a_file_that_cannot_chat_is_known_by_its_header(tmp_path, architecture, cause):
    with pytest.raises(ChatuiError, match=cause):
        check_chat_model(tiny_models.write(tmp_path / "m.gguf", architecture=architecture))
