"""Reads a saved mail as a mail program shows it."""

import email
import email.policy
from collections.abc import Iterator
from email.message import EmailMessage
from typing import cast

from chatui.attachments.formats import Extracted, encrypted
from chatui.attachments.formats.office import read_page
from chatui.files.text import decode, unix_lines

_HEADERS = ("From", "To", "Cc", "Bcc", "Date", "Subject")


def read(data: bytes, _: str = "") -> Extracted:
    data = b"\n".join(line.rstrip() for line in data.splitlines())
    mail = email.message_from_bytes(data, policy=email.policy.default)
    if (
        mail.get_content_type() == "multipart/encrypted"
        or mail.get_param("smime-type") == "enveloped-data"
    ):
        raise encrypted()
    pieces = list(_message(mail))
    text = "\n\n".join(piece.text.strip() for piece in pieces if piece.text.strip())
    return Extracted(text, list(dict.fromkeys(each for piece in pieces for each in piece.left_out)))


def _message(mail: EmailMessage) -> Iterator[Extracted]:
    yield Extracted("\n".join(f"{name}: {mail[name]}" for name in _HEADERS if mail[name]))
    yield from _body(mail)


def _body(part: EmailMessage) -> Iterator[Extracted]:
    kind = part.get_content_type()
    if kind == "message/rfc822":
        yield Extracted("[Forwarded mail]")
        yield from _message(part.get_content())
    elif kind == "multipart/alternative":
        # A mail program shows the last. The plain one before it may only point to that.
        versions = [
            each for each in part.iter_parts() if each.get_content_type() != "text/calendar"
        ]
        for each in versions[-1:]:
            yield from _body(cast("EmailMessage", each))
    elif part.is_multipart():
        for each in part.iter_parts():
            yield from _body(cast("EmailMessage", each))
    elif kind in ("text/plain", "text/html") and not part.is_attachment():
        text = _text_of(part)
        yield read_page(text) if kind == "text/html" else Extracted(text)
    else:
        yield Extracted(left_out=[_name_of(part)])


def _text_of(part: EmailMessage) -> str:
    if part.get_content_charset():
        return unix_lines(part.get_content())
    return decode(cast("bytes", part.get_payload(decode=True)), "its text")


def _name_of(part: EmailMessage) -> str:
    return f"the attachment {part.get_filename() or part.get_content_type()}"
