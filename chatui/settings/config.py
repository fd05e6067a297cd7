"""`config.toml`: settings for everything and for single models, and keys."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chatui.errors import ChatuiError, UsageError, did_you_mean
from chatui.files import folders
from chatui.files.text import read_unicode, write_text
from chatui.files.toml import at_key, parse_toml
from chatui.settings.schema import Overrides, find_setting, resolve, settings
from chatui.settings.sections import Appearance, Library, Loading

KEYS = "keys"
MODELS = "models"
MCP_SERVERS = "mcp_servers"
_OPENING = """\
# chatui's settings. /settings in the chat changes them too, and keeps your comments.
# Those at the top apply to everything, and those under [models."NAME"] to one model.

"""


def config_path() -> Path:
    return folders.config() / "config.toml"


class Config:
    """A value with a mistake is left out and noted in `mistakes`; the others still apply."""

    def __init__(self) -> None:
        self.path = config_path()
        self.read()

    def read(self) -> None:
        self.mistakes: list[ChatuiError] = []
        self.everything: dict[str, Any] = {}
        self.keys: dict[str, Any] = {}
        self.mcp_servers: dict[str, Any] = {}
        self._models: dict[str, Overrides] = {}
        try:
            values = parse_toml(self.path, self._text() or "")
        except ChatuiError as error:
            self.mistakes.append(ChatuiError(error.cause, f"{error.hint} None of it applies."))
            return
        self.keys = self._table(values.pop(KEYS, {}), KEYS)
        self.mcp_servers = self._table(values.pop(MCP_SERVERS, {}), MCP_SERVERS)
        models = self._table(values.pop(MODELS, {}), MODELS)
        self.everything = self._settings(values)
        for name, table in models.items():
            values = self._settings(self._table(table, MODELS, name), MODELS, name)
            self._models[name.removesuffix(".gguf")] = values

    def of_model(self, name: str) -> Overrides:
        return self._models.get(name, {})

    @property
    def appearance(self) -> Appearance:
        return resolve(Appearance, self.everything)

    @property
    def library(self) -> Library:
        return resolve(Library, self.everything)

    def loading(self, model: str) -> Loading:
        return resolve(Loading, self.of_model(model), self.everything)

    def change(self, tables: Sequence[str], values: Overrides) -> None:
        """Write values into the file as it is now, and touch nothing else. None removes one."""
        import tomlkit
        from tomlkit.exceptions import TOMLKitError

        text = self._text()
        try:
            parse_toml(self.path, text or "")
            document = tomlkit.parse(_OPENING if text is None else text)
            table: Any = document
            for name in tables:
                name = f"{name}.gguf" if f"{name}.gguf" in table else name
                table = table.setdefault(name, tomlkit.table(is_super_table=name == MODELS))
            for name, value in values.items():
                # A setting may be spelled as its flag is.
                key = next((key for key in table if key.replace("-", "_") == name), name)
                if value is None:
                    table.pop(key, None)
                else:
                    table[key] = list(value) if isinstance(value, tuple) else value
            parse_toml(self.path, text := document.as_string())
        except ChatuiError as error:
            raise ChatuiError(f"Not saved. {error.cause}", "Mend that first.") from None
        except (TOMLKitError, AttributeError, TypeError):
            cause = f"Not saved: {'.'.join(tables)} in {self.path} is not a [table]."
            raise ChatuiError(cause, "Mend that first.") from None
        write_text(self.path, text)
        self.read()

    def _text(self) -> str | None:
        return read_unicode(self.path) if os.path.exists(self.path) else None

    def _table(self, value: object, *keys: str) -> dict[str, Any]:
        if isinstance(value, dict):
            return value
        example = "[keys]" if keys[0] == KEYS else f'[{keys[0]}."NAME"]'
        self._note(keys, UsageError(f"{keys[-1]} should be a table, like {example}."))
        return {}

    def _settings(self, table: dict[str, Any], *keys: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in table.items():
            try:
                if isinstance(value, dict) and name not in settings():
                    raise _unknown_table(name, in_model=bool(keys))
                setting = find_setting(name)
                if keys and setting.section in (Library, Appearance):
                    raise UsageError(f"{name} can't differ by model.", "Move it to the top.")
                resolve(setting.section, {setting.name: value}, values, self.everything)
                values[setting.name] = setting.parse(value)
            except UsageError as error:
                self._note((*keys, name), error)
        return values

    def _note(self, keys: Sequence[str], error: ChatuiError) -> None:
        self.mistakes.append(at_key(self.path, keys, error))


def _unknown_table(name: str, *, in_model: bool) -> UsageError:
    if in_model:
        return UsageError(f"{name} is not a setting.", 'Put a model\'s name in "quotes".')
    hint = (
        did_you_mean(name, (KEYS, MODELS, MCP_SERVERS))
        or "Settings go at the top, under no heading."
    )
    return UsageError(f"There is no table called [{name}].", hint)
