"""The real Hugging Face client against a stand-in on loopback."""

import os
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants, scan_cache_dir

from chatui.errors import ChatuiError
from chatui.library.hub.references import parse_reference
from chatui.library.models.checkpoints import model_at_hand
from chatui.library.models.locate import locate_model
from tests.support.servers.hub import hub

CONTENT = os.urandom(600_000)


class Stop(Exception):
    pass


@pytest.fixture
def files():
    shards = {f"m-Q8_0-0000{n}-of-00002.gguf": CONTENT[n:] for n in (1, 2)}
    return {"m-Q4_K_M.gguf": CONTENT, "old/m-Q2_K.gguf": b"two"} | shards


@pytest.fixture
def server(tmp_path, monkeypatch, files):
    with hub({"own/repo": files}, tmp_path / "hf") as (env, fetched):
        template = env["HF_ENDPOINT"] + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", env["HF_ENDPOINT"])
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", env["HF_ENDPOINT"])
        monkeypatch.setattr(constants, "HF_HUB_CACHE", env["HF_HUB_CACHE"])
        monkeypatch.setattr("chatui.library.hub.download._PAUSE_S", 0)
        yield fetched


def stop_midway(_task, done, _total):
    if done:
        raise Stop


@pytest.mark.parametrize("ranges", [True, False])
def test_a_stopped_download_resumes_and_ends_up_in_the_clients_cache(server, ranges):
    server.honours_ranges = ranges
    with pytest.raises(Stop):
        locate_model("own/repo", stop_midway)
    assert locate_model("own/repo").read_bytes() == CONTENT
    first, second = server.starts
    assert first == 0 < second < len(CONTENT)
    cache = scan_cache_dir(constants.HF_HUB_CACHE)
    assert (cache.size_on_disk, cache.warnings) == (len(CONTENT), [])


def test_a_connection_that_keeps_dropping_is_picked_up_again(server):
    server.drops_after = 100_000
    assert locate_model("own/repo").read_bytes() == CONTENT
    assert server.starts == list(range(0, 600_000, 100_000))


def test_a_connection_that_gives_nothing_is_given_up(server):
    server.drops_after = 0
    with pytest.raises(ChatuiError, match="Can't reach"):
        locate_model("own/repo")


def test_bytes_that_were_damaged_meanwhile_are_discarded(server):
    with pytest.raises(Stop):
        locate_model("own/repo", stop_midway)
    (partial,) = Path(constants.HF_HUB_CACHE).rglob("*.incomplete")
    partial.write_bytes(b"\0" * 10)
    with pytest.raises(ChatuiError, match="damaged"):
        locate_model("own/repo")
    assert locate_model("own/repo").read_bytes() == CONTENT


def test_shards_share_one_bar_and_a_link_to_any_of_them_gets_all(server):
    reports = []
    link = "https://huggingface.co/own/repo/blob/main/m-Q8_0-00002-of-00002.gguf"
    path = locate_model(link, lambda *report: reports.append(report))
    assert path.name == "m-Q8_0-00001-of-00002.gguf"
    assert reports == sorted(reports)
    assert reports[-1][1:] == (2 * len(CONTENT) - 3,) * 2


def test_too_little_space_is_found_before_anything_is_fetched(server, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(ChatuiError, match=r"needs .* more, and .* free"):
        locate_model("own/repo:Q8_0")
    assert server.starts == []


def test_offline_whatever_is_there_serves_unless_another_was_named(server, monkeypatch):
    path = locate_model("own/repo:Q2_K")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert locate_model("own/repo") == path
    with pytest.raises(ChatuiError, match="Can't reach"):
        locate_model("own/repo:Q8_0")


def test_without_symlinks_a_download_is_moved_into_place_and_not_copied(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
    monkeypatch.setattr(shutil, "copyfile", lambda *_: pytest.fail("That needs twice the space."))
    path = locate_model("own/repo")
    assert (path.is_symlink(), path.read_bytes()) == (False, CONTENT)


@pytest.mark.parametrize(
    "files",
    [
        {"m-Q8_0.gguf": b"main", "dflash-m-Q8_0.gguf": b"draft"},
        {"m-MXFP4.gguf": b"main", "dspark-m-MXFP4.gguf": b"draft"},
        {"m-Q8_0.gguf": b"main", "m-MTP-Q8_0.gguf": b"draft"},
        {"m-Q8_0.gguf": b"main", "MTP/m-Q4_K_M.gguf": b"draft"},
        {"m-MTP-Q8_0.gguf": b"main", "mtp-m-Q8_0.gguf": b"draft"},
    ],
)
def test_the_model_is_chosen_over_a_draft_and_the_choice_is_remembered(server, monkeypatch):
    assert (path := locate_model("own/repo")).read_bytes() == b"main"
    assert model_at_hand(parse_reference("own/repo")) == path
