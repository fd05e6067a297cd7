"""Turns messages into a prompt's text with the model's chat template."""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property, lru_cache

from jinja2 import TemplateSyntaxError
from msgspec.structs import replace

from chatui import limits
from chatui.engine.calls.syntax import HERMES, SAMPLE_TOOLS, learn
from chatui.engine.prompt.sandbox import LimitExceeded, SandboxedTemplate
from chatui.engine.prompt.tool_messages import SAMPLE_ROUND, CallSupport, Message
from chatui.errors import ChatuiError, UsageError
from chatui.protocol.dialogue import TemplateOptions, Turn, alternating
from chatui.protocol.tools import decode_tools, encode_tools

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\\n' }}"
)
_HINT = "Give a working template with --chat-template-file."

_PLAIN = TemplateOptions()


class ChatTemplate:
    def __init__(self, source: str, *, bos: str, eos: str) -> None:
        if len(source) > limits.TEMPLATE:
            raise ChatuiError(limits.exceeded("The chat template", limits.TEMPLATE).cause, _HINT)
        self.source = source
        self._lists = lru_cache(maxsize=8)(self._lists_tools)
        self._tokens = {"bos_token": bos, "eos_token": eos}
        try:
            self._template = SandboxedTemplate(source)
        except TemplateSyntaxError as error:
            cause = f"The chat template has a mistake on line {error.lineno}: {error.message}"
            raise ChatuiError(cause, _HINT) from None
        except (RecursionError, SyntaxError):
            raise ChatuiError("The chat template is nested too deeply.", _HINT) from None
        self._needs_parts = False
        """Some vision templates take content only as a list, and silently drop a string."""

    def check(self) -> None:
        """Fail now, and not at the first message, if the template can't render a question."""
        question = [{"role": "user", "content": "PROBE"}]
        self._needs_parts = not self._shows(question)
        if self._needs_parts and not self._shows(question):
            raise ChatuiError("The chat template leaves out the user's message.", _HINT)

    def render(
        self, system: str, turns: Sequence[Turn], date: datetime, options: TemplateOptions = _PLAIN
    ) -> str:
        """The prompt for the next reply."""
        if any(turn.role == "system" for turn in turns):
            with suppress(ChatuiError):
                text = self._render(system, turns, date, options)
                if all(turn.text.strip() in text for turn in turns if turn.role == "system"):
                    return text
            # Many templates refuse or drop a system message that isn't the first.
            turns = [replace(t, role="user") if t.role == "system" else t for t in turns]
        return self._render(system, turns, date, options)

    def _render(
        self, system: str, turns: Sequence[Turn], date: datetime, options: TemplateOptions
    ) -> str:
        has_tools = options.tools or any(turn.calls for turn in turns)
        calls = self.calls if has_tools else CallSupport()
        bridged = calls.renders_calls and self._needs_reply_after_result
        messages = calls.messages(alternating(turns, bridged=bridged))
        if options.tools and not self._lists(options.tools):
            system = f"{system}\n\n{calls.instructions(options.tools)}".lstrip()
            options = replace(options, tools="")
        if system and self._has_system_role:
            messages.insert(0, {"role": "system", "content": system})
        elif system:
            messages[0]["content"] = f"{system}\n\n{messages[0]['content']}"
        try:
            return self._run(messages, date, options)
        except ChatuiError as error:
            failure = error
        # The setting is at fault if the template works without it.
        with suppress(ChatuiError):
            if options.effort:
                text = self._run(messages, date, replace(options, effort=""))
                if options.effort_is_optional:
                    return text
                failure = UsageError(
                    f"This model doesn't take {options.effort} as its reasoning_effort.",
                    failure.cause,
                )
        with suppress(ChatuiError):
            if options.kwargs and not isinstance(failure, UsageError):
                self._run(messages, date, replace(options, effort="", kwargs=""))
                failure = UsageError(
                    "This model doesn't take those chat_template_kwargs.", failure.cause
                )
        raise failure

    @property
    def switches_thinking(self) -> bool:
        question = [{"role": "user", "content": "Hi"}]
        date = datetime.now()
        try:
            return len({self._run(question, date, TemplateOptions(on)) for on in (True, False)}) > 1
        except ChatuiError:
            return False

    @cached_property
    def calls(self) -> CallSupport:
        options = TemplateOptions(tools=encode_tools(SAMPLE_TOOLS))
        date = datetime.now()
        with suppress(ChatuiError, ValueError):
            if syntax := learn(lambda m: self._run(m, date, options, add_generation_prompt=False)):
                return CallSupport(syntax, renders_calls=True)
        return CallSupport()

    @property
    def knows_tools(self) -> bool:
        return self.calls.renders_calls or self._lists(encode_tools(SAMPLE_TOOLS))

    def _lists_tools(self, tools: str) -> bool:
        """Some templates never do, and some fail on a schema that they didn't foresee.

        One that renders no calls must ask for them in the syntax that we write them in.
        """
        question = [{"role": "user", "content": "Hi"}]
        options = TemplateOptions(tools=tools)
        with suppress(ChatuiError):
            prompt = self._run(question, datetime.now(), options)
            is_usable = self.calls.renders_calls or str(HERMES.marker) in prompt
            return is_usable and all(tool["name"] in prompt for tool in decode_tools(tools))
        return False

    @cached_property
    def _needs_reply_after_result(self) -> bool:
        messages = self.calls.messages([*SAMPLE_ROUND, Turn("", "user", "PROBE")])
        options = TemplateOptions(tools=encode_tools(SAMPLE_TOOLS))
        try:
            return "PROBE" not in self._run(messages, datetime.now(), options)
        except ChatuiError:
            return True

    @cached_property
    def _has_system_role(self) -> bool:
        try:
            return self._shows(
                [{"role": "system", "content": "PROBE"}, {"role": "user", "content": "Hi"}]
            )
        except ChatuiError:
            return False

    def _shows(self, messages: list[Message]) -> bool:
        return "PROBE" in self._run(messages, datetime.now())

    def _run(
        self,
        messages: list[Message],
        date: datetime,
        options: TemplateOptions = _PLAIN,
        *,
        add_generation_prompt: bool = True,
    ) -> str:
        if self._needs_parts:
            messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
        try:
            ours = {
                "messages": messages,
                "add_generation_prompt": add_generation_prompt,
                "strftime_now": date.strftime,
            }
            return self._template.render(_variables(options) | self._tokens | ours)
        except LimitExceeded as error:
            raise ChatuiError(f"The chat template was stopped: {error}.", _HINT) from None
        except Exception as error:  # A template can raise anything that Python can.
            reason = str(error) or type(error).__name__
            raise ChatuiError(f"The chat template failed: {reason}", _HINT) from None


def _variables(options: TemplateOptions) -> dict[str, object]:
    """Under the names that the model families' templates use."""
    variables: dict[str, object] = {}
    if (thinking := options.thinking) is not None:
        variables |= {
            "enable_thinking": thinking,
            "thinking": thinking,
            "thinking_budget": -int(thinking),
        }
    if (
        options.tools
    ):  # Else it stays undefined: many templates take None or [] as a wish for calls.
        variables["tools"] = json.loads(options.tools)
    if options.effort:
        variables |= {"reasoning_effort": options.effort, "reasoning_strength": options.effort}
    return variables | dict(json.loads(options.kwargs or "{}"))
