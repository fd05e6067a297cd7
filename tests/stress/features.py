"""What the longer runs type to use each feature that changes what is stored or cached."""

import json
import tempfile
from contextlib import chdir, closing, contextmanager
from pathlib import Path

from chatui.conversation.store import ConversationStore
from chatui.tui.screens.models import ModelPicker
from tests.support.exports import run_import
from tests.support.media import picture, write_projector
from tests.support.weights import tiny_models
from tests.support.weights.adapters import write_faint_activated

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
    "activated adapter": [
        "/lora instant.gguf",
        "Who is it?",
        "/lora instant.gguf:0.5",
        ("ctrl+r",),
    ],
    "character": ["/lora none", "/preset Mira", "What of the kraken?"],
    "two models": ["/compare", "/model other.gguf", "Which is it?", "/pick A"],
}
CARD = {
    "name": "Mira",
    "description": "{{char}} keeps a café.",
    "first_mes": "Ahoy, {{user}}.",
    "mes_example": "<START>\n{{user}}: Tea?\n{{char}}: No.",
    "character_book": {"entries": [{"keys": ["kraken"], "content": "It fears {{char}}."}]},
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
    (folder / "mira.json").write_text(json.dumps({"spec": "chara_card_v2", "data": CARD}))
    with closing(ConversationStore.in_memory()) as store:
        run_import(folder / "mira.json", store)
    model = tiny_models.write(folder / "main.gguf")
    write_faint_activated(folder / "instant.gguf", model, [tiny_models.START_OF_TURN])
    return model


@contextmanager
def prepared():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield prepare(Path(folder))


async def use(user, steps):
    """In the headless app, waiting for each."""
    for step in steps:
        await (user.enter(step) if isinstance(step, str) else user.press(*step))
        await user.until(lambda: not isinstance(user.app.screen, ModelPicker))
        await user.until(
            lambda: not (user.workspace.busy or user.pane.chat.turns) or user.pane.approval.call
        )
        await user.pilot.pause()
