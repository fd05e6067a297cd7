"""Files that aren't what they should be."""

import operator
import os
import re
import tracemalloc

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatui.errors import ChatuiError
from chatui.files.text import read_text, read_unicode
from chatui.library.gguf.facts import facts_of
from chatui.library.gguf.header import BLOCKS, read_header
from chatui.library.gguf.model_file import check_chat_model
from chatui.library.models.locate import locate_model
from tests.support.weights import tiny_models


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


HUGE = [n.to_bytes(8, "little") for n in (2**16, 2**22, 2**26, 2**32 - 1, 2**40, 2**64 - 1)]


def test_a_damaged_header_is_read_or_refused_quickly_and_in_little_memory(tiny, tmp_path):
    """A gigabyte of zeros follows, so that the file's end can't be what stops the parser."""
    whole, path = tiny().read_bytes()[:12_000], tmp_path / "m.gguf"
    keys = [key.end() for key in re.finditer(rb"(general|llama|tokenizer|blk)\.[\w.]+", whole)]
    places = st.integers(0, 40) | st.builds(operator.add, st.sampled_from(keys), st.integers(0, 24))
    damage = st.binary(min_size=1, max_size=2) | st.sampled_from(HUGE)
    outcomes = set()

    @settings(max_examples=200)
    @given(st.dictionaries(places | st.integers(0, 12_000), damage, min_size=1, max_size=3))
    def check(changes):
        damaged = bytearray(whole)
        for at, data in changes.items():
            damaged[at : at + len(data)] = data
        path.write_bytes(damaged)
        os.truncate(path, 2**30)
        tracemalloc.start()
        try:
            outcome = type(facts_of(check_chat_model(path))).__name__
        except ChatuiError as error:
            outcome = "refused" if str(path) in error.cause else error.cause
        finally:
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert peak < 2**27
        outcomes.add(outcome)

    check()
    assert outcomes == {"refused", "ModelFacts"}


def test_tensor_sizes_are_the_gguf_packages():
    """llama.cpp has a few types that are newer than the package."""
    known = BLOCKS.keys() & gguf.GGML_QUANT_SIZES.keys()
    assert len(known) > 30
    assert all(gguf.GGML_QUANT_SIZES[kind] == BLOCKS[kind] for kind in known)


def test_a_value_that_differs_by_layer_counts_as_its_largest(tiny):
    assert read_header(tiny("hybrid")).number("attention.head_count_kv") == 1


@pytest.mark.parametrize("name", ["models/missing.gguf", "missing", "~nobody-here/m", "x" * 5000])
def test_a_missing_file_is_not_looked_for_online(name):
    with pytest.raises(ChatuiError, match="There is no file at"):
        locate_model(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "t").write_bytes(f"Café{newline}日本".encode(encoding))
    assert read_text(tmp_path / "t") == "Café\n日本"


def test_a_config_in_an_older_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "t").write_bytes("Plain\nCafé au lait".encode("cp1252"))
    with pytest.raises(ChatuiError, match="line 2"):
        read_unicode(tmp_path / "t")
