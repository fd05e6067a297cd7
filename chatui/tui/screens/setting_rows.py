"""The rows of the settings screens: what each shows, and how it is changed."""

from dataclasses import dataclass

from textual.content import Content

from chatui.chat.chat import Chat
from chatui.commands.command import Command
from chatui.errors import ChatuiError
from chatui.models.pool import UNAVAILABLE
from chatui.protocol.capabilities import Capability
from chatui.settings import Loading, Setting, settings
from chatui.settings.config import KEYS
from chatui.settings.layers import SCOPES, Source
from chatui.tui.keymap import key_label
from chatui.tui.preferences import Preferences
from chatui.tui.text import plain

GROUPS = ("Sampling", "Context and cache", "Model loading", "Reasoning", "Appearance", "Keys")


@dataclass(frozen=True)
class SettingRow:
    setting: Setting
    chat: Chat

    @property
    def name(self) -> str:
        return self.setting.name

    @property
    def scopes(self) -> tuple[Source, ...]:
        return SCOPES[self.setting.section]

    @property
    def value(self) -> str:
        return self.setting.show(self.chat.settings.value(self.setting))

    @property
    def source(self) -> Source:
        return self.chat.settings.origins(self.setting)[0][0]

    @property
    def about(self) -> Content:
        setting = self.setting
        models = self.chat.models
        origins = self.chat.settings.origins(setting)
        chain = ", over ".join(f"{setting.show(v)} ({source.value})" for source, v in origins)
        facts = f"Takes {setting.allowed}. Now {chain}."
        remark = " Changing it reloads the model." if setting.section is Loading else ""
        is_about_cache = setting.section is Loading or setting.name in (
            "speculation",
            "read_ahead",
            "quick_swap",
        )
        is_about_cache &= setting.name not in ("ctx_size", "server_timeout")
        if models.lacks(Capability.KV_CACHE) and is_about_cache:
            remark = f" {UNAVAILABLE.capitalize()}."
        if setting.name == "reasoning" and models.lacks(Capability.THINKING):
            remark = " This model's template has no such switch."
        return plain(setting.help) + plain(remark, "$warning") + plain(f"\n{facts}", "$text-muted")

    def check(self, typed: str, scope: Source) -> object:
        self.chat.settings.check(self.setting, value := self.setting.read(typed), scope)
        return value

    def change(self, typed: str, scope: Source) -> None:
        self.chat.settings.change(self.setting, self.check(typed, scope), scope)
        if self.source is not scope:
            raise ChatuiError(
                f"Saved for {scope.value}, but the value for {self.source.value} comes first.",
                "r resets that one.",
            )

    def reset(self) -> None:
        self.chat.settings.reset(self.setting)


@dataclass(frozen=True)
class KeyRow:
    action: Command
    chat: Chat
    preferences: Preferences
    scopes = (Source.EVERYTHING,)

    @property
    def name(self) -> str:
        return self.action.name

    @property
    def value(self) -> str:
        return ", ".join(map(key_label, self.preferences.keymap.keys(self.name))) or "none"

    @property
    def source(self) -> Source:
        return Source.EVERYTHING if self.name in self.preferences.keymap.chosen else Source.DEFAULT

    @property
    def about(self) -> Content:
        default = ", ".join(map(key_label, self.action.keys)) or "none"
        facts = f"\nDefault: {default}. {self.action.usage} always works."
        return plain(f"{self.action.help}.") + plain(facts, "$text-muted")

    def change(self, typed: str, scope: Source) -> None:
        """Takes a key's name, or nothing for no key."""
        keys = self.preferences.keymap.checked(self.name, typed)
        loser = self.preferences.keymap.bound.get(keys[0], self.name) if keys else self.name
        self.chat.settings.shared.config.change((KEYS,), {self.name: keys[0] if keys else ""})
        if loser != self.name:
            raise ChatuiError(f"Saved. {key_label(keys[0])} no longer does /{loser}.")

    def reset(self) -> None:
        if self.source is Source.DEFAULT:
            raise ChatuiError(f"The key for {self.name} has not been changed.")
        self.chat.settings.shared.config.change((KEYS,), {self.name: None})


Row = SettingRow | KeyRow


def rows_of(group: str, chat: Chat, preferences: Preferences) -> list[Row]:
    if group == "Keys":
        return [KeyRow(action, chat, preferences) for action in preferences.keymap.actions.values()]
    members = [setting for setting in settings().values() if setting.group == group]
    members.sort(key=lambda setting: setting.section is not Loading)
    return [SettingRow(setting, chat) for setting in members]
