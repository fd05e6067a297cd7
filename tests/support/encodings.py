"""The ways in which editors save the same text."""

import pytest

SAVED_AS = pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r\n").rstrip().encode(),
    ],
    ids=["plain", "bom", "utf-16", "crlf-no-final-newline"],
)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
