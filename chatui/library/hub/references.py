"""The ways to name something on Hugging Face."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from chatui.errors import ChatuiError

REPOSITORY = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(:(?P<quant>[\w.-]+))?", re.ASCII)
_LINK = re.compile(
    rf"(https?://)?(www\.)?(huggingface\.co|hf\.co)/{REPOSITORY.pattern}"
    r"(/(?P<view>blob|resolve|tree)/(?P<revision>[^/?#]+)(/(?P<file>[^?#]*))?)?/?([?#](?P<query>.*))?",
    re.ASCII,
)


class Reference(NamedTuple):
    repository: str
    quantisation: str | None = None
    file: str | None = None
    revision: str = "main"


def parse_reference(text: str) -> Reference | None:
    """None for what is neither `owner/repo[:quant]` nor a link."""
    text = text.strip().removesuffix(":latest")  # Ollama's word for the default.
    if link := _LINK.fullmatch(text):
        shown = re.search(r"show_file_info=([^&]+)", link["query"] or "")
        path = unquote(shown[1] if shown else link["file"] or "").strip("/")
        revision = unquote(link["revision"] or "main")
        if path.lower().endswith(".gguf"):
            return Reference(link["repo"], None, path, revision)
        # A folder in a GGUF repository is named for its quantisation.
        folder = path.rpartition("/")[2] if link["view"] == "tree" else ""
        return Reference(link["repo"], link["quant"] or folder or None, None, revision)
    if re.match(r"https?://", text):
        raise ChatuiError(
            f"{text} is not a link to a model on huggingface.co.",
            "Paste the address of a model's page or of one of its GGUF files.",
        )
    if (name := REPOSITORY.fullmatch(text)) and not text.lower().endswith(".gguf"):
        return Reference(name["repo"], name["quant"])
    return None
