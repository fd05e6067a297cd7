"""Data files by name: the bundled ones, and the user's, which add to them and override them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from chatui.errors import ChatuiError, UsageError, did_you_mean
from chatui.files import folders
from chatui.files.text import valid_unicode

T = TypeVar("T")


def user_folder(kind: str) -> Path:
    return folders.config() / kind


@dataclass
class Registry(Generic[T]):
    """One bad file keeps none of the others from loading."""

    noun: str
    good: dict[str, T] = field(default_factory=dict)
    bad: dict[str, ChatuiError] = field(default_factory=dict)
    paths: dict[str, Path] = field(default_factory=dict)

    def fill(self, kind: str, suffix: str, read: Callable[[str, Path], T]) -> "Registry[T]":
        for folder in (folders.bundled(kind), user_folder(kind)):
            for path in _files(folder, suffix):
                name = valid_unicode(path.stem)
                self.paths[name] = path
                try:
                    self.good[name] = read(name, path)
                except ChatuiError as error:
                    self.bad[name] = error
        self.paths = dict(sorted(self.paths.items(), key=lambda item: item[0].lower()))
        return self

    def get(self, name: str) -> T:
        if name in self.bad:
            raise self.bad[name]
        if name not in self.good:
            hint = did_you_mean(name, self.good) or f"Choose from: {', '.join(self.paths)}."
            raise UsageError(f"There is no {self.noun} called {name}.", hint)
        return self.good[name]

    def is_users(self, name: str) -> bool:
        return self.paths[name].is_relative_to(user_folder(self.paths[name].parent.name))


def _files(folder: Path, suffix: str) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError:
        return []
    # Editors and macOS leave hidden files beside the real ones.
    named = (p for p in paths if p.suffix.lower() == suffix and not p.name.startswith("."))
    return [path for path in named if os.path.isfile(path)]
