"""What the longer runs type to use tools, pictures, recall, two models, summaries and edits."""

import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

from chatui.tui.screens.models import ModelPicker
from tests.support import tiny_models
from tests.support.media import picture, write_projector

CALL = '<tool_call>\n{"name": "calculate", "arguments": {"expression": "6*7"}}\n</tool_call>'
_TYPED_CALL = CALL.replace("\n", "")
_ENDS_AT_ONCE = "2+99"
# A step is a line to send, or a key in a tuple.
FEATURES = {
    "picture": ["What is in @dot.png here?"],
    "tool": [
        "/tools calculate",
        "What is 6*7?",
        f"/set logit_bias {_ENDS_AT_ONCE}",
        f"/begin {_TYPED_CALL}",
        "/allow",
        "/set logit_bias default",
        "/tools none",
    ],
    "recall": ["/knowledge notes", "Where is the spare key?"],
    "edit": ["Say more.", "/edit", ("x",), ("ctrl+o",)],
    "summary": ["And more.", "/compact"],
    "two models": ["/compare", "/model other.gguf", "Which is it?", "/pick A"],
}
ARGUMENTS = ("-c4096", "-n30", "--logit-bias=300+4")


def for_tmux(keys):
    return [key.replace("ctrl+", "C-") for key in keys]


def prepare(folder):
    """Writes the files that they name, and gives a model that can do them all."""
    (folder / "dot.png").write_bytes(picture().data)
    (folder / "notes").mkdir()
    (folder / "notes/key.txt").write_text("The spare key is under the blue flowerpot.\n")
    write_projector(folder / "mmproj-main.gguf")
    tiny_models.write(folder / "other.gguf", "hybrid")
    return tiny_models.write(folder / "main.gguf")


@contextmanager
def prepared():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield prepare(Path(folder))


async def use(user, steps):
    """In the headless app, waiting for each."""
    for step in steps:
        await (user.enter(step) if isinstance(step, str) else user.press(*step))
        await user.until(lambda: not isinstance(user.app.screen, ModelPicker))
        await user.pane.chat.turns.wait()
        await user.until(lambda: not user.workspace.busy or user.pane.approval.call)
        await user.pilot.pause()
