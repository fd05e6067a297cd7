"""The settings that each conversation can have its own values of."""

import json
import math
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Struct

from chatui.errors import UsageError
from chatui.settings.fields import LIMIT, about


class Sampling(Struct, frozen=True, kw_only=True):
    """How each token is chosen, and when to stop. The defaults are llama.cpp's."""

    max_tokens: Annotated[
        int, about("Longest reply, in tokens; -1 for no limit.", "-n", low=-1, high=LIMIT)
    ] = -1
    temp: Annotated[
        float, about("Randomness; 0 always takes the likeliest token.", low=0, high=100)
    ] = 0.8
    top_k: Annotated[
        int, about("Keep this many likeliest tokens; 0 is off.", low=0, high=LIMIT)
    ] = 40
    top_p: Annotated[
        float, about("Keep tokens up to this total probability; 1 is off.", low=0, high=1)
    ] = 0.95
    min_p: Annotated[
        float, about("Drop tokens below this share of the likeliest; 0 is off.", low=0, high=1)
    ] = 0.05
    typical: Annotated[float, about("Locally typical sampling; 1 is off.", low=0, high=1)] = 1.0
    top_n_sigma: Annotated[
        float,
        about("Keep logits within this many deviations of the top; -1 is off.", low=-1, high=100),
    ] = -1.0
    repeat_penalty: Annotated[
        float, about("Divides the logits of recent tokens; 1 is off.", low=0.01, high=100)
    ] = 1.0
    repeat_last_n: Annotated[
        int,
        about("How many tokens the penalties look back; -1 for the window.", low=-1, high=LIMIT),
    ] = 64
    presence_penalty: Annotated[
        float, about("Subtracted once from each recent token.", low=-100, high=100)
    ] = 0.0
    frequency_penalty: Annotated[
        float, about("Subtracted for every use of a recent token.", low=-100, high=100)
    ] = 0.0
    dry_multiplier: Annotated[
        float, about("Strength of the DRY penalty on repeated phrases; 0 is off.", low=0, high=100)
    ] = 0.0
    dry_base: Annotated[
        float, about("How fast DRY grows with a phrase's length.", low=1, high=100)
    ] = 1.75
    dry_allowed_length: Annotated[
        int, about("Longest repeat that DRY lets pass.", low=0, high=LIMIT)
    ] = 2
    dry_penalty_last_n: Annotated[
        int, about("How many tokens DRY looks back; -1 for the window.", low=-1, high=LIMIT)
    ] = 64
    dry_sequence_breaker: Annotated[tuple[str, ...], about("Text that ends a phrase for DRY.")] = (
        "\n",
        ":",
        '"',
        "*",
    )
    xtc_probability: Annotated[
        float, about("Chance that XTC removes the top choices; 0 is off.", low=0, high=1)
    ] = 0.0
    xtc_threshold: Annotated[
        float, about("Probability from which XTC counts a top choice.", low=0, high=1)
    ] = 0.1
    mirostat: Annotated[
        int, about("Mirostat version, in place of the cut-offs; 0 is off.", low=0, high=2)
    ] = 0
    mirostat_ent: Annotated[float, about("Mirostat's target entropy.", low=0, high=100)] = 5.0
    mirostat_lr: Annotated[float, about("Mirostat's learning rate.", low=0, high=1)] = 0.1
    logit_bias: Annotated[
        tuple[str, ...], about("TOKEN_ID+BIAS or TOKEN_ID-BIAS; -inf bans the token.")
    ] = ()
    seed: Annotated[
        int, about("Random seed; -1 picks a new one for each reply.", low=-1, high=2**32 - 2)
    ] = -1
    stop: Annotated[tuple[str, ...], about("End the answer before this text.")] = ()

    def __post_init__(self) -> None:
        self.biases()
        if "" in self.stop:
            raise UsageError("A stop string can't be empty.")

    def biases(self) -> list[tuple[int, float]]:
        return [_parse_bias(entry) for entry in self.logit_bias]


def _parse_bias(entry: str) -> tuple[int, float]:
    signed = entry.lstrip("0123456789")
    try:
        token = int(entry.removesuffix(signed))
        bias = float(signed)
        if signed[0] in "+-" and bias < math.inf:
            return token, bias
    except ValueError:
        pass
    raise UsageError(f"{entry!r} is not a logit bias.", "Write it like 15043+1.5 or 15043-inf.")


class Reasoning(Struct, frozen=True, kw_only=True):
    """Whether and how long the model thinks before it answers."""

    reasoning: Annotated[
        Literal["auto", "on", "off"],
        about("Whether the model thinks first, where its template can switch."),
    ] = "auto"
    reasoning_effort: Annotated[
        str,
        about(
            "How hard it thinks, such as low or high, if its template takes a level.",
            metavar="LEVEL",
        ),
    ] = "default"
    reasoning_budget: Annotated[
        int,
        about(
            "Tokens of thinking after which it must answer; -1 for no limit.",
            low=-1,
            high=LIMIT,
        ),
    ] = -1
    chat_template_kwargs: Annotated[
        str,
        about(
            "More variables for the chat template, as a JSON object.",
            metavar="JSON",
        ),
    ] = ""

    def __post_init__(self) -> None:
        self.template_kwargs()

    @property
    def thinking(self) -> bool | None:
        """None leaves it to the template."""
        by_effort = False if self.reasoning_effort == "none" else None
        return {"on": True, "off": False}.get(self.reasoning, by_effort)

    @property
    def effort(self) -> str:
        return "" if self.reasoning_effort == "default" else self.reasoning_effort

    def template_kwargs(self) -> dict[str, object]:
        with suppress(ValueError, RecursionError):
            if isinstance(kwargs := json.loads(self.chat_template_kwargs or "{}"), dict):
                return kwargs
        raise UsageError(
            f"chat_template_kwargs must be a JSON object, not {self.chat_template_kwargs[:60]}.",
            'Write it like {"enable_thinking": false}.',
        )


class AnswerFormat(Struct, frozen=True, kw_only=True):
    """What an answer must follow. These name files, so only this machine's user may set them."""

    json_schema: Annotated[
        str, about("A file with a JSON schema that the answer must follow, or the schema itself.")
    ] = ""
    grammar_file: Annotated[
        str, about("A file with a GBNF grammar that the answer must follow.")
    ] = ""

    def __post_init__(self) -> None:
        if self.json_schema and self.grammar_file:
            raise UsageError("A reply can follow json_schema or grammar_file, but not both.")


class Decoding(Struct, frozen=True, kw_only=True):
    """What our own engine does while it writes. A server has its own ways."""

    tool_grammar: Annotated[
        bool, about("Make each tool call name a real tool, with valid arguments.")
    ] = True
    speculation: Annotated[
        bool, about("Guess tokens from the conversation and any draft model, to write faster.")
    ] = True


class ChatOptions(Struct, frozen=True, kw_only=True):
    """What a chat does between replies. A single completion has no use for these."""

    read_ahead: Annotated[bool, about("In the chat, read the next prompt while you type.")] = True
    quick_swap: Annotated[
        bool,
        about("After an adapter swap, answer at once and approximately, without rereading."),
    ] = False
    summary: Annotated[
        Literal["auto", "on", "off"],
        about(
            "Whether the model keeps a summary of what leaves the window. auto is on in the chat, "
            "from 3B parameters and a window of 2,048."
        ),
    ] = "auto"
    recall: Annotated[
        int,
        about(
            "The most tokens to recall for a message; 0 is off, -1 follows the window and the "
            "speed. Unless it or knowledge is set, only the chat recalls.",
            low=-1,
            high=LIMIT,
        ),
    ] = -1
    knowledge: Annotated[
        tuple[str, ...],
        about("A folder or a file to recall passages from.", metavar="DIR"),
    ] = ()
    user_name: Annotated[str, about("What a character calls you.", metavar="NAME")] = "User"
