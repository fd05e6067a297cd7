"""What becomes of a message's pictures and sounds under a model that can't take them."""

from chatui.conversation.parts import Document, Media, Parts
from chatui.errors import ReplyNotStarted
from chatui.protocol.media import not_taken
from chatui.protocol.messages import ModelInfo


def usable_parts(model: ModelInfo, parts: Parts) -> Parts:
    """Without the scanned pages that it can't see, if their document has other pages with text."""
    documents = [part.name for part in parts if isinstance(part, Document)]
    unusable = [part for part in parts if isinstance(part, Media) and part.kind not in model.takes]
    for media in unusable:
        error, file = not_taken(media.kind, media.name, model.name), media.name.rpartition("#")[0]
        if not media.scanned:
            raise ReplyNotStarted(error.cause, error.hint)
        if file not in documents:
            cause = f"{file} has no text: its pages are pictures, which {model.name} can't see."
            raise ReplyNotStarted(cause, error.hint)
    return tuple(part for part in parts if part not in unusable)
