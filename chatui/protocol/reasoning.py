"""Splits a streamed reply into its thinking and its answer."""

from collections.abc import Iterable

# Opening and closing marks, as the model families write them.
_THINKING = {
    "<think>": "</think>",
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel|>analysis<|message|>": "<|end|>",
    "<|channel>thought": "<channel|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
    "Here are my reasoning steps:": "[BEGIN FINAL RESPONSE]",
}
_BEFORE_ANSWER = (
    "<|start|>assistant",
    "<|channel|>final<|message|>",
    "<|START_RESPONSE|>",
    "<|START_TEXT|>",
)
_AFTER_ANSWER = {
    "<|START_RESPONSE|>": "<|END_RESPONSE|>",
    "<|START_TEXT|>": "<|END_TEXT|>",
    "[BEGIN FINAL RESPONSE]": "[END FINAL RESPONSE]",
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
    """The mark that closes the thinking, if the prompt ends inside it."""
    end = prompt.rstrip()
    return next((_THINKING[mark] for mark in _THINKING if end.endswith(mark)), "")


def lead_in(prompt: str, reasoning: str, *, answering: bool) -> tuple[str, str]:
    """The reasoning and the mark that go between a prompt and the first words of an answer."""
    if closer := _open_thinking(prompt):
        return reasoning, closer if answering else ""
    harmony, final_channel = _BEFORE_ANSWER[:2]
    return "", final_channel if answering and prompt.endswith(harmony) else ""


class ReasoningSplitter:
    """Thinking is recognised only before the answer, so an answer may talk about `<think>`."""

    def __init__(self, prompt: str | None) -> None:
        """With no prompt, everything is the answer."""
        self._closer = _open_thinking(prompt or "")
        self.marked = bool(self._closer)
        self._answering = prompt is None
        self._thought = False
        self._answer_end = ""
        self._blanks: list[str] = []  # They are dropped if the thinking ends with them.
        self.held = ""

    @property
    def thinking(self) -> bool:
        return bool(self._closer)

    @property
    def holds_back(self) -> bool:
        return bool(self.held or self._blanks)

    def continues_mark(self, text: str) -> bool:
        """Whether, before the answer, this text would be a mark or more of one."""
        start = (self.held + text).lstrip()
        marks = (*_OPENED_BY_REPLIES, *_BEFORE_ANSWER)
        return any(mark.startswith(start) or mark == start.rstrip() for mark in marks)

    def feed(self, text: str) -> tuple[str, str]:
        """The answer and the reasoning that are now certain."""
        self.held += text
        reasoning = ""
        while not self._answering:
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
        held, self.held = self.held, ""
        if self._closer:
            return "", ("".join(self._blanks) + held).rstrip()
        return held.lstrip() if self.marked and not self._answering else held, ""

    def _release(self, mark: str) -> str:
        certain = len(self.held) - unfinished_suffix(self.held, [mark] if mark else [])
        text, self.held = self.held[:certain], self.held[certain:]
        return text

    def _think(self) -> str:
        if not self._thought:
            self.held = self.held.lstrip()
        thought, closed, rest = self.held.partition(self._closer)
        if not closed:
            thought = self._release(self._closer)
        if words := thought.rstrip():
            words, self._blanks = "".join([*self._blanks, words]), []
        self._blanks += filter(None, [thought[len(thought.rstrip()) :]])
        self._thought |= bool(words)
        if closed:
            self._answer_end = _AFTER_ANSWER.get(closed, "")
            self._closer, self.held, self._thought, self._blanks = "", rest, False, []
        return words

    def _open(self) -> bool:
        """Take a leading mark or begin the answer. False while it could still be either."""
        start = self.held.lstrip()
        marks = (*_OPENED_BY_REPLIES, *_BEFORE_ANSWER)
        for mark in marks:
            if start.startswith(mark):
                self.held, self.marked = start.removeprefix(mark), True
                self._closer = _THINKING.get(mark, "")
                self._answer_end = _AFTER_ANSWER.get(mark, self._answer_end)
                return True
        if any(mark.startswith(start) for mark in marks):
            return False
        if self.marked:
            self.held = start
        self._answering = True
        return True
