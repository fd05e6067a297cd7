"""Makes text safe to show: nothing in it can reach the terminal as a command."""

_VISIBLE = {
    # C0 controls and DEL have pictures of their own, such as ␛.
    **{code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"},
    0x7F: 0x2421,
    # C1 controls, line separators, overrides of the text's direction, and lone surrogates.
    **dict.fromkeys(
        [*range(0x80, 0xA0), *range(0x2028, 0x202F), *range(0xD800, 0xE000)],
        ord("\N{REPLACEMENT CHARACTER}"),
    ),
    ord("\r"): None,
}


def sanitise(text: str) -> str:
    """Works on each character alone, so a stream can be sanitised piece by piece."""
    return text.translate(_VISIBLE)


def one_line(text: str) -> str:
    return " ".join(sanitise(text).split())
