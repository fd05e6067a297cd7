"""The shown branch of a conversation as a document to read, without recalled passages."""

import re
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from html import escape
from typing import Literal

from markdown_it import MarkdownIt

from chatui.conversation.conversation import Conversation
from chatui.conversation.message import Message
from chatui.conversation.parts import Document, Media, Part, Text, render, with_passages
from chatui.errors import ChatuiError
from chatui.markdown import html
from chatui.protocol.media import data_url, sound_format
from chatui.transfer.native import to_json
from chatui.transfer.paths import for_sharing
from chatui.transfer.picks import to_picks

Format = Literal["markdown", "json", "html", "replies", "picks"]

_STYLE = """
:root { color-scheme: light dark; }
body { max-width: 46rem; margin: 2rem auto; padding: 0 1rem; }
body { font: 16px/1.55 system-ui, sans-serif; }
section { margin: 1.6rem 0; overflow-wrap: anywhere; }
section > h2:first-child { margin: 0; font-size: .85rem; color: light-dark(#1d7553, #86cfae); }
section.user > h2:first-child { color: light-dark(#255fb5, #82aef5); }
section.system, details { opacity: .75; }
p, .plain { margin: .3rem 0 .7rem; }
.plain { white-space: pre-wrap; }
pre, code { background: #8882; border-radius: 4px; }
pre { padding: .7rem; overflow-x: auto; }
pre code { background: none; }
math[display] { margin: .5rem 0; }
img { max-width: 100%; max-height: 24rem; }
table { border-collapse: collapse; }
th, td { border: 1px solid #8886; padding: .2rem .6rem; }
blockquote { margin-left: 0; padding-left: 1rem; border-left: 3px solid #8886; }
"""


def _shown(conversation: Conversation) -> list[Message]:
    """A summary's request is chatui's own, and a withdrawn summary has no text."""
    messages = for_sharing(conversation.messages)
    return [m for m in messages if m.kind == "message" or (m.kind == "summary" and m.text)]


def _speaker(message: Message) -> str:
    if message.kind == "summary":
        return "Summary of the chat so far"
    if message.role != "assistant":
        tool = f"Tool · {message.run.tool} · {message.run.state}" if message.run else "Tool"
        return "You" if message.role == "user" else tool
    provenance = message.provenance
    if provenance is None:
        return "Assistant"
    adapters = [
        f"{a.name} ×{a.scale:g}" + (f" #{a.digest[:6]}" if a.digest else "")
        for a in provenance.adapters
    ]
    return " · ".join([provenance.model or "Assistant", *adapters])


def to_markdown(conversation: Conversation) -> str:
    parts = [f"# {conversation.name}"]
    if conversation.system:
        parts += ["## System", _closed(conversation.system)]
    for message in _shown(conversation):
        parts.append(f"## {_speaker(message)}")
        if message.reasoning:
            parts.append("\n".join(f"> {line}".rstrip() for line in message.reasoning.split("\n")))
        own = with_passages(message.parts)
        parts += [_fenced(message.text)] if message.role == "tool" else map(_markdown_of, own)
        parts += (_fenced(f"{call.name}({call.arguments})") for call in message.calls)
    return "\n\n".join(filter(None, parts)) + "\n"


def to_replies(conversation: Conversation) -> str:
    """The model's words alone, as one text. A summary of them is no part of that."""
    replies = (m for m in conversation.messages if m.role == "assistant" and m.kind == "message")
    texts = (reply.text.rstrip().lstrip("\n") for reply in replies)
    return "\n".join(f"{text}\n" for text in texts if text)


def _markdown_of(part: Part) -> str:
    if isinstance(part, Text):
        return _closed(part.text.strip("\n"))
    title, text = (
        (f"{part.name or 'Paste'}:\n\n", part.text)
        if isinstance(part, Document)
        else ("", part.rendered)
    )
    return title + _fenced(text)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def _closed(text: str) -> str:
    """A reply that was stopped inside a code block would swallow the rest of the document."""
    if "```" not in text and "~~~" not in text:
        return text
    last = MarkdownIt().parse(f"{text}\n\nend")[-1]
    return f"{text}\n{last.markup}" if last.type == "fence" else text


def _embedded(media: Media) -> str:
    if media.kind == "audio":
        data = f"{sound_format(media.data)};base64,{b64encode(media.data).decode()}"
        return f'<audio controls src="data:audio/{data}"></audio>'
    with suppress(ChatuiError):  # An import may have brought a damaged one.
        return f'<img src="{data_url(media.data, media.name)}" alt="{escape(media.name)}">'
    return ""


def to_html(conversation: Conversation) -> str:
    """Nothing in it runs or is fetched: HTML in a message is text, and an image is only a link."""

    def plain(text: str) -> str:
        return f'<div class="plain">{escape(text)}</div>'

    sections = []
    if conversation.system:
        sections.append(("system", "System", plain(conversation.system)))
    for message in _shown(conversation):
        text = render(with_passages(message.parts))
        body = (html.to_html if message.role == "assistant" else plain)(text)
        body = "".join(_embedded(p) for p in message.parts if isinstance(p, Media)) + body
        body += "".join(f"<pre>{escape(f'{c.name}({c.arguments})')}</pre>" for c in message.calls)
        if message.reasoning:
            body = f"<details><summary>Thinking</summary>{plain(message.reasoning)}</details>{body}"
        sections.append((message.role, _speaker(message), body))
    name = escape(conversation.name)
    return "\n".join(
        [
            '<!DOCTYPE html>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta http-equiv="Content-Security-Policy"'
            " content=\"default-src 'none'; style-src 'unsafe-inline';"
            ' img-src data:; media-src data:">',
            f"<title>{name}</title>\n<style>{_STYLE}</style>\n<h1>{name}</h1>",
            *(
                f'<section class="{c}"><h2>{escape(who)}</h2>\n{b}</section>'
                for c, who, b in sections
            ),
            "",
        ]
    )


WRITERS: dict[Format, Callable[[Conversation], str]] = {
    "markdown": to_markdown,
    "json": to_json,
    "html": to_html,
    "replies": to_replies,
    "picks": to_picks,
}
SUFFIXES: dict[str, Format] = {
    ".md": "markdown",
    ".json": "json",
    ".html": "html",
    ".txt": "replies",
    ".jsonl": "picks",
}
