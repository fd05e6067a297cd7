"""Every setting, with its type, range, default and line of help."""

import json
import math
from contextlib import suppress
from typing import Annotated, Literal

from msgspec import Meta, Struct

from chatui.errors import UsageError

DEFAULT_CONTEXT_CAP = 16_384
MIN_CONTEXT = 64
_LIMIT = 2**24

CacheType = Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]


_REASONING, _MODEL, _CONTEXT = "Reasoning", "Model loading", "Context and cache"


def _about(
    text: str,
    *flags: str,
    low: float | None = None,
    high: float | None = None,
    group: str = "",
    metavar: str = "N",
) -> Meta:
    """Help, short flags, range, and a screen other than its section's."""
    return Meta(
        description=text,
        ge=low,
        le=high,
        extra={"flags": flags, "group": group, "metavar": metavar},
    )


class Sampling(Struct, frozen=True, kw_only=True):
    """How a reply is written. The defaults are llama.cpp's."""

    max_tokens: Annotated[
        int, _about("Longest reply, in tokens; -1 for no limit.", "-n", low=-1, high=_LIMIT)
    ] = -1
    temp: Annotated[
        float, _about("Randomness; 0 always takes the likeliest token.", low=0, high=100)
    ] = 0.8
    top_k: Annotated[
        int, _about("Keep this many likeliest tokens; 0 is off.", low=0, high=_LIMIT)
    ] = 40
    top_p: Annotated[
        float, _about("Keep tokens up to this total probability; 1 is off.", low=0, high=1)
    ] = 0.95
    min_p: Annotated[
        float, _about("Drop tokens below this share of the likeliest; 0 is off.", low=0, high=1)
    ] = 0.05
    typical: Annotated[float, _about("Locally typical sampling; 1 is off.", low=0, high=1)] = 1.0
    top_n_sigma: Annotated[
        float,
        _about("Keep logits within this many deviations of the top; -1 is off.", low=-1, high=100),
    ] = -1.0
    repeat_penalty: Annotated[
        float, _about("Divides the logits of recent tokens; 1 is off.", low=0.01, high=100)
    ] = 1.0
    repeat_last_n: Annotated[
        int, _about("Tokens that the penalties look back; -1 for the window.", low=-1, high=_LIMIT)
    ] = 64
    presence_penalty: Annotated[
        float, _about("Subtracted once from each recent token.", low=-100, high=100)
    ] = 0.0
    frequency_penalty: Annotated[
        float, _about("Subtracted for every use of a recent token.", low=-100, high=100)
    ] = 0.0
    dry_multiplier: Annotated[
        float, _about("Strength of the DRY penalty on repeated phrases; 0 is off.", low=0, high=100)
    ] = 0.0
    dry_base: Annotated[
        float, _about("How fast DRY grows with a phrase's length.", low=1, high=100)
    ] = 1.75
    dry_allowed_length: Annotated[
        int, _about("Longest repeat that DRY lets pass.", low=0, high=_LIMIT)
    ] = 2
    dry_penalty_last_n: Annotated[
        int, _about("Tokens that DRY looks back; -1 for the window.", low=-1, high=_LIMIT)
    ] = 64
    dry_sequence_breaker: Annotated[tuple[str, ...], _about("Text that ends a phrase for DRY.")] = (
        "\n",
        ":",
        '"',
        "*",
    )
    xtc_probability: Annotated[
        float, _about("Chance that XTC removes the top choices; 0 is off.", low=0, high=1)
    ] = 0.0
    xtc_threshold: Annotated[
        float, _about("Probability from which XTC counts a top choice.", low=0, high=1)
    ] = 0.1
    mirostat: Annotated[
        int, _about("Mirostat version, in place of the cut-offs; 0 is off.", low=0, high=2)
    ] = 0
    mirostat_ent: Annotated[float, _about("Mirostat's target entropy.", low=0, high=100)] = 5.0
    mirostat_lr: Annotated[float, _about("Mirostat's learning rate.", low=0, high=1)] = 0.1
    logit_bias: Annotated[
        tuple[str, ...], _about("TOKEN_ID+BIAS or TOKEN_ID-BIAS; -inf bans the token.")
    ] = ()
    seed: Annotated[
        int, _about("Random seed; -1 picks a new one for each reply.", low=-1, high=2**32 - 2)
    ] = -1
    stop: Annotated[tuple[str, ...], _about("End the answer before this text.")] = ()
    reasoning: Annotated[
        Literal["auto", "on", "off"],
        _about("Whether the model thinks first, where its template can switch.", group=_REASONING),
    ] = "auto"
    reasoning_effort: Annotated[
        str,
        _about(
            "How hard it thinks, such as low or high, if its template takes a level.",
            group=_REASONING,
            metavar="LEVEL",
        ),
    ] = "default"
    reasoning_budget: Annotated[
        int,
        _about(
            "Tokens of thinking after which it must answer; -1 for no limit.",
            low=-1,
            high=_LIMIT,
            group=_REASONING,
        ),
    ] = -1
    chat_template_kwargs: Annotated[
        str,
        _about(
            "More variables for the chat template, as a JSON object.",
            group=_REASONING,
            metavar="JSON",
        ),
    ] = ""
    json_schema: Annotated[
        str, _about("A file with a JSON schema that the answer must follow, or the schema itself.")
    ] = ""
    grammar_file: Annotated[
        str, _about("A file with a GBNF grammar that the answer must follow.")
    ] = ""
    tool_grammar: Annotated[
        bool, _about("Once a tool call begins, hold it to a known tool and its schema.")
    ] = True
    speculation: Annotated[
        bool, _about("Guess tokens from the conversation and any draft model, to write faster.")
    ] = True
    read_ahead: Annotated[
        bool, _about("In the chat, read the next prompt while you type.", group=_CONTEXT)
    ] = True
    quick_swap: Annotated[
        bool,
        _about(
            "After a swap of adapters, answer at once from what the old ones read.", group=_CONTEXT
        ),
    ] = False
    recall: Annotated[
        int,
        _about(
            "The most tokens to recall for a message; 0 is off, -1 follows the window and the "
            "speed. Unless it or knowledge is set, only the chat recalls.",
            low=-1,
            high=_LIMIT,
            group=_CONTEXT,
        ),
    ] = -1
    knowledge: Annotated[
        tuple[str, ...],
        _about("A folder or a file to recall passages from.", group=_CONTEXT, metavar="DIR"),
    ] = ()

    def __post_init__(self) -> None:
        self.biases()
        self.template_kwargs()
        if self.json_schema and self.grammar_file:
            raise UsageError("A reply can follow json_schema or grammar_file, but not both.")
        if "" in self.stop:
            raise UsageError("A stop string can't be empty.")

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

    def biases(self) -> list[tuple[int, float]]:
        return [_parse_bias(entry) for entry in self.logit_bias]


def _parse_bias(entry: str) -> tuple[int, float]:
    signed = entry.lstrip("0123456789")
    try:
        token, bias = int(entry.removesuffix(signed)), float(signed)
        if signed[0] in "+-" and bias < math.inf:
            return token, bias
    except ValueError:
        pass
    raise UsageError(f"{entry!r} is not a logit bias.", "Write it like 15043+1.5 or 15043-inf.")


class Loading(Struct, frozen=True, kw_only=True):
    """How a model is loaded."""

    ctx_size: Annotated[
        int,
        _about(
            "A conversation's window, in tokens; 0 for the model's full size, "
            f"-1 for as much of that as fits, up to {DEFAULT_CONTEXT_CAP}.",
            "-c",
            low=-1,
            high=_LIMIT,
        ),
    ] = -1
    window_move: Annotated[
        Literal["auto", "gap", "reread"],
        _about("When old messages leave the window: keep the cache, or reread for exact results."),
    ] = "auto"
    parallel: Annotated[
        int, _about("How many replies can be written at once.", "-np", low=1, high=64)
    ] = 4
    kv_budget: Annotated[
        int,
        _about(
            "Tokens of KV memory that all conversations share; one window, if that is more.",
            low=0,
            high=_LIMIT,
        ),
    ] = 8192
    threads: Annotated[
        int,
        _about(
            "CPU threads; 0 for the physical cores. Unless given as a flag, it is a ceiling.",
            "-t",
            low=0,
            high=512,
            group=_MODEL,
        ),
    ] = 0
    threads_batch: Annotated[
        int,
        _about(
            "CPU threads for reading; 0 for as many as threads.",
            "-tb",
            low=0,
            high=512,
            group=_MODEL,
        ),
    ] = 0
    batch_size: Annotated[
        int,
        _about(
            "Tokens read in one step; 0 for 128 on a CPU and 512 on a GPU.",
            "-b",
            low=0,
            high=8192,
            group=_MODEL,
        ),
    ] = 0
    gpu_layers: Annotated[
        int,
        _about(
            "Layers on the GPU, if the build has one; -1 for as many as fit, 0 to use no GPU.",
            "-ngl",
            low=-1,
            high=9999,
            group=_MODEL,
        ),
    ] = -1
    cpu_moe: Annotated[
        bool,
        _about("Keep all of a mixture's experts in RAM, and the rest on the GPU.", group=_MODEL),
    ] = False
    n_cpu_moe: Annotated[
        int,
        _about(
            "Keep the experts of this many layers in RAM; -1 for as few as it takes to fit.",
            "-ncmoe",
            low=-1,
            high=9999,
            group=_MODEL,
        ),
    ] = -1
    swa_full: Annotated[
        bool, _about("Always give sliding-window layers a full-size cache, which can shift.")
    ] = False
    flash_attn: Annotated[
        Literal["on", "off", "auto"],
        _about(
            "Flash attention; auto turns it off where that is faster on the CPU.",
            "-fa",
            group=_MODEL,
        ),
    ] = "auto"
    cache_type_k: Annotated[CacheType, _about("Type of the KV cache's keys.", "-ctk")] = "f16"
    cache_type_v: Annotated[CacheType, _about("Type of the KV cache's values.", "-ctv")] = "f16"
    mlock: Annotated[bool, _about("Keep the weights from being swapped out.", group=_MODEL)] = False
    cache_ram: Annotated[
        int, _about("MiB of memory for KV state that is set aside for later.", low=0, high=_LIMIT)
    ] = 2048
    cache_disk: Annotated[
        int,
        _about("MiB of disk for saved KV state; 0 is the same as --no-cache.", low=0, high=_LIMIT),
    ] = 8192
    model_draft: Annotated[
        str,
        _about(
            "A small model of the same family that guesses tokens ahead, or none.",
            "-md",
            group=_MODEL,
            metavar="MODEL",
        ),
    ] = "none"
    mmproj: Annotated[
        str,
        _about(
            "The projector for pictures and sound, or none; auto finds the model's own.",
            group=_MODEL,
            metavar="FILE",
        ),
    ] = "auto"
    image_max_tokens: Annotated[
        int,
        _about(
            "Tokens for a picture: fewer are faster, and lose detail; 0 for the model's own.",
            low=0,
            high=_LIMIT,
            group=_MODEL,
        ),
    ] = 0
    server_timeout: Annotated[
        int,
        _about(
            "Seconds that a server may be silent before its reply fails; 0 for no limit.",
            low=0,
            high=_LIMIT,
            group=_MODEL,
        ),
    ] = 0

    @property
    def draft(self) -> str:
        """The draft model, or nothing."""
        return "" if self.model_draft == "none" else self.model_draft

    def __post_init__(self) -> None:
        if 0 < self.ctx_size < MIN_CONTEXT:
            raise UsageError(
                f"A window of {self.ctx_size} tokens is too small to chat in.",
                f"Give ctx_size at least {MIN_CONTEXT}, or 0 for the model's full size.",
            )
        if self.flash_attn == "off" and "q" in self.cache_type_v:
            raise UsageError(
                f"A {self.cache_type_v} value cache needs flash attention.",
                "Set flash_attn to auto, or cache_type_v to f16.",
            )


class Library(Struct, frozen=True, kw_only=True):
    """Where things are found."""

    model_dirs: Annotated[
        tuple[str, ...], _about("Folders of your own whose models are listed.", group=_MODEL)
    ] = ()


class Appearance(Struct, frozen=True, kw_only=True):
    """How the chat looks."""

    theme: Annotated[str, _about("The colours: a bundled theme, or one of your own.")] = "dusk"
    text_width: Annotated[
        int, _about("The most columns that a conversation's text takes.", low=40, high=1000)
    ] = 108
    sidebar: Annotated[bool, _about("Keep the list of chats open where there is room.")] = True
    key_hints: Annotated[bool, _about("Show the line of keys at the bottom.")] = True
    maths: Annotated[bool, _about("Draw LaTeX formulas in Unicode, where that can be done.")] = True
    show_thinking: Annotated[
        bool, _about("Leave a reply's thinking unfolded once it has answered.", group=_REASONING)
    ] = False
