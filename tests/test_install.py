"""The installer's choices, against a stand-in for the index of prebuilt wheels."""

import functools
import http.server
import socket
import subprocess
import sys
import threading
import venv
import zipfile

import pytest

from chatui.hardware.installing import LIBRARY, pip_install
from scripts import install
from tests.support.program import posix_only

pytestmark = posix_only("has no make")
VERSION = LIBRARY.partition("==")[2]


def publish(index, kind, source, version=VERSION):
    folder, name = index / kind / "llama-cpp-python", f"llama_cpp_python-{version}"
    folder.mkdir(parents=True)
    files = {
        "llama_cpp.py": f"__version__ = {version!r}\nKIND = {kind!r}\n{source}",
        f"{name}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: llama-cpp-python\nVersion: {version}",  # noqa: E501
        f"{name}.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        f"{name}.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


@pytest.mark.parametrize(
    ("vendors", "driver", "card", "runtimes", "kinds"),
    [
        (set(), "", "", (), "cpu"),
        ({"Apple"}, "", "", (), "metal cpu"),
        ({"AMD"}, "", "", (), "vulkan cpu"),
        ({"NVIDIA", "Intel"}, "12.8", "8.6", (11, 12, 13), "cu125 cu118 vulkan cpu"),
        ({"NVIDIA"}, "13.1", "8.9", (13,), "cu130 vulkan cpu"),
        ({"NVIDIA"}, "13.0", "6.1", (12, 13), "cu125 vulkan cpu"),
        ({"NVIDIA"}, "13.0", "12.0", (), "vulkan cpu"),
    ],
)
def test_only_wheels_that_can_run_on_the_gpu_are_tried(
    vendors, driver, card, runtimes, kinds, monkeypatch, capsys
):
    report = f"Driver Version: 580.1  CUDA Version: {driver}" if driver else ""
    monkeypatch.setattr(install, "nvidia_smi", lambda *a: f"compute_cap\n{card}" if a else report)
    monkeypatch.setattr(install, "loads", lambda name: int(name.split(".")[-1]) in runtimes)
    assert install.wheel_kinds(vendors) == kinds.split()
    assert ("libcudart" in capsys.readouterr().err) == bool(driver and not runtimes)


def build(features="AVX2 = 1", *, finds_gpu=True):
    return (
        f"llama_backend_init, llama_supports_gpu_offload = int, lambda: {finds_gpu}\n"
        f"llama_print_system_info = 'CPU : SSE3 = 1 | {features} | '.encode"
    )


def test_the_first_wheel_of_our_version_that_can_run_is_kept(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(install, "cpu_flags", lambda: {"avx", "avx2"})
    publish(index := tmp_path / "index", "cu130", build(), version="0.3.1")
    publish(index, "cu125", build("AVX512 = 1"))
    publish(index, "cu118", build(finds_gpu=False))
    publish(index, "vulkan", "raise OSError('libvulkan.so.1')")
    publish(index, "cpu", build(finds_gpu=False))
    venv.create(tmp_path / "venv", with_pip=True)
    python = tmp_path / "venv/bin/python"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=index)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}"
            kinds = ["cu130", "cu125", "cu118", "vulkan", "cpu"]
            assert install.install_prebuilt(python, address, kinds)
        finally:
            server.shutdown()
    said = capsys.readouterr().err
    reasons = ("There is none", "needs AVX512", "finds no GPU", "doesn't load", "for cpu")
    assert sorted(reasons, key=said.index) == list(reasons)
    program = "import llama_cpp; print(llama_cpp.KIND)"
    assert subprocess.check_output([python, "-c", program], text=True) == "cpu\n"


def test_an_index_that_never_answers_is_given_up(monkeypatch, capsys):
    monkeypatch.setattr(install, "_PATIENCE_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert not install.install_prebuilt(sys.executable, address, ["cpu"])
    assert "doesn't answer" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has one command for its compiler")
def test_a_missing_tool_is_named_with_its_command_before_anything_is_built(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.delenv("CXX", raising=False)
    (tmp_path / "apt-get").touch(0o755)
    with pytest.raises(SystemExit, match=r"compiler .* sudo apt install build-essential"):
        install.check_build_tools(sys.executable)
    (tmp_path / "c++").touch(0o755)
    with pytest.raises(SystemExit, match=r"CMake .* sudo apt install cmake"):
        install.check_build_tools(sys.executable)
    monkeypatch.setitem(sys.modules, "ensurepip", None)
    with pytest.raises(SystemExit, match=r"sudo apt install python3\.\d+-venv"):
        install.main(str(tmp_path / "venv"))


def test_progress_is_read_from_ninja_and_from_make():
    logs = ("", "[1/400] Building\n  [100/400] Building", "[  5%] Building\n[ 42%] Linking")
    assert list(map(install.percent_built, logs)) == [0, 25, 42]


def test_advice_names_uv_where_the_environment_has_no_pip(monkeypatch):
    monkeypatch.setitem(sys.modules, "pip", None)
    assert pip_install("x", "-DA=on") == f'CMAKE_ARGS="-DA=on" uv pip install -p {sys.executable} x'
