"""What a reader sees as one character can be several code points, as a joined emoji is."""

import unicodedata

_NEAR = 64


def around(text: str, index: int) -> tuple[int, int]:
    """The start and the end of the character that has this code point."""
    if not text[max(0, index - 1) : index + 2].isascii():
        import regex  # Not at the start, which it would slow.

        for found in regex.finditer(r"\X", text, pos=max(0, index - _NEAR), endpos=index + _NEAR):
            if found.end() > index:
                return found.span()
    return index, index + 1


def backspace(text: str, index: int) -> int:
    """Where deleting backwards ends. Accents and vowel signs go one by one, as they were typed."""
    last = text[index - 1]
    is_sign = unicodedata.category(last) in ("Mn", "Mc") and last not in "\ufe0e\ufe0f"
    return index - 1 if is_sign else around(text, index - 1)[0]
