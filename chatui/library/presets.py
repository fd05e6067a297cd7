"""System prompts to start from: the Markdown files in `prompts/`."""

from chatui import folders
from chatui.errors import UsageError
from chatui.textfile import read_text


def preset_names() -> list[str]:
    return sorted(path.stem for path in folders.bundled("prompts").glob("*.md"))


def read_preset(name: str) -> str:
    if name not in (names := preset_names()):
        raise UsageError(f"There is no preset called {name}.", f"Choose from: {', '.join(names)}.")
    return read_text(folders.bundled("prompts") / f"{name}.md").strip()
