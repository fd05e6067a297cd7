"""Gives Textual's own widgets the colours of a chatui theme."""

from textual.theme import Theme as TextualTheme

from chatui.files.fingerprints import digest
from chatui.library.themes import Colours, Theme


def textual_theme(theme: Theme) -> TextualTheme:
    """It is named by its content, so that Textual notices when a theme's file has changed."""
    named = {
        role: c if c.startswith("#") else f"ansi_{c}" for role, c in vars(theme.colours).items()
    }
    colours = Colours(**named)
    inverted = theme.inverts_selection
    return TextualTheme(
        name=f"chatui-{digest(theme)}",
        dark=theme.dark,
        ansi=theme.uses_terminal_colours,
        primary=colours.primary,
        secondary=colours.secondary,
        accent=colours.accent,
        warning=colours.warning,
        error=colours.error,
        success=colours.secondary,
        foreground=colours.text,
        background=colours.background,
        surface=colours.surface,
        panel=colours.surface,
        variables={
            "ansi-background": "ansi_default",
            "ansi-foreground": "ansi_default",
            "text-muted": colours.muted,
            "border-blurred": colours.border,
            "scrollbar": colours.border,
            "scrollbar-background": colours.background,
            "input-selection-background": colours.selection,
            "input-selection-foreground": colours.text,
            "block-cursor-background": colours.selection,
            "block-cursor-foreground": colours.text,
            "block-cursor-blurred-background": colours.selection,
            "block-cursor-text-style": "reverse" if inverted else "none",
            "block-cursor-blurred-text-style": "reverse" if inverted else "none",
        },
    )
