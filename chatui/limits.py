"""The sizes past which input is refused. Each is far above what people really bring."""

from chatui.errors import ChatuiError

TEXT = 8 * 2**20
"""An attachment, a paste, piped input, a request's body, or a file that is written by hand.
That is about two million tokens."""
MEDIA = 64 * 2**20
"""A picture, a sound, or a document such as a PDF."""
PIXELS = 100_000_000
# Of a PDF that are attached at once.
PAGES = 2000
SCANNED_PAGES = 20
UNPACKED = 256 * 2**20
"""All that an Office, OpenDocument or EPUB file holds."""
# For reading one document.
EXTRACTION_SECONDS = 60
EXTRACTION_MEMORY = 2**30
DOCUMENT_PARTS = 500
"""In which a document that is larger than the window is read whole."""
FOLDER_FILES = 1000
"""That a folder or a glob attaches."""
SHELL_SECONDS = 60
SHELL_OUTPUT = 2**20
# In one folder that is recalled from.
KNOWLEDGE_FILES = 50_000
KNOWLEDGE_TEXT = 512 * 2**20
DATA = 256 * 2**20
"""A file that a program wrote: conversations, a batch of prompts, a tokenizer."""
# All that another program's export holds, unpacked. One of its conversations may have `DATA`.
EXPORT = 64 * 2**30
EXPORT_FILES = 500_000
NESTING = 200
CARD = 4 * 2**20
"""A character card's JSON. A PNG that carries one may have `MEDIA`."""
EVENT = 16 * 2**20
"""One event of a server's streamed reply."""
TEMPLATE = 2**20
"""A chat template's source. The longest real ones have about 20 KiB."""
EXAMPLE_TOKENS = 4096
"""Of one training example, with its prompt."""
TOOLS = 512
"""The tools that a model is offered at once."""
TOOL_ROUNDS = 25
"""How often a model may call tools before it answers one message."""
TOOL_SECONDS = 120
"""For one call, or for a server to start, unless the server has its own `timeout`."""


def exceeded(what: str, limit: int, size: int = 0) -> ChatuiError:
    found = f"it has {size / 2**20:,.1f} MiB, and " if size else ""
    return ChatuiError(f"{what} is too large: {found}the limit is {limit // 2**20} MiB.")
