"""How a template opens and ends a reply, as training and activated adapters need to know."""

from contextlib import suppress
from datetime import datetime
from itertools import dropwhile
from weakref import WeakKeyDictionary

from chatui.engine.prompt.builder import PromptBuilder
from chatui.engine.prompt.template import ChatTemplate
from chatui.engine.tokens import common_prefix
from chatui.errors import ChatuiError
from chatui.protocol.dialogue import TemplateOptions, Turn
from chatui.protocol.messages import Encode, Encoded

_WORD = "PROBE"
_NEXT = Turn("", "user", "Next")
_invocations = WeakKeyDictionary[ChatTemplate, tuple[int, ...]]()


def invocation(builder: PromptBuilder) -> tuple[int, ...]:
    """The tokens that open every reply, whether or not it thinks."""
    if builder.template not in _invocations:
        _invocations[builder.template] = _learn_invocation(builder)
    return _invocations[builder.template]


def _learn_invocation(builder: PromptBuilder) -> tuple[int, ...]:
    vocabulary = builder.vocabulary
    question = Turn("", "user", _WORD)
    cases = [([question], TemplateOptions(thinking)) for thinking in (None, True, False)]
    cases.append(([question, Turn("", "assistant", "Reply"), _NEXT], TemplateOptions()))
    tails = []
    for turns, options in cases:
        with suppress(ChatuiError):
            tails.append(builder.after(_WORD, builder.build("", turns, datetime.now(), options)))
    shared = min((tail[: common_prefix(tails[0], tail)] for tail in tails), key=len, default=[])
    ends = [at for at, token in enumerate(shared, 1) if vocabulary.ends_generation(token)]
    opening = shared[max(ends, default=0) :]
    words = dropwhile(lambda token: vocabulary.piece(token).isspace(), opening)
    return tuple(words) or tuple(shared)


def encode(request: Encode, builder: PromptBuilder) -> Encoded:
    dialogue = request.dialogue
    reply = request.reply
    vocabulary = builder.vocabulary
    setting = (dialogue.date, dialogue.options)
    prompt = builder.build(dialogue.system, dialogue.turns, *setting)
    if reply.calls:  # Only the template knows how they are written.
        later = builder.build(dialogue.system, [*dialogue.turns, reply], *setting).tokens
        rest = later[len(prompt.tokens) :] if later[: len(prompt.tokens)] == prompt.tokens else []
        ends = (at for at, token in enumerate(rest, 1) if vocabulary.ends_generation(token))
        tokens = rest[: next(ends, 0)]
    else:
        sample = builder.build("", [_NEXT, Turn("", "assistant", _WORD), _NEXT], dialogue.date)
        endings = filter(vocabulary.ends_generation, builder.after(_WORD, sample))
        tokens = [*builder.opening(prompt, reply), next(endings, vocabulary.eos)]
    return Encoded(request.id, tuple(prompt.tokens), tuple(tokens))
