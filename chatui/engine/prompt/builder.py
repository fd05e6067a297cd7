"""Builds a prompt's tokens from a conversation.

Positions are carried through the template by lone surrogates, which no message can contain.
"""

import codecs
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from msgspec.structs import replace

from chatui.engine.media import MediaLayout, MediaReader
from chatui.engine.native.vocabulary import Vocabulary
from chatui.engine.prompt.rounds import ToolRounds
from chatui.engine.prompt.template import ChatTemplate
from chatui.engine.prompt.tokenizer import PromptTokenizer
from chatui.engine.tokens import Span, common_prefix
from chatui.files.text import valid_unicode
from chatui.protocol.dialogue import TemplateOptions, Turn
from chatui.protocol.reasoning import lead_in
from chatui.protocol.tools import ToolCall, dump

_BREAK = "\ud800"
_OPEN = "\ud801"
_CLOSE = "\ud802"
_MEDIA = "\ud803"
_CALLING = "\ud804"
_SIGNS = re.compile(f"{_BREAK}|([{_OPEN}{_MEDIA}{_CALLING}])(\\d+){_CLOSE}")
_MARKER = "<__media__>"
"""Stands for a picture or a sound in a prompt's text, which is only for showing."""
_LABELS = re.compile(f"[{_OPEN}{_CALLING}]\\d+{_CLOSE}")
_CALLING_LABELS = re.compile(f"{_CALLING}(\\d+){_CLOSE}")


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    media: Sequence[MediaLayout] = ()


@dataclass(frozen=True)
class _Spelling:
    """What sampled ids spell, and the (characters, tokens) pairs at which both can be cut."""

    text: str
    cut_points: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class _Verbatim:
    """Text that is not tokenized, since it stands for these tokens."""

    text: str
    tokens: Sequence[int]


class PromptBuilder:
    def __init__(
        self, vocabulary: Vocabulary, template: ChatTemplate, media: MediaReader | None = None
    ) -> None:
        self.media = media
        self.vocabulary = vocabulary
        self.template = template
        self._tokenizer = PromptTokenizer(vocabulary, template.source)
        specials = vocabulary.specials.items()
        endings = [name for name, each in specials if vocabulary.ends_generation(each.token)]
        self._rounds = ToolRounds(template, endings)
        self._spell = lru_cache(maxsize=2048)(self._spell_out)
        self._defuse = lru_cache(maxsize=4096)(self._break_markers)
        self.count = lru_cache(maxsize=8192)(lambda text: len(vocabulary.tokenize(text)))

    def build(
        self,
        system: str,
        turns: Sequence[Turn],
        date: datetime,
        options: TemplateOptions | None = None,
    ) -> Prompt:
        media: list[MediaLayout] = []
        text, breaks, marked = self._render(
            system, turns, date, options or TemplateOptions(), media
        )
        tokens: list[int] = []
        at = 0
        follows_text = False
        for start, item in marked:
            if isinstance(item, Turn):
                span, sampled = self._sampled_span(text, at, start, item)
            else:
                span = Span(start, start + len(item.text))
                sampled = item.tokens
            if sampled:
                before = Span(at, span.start)
                tokens += self._tokenizer.tokenize(text, before, breaks, follows_text=follows_text)
                tokens += sampled
                at = span.end
                follows_text = sampled[-1] >= 0
        tokens += self._tokenizer.tokenize(
            text, Span(at, len(text)), breaks, follows_text=follows_text
        )

        bos = self.vocabulary.bos
        if self.vocabulary.adds_bos and tokens[:1] != [bos]:
            tokens.insert(0, bos)
        elif tokens[:2] == [bos, bos]:
            # Where BOS also opens a turn, `bos_token` before the first turn would double it.
            del tokens[0]
        return Prompt(text, tokens, media)

    def verbatim(self, text: str) -> Prompt:
        """A prompt that the caller has formatted, so its control tokens count."""
        tokens = self.vocabulary.tokenize(text, control=True)
        bos = self.vocabulary.bos
        return Prompt(
            text, [bos, *tokens] if self.vocabulary.adds_bos and tokens[:1] != [bos] else tokens
        )

    def opening(self, prompt: Prompt, turn: Turn) -> list[int]:
        """The tokens with which a reply begins if it is to start as `turn` does."""
        sampled = turn.sampled
        if sampled and sampled.vocabulary == self.vocabulary.fingerprint:
            spelled = self._spell(sampled.tokens).text
            if spelled and turn.text.strip() in spelled:
                return list(sampled.tokens)
        # A space belongs to the word after it, so the model would stumble on a last one.
        words = turn.text.rstrip(" ")
        opener, reasoning, closer = lead_in(
            prompt.text, self.template.source, turn.reasoning, answering=bool(words)
        )
        text = opener + self._defuse(reasoning) + closer + self._defuse(words)
        breaks = [sign.start() - count for count, sign in enumerate(_SIGNS.finditer(text))]
        text = text.replace(_BREAK, "")
        after_word = self.vocabulary.name(prompt.tokens[-1]) not in self.vocabulary.specials
        return self._tokenizer.tokenize(text, Span(0, len(text)), breaks, follows_text=after_word)

    def after(self, words: str, prompt: Prompt) -> list[int]:
        """The tokens of the template's own text that follows the last of those words."""
        tail = prompt.text.rpartition(words)[2]
        return self._tokenizer.tokenize(tail, Span(0, len(tail)), [], follows_text=True)

    def is_bare_answer(self, prompt: Prompt, text: str) -> bool:
        """Whether the model would write just this text's tokens, in order to answer with it."""
        marks = lead_in(prompt.text, self.template.source, "", answering=True)
        return not any(marks) and self._defuse(text) == text

    def _render(
        self,
        system: str,
        turns: Sequence[Turn],
        date: datetime,
        options: TemplateOptions,
        media: list[MediaLayout],
    ) -> tuple[str, list[int], list[tuple[int, Turn | _Verbatim]]]:
        """The text, its breaks, and where each reply with sampled ids and each picture starts."""
        system = self._defuse(system)
        # Written out again, since an escape in the JSON could spell a control token.
        kwargs = options.kwargs and json.dumps(json.loads(options.kwargs), ensure_ascii=False)
        effort = self._defuse(options.effort)
        kwargs = self._defuse(valid_unicode(kwargs))
        options = replace(options, effort=effort, kwargs=kwargs, tools=self._defuse(options.tools))
        safe = [self._defused(turn, media) for turn in turns]
        signed = self.template.render(system, safe, date, options)
        labelled = [self._label(turn, index) for index, turn in enumerate(safe)]
        if labelled != safe:
            attempt = self.template.render(system, labelled, date, options)
            if _LABELS.sub("", attempt) == signed:  # Else the template looks inside replies.
                signed = self._with_calls_as_written(attempt, turns, options)

        pieces = []
        breaks = []
        marked = list[tuple[int, Turn | _Verbatim]]()
        at = length = 0
        for sign in _SIGNS.finditer(signed):
            pieces.append(signed[at : sign.start()])
            length += len(pieces[-1])
            at = sign.end()
            if sign[1] is None:
                breaks.append(length)
            elif sign[1] == _OPEN:
                marked.append((length, turns[int(sign[2])]))
            else:
                if sign[1] == _MEDIA:
                    item = _Verbatim(_MARKER, media[int(sign[2])].tokens)
                else:
                    item = self._as_sampled(turns[int(sign[2])])
                marked.append((length, item))
                pieces.append(item.text)
                length += len(item.text)
        return "".join([*pieces, signed[at:]]), breaks, marked

    def _with_calls_as_written(
        self, signed: str, turns: Sequence[Turn], options: TemplateOptions
    ) -> str:
        """A label alone takes the place of each reply that can go back as it was sampled."""
        firsts: dict[int, re.Match[str]] = {}
        for label in _CALLING_LABELS.finditer(signed):
            firsts.setdefault(int(label[1]), label)
        last_question = max((n for n, turn in enumerate(turns) if turn.role == "user"), default=0)
        pieces = []
        at = 0
        for index, label in firsts.items():
            turn = turns[index]
            place = self._rounds.find(signed, label.start(), turn, options)
            if not (place and place.start >= at):
                continue
            replaced = signed[place.start : place.end]
            previous = turns[index - 1]
            shares_header = previous.role in ("system", "assistant")
            if shares_header and self._defuse(previous.text).strip() in replaced:
                continue
            # Many templates drop the thinking of earlier exchanges, as their models expect.
            if index < last_question and self._defuse(turn.reasoning).strip() not in replaced:
                continue
            if self._rounds.says(self._as_sampled(turn).text, place.frame, turn, options):
                before = _CALLING_LABELS.sub("", signed[at : place.start])
                pieces += [before, place.frame.lead, label[0]]
                at = place.end
        return "".join([*pieces, _CALLING_LABELS.sub("", signed[at:])])

    def _as_sampled(self, turn: Turn) -> _Verbatim:
        assert turn.sampled
        return _Verbatim(self._spell(turn.sampled.tokens).text, turn.sampled.tokens)

    def _defused(self, turn: Turn, media: list[MediaLayout]) -> Turn:
        """So that nothing in it is read as a control token. Its own media are added to `media`."""
        defuse = self._defuse
        calls = tuple(
            ToolCall(*map(defuse, (call.id, call.name, dump(call.values() or {}))))
            for call in turn.calls
        )
        text = ""
        reasoning = defuse(turn.reasoning)
        call_id = defuse(turn.call_id)
        for piece in turn.pieces(self.media.takes if self.media else ()):
            if isinstance(piece, str):
                text += defuse(piece)
            elif self.media:
                text += f"{_MEDIA}{len(media)}{_CLOSE}"
                media.append(self.media.layout(piece))
        return replace(turn, text=text, reasoning=reasoning, calls=calls, call_id=call_id, media=())

    def _break_markers(self, text: str) -> str:
        edges = [0, *(start + 1 for start, _ in self._tokenizer.markers.find(text)), len(text)]
        return _BREAK.join(text[a:b] for a, b in itertools.pairwise(edges))

    def _label(self, turn: Turn, index: int) -> Turn:
        """Its words get a label. With calls, so does all that a template might render first."""
        if not (turn.sampled and turn.sampled.vocabulary == self.vocabulary.fingerprint):
            return turn
        text = _after_blanks(f"{_OPEN}{index}{_CLOSE}", turn.text)
        if not turn.calls:
            return replace(turn, text=text)
        label = f"{_CALLING}{index}{_CLOSE}"
        first, *others = turn.calls
        return replace(
            turn,
            text=_after_blanks(label, text),
            reasoning=_after_blanks(label, turn.reasoning),
            calls=(replace(first, name=label + first.name), *others),
        )

    def _sampled_span(
        self, text: str, floor: int, start: int, turn: Turn
    ) -> tuple[Span, Sequence[int]]:
        """The part of `text` around `start` that a run of the turn's sampled ids spells exactly."""
        assert turn.sampled
        spelling = self._spell(turn.sampled.tokens)
        words = turn.text.strip()
        found = spelling.text.rfind(words)
        if found < 0 or start < floor or not text.startswith(words, start):
            return Span(start, start), ()

        # A template may also keep the thinking before the words and the spaces after them.
        offset = start - found
        before = text[max(floor, offset) : start]
        low = found - common_prefix(before[::-1], spelling.text[:found][::-1])
        high = found + len(words)
        while spelling.text[high : high + 1].isspace() and text.startswith(
            spelling.text[high], offset + high
        ):
            high += 1
        cut_points = [point for point in spelling.cut_points if low <= point[0] <= high]
        if len(cut_points) < 2:
            return Span(start, start), ()
        (first, first_token) = cut_points[0]
        (last, last_token) = cut_points[-1]
        return Span(offset + first, offset + last), turn.sampled.tokens[first_token:last_token]

    def _spell_out(self, tokens: tuple[int, ...]) -> _Spelling:
        if not all(0 <= token < self.vocabulary.size for token in tokens):
            return _Spelling("", ())
        decoder = codecs.getincrementaldecoder("utf-8")("ignore")
        parts = []
        cut_points = [(0, 0)]
        length = 0
        for count, token in enumerate(tokens, 1):
            parts.append(decoder.decode(self.vocabulary.piece(token)))
            length += len(parts[-1])
            if not decoder.getstate()[0]:
                cut_points.append((length, count))
        return _Spelling("".join(parts), tuple(cut_points))


def _after_blanks(label: str, text: str) -> str:
    """The text with the label before its first word, where trimming leaves it."""
    words = text.lstrip()
    return text.removesuffix(words) + label + words if words else text
