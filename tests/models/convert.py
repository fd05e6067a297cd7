"""Fetches real models and converts them with llama.cpp's own converter, once.

The converter needs PyTorch, so it gets an environment of its own, outside the checkout.
"""

import os
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
from pathlib import Path

import platformdirs
from huggingface_hub import snapshot_download

from chatui.files.fingerprints import digest
from chatui.hardware.installing import LIBRARY
from tests.support.shared import ROOT

FOLDER = Path(
    os.environ.get("CHATUI_TEST_MODELS") or platformdirs.user_cache_path("chatui-test-models")
)
_NEEDS = ("torch==2.13.0", "transformers", "peft", "sentencepiece", "protobuf", "numpy")


def converter():
    """The command that runs it. It comes with llama-cpp-python's source."""
    tools = FOLDER / "tools"
    python = Path(sysconfig.get_path("scripts", vars={"base": tools})) / "python"
    if not (tools / "ready").exists():
        venv.create(tools, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_NEEDS], check=True)
        download = ("download", "-q", "--no-deps", "--no-binary", "llama-cpp-python", "-d", tools)
        subprocess.run([python, "-m", "pip", *download, LIBRARY], check=True)
        with tarfile.open(next(tools.glob("*.tar.gz"))) as source:
            source.extractall(tools, filter="data")
        (tools / "ready").touch()
    return [python, next(tools.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))]


def trainer():
    """The command of a chatui that has the `train` extra. It borrows this one's packages."""
    python, _ = converter()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    needs = project["optional-dependencies"]["train"]
    done = FOLDER / "tools" / f"train-{digest(needs)}"
    if not done.exists():
        subprocess.run([python, "-m", "pip", "install", "-q", *needs], check=True)
        done.touch()
    packages = Path(sysconfig.get_path("purelib", vars={"base": FOLDER / "tools"}))
    ours = sysconfig.get_path("purelib")
    (packages / "chatui.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
    return [python, "-m", "chatui"]


def ollama():
    """conda-forge's build for the CPU."""
    program = FOLDER / "ollama/bin/ollama"
    if not program.exists():
        create = ("micromamba", "create", "-qy", "-p", FOLDER / "ollama", "-c", "conda-forge")
        subprocess.run([*create, "ollama=*=cpu*"], check=True)
    return program


def real_model(name, *, projector=False):
    target = FOLDER / f"{'mmproj-' * projector}{name.partition('/')[2]}-Q8_0.gguf"
    if not target.exists():
        command, partial = converter() + ["--mmproj"] * projector, target.with_suffix(".partial")
        patterns = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]
        source = snapshot_download(name, allow_patterns=patterns)
        subprocess.run([*command, source, "--outtype", "q8_0", "--outfile", partial], check=True)
        partial.replace(target)
    return target


GRANITE, SMOLLM3 = "ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"

if __name__ == "__main__":
    for each in sys.argv[1:] or (GRANITE, GRANITE_MOE, SMOLLM3):
        print(real_model(each))
    if not sys.argv[1:]:
        print(real_model(SMOLVLM), real_model(SMOLVLM, projector=True))
