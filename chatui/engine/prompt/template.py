"""Turns messages into a prompt's text with the model's chat template."""

from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from jinja2 import TemplateSyntaxError

from chatui import limits
from chatui.engine.prompt.sandbox import LimitExceeded, SandboxedTemplate
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import Turn, alternating

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\\n' }}"
)
_HINT = "Give a working template with --chat-template-file."

_Message = dict[str, str]


class ChatTemplate:
    def __init__(self, source: str, *, bos: str, eos: str) -> None:
        if len(source) > limits.TEMPLATE:
            raise ChatuiError(limits.exceeded("The chat template", limits.TEMPLATE).cause, _HINT)
        self.source = source
        self._tokens = {"bos_token": bos, "eos_token": eos}
        try:
            self._template = SandboxedTemplate(source)
        except TemplateSyntaxError as error:
            cause = f"The chat template has a mistake on line {error.lineno}: {error.message}"
            raise ChatuiError(cause, _HINT) from None
        except (RecursionError, SyntaxError):
            raise ChatuiError("The chat template is nested too deeply.", _HINT) from None

    def check(self) -> None:
        """Fail now, and not at the first message, if the template can't render a question."""
        if not self._shows([{"role": "user", "content": "PROBE"}]):
            raise ChatuiError("The chat template leaves out the user's message.", _HINT)

    def render(
        self, system: str, turns: Sequence[Turn], date: datetime, thinking: bool | None = None
    ) -> str:
        """The prompt for the next reply."""
        messages = [
            turn.as_chat_message()
            | ({"reasoning_content": turn.reasoning} if turn.reasoning else {})
            for turn in alternating(turns)
        ]
        if system and self._has_system_role:
            messages.insert(0, {"role": "system", "content": system})
        elif system:
            messages[0]["content"] = f"{system}\n\n{messages[0]['content']}"
        return self._run(messages, date, thinking)

    @property
    def switches_thinking(self) -> bool:
        question, date = [{"role": "user", "content": "Hi"}], datetime.now()
        try:
            return self._run(question, date, True) != self._run(question, date, False)
        except ChatuiError:
            return False

    @cached_property
    def _has_system_role(self) -> bool:
        try:
            return self._shows(
                [{"role": "system", "content": "PROBE"}, {"role": "user", "content": "Hi"}]
            )
        except ChatuiError:
            return False

    def _shows(self, messages: list[_Message]) -> bool:
        return "PROBE" in self._run(messages, datetime.now())

    def _run(self, messages: list[_Message], date: datetime, thinking: bool | None = None) -> str:
        try:
            # `tools` stays undefined: many templates take None or [] as a wish for tool calls.
            return self._template.render(
                messages=messages,
                add_generation_prompt=True,
                strftime_now=date.strftime,
                **self._tokens,
                **_switches(thinking),
            )
        except LimitExceeded as error:
            raise ChatuiError(f"The chat template was stopped: {error}.", _HINT) from None
        except Exception as error:  # A template can raise anything that Python can.
            reason = str(error) or type(error).__name__
            raise ChatuiError(f"The chat template failed: {reason}", _HINT) from None


def _switches(thinking: bool | None) -> dict[str, object]:
    """The names by which the model families' templates are told."""
    if thinking is None:
        return {}
    return {"enable_thinking": thinking, "thinking": thinking, "thinking_budget": -int(thinking)}
