"""From a command's options, or a script's, to a chat whose model is loading. It prints nothing."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from chatui.backends.endpoint import Endpoint, parse_endpoint
from chatui.backends.local.backend import LocalBackend, WorkerGroup
from chatui.chat.chat import Chat
from chatui.conversation.store import models_used
from chatui.library.models.locate import locate_model, locate_source
from chatui.library.progress import Report, unreported
from chatui.models.pool import ModelPool
from chatui.settings.config import Config
from chatui.settings.shared import SharedSettings


def local_pool(
    settings: SharedSettings,
    *,
    logged: bool = True,
    background: bool = False,
    template: str | None = None,
    adapter_folders: Sequence[Path] = (),
) -> ModelPool:
    backend = partial(LocalBackend, WorkerGroup(), logged=logged, background=background)
    return ModelPool(settings, backend, template=template, adapter_folders=adapter_folders)


def find_model(
    name: str, config: Config, report: Report = unreported, *, download: bool = True
) -> Path:
    folders = config.library.model_dirs
    return locate_model(name, report, folders=folders, used=models_used, download=download)


def find_source(
    name: str, config: Config, report: Report = unreported, *, download: bool = True
) -> Path | Endpoint:
    """What MODEL stands for: a server, or a file, which may have to be downloaded."""
    return parse_endpoint(name) or locate_source(
        name, report, folders=config.library.model_dirs, used=models_used, download=download
    )


def start_model(chat: Chat, source: Path | Endpoint, *, vocabulary_only: bool = False) -> None:
    """If it is the conversation's own model, it gets the window that it last had."""
    conversation = chat.conversation
    model = chat.app.pool.get(source)
    size = conversation.ctx_size
    if size and model.source == conversation.model and not model.remember_window(size):
        chat.events.warn(f"Its window of {size:,} tokens no longer fits in memory.")
    chat.models.use(source, vocabulary_only=vocabulary_only)
