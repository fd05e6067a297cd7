"""Commands about pictures and sounds."""

import asyncio
import atexit
import io
import shutil
import tempfile
from pathlib import Path

import typer

from chatui.conversation.parts import Media
from chatui.errors import ChatuiError
from chatui.files.pictures import for_the_web
from chatui.protocol.media import sound_format
from chatui.tui.commands.context import Context


def paste(ui: Context) -> None:
    """A terminal pastes only text, so a picture is taken from the system's own clipboard."""
    composer = ui.pane.composer

    async def attach() -> None:
        if picture := await asyncio.to_thread(_on_the_clipboard):
            composer.add(Media("image", "clipboard.png", picture))
        elif ui.app.clipboard:
            composer.action_paste()
        else:
            hint = "On Linux this needs wl-paste or xclip. Over SSH, attach the file with @."
            raise ChatuiError("There is no picture on the clipboard.", hint)

    ui.session.start_change(attach)


def _on_the_clipboard() -> bytes:
    from PIL import Image, ImageGrab

    try:
        if isinstance(image := ImageGrab.grabclipboard(), Image.Image):
            image.save(file := io.BytesIO(), "PNG")
            return file.getvalue()
    except (OSError, NotImplementedError):
        pass
    return b""


def open_media(ui: Context, index: int) -> None:
    """In the system's own program, from copies that last until chatui ends."""
    if not (found := [p for p in ui.conversation.messages[index].parts if isinstance(p, Media)]):
        raise ChatuiError("That message has no picture or sound.")
    if ui.workspace.store.incognito:
        raise ChatuiError("Opening it would write a file, which incognito never does.")
    try:
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="chatui-"), True)
        for number, media in enumerate(found, 1):
            sound = (sound_format(media.data) or "wav", media.data)
            kind, data = for_the_web(media.data, media.name) if media.kind == "image" else sound
            (path := Path(folder, f"{number}.{kind}")).write_bytes(data)
            if typer.launch(str(path)):
                raise ChatuiError(f"No program here opens it. There is a copy in {path}")
    except OSError as error:
        raise ChatuiError(f"Can't open it: {error.strerror}.") from None
