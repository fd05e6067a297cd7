"""The failures that a user can cause and mend."""

import difflib
from collections.abc import Iterable


class ChatuiError(Exception):
    """A failure with its cause and, where there is one, the way out."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(cause, hint)
        self.cause = cause
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.cause}\n{self.hint}".rstrip()


class UsageError(ChatuiError):
    """A flag, setting or command was given a value that it can't take."""


class ContextOverflow(ChatuiError):
    """A prompt doesn't fit the window."""


class EngineUnavailable(ChatuiError):
    """The worker died, or the server can't be reached. The request was not at fault."""


class LoadStopped(ChatuiError):
    """The user gave up on loading the model."""


class NoModel(ChatuiError):
    def __init__(self) -> None:
        super().__init__("No model is chosen.", "/model lists them.")


class ReplyNotStarted(ChatuiError):
    """A reply never began, and the conversation is as it was before."""


class MessageTooLong(ReplyNotStarted):
    """A message was refused because it doesn't fit the window."""


class CancelledBeforeStart(ReplyNotStarted):
    """The user stopped a reply before it began."""

    def __init__(self, cause: str = "It was stopped before it began.", hint: str = "") -> None:
        super().__init__(cause, hint)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A hint with the nearest known name, or nothing if none is near."""
    names = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(name.lower(), names, n=1)
    nearest += [each for each in names if len(name) > 2 and name.lower() in each]
    nearest += [each for each in names if len(each) > 3 and name.lower().startswith(each)]
    return f"Did you mean {names[nearest[0]]}?" if nearest else ""
