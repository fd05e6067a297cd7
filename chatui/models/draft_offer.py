"""Offers a model that is on this machine as another's draft, once."""

from contextlib import suppress

from msgspec.structs import replace

from chatui.backends.local.probe import usable_memory
from chatui.errors import ChatuiError
from chatui.files import folders
from chatui.files.fingerprints import digest
from chatui.files.text import write_text
from chatui.hardware import fitting
from chatui.library.models.catalogue import catalogue, facts_for
from chatui.models.pool import Model
from chatui.settings.config import Config

_WORTH_A_DRAFT = 10**9
"""Parameters. For a smaller model, the disk isn't even looked at."""


def draft_offer(model: Model, config: Config) -> str:
    """The sentence to show, or nothing. It may take as long as listing the models does."""
    offered = folders.cache() / "drafts-offered" / digest(model.name)
    is_large = model.info and model.info.parameters >= _WORTH_A_DRAFT
    with suppress(ChatuiError, OSError):
        settings = model.loading()
        # Without a cache, as in an incognito chat, the offer must leave no note of the model.
        is_open = is_large and settings.cache_disk and not (settings.draft or offered.exists())
        if is_open and (name := _smallest_draft(model, config)):
            write_text(offered, "")
            return f"A draft model may write faster: /set model_draft {name}"
    return ""


def _smallest_draft(model: Model, config: Config) -> str:
    """Of its architecture, and only if that costs it no window and no layers."""
    facts = facts_for(model.weights, remember=False)
    own = facts.footprint
    if own.predicts:
        return ""
    drafts = {
        file.name: file.facts.footprint
        for file in catalogue(config.library.model_dirs, ())
        if file.facts
        and file.facts.architecture == facts.architecture
        and own.could_use(file.facts.footprint)
    }
    if not drafts:
        return ""
    name = min(drafts, key=lambda name: drafts[name].weights)
    memory = usable_memory()
    alone, together = (
        fitting.choose(each, model.loading(), memory)
        for each in (own, replace(own, draft=drafts[name]))
    )
    return name if alone == together else ""
