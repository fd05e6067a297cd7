"""Chats with a local language model that are read once, outlast the window, and are never lost."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.3.0"
__all__ = ["AsyncChat", "AsyncReply", "Chat", "ChatuiError", "Message", "Reply"]

if TYPE_CHECKING:
    from chatui.api.asynchronous import AsyncChat, AsyncReply
    from chatui.api.blocking import Chat, Reply
    from chatui.api.fields import Message
    from chatui.errors import ChatuiError
else:
    # Every command and the engine import this module, and most need none of these.
    _MODULES = {
        "AsyncChat": "api.asynchronous",
        "AsyncReply": "api.asynchronous",
        "Chat": "api.blocking",
        "Reply": "api.blocking",
        "Message": "api.fields",
        "ChatuiError": "errors",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'chatui' has no attribute {name!r}")
        return getattr(import_module(f"chatui.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
