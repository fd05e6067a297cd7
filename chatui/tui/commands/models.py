"""Choosing a model on the screen, and telling of its loading."""

import asyncio
import importlib
import os
from contextlib import suppress
from pathlib import Path

from chatui.backends.endpoint import Endpoint
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.shards import model_name
from chatui.hardware.gpus import gpu_vendors, remedy
from chatui.protocol.messages import ModelInfo
from chatui.render.markdown.code import lexer_for
from chatui.render.sanitise import one_line
from chatui.settings import find_setting
from chatui.tui.commands.front import ScreenFront
from chatui.tui.widgets.pane import Pane


def pick(ui: ScreenFront, wanted: str = "", reason: ChatuiError | None = None) -> None:
    """`reason` is why a model has to be chosen."""
    from chatui.tui.screens.models import DraftModelChoice, ModelPicker

    chat = ui.chat
    is_in_use = chat.models.chosen and (chat.models.info or chat.loading) and not reason
    current = chat.model.source if is_in_use else ""

    def picked(choice: Path | Endpoint | DraftModelChoice | None) -> None:
        with chat.events.reporting_failures():
            if isinstance(choice, DraftModelChoice):
                chat.set(find_setting("model_draft"), choice.source)
            elif choice:
                shares_a_tab = len(ui.workspace.tab.panes) > 1
                chat.use_model(
                    choice, alone=bool(shares_a_tab and chat.models.chosen and not reason)
                )
            elif reason and not chat.app.switcher.fall_back(chat):
                raise reason

    if path := _chat_model_at(wanted):
        picked(path)  # A dialog would take the keys that are typed next.
        return
    config = chat.settings.shared.config
    used = chat.app.store.models_used
    ui.app.push_screen(ModelPicker(config, used, current, reason=reason, wanted=wanted), picked)


def _chat_model_at(name: str) -> Path | None:
    from chatui.library.gguf.model_file import check_chat_model
    from chatui.library.models.locate import locate_source

    if os.path.isfile(os.path.expanduser(name)):
        with suppress(ChatuiError):  # The picker says why.
            check_chat_model(path := locate_source(name))
            return path.absolute()
    return None


def tell_of_model(pane: Pane, *, was_switched: bool) -> None:
    info = pane.chat.models.info
    pane.run_worker(_warm_up, thread=True)
    if info is None or info.notices:
        return
    remark = "" if was_switched else pane.other_model_remark
    if draft := pane.chat.model.loading().draft:
        remark = remark or f"{one_line(model_name(Path(draft)))} drafts for it"
    pane.flash(remark or info.fitting, seconds=8)
    pane.run_worker(_give_tips(pane, info))


def _warm_up() -> None:
    """Load what draws a reply now, when that takes no core from the model."""
    importlib.import_module("chatui.markdown.inline")
    for language in ("python", "bash", "json"):
        lexer_for(language)


async def _give_tips(pane: Pane, info: ModelInfo) -> None:
    from chatui.models.draft_offer import draft_offer

    if info.finds_no_gpu:
        await _mention_gpu(pane)
    if not pane.notice.display:
        config = pane.chat.settings.shared.config
        if offer := await asyncio.to_thread(draft_offer, pane.chat.model, config):
            pane.warn(offer)


async def _mention_gpu(pane: Pane) -> None:
    """Once for each machine, and never over another notice."""
    told = folders.cache() / "gpu-mentioned"
    with suppress(OSError):
        fix = None if told.exists() else remedy(await asyncio.to_thread(gpu_vendors))
        if fix and not pane.notice.display:
            pane.warn(
                f"This build can't use the machine's {fix.vendor} GPU. "
                "`chatui doctor` gives the command for one that can."
            )
            told.parent.mkdir(parents=True, exist_ok=True)
            told.touch()
