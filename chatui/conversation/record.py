"""What a conversation is, apart from its messages."""

import re
import time
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any

from chatui.conversation.message import new_id
from chatui.conversation.parts import Parts
from chatui.library.presets import AppliedPreset
from chatui.protocol.dialogue import Adapter, Window

ARCHIVED = "archived"
"""The tag that keeps a conversation out of the lists."""
UNDATED = 2e5
"""The time of an import that has none. Windows can't convert times in the first day of 1970."""
LATEST_TIME = 4e9


def is_dated(seconds: float) -> bool:
    return 2 * UNDATED < seconds <= LATEST_TIME


def tidy_tag(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text.casefold()).strip("-")[:40]


@dataclass(frozen=True)
class Setup:
    """What decides how a conversation is answered."""

    system: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    preset: AppliedPreset = field(default_factory=AppliedPreset)
    adapters: tuple[Adapter, ...] = ()
    adapters_model: str = ""
    tools: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    id: str = field(default_factory=new_id)
    name: str = ""
    named: bool = False
    """Whether the name is settled. Until then it follows the first words."""
    created: datetime = field(default_factory=datetime.now)
    updated: float = field(default_factory=time.time)
    model: str = ""
    """The path of the model that last replied."""
    system: str = ""
    draft: Parts = ()
    settings: dict[str, Any] = field(default_factory=dict)
    preset: AppliedPreset = field(default_factory=AppliedPreset)
    adapters: tuple[Adapter, ...] = ()
    adapters_model: str = ""
    """The model that `adapters` are for. If it is empty, they are for `model`."""
    other_adapters: dict[str, tuple[Adapter, ...]] = field(default_factory=dict)
    """Its adapters under the other models that it has been used with."""
    tools: tuple[str, ...] = ()
    """Patterns of the tools that are switched on."""
    approved_tools: tuple[str, ...] = ()
    """Those that run without asking. Neither this nor `tools` is exported."""
    tags: tuple[str, ...] = ()
    ctx_size: int = 0
    """The window that a flag last gave it, which it reopens with."""
    window: Window = field(default_factory=Window)
    leaf: str | None = None
    length: int = 0
    """The last message of the branch that is shown, and how many messages that branch has."""
    revision: int = 0
    """Counts deletions, after which the same message may have another history."""

    @property
    def setup(self) -> Setup:
        return Setup(
            self.system,
            dict(self.settings),
            self.preset,
            self.adapters,
            self.adapters_owner,
            self.tools,
        )

    @property
    def adapters_owner(self) -> str:
        return self.adapters_model or self.model

    def adapters_with(self, model: str, misfits: Collection[Adapter] = ()) -> tuple[Adapter, ...]:
        """Those that it last had with this model, or else those of its own that fit."""
        if self.adapters_owner in ("", model):
            return self.adapters
        fitting = tuple(adapter for adapter in self.adapters if adapter not in misfits)
        return self.other_adapters.get(model, fitting)

    def values(self) -> dict[str, Any]:
        """Its own fields by name, without what a subclass adds."""
        return {each.name: getattr(self, each.name) for each in fields(Record)}
