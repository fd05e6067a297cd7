"""Reads the attachments out of a message as 0.1.0 stored it: one string, with tags."""

import html
import re

from chatui.conversation.parts import Document, Part, Parts, Text, from_text, merged, render

_OPENING = re.compile(r'<(?:file name="([^"\n]+)"|paste) lines="([1-9]\d{0,8})">')


def parse_tags(text: str) -> Parts:
    """Parts that render to exactly this text.

    A file was attached only by a mention, so a file's tag without one was typed and stays text.
    """
    if ' lines="' not in text:
        return from_text(text)
    lines, parts, number = text.split("\n"), list[Part](), 0
    start, line_break = 0, ""
    while number < len(lines):
        if opening := _OPENING.fullmatch(lines[number]):
            name, end = html.unescape(opening[1] or ""), number + int(opening[2]) + 1
            closing = ["</file>", ""] if name else ["</paste>"]
            is_mentioned = not name or f"@{name}" in text or f'@"{name}"' in text
            if is_mentioned and lines[end : end + len(closing)] == closing:
                parts.append(Text(line_break + "\n".join([*lines[start:number], ""])))
                parts.append(Document(name, "\n".join(lines[number + 1 : end])))
                start, line_break = end + len(closing), "" if name else "\n"
                number = start - 1
        number += 1
    rest = [Text(line_break + "\n".join(lines[start:]))] if lines[start:] else []
    found = merged([*parts, *rest])
    return found if render(found) == text else from_text(text)
