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
# The end of the last private-use plane, which fonts leave alone.
_STAND_INS = {code: 0x10FF00 + n for n, code in enumerate(c for c in _VISIBLE if c < 0xD800)}
_ORIGINALS = {stand_in: code for code, stand_in in _STAND_INS.items()}
_SHOWN_FOR = {stand_in: _VISIBLE[code] or 0x240D for code, stand_in in _STAND_INS.items()}


def sanitise(text: str) -> str:
    """Works on each character alone, so a stream can be sanitised piece by piece."""
    return text.translate(_VISIBLE)


def with_stand_ins(text: str) -> str:
    """As `sanitise`, for text that is to be edited. `without_stand_ins` undoes it."""
    return sanitise(text.translate(_STAND_INS))


def without_stand_ins(text: str) -> str:
    return text.translate(_ORIGINALS)


def shown_for_stand_ins(text: str) -> str:
    """What `sanitise` would have shown, with one character for each."""
    return text.translate(_SHOWN_FOR)


def one_line(text: str) -> str:
    return " ".join(sanitise(text).split())
