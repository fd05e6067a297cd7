"""Records what a release stores and offers, for the tests that later ones must pass.

    python -m tests.support.release

It writes tests/releases/VERSION. Run it once for each release, and never edit the result.
"""

import asyncio
import json
import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import typer

from chatui import __version__
from chatui.backends.local.backend import LocalBackend
from chatui.cli.application import application
from chatui.commands.table import COMMANDS
from chatui.conversation.message import Message
from chatui.conversation.parts import Document
from chatui.conversation.store import ConversationStore
from chatui.files import folders
from chatui.library.models.locate import locate_model
from chatui.serve.app import create_app
from chatui.settings import settings
from chatui.settings.config import KEYS, MODELS, Config
from chatui.transfer.native import to_json
from chatui.transfer.picks import to_picks
from tests.stress import features
from tests.support.driver import running
from tests.support.media import sound
from tests.support.program import chatui, chatui_json
from tests.support.shared import ROOT, SMALL_MODEL
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_vector

RELEASES = ROOT / "tests/releases"


def every_pick(conversation):
    """Also of replies that were cut off, as the recorded ones were, and that exports leave out."""
    with patch.object(Message, "is_unfinished", False):
        return to_picks(conversation)


def cut_down(new, old):
    """`new` without what has been added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: cut_down(new.get(key), old[key]) for key in old}
    if isinstance(new, list) and isinstance(old, list):
        return [cut_down(*pair) for pair in zip(new, old, strict=True)]
    return new


def names():
    """Everything that a script or a config file can name."""
    commands = typer.main.get_command(application()).commands
    flags = {
        name: {flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if "-" in flag}
        for name, command in commands.items()
    }
    routes = create_app(None, queue=1, key="", origins=(), tell=print).routes
    return {
        **{f"chatui {name}": sorted(own) for name, own in flags.items()},
        "settings": sorted(settings()),
        "choices": sorted(f"{s.name}={c}" for s in settings().values() for c in s.choices),
        "actions": sorted(COMMANDS),
        "routes": [route.path for route in routes],
    }


def fields():
    """The fields of what each command prints, from running it on a tiny model."""
    folder = folders.data() / "models"
    folder.mkdir(parents=True, exist_ok=True)
    model, short = tiny_models.write(folder / "tiny.gguf"), ("-n", "2", "--logit-bias", "300+99")
    printed = {
        arguments[0]: chatui_json(*arguments, "--json")
        for arguments in (
            ("ask", model, "Hi", "--chat", "fields", "--logprobs", "1", *short),
            ("chats", "--search", "Hi"),
            ("cache",),
            ("models",),
            ("info", model),
            ("doctor",),
            ("bench", model, "-p", "2", "-r", "1", *short),
        )
    }
    printed["ask --dry-run"] = chatui_json("ask", model, "Hi", "--dry-run")
    (folder / "in").write_text('{"id": 1, "prompt": "Hi"}')
    chatui("batch", model, folder / "in", "-o", folder / "out", *short)
    printed["batch"] = json.loads((folder / "out").read_text(encoding="utf-8"))
    return {name: sorted(set(_paths(value))) for name, value in printed.items()}


def _paths(value, above=""):
    for item in value if isinstance(value, list) else ():
        yield from _paths(item, above)
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield above + key
        yield from _paths(inner, f"{above}{key}.")


async def _use(model):
    """Leaves a little of everything that can be stored."""
    vector = write_vector(model.with_name("mood.gguf"), [10], width=576)
    flags = {"ctx_size": 176, "max_tokens": 14}
    with closing(LocalBackend()) as backend, closing(ConversationStore.on_disk()) as store:
        async with running(backend, None, (120, 40), model, store, flags) as user:
            for line in (
                "/preset concise", "/set temp 0.3", "Plan a day in 東京 🗼.", "/pin", "Shorter.",
                "/regenerate", f"/lora {vector}:0.5:5-15", "And a café?", "/compare",
                "/set max_tokens 5", "And dinner?", "/pick A", "And a bar?",
                "/rename Trip", "/tab", "Hello",
            ):  # fmt: skip
                await user.say(line)
                await user.pane.chat.turns.wait()
                assert not user.pane.notice.display, user.screen
            await user.paste("An unsent draft")


async def _use_every_part(model):
    steps = [step for name in features.FEATURES for step in features.FEATURES[name]]
    Path("list.txt").write_text("Bread\nMilk\n")
    steps = ["See @list.txt too.", *steps, "/tag kept", "/rename Parts"]
    flags = {"ctx_size": 4096, "max_tokens": 12, "logit_bias": ["300+4"]}
    with closing(LocalBackend()) as backend, closing(ConversationStore.on_disk()) as store:
        async with running(
            backend, None, (120, 40), model, store, flags, others=LocalBackend
        ) as user:
            await features.use(user, steps)
            conversation = user.pane.chat.conversation
            conversation.append(Message(role="user", parts=(sound(), Document("", "A paste"))))
            conversation.save()


async def _revise(model):
    """A conversation whose edit copies a summary."""
    steps = ["One.", "Two.", "Three.", "/compact", "Four."]
    steps += [("shift+tab", "home", "down", "e"), ("x",), ("enter",), ("escape",)]
    flags = {"ctx_size": 4096, "max_tokens": 12, "logit_bias": ["300+4"]}
    with closing(LocalBackend()) as backend, closing(ConversationStore.on_disk()) as store:
        async with running(backend, None, (120, 40), model, store, flags) as user:
            await features.use(user, [*steps, "Five.", "/compact", "/rename Story"])
            assert any(message.copy_of for message in user.pane.chat.conversation.messages)


def _record_store(target, exports):
    """`exports` has the name of each file's conversation."""
    target.mkdir(parents=True)
    shutil.copy(folders.data() / "conversations.db", target)
    with closing(ConversationStore.on_disk()) as store:
        for file, name in exports.items():
            (target / file).write_text(to_json(store.named(name)), encoding="utf-8")


def _configure():
    config, changed = Config(), {"theme": "mine", "stop": ["END"], "model_dirs": ["~/models"]}
    config.change((), {name: setting.default for name, setting in settings().items()} | changed)
    config.change((MODELS, "some-model"), {"ctx_size": 4096, "flash_attn": "off", "temp": 0.2})
    config.change((KEYS,), {"regenerate": "f10", "next": ["f8", "alt+right"], "close": ""})
    for kind, name in (("themes", "paper.toml"), ("prompts", "storyteller.md")):
        (folders.config() / kind).mkdir(exist_ok=True)
        shutil.copy(ROOT / kind / name, (folders.config() / kind / name).with_stem("mine"))


def configured():
    """The values that the config file gives."""
    config = Config()
    tables = {"everything": config.everything, "model": config.of_model("some-model")}
    return json.loads(json.dumps(tables | {"keys": config.keys}))


def _dump(path, value):
    lines = (f"  {json.dumps(key)}: {json.dumps(each)}" for key, each in value.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    source, target = locate_model(SMALL_MODEL), RELEASES / __version__
    with tempfile.TemporaryDirectory(prefix="chatui-") as os.environ["CHATUI_HOME"]:
        with features.prepared() as able:
            asyncio.run(_use_every_part(able))
        asyncio.run(_use(Path(shutil.copy(source, os.environ["CHATUI_HOME"]))))
        _record_store(target, {"export.json": "Trip", "parts.json": "Parts"})
        _dump(target / "interface.json", names())
        _dump(target / "fields.json", fields())
        _configure()
        shutil.copytree(folders.config(), target / "config")
        _dump(target / "configured.json", configured())
        assert not chatui("backup", target / "backup.zip").returncode
        chatui("stop")
    with tempfile.TemporaryDirectory(prefix="chatui-") as os.environ["CHATUI_HOME"]:
        with features.prepared() as able:
            asyncio.run(_revise(able))
        _record_store(target / "revised", {"export.json": "Story"})
        chatui("stop")
