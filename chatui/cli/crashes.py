"""What becomes of a failure that is chatui's own fault."""

import platform
import traceback
from contextlib import suppress
from datetime import datetime

from chatui import __version__
from chatui.errors import ChatuiError
from chatui.files import folders


def explain(error: BaseException, *, logged: bool = True) -> ChatuiError:
    """The traceback goes to the log, or into the result if nothing may or can be written.

    It has no local variables, since those hold the user's conversations.
    """
    details = "".join(traceback.format_exception(error))
    cause = f"This is a bug in chatui: {traceback.format_exception_only(error)[-1].strip()[:300]}"
    with suppress(OSError):
        if logged:
            path = folders.logs() / "crash.log"
            path.parent.mkdir(parents=True, exist_ok=True)
            system = f"{platform.platform()}, Python {platform.python_version()}"
            with path.open("a", encoding="utf-8", errors="replace") as log:
                log.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} chatui {__version__}, {system}\n")
                log.write(f"{details}\n")
            return ChatuiError(cause, f"The details are in {path}")
    return ChatuiError(cause, details.rstrip())
