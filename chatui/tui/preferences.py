"""The user's choices about the interface, which every widget shares."""

from collections.abc import Callable, Mapping

from chatui.commands.command import Command
from chatui.errors import ChatuiError
from chatui.files.toml import at_key
from chatui.library.themes import DEFAULT_THEME, TERMINAL_THEME, Theme, load_themes
from chatui.render.palette import Palette
from chatui.settings.config import Config
from chatui.tui.keymap import Keymap


class Preferences:
    def __init__(
        self,
        config: Config,
        actions: Mapping[str, Command],
        *,
        colourless: bool = False,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self._config = config
        self._actions = actions
        self._on_change = on_change
        self.colourless = colourless
        self.themes = load_themes()
        self._take(None)

    def refresh(self, *, preview: str | None = None) -> None:
        """Catch up with the config. `preview` is a theme to show without choosing it."""
        self._take(preview)
        self._on_change()

    def reload_themes(self) -> None:
        self.themes = load_themes()

    @property
    def mistakes(self) -> list[ChatuiError]:
        """All that is wrong in the config file and the theme files."""
        config = self._config
        found = [*config.mistakes, *self.keymap.mistakes, *self.themes.bad.values()]
        if self.appearance.theme not in self.themes.paths:
            try:
                self.themes.get(self.appearance.theme)
            except ChatuiError as error:
                found.append(at_key(config.path, ["theme"], error))
        return found

    def _take(self, preview: str | None) -> None:
        self.appearance = self._config.appearance
        self.keymap = Keymap(self._config, self._actions)
        # Without colour, only the terminal theme marks a selection in a way that still shows.
        name = TERMINAL_THEME if self.colourless else preview or self.appearance.theme
        theme = self.themes.good.get(name) or self.themes.good[DEFAULT_THEME]
        maths = self.appearance.maths
        if theme != getattr(self, "theme", None) or maths != self.palette.draws_maths:
            self.theme: Theme = theme
            self.palette: Palette = Palette(theme, draws_maths=maths)
