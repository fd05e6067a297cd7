"""Files that aren't what they should be."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatui.errors import ChatuiError
from chatui.library.gguf_header import read_header
from chatui.library.models import check_chat_model, locate_model
from chatui.textfile import read_text
from tests.support import tiny_models


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a GGUF: it is empty"),
        (b"<!DOCTYPE html><title>404</title>", "not a GGUF: it is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "not a GGUF: it is a Git LFS pointer"),
        (b"GGUF\x03\0\0\0", "incomplete"),
        (b"GGUF\x03\0\0\0" + b"\xff" * 16, "damaged"),
    ],
)
def test_a_file_that_is_no_gguf_is_named_for_what_it_is(tmp_path, content, cause):
    (tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(ChatuiError, match=cause) as failure:
        check_chat_model(tmp_path / "m.gguf")
    assert failure.value.hint


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_part_of_a_model_is_incomplete(tiny, tmp_path, share):
    whole = tiny().read_bytes()
    (tmp_path / "m.gguf").write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(ChatuiError, match="incomplete"):
        check_chat_model(tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("architecture", "metadata", "what"),
    [
        ("nomic-bert", {}, "an embedding model"),
        ("qwen3", {"qwen3.pooling_type": 3}, "an embedding model"),
        ("clip", {}, "projector"),
        ("llama", {"general.type": "adapter"}, "a LoRA adapter"),
        ("controlvector", {}, "a control vector"),
    ],
)
def test_a_gguf_that_cannot_chat_is_named_for_what_it_is(tmp_path, architecture, metadata, what):
    tensors = {"weight": np.zeros(4, np.float32)}
    path = tiny_models.write_file(tmp_path / "m.gguf", architecture, metadata, tensors)
    with pytest.raises(ChatuiError, match=what):
        check_chat_model(path)


def test_the_header_has_the_metadata_and_the_tensors(tiny):
    header = read_header(tiny())
    assert header.metadata["llama.block_count"] == 3
    assert header.metadata["tokenizer.ggml.tokens"] == len(tiny_models.TOKENS)
    assert header.tensors["blk.2.ffn_up.weight"].shape == (tiny_models.WIDTH, tiny_models.HIDDEN)


def test_a_damaged_header_is_read_or_refused_but_never_crashes(tiny, tmp_path):
    whole, path = tiny().read_bytes(), tmp_path / "m.gguf"
    outcomes = set()

    @settings(max_examples=300)
    @given(st.dictionaries(st.integers(0, 12_000), st.integers(0, 255), min_size=1))
    def check(changes):
        damaged = bytearray(whole)
        for at, byte in changes.items():
            damaged[at] = byte
        path.write_bytes(damaged)
        outcome = "refused"
        with contextlib.suppress(ChatuiError):
            outcome = type(check_chat_model(path)).__name__
        outcomes.add(outcome)

    check()
    assert outcomes == {"refused", "Header"}


@pytest.mark.parametrize("name", ["models/missing.gguf", "missing", "~nobody-here/m", "x" * 5000])
def test_a_missing_file_is_not_looked_for_online(name):
    with pytest.raises(ChatuiError, match="There is no file at"):
        locate_model(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "t").write_bytes(f"Café{newline}日本".encode(encoding))
    assert read_text(tmp_path / "t") == "Café\n日本"


def test_text_in_an_unknown_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "t").write_bytes("Plain\nCafé au lait".encode("cp1252"))
    with pytest.raises(ChatuiError, match="line 2"):
        read_text(tmp_path / "t")
