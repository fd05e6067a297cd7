"""The sentences that the user has typed, weighed by how likely each is to matter later.

Only their own words count, and never an attachment, a paste, a passage or a tool's result.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from chatui.conversation.message import Message
from chatui.conversation.parts import words
from chatui.conversation.tree import MessageTree
from chatui.protocol.dialogue import Note
from chatui.protocol.window import best_notes, notes_share

_CHARACTERS_PER_TOKEN = 8  # Generous, since the backend makes the final choice by its own count.
_LONGEST_SENTENCE = 240
_LONGEST_TYPED = 2000
"""A message with more characters is mostly text that was brought in."""
_MOST_READ = 20_000

_SENTENCE = re.compile(
    rf"""(?x) \s* \S (?:
        [^\n]{{0,{_LONGEST_SENTENCE}}}?
        (?: (?<![ .][A-Z])(?<!\b[DMS]r)(?<!\bMrs)(?<!\be\.g)(?<!\bi\.e) [.!?]+ ["')”]* (?=\s|$)
            | [。！？] | (?=\s*(?:\n|$)) )
        | [^\n]{{0,{_LONGEST_SENTENCE}}} (?=\s)
        | [^\n]{{{_LONGEST_SENTENCE}}}
    )"""
)
_QUESTION = re.compile(r"[?？吗呢か][\W_]*$")
_REQUEST = re.compile(
    r"(?i)\W*(?:(?:and|now|please|then|ok|okay|also)\W+)*(?:tell|explain|describe|write|give|show|"
    r"list|name|summari[sz]e|suggest|draft|translate|compare|continue|go on|try|fix|thanks?|"
    r"schreibe?|nenne?|beschreibe?|erkläre?|erzähle?|gib|zeige?|danke|escribe|explica|dime|dame|"
    r"cuéntame|gracias|écris|explique|décris|donne|merci|escreva|obrigad[oa]|scrivi|spiega|grazie|"
    r"schrijf|vertel|bedankt|напиши|объясни|расскажи|спасибо)\b"
)
_ABOUT_THE_USER = re.compile(
    r"(?i)\b(?:i|my|mine|we|our|ich|mein\w*|wir|unser\w*|je|j|mon|ma|mes|nous|notre|nos|yo|mi|mis|"
    r"soy|tengo|tenemos|nuestr\w+|eu|meu|minha|sou|tenho|io|mio|mia|sono|ik|mijn|wij|onze|"
    r"я|мо[йяёеи]|меня|мы|нас|наш\w*)\b|[我私僕]|\b[나내저제][는가의]?\b"
)
_IN_PASSING = re.compile(
    r"(?i)\bi(?:'ve| have| was| just| always)* (?:see|think|guess|wonder\w*|read|heard|find|mix|"
    r"understand|follow|agree|mean|(?:do|did)n.t (?:know|get|understand)|never knew|"
    r"(?:like|love) (?:it|that|this)|(?:want|need) (?:\w+ )?more)\b|"
    r"^\W*(?:that is|that's|das ist|c'est|eso es)\b"
)
_STANDING = re.compile(
    r"(?i)\b(?:always|never|from now|must|has to|have to|only|no|not|cannot|\w+n['’]t|without|"
    r"avoid|remember|important|prefer\w*|call me|immer|nie\w*|kein\w*|nicht|toujours|jamais|"
    r"pas|siempre|nunca|sempre|não|mai|altijd|nooit|geen|всегда|никогда|не|нет)\b|al+[eé]rg|"
    r"\b(?:your (?:answers|replies|responses)|(?:answer|reply|respond) in|be (?:brief|concise))\b|"
    r"总是|不要|不能|必须|记住|必ず|ないで"
)
_SPECIFIC = re.compile(r"\d|(?<=\w )[A-ZÀ-ÞА-Я]\w")


def sentences_of(text: str) -> list[str]:
    """Each has the white space before it, and a very long one comes in pieces."""
    return _SENTENCE.findall(text)


def notes_of(message: Message, place: int, *, is_first: bool) -> list[Note]:
    """A chat's first message usually says what it is for."""
    if message.role != "user" or message.kind != "message":
        return []
    weighed = _weighed(words(message.parts)[:_MOST_READ])
    bonus = 2 if is_first else 0
    return [
        Note(message.id, number, len(weighed), text, weight + bonus, place)
        for number, (text, weight) in enumerate(weighed)
    ]


@lru_cache(maxsize=1024)
def _weighed(text: str) -> list[tuple[str, int]]:
    sentences = sentences_of(text)
    weights = list(_weights(sentences))
    if len(text) > _LONGEST_TYPED:
        weights = [weight - 3 for weight in weights]
    return list(zip(sentences, weights, strict=True))


def _weights(sentences: list[str]) -> Iterator[int]:
    """A statement outweighs a question or a request, the more so if it is personal or a rule."""
    is_personal = False
    in_code = False
    for sentence in sentences:
        is_fence = sentence.lstrip().startswith("```")
        in_code = in_code != is_fence
        in_passing = _IN_PASSING.search(sentence)
        names_the_user = bool(_ABOUT_THE_USER.search(sentence)) and not in_passing
        if in_code or is_fence:
            yield -1
        elif _QUESTION.search(sentence) or _REQUEST.match(sentence):
            is_rule = _STANDING.search(sentence) and not _QUESTION.search(sentence)
            yield 3 if names_the_user or is_rule else 0
        elif in_passing or (
            sentence.isascii() and len(sentence.split()) < 3 and not names_the_user
        ):
            yield 1
        else:
            is_personal = is_personal or names_the_user  # "I have a cat. She is diabetic."
            weight = 4 if is_personal else 2
            if _STANDING.search(sentence):
                weight += 2
            if _SPECIFIC.search(sentence):
                weight += 1
            yield weight


class Notebook:
    """The best notes of the messages that have left the window. It reads each message once."""

    def __init__(self) -> None:
        self._notes: list[Note] = []
        self._end = 0
        self._version: object = None

    def before(self, messages: MessageTree, end: int, revision: int, size: int) -> list[Note]:
        """Between deletions, a message's id stands for all before it."""

        def version_at(count: int) -> object:
            return revision, size, messages[count - 1].id if count else None

        if self._end > end or self._version != version_at(self._end):
            self._notes = []
            self._end = 0
        if self._end < end:
            for index, message in enumerate(messages[self._end : end], self._end):
                self._notes += notes_of(message, 0, is_first=index == 0)
            self._notes = best_notes(self._notes, notes_share(size) * _CHARACTERS_PER_TOKEN, len)
        self._end = end
        self._version = version_at(end)
        return list(self._notes)
