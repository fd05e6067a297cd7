"""Splits a streamed reply into its thinking and its answer."""

import re
from collections.abc import Iterable

# Harmony (gpt-oss) puts each message on a channel, named in a header that may say more besides.
_ASSISTANT = "<|start|>assistant"
_CHANNEL = "<|channel|>"
_MESSAGE = "<|message|>"
_ANALYSIS, _FINAL = (f"{_CHANNEL}{name}{_MESSAGE}" for name in ("analysis", "final"))
_LONGEST_HEADER = 200
# Opening and closing marks, as the model families write them.
_THINKING = {
    "<think>": "</think>",
    **{
        f"<{name}>": f"</{name}>"
        for name in (
            "mm:think",
            "think:opensource",
            "ifm|think",
            "ifm|think_fast",
            "ifm|think_faster",
        )
    },
    "<|open|>think<|sep|>": "<|close|>think<|sep|>",
    "<|content_thinking|>": "<|end_message|>",
    "<|think|>": "<|end|>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    _ANALYSIS: "<|end|>",
    "<|channel>thought": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    "Here are my reasoning steps:": "[BEGIN FINAL RESPONSE]",
}
_BEFORE_ANSWER = (
    _ASSISTANT,
    "<|start|> assistant",
    "<|begin|>assistant",
    "<|content|>",
    "<|message_model|>",
    "<|content_text|>",
    "<|open|>response<|sep|>",
    "<|START_RESPONSE|>",
    "<|START_TEXT|>",
)
_AFTER_ANSWER = {
    "<|content_text|>": "<|end_message|>",
    "<|open|>response<|sep|>": "<|close|>response<|sep|><|close|>message<|sep|>",
    "<|START_RESPONSE|>": "<|END_RESPONSE|>",
    "<|START_TEXT|>": "<|END_TEXT|>",
    "[BEGIN FINAL RESPONSE]": "[END FINAL RESPONSE]",
}
# After these, the model could start another message of thinking, so the answer is opened too.
_INTO_ANSWER = {
    _ANALYSIS: _ASSISTANT + _FINAL,
    "<|think|>": "<|begin|>assistant<|content|>",
    "<|content_thinking|>": "<|message_model|><|content_text|>",
}
# Only a template opens this one: a model that writes it is just talking.
_OPENED_BY_REPLIES = [mark for mark in _THINKING if not mark.startswith("Here")]


def unfinished_suffix(text: str, marks: Iterable[str]) -> int:
    """The length of the longest end of `text` that could still grow into one of `marks`."""
    longest = 0
    for mark in marks:
        start = text.find(mark[0], max(0, len(text) - len(mark) + 1))
        while start >= 0 and not mark.startswith(text[start:]):
            start = text.find(mark[0], start + 1)
        if start >= 0:
            longest = max(longest, len(text) - start)
    return longest


def _open_thinking(prompt: str) -> str:
    """The mark that opened the thinking, if the prompt ends inside it."""
    end = prompt.rstrip()
    return next((mark for mark in _THINKING if end.endswith(mark)), "")


def lead_in(prompt: str, template: str, reasoning: str, *, answering: bool) -> tuple[str, str, str]:
    """What goes between a prompt and an answer's first words: the reasoning, inside its marks."""
    if opener := _open_thinking(prompt):
        return "", reasoning, _THINKING[opener] * answering
    known = (
        mark for mark in _OPENED_BY_REPLIES if mark in template and _THINKING[mark] in template
    )
    opener = next(known, "")
    if reasoning and opener and not prompt.rstrip().endswith(closer := _THINKING[opener]):
        line = "\n" if closer.startswith("</") else ""
        closing = line + closer + _INTO_ANSWER.get(opener, line)
        return opener + line, reasoning, closing if answering else ""
    return "", "", _FINAL if answering and prompt.endswith(_ASSISTANT) else ""


def _is_unfinished_header(text: str) -> bool:
    return text.startswith(_CHANNEL) and _MESSAGE not in text and len(text) < _LONGEST_HEADER


class ReasoningSplitter:
    """Thinking is recognised only before the answer, so an answer may talk about `<think>`."""

    def __init__(self, prompt: str | None, *, tools: bool = False) -> None:
        """With no prompt, everything is the answer. With `tools`, so is a harmony tool call."""
        self._tools = tools
        self.opener = _open_thinking(prompt or "")
        self._closer = _THINKING.get(self.opener, "")
        self.marked = bool(self._closer)
        self.answering = prompt is None
        self._thought = False
        self._answer_end = next(
            (end for mark, end in _AFTER_ANSWER.items() if (prompt or "").endswith(mark)), ""
        )
        self._blanks: list[str] = []  # They are dropped if the thinking ends with them.
        self.held = ""

    @property
    def thinking(self) -> bool:
        return bool(self._closer)

    @property
    def holds_back(self) -> bool:
        return bool(self.held or self._blanks)

    def closing(self) -> str:
        """What to write in order to end the thinking now."""
        own_line = self._closer.startswith("</") and "\n" not in "".join(self._blanks)
        return ("\n" if own_line else "") + self._closer + _INTO_ANSWER.get(self.opener, "")

    def continues_mark(self, text: str) -> bool:
        """Whether, before the answer, this text would be a mark or more of one."""
        start = (self.held + text).lstrip()
        marks = (*_OPENED_BY_REPLIES, *_BEFORE_ANSWER)
        in_header = _is_unfinished_header(start.removesuffix(_MESSAGE))
        return in_header or any(mark.startswith(start) or mark == start.rstrip() for mark in marks)

    def feed(self, text: str) -> tuple[str, str]:
        """The answer and the reasoning that are now certain."""
        self.held += text
        reasoning = ""
        while not self.answering:
            if self._closer:
                reasoning += self._think()
                if self._closer:
                    return "", reasoning
            elif not self._open():
                return "", reasoning
        if self._answer_end:
            self.held = self.held.replace(self._answer_end, "")
        return self._release(self._answer_end), reasoning

    def flush(self) -> tuple[str, str]:
        """What was held back in case it became a mark."""
        held = self.held
        self.held = ""
        if self._closer:
            return "", ("".join(self._blanks) + held).rstrip()
        if not self.answering and _is_unfinished_header(held.lstrip()):
            return "", ""
        return held.lstrip() if self.marked and not self.answering else held, ""

    def _release(self, mark: str) -> str:
        certain = len(self.held) - unfinished_suffix(self.held, [mark] if mark else [])
        text = self.held[:certain]
        self.held = self.held[certain:]
        return text

    def _think(self) -> str:
        if not self._thought:
            self.held = self.held.lstrip()
        thought, closed, rest = self.held.partition(self._closer)
        if not closed:
            thought = self._release(self._closer)
        if words := thought.rstrip():
            words = "".join([*self._blanks, words])
            self._blanks = []
        self._blanks += filter(None, [thought[len(thought.rstrip()) :]])
        self._thought |= bool(words)
        if closed:
            self._answer_end = _AFTER_ANSWER.get(closed, "")
            self._closer = ""
            self.held = rest
            self._thought = False
            self._blanks = []
        return words

    def _open(self) -> bool:
        """Take a leading mark or begin the answer. False while it could still be either."""
        start = self.held.lstrip()
        marks = (*_OPENED_BY_REPLIES, *_BEFORE_ANSWER)
        header, complete, rest = start.partition(_MESSAGE)
        if self._tools and header.startswith(_CHANNEL) and " to=" in header:
            self.marked = True
        elif complete and _is_unfinished_header(header):
            # The last channel counts. Commentary is a remark before the answer, so is thinking too.
            is_final = re.match(r"\s*final", header.rpartition(_CHANNEL)[2])
            start = (_ASSISTANT if is_final else _ANALYSIS) + rest
        elif _is_unfinished_header(start):
            return False
        for mark in marks:
            if start.startswith(mark):
                self.held = start.removeprefix(mark)
                self.marked = True
                self._closer = _THINKING.get(mark, "")
                self.opener = mark if self._closer else self.opener
                self._answer_end = _AFTER_ANSWER.get(mark, self._answer_end)
                return True
        if any(mark.startswith(start) for mark in marks):
            return False
        if self.marked:
            self.held = start
        self.answering = True
        return True


class LateThinking:
    """Finds a lone `</think>`, in a reply whose prompt we never saw and may have opened one."""

    def __init__(self, *, expected: bool) -> None:
        self.expected = expected
        self.held = ""
        self._before = ""
        self._backticks = 0
        self._has_ended = False

    def feed(self, text: str) -> tuple[str, str, str]:
        """As `str.partition`. An answer that opens the mark, or has it in code, is about it."""
        text = self.held + text
        self.held = ""
        if self._has_ended:
            text = text.lstrip()
            self._has_ended = not text
        if not self.expected:
            return text, "", ""
        thought, mark, answer = text.partition("</think>")
        before = self._before + thought
        self._backticks += thought.count("`")
        if "<think>" in before or (mark and self._backticks % 2):
            self.expected = False
            return text, "", ""
        if mark:
            self.expected = False
            self._has_ended = not answer.strip()
            return thought, mark, answer.lstrip()
        certain = len(text) - unfinished_suffix(text, ["</think>"])
        text, self.held = text[:certain], text[certain:]
        self._before = (self._before + text)[-len("<think>") :]
        return text, "", ""
