"""`python -m tests.models.agents NAME MODEL [FLAG ...]`: two rounds of a real agent on `serve`.

It runs the settings that `--client` prints, and prints the server's log. It refuses to run unless
its network has nothing but loopback.
"""

import json
import os
import platform
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.models.convert import FOLDER
from tests.support.servers.serving import serving

PACKAGES = (
    "@anthropic-ai/claude-code@2.1.358",
    "@openai/codex@0.177.4",
    "opencode-ai@1.19.5",
    "@mariozechner/pi-coding-agent@0.73.1",
)
FIRST, SECOND = "'Read the file notes.txt with a tool.'", "'Thanks. Now say goodbye.'"
CODEX = "-c analytics.enabled=false -c check_for_update_on_startup=false exec --skip-git-repo-check"
ROUNDS = {
    "claude": (f"--max-turns 2 -p {FIRST}", f"--max-turns 2 --continue -p {SECOND}"),
    "codex": (f"{CODEX} {FIRST}", f"{CODEX} resume --last {SECOND}"),
    "opencode": (f"run {FIRST}", f"run --continue {SECOND}"),
    "pi": (f"-p {FIRST}", f"--continue -p {SECOND}"),
}
QUIET = (
    "DISABLE_AUTOUPDATER", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING", "DO_NOT_TRACK",
    "OPENCODE_DISABLE_AUTOUPDATE", "OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_LSP_DOWNLOAD",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS", "PI_OFFLINE", "PI_SKIP_VERSION_CHECK",
)  # fmt: skip
MODULES = FOLDER / "agents/node_modules"


def install():
    if not MODULES.exists():
        options = ("--prefix", MODULES.parent, "--ignore-scripts", "--no-audit", "--no-fund")
        subprocess.run(["npm", "install", *options, *PACKAGES], check=True)


def search_path():
    """Two of them would be linked to their programs by install scripts, which aren't run."""
    system = "linux-" + {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
    folders = (f"@anthropic-ai/claude-code-{system}", f"opencode-{system}/bin", ".bin")
    return os.pathsep.join([*(str(MODULES / folder) for folder in folders), os.environ["PATH"]])


def run(name, arguments, home):
    work = home / "work"
    work.mkdir()
    (work / "notes.txt").write_text("The door code is 7391.\n")
    own = {"CHATUI_API_KEY": "the key", "CHATUI_HOME": str(home / "chatui")}
    env = dict.fromkeys(QUIET, "1") | own | {"HOME": str(home), "PATH": search_path()}
    flags = ("--client", name, "--keep-alive", 0)
    with (
        (home / "settings").open("w") as printed,
        serving(*arguments, *flags, env=own, stdout=printed) as server,
    ):
        file, _, command = (home / "settings").read_text().partition("# Run this")
        if file:
            (home / ".pi/agent").mkdir(parents=True)
            (home / ".pi/agent/models.json").write_text(file.partition("\n")[2])
        for words in ROUNDS[name]:
            script = f"#{command.rstrip()} {words}"
            options = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr, "timeout": 1500}
            subprocess.run(["bash", "-c", script], cwd=work, env=env, check=False, **options)
    return server.log


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this under unshare --net."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(run(sys.argv[1], sys.argv[2:], Path(folder)), indent=1))
