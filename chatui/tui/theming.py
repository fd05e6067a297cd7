"""Gives Textual's own widgets the colours of a chatui theme."""

from textual.theme import Theme as TextualTheme

from chatui.library.themes import Theme


def textual_theme(name: str, theme: Theme) -> TextualTheme:
    colours = theme.colours
    return TextualTheme(
        name=name,
        dark=theme.dark,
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
            "text-muted": colours.muted,
            "border-blurred": colours.border,
            "scrollbar": colours.border,
            "scrollbar-background": colours.background,
            "input-selection-background": colours.selection,
            "block-cursor-background": colours.selection,
            "block-cursor-foreground": colours.text,
            "block-cursor-blurred-background": colours.selection,
            "block-cursor-text-style": "none",
        },
    )
