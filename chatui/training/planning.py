"""From examples to a job. Whatever can be refused without loading any weights is refused here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from chatui import limits
from chatui.backends import outcome
from chatui.conversation.message import new_id
from chatui.errors import ChatuiError
from chatui.files.fingerprints import digest
from chatui.library.convert import lora_layout
from chatui.library.gguf.facts import facts_of
from chatui.library.gguf.model_file import read_whole_header
from chatui.library.models.origin import original_repository
from chatui.models.pool import Model
from chatui.phrases import plural
from chatui.protocol.capabilities import Capability
from chatui.protocol.dialogue import Dialogue, TemplateOptions, Turn
from chatui.protocol.messages import Encode, Encoded
from chatui.settings import Reasoning
from chatui.training.examples import Example
from chatui.training.job import BATCH, ModelShape, Tokens, TrainingJob

FEWEST = 8
_HELD_OUT_SHARE = 1 / 8
_MOST_HELD_OUT = 32
_EPOCHS = 3
_FEWEST_STEPS = 24
_MOST_STEPS = 1000


@dataclass(frozen=True)
class Recipe:
    """None leaves a value to be chosen from the model and the examples."""

    steps: int | None = None
    rank: int = 8
    learning_rate: float | None = None
    always_on: bool = False
    original: str = ""


class Plan(NamedTuple):
    job: TrainingJob
    held_out: list[Example]
    left_out: list[str]
    """The places of the examples that can't be used, with why."""


async def plan(
    model: Model, examples: Sequence[Example], recipe: Recipe, reasoning: Reasoning, *, strict: bool
) -> Plan:
    """If it is `strict`, an example that can't be used is an error."""
    model.require(Capability.ADAPTER_FILES, "Training")
    path = model.weights
    header = read_whole_header(path)
    if header.architecture not in lora_layout.INTERLEAVED:
        known = ", ".join(sorted(lora_layout.INTERLEAVED))
        raise ChatuiError(f"chatui can't train {header.architecture} models.", f"It can: {known}.")
    footprint = facts_of(header).footprint
    invocation = () if recipe.always_on else (await model.load()).invocation
    limit = min(limits.EXAMPLE_TOKENS, footprint.trained_context or limits.EXAMPLE_TOKENS)

    usable: dict[str, tuple[Example, Tokens]] = {}
    left_out = []
    for example in examples:
        tokens = await _encode(model, example, reasoning)
        if not (fault := _fault(example, tokens, limit)):
            usable[_digest(example)] = (example, tokens)
        elif strict:
            raise ChatuiError(f"The example on {example.place} {fault}.")
        else:
            left_out.append(f"{example.place} {fault}")
    if len(usable) < FEWEST:
        raise too_few(len(usable))
    if not recipe.always_on:
        _check_invocation(invocation, [tokens for _, tokens in usable.values()])

    shuffled = [usable[key] for key in sorted(usable)]
    count = min(_MOST_HELD_OUT, max(2, round(len(shuffled) * _HELD_OUT_SHARE)))
    usual_steps = math.ceil(_EPOCHS * (len(shuffled) - count) / BATCH)
    steps = recipe.steps or min(_MOST_STEPS, max(_FEWEST_STEPS, usual_steps))
    # 1e-3 suits a model that is 576 wide, and about 3e-4 one of 4,096.
    rate = recipe.learning_rate or round(1e-3 * (576 / footprint.width) ** 0.6, 6)
    parameters = sum(math.prod(tensor.shape) for tensor in header.tensors.values())
    sizes = (footprint.layers, footprint.width, footprint.hidden, footprint.vocabulary)
    job = TrainingJob(
        run=digest(model.name, parameters, sorted(usable), steps, recipe.rank, rate, invocation),
        model=str(path),
        name=model.name,
        original=recipe.original or original_repository(path, header),
        needs_original=bool(recipe.original),
        shape=ModelShape(parameters, *sizes),
        training=[tokens for _, tokens in shuffled[count:]],
        held_out=[tokens for _, tokens in shuffled[:count]],
        steps=steps,
        rank=recipe.rank,
        learning_rate=rate,
        invocation=invocation,
    )
    return Plan(job, [example for example, _ in shuffled[:count]], left_out)


def too_few(count: int) -> ChatuiError:
    return ChatuiError(
        f"That gives {plural(count, 'different example')}, and training needs at least {FEWEST}.",
        "About 30 make a useful adapter.",
    )


async def _encode(model: Model, example: Example, reasoning: Reasoning) -> Tokens:
    dialogue = Dialogue(
        conversation="",
        system=example.system,
        turns=example.turns,
        options=TemplateOptions.of(reasoning, example.tools),
        date=datetime.now(),
    )

    async def encode(reply: Turn) -> Encoded:
        with model.in_use():
            return await outcome(model.backend, Encode(new_id(), dialogue, reply), Encoded)

    chosen = await encode(example.reply)
    rejected = (await encode(example.rejected)).reply if example.rejected else ()
    return Tokens(chosen.prompt, chosen.reply, rejected)


def _fault(example: Example, tokens: Tokens, limit: int) -> str:
    if tokens.length > limit:
        return f"has {tokens.length:,} tokens, and the limit is {limit:,}"
    if not tokens.reply or (example.rejected and not tokens.rejected):
        return "has a tool call, and this model's template doesn't show how it writes one"
    return ""


def _check_invocation(invocation: tuple[int, ...], every: Sequence[Tokens]) -> None:
    """PEFT starts at its last occurrence, which must not be within a reply."""

    def occurs(tokens: tuple[int, ...]) -> bool:
        return any(tokens[at : at + len(invocation)] == invocation for at in range(len(tokens)))

    if not invocation or any(not occurs(t.prompt) or occurs(t.reply + t.rejected) for t in every):
        raise ChatuiError(
            "This model's template has no mark that opens a reply, as an activated adapter needs.",
            "Train an ordinary one: chatui train --always-on",
        )


def _digest(example: Example) -> str:
    turns = filter(None, (*example.turns, example.reply, example.rejected))
    said = [(t.role, t.text, t.reasoning, [call.meaning for call in t.calls]) for t in turns]
    return digest(example.system, example.tools, said)
