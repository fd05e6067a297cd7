"""The settings schema. Flags, `/set` and the reference page are all generated from it."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta, Struct

from chatui.errors import UsageError

DEFAULT_CONTEXT_CAP = 16_384
MIN_CONTEXT = 64
_LIMIT = 2**24

CacheType = Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]


def _about(text: str, *flags: str, low: float | None = None, high: float | None = None) -> Meta:
    """Help, short flags and range. The long flag is the setting's name."""
    return Meta(description=text, ge=low, le=high, extra={"flags": flags})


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
    dry_sequence_breaker: Annotated[
        tuple[str, ...], _about("Text that ends a phrase for DRY. Repeatable.")
    ] = ("\n", ":", '"', "*")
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
        tuple[str, ...], _about("TOKEN_ID+BIAS or TOKEN_ID-BIAS; -inf bans the token. Repeatable.")
    ] = ()
    seed: Annotated[
        int, _about("Random seed; -1 picks a new one for each reply.", low=-1, high=2**32 - 2)
    ] = -1
    stop: Annotated[tuple[str, ...], _about("End the answer before this text. Repeatable.")] = ()

    def __post_init__(self) -> None:
        self.biases()
        if "" in self.stop:
            raise UsageError("A stop string can't be empty.")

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
            f"-1 for that size up to {DEFAULT_CONTEXT_CAP}.",
            "-c",
            low=-1,
            high=_LIMIT,
        ),
    ] = -1
    threads: Annotated[
        int, _about("CPU threads; 0 for the usable physical cores.", "-t", low=0, high=512)
    ] = 0
    gpu_layers: Annotated[
        int,
        _about("Layers on the GPU, if the build has one; -1 for all.", "-ngl", low=-1, high=9999),
    ] = -1
    flash_attn: Annotated[Literal["on", "off", "auto"], _about("Flash attention.")] = "auto"
    cache_type_k: Annotated[CacheType, _about("Type of the KV cache's keys.", "-ctk")] = "f16"
    cache_type_v: Annotated[CacheType, _about("Type of the KV cache's values.", "-ctv")] = "f16"
    mlock: Annotated[bool, _about("Keep the weights from being swapped out.")] = False
    cache_ram: Annotated[
        int, _about("MiB of memory for KV state that is set aside for later.", low=0, high=_LIMIT)
    ] = 2048
    cache_disk: Annotated[
        int,
        _about("MiB of disk for saved KV state; 0 is the same as --no-cache.", low=0, high=_LIMIT),
    ] = 8192

    def __post_init__(self) -> None:
        if 0 < self.ctx_size < MIN_CONTEXT:
            raise UsageError(
                f"A window of {self.ctx_size} tokens is too small to chat in.",
                f"Give --ctx-size at least {MIN_CONTEXT}, or 0 for the model's full size.",
            )
        if self.flash_attn == "off" and "q" in self.cache_type_v:
            raise UsageError(
                f"A {self.cache_type_v} value cache needs flash attention.",
                "Drop --flash-attn off, or use --cache-type-v f16.",
            )


Section = TypeVar("Section", Sampling, Loading)
Overrides = Mapping[str, Any]
"""Values by setting name, from one source: the flags, a conversation or a model's metadata."""


@dataclass(frozen=True)
class Setting:
    """One field of the schema."""

    name: str
    annotation: Any
    default: Any

    @property
    def type(self) -> Any:
        return get_args(self.annotation)[0]

    @property
    def _meta(self) -> Any:
        return get_args(self.annotation)[1]

    @property
    def help(self) -> str:
        return str(self._meta.description)

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self._meta.extra["flags"], "--" + self.name.replace("_", "-"))

    @property
    def repeatable(self) -> bool:
        return get_origin(self.type) is tuple

    @property
    def allowed(self) -> str:
        """The values that it takes, in words."""
        if get_origin(self.type) is Literal:
            return "one of " + ", ".join(get_args(self.type))
        if self.type in (int, float):
            kind = "a whole number" if self.type is int else "a number"
            return f"{kind} from {self._meta.ge} to {self._meta.le}"
        return "text" if self.repeatable else "true or false"

    def read(self, *typed: str) -> Any:
        """The checked value of what a user typed, once for each item if it is repeatable."""
        if self.repeatable:
            return self.parse([text.replace("\\n", "\n").replace("\\t", "\t") for text in typed])
        return self.parse(typed[0])

    def parse(self, value: object) -> Any:
        """The checked value, converted if need be."""
        try:
            if self.type is float and isinstance(value, str):
                value = float(value)  # Also takes ".5", which JSON's grammar doesn't.
            return msgspec.convert(value, self.annotation, strict=False)
        except ValueError:
            raise UsageError(f"{self.name} must be {self.allowed}, not {value}.") from None


@cache
def schema(section: type[Sampling] | type[Loading]) -> dict[str, Setting]:
    hints = get_type_hints(section, include_extras=True)
    return {
        field.name: Setting(field.name, hints[field.name], field.default)
        for field in msgspec.structs.fields(section)
    }


def find_setting(section: type[Section], name: str) -> Setting:
    known = schema(section)
    if setting := known.get(name.lstrip("-").replace("-", "_")):
        return setting
    if flag := schema(Loading).get(name.lstrip("-").replace("-", "_")):
        raise UsageError(
            f"{flag.name} is fixed once a model is loaded.", f"Start with {flag.flags[-1]}."
        )
    nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.4)
    raise UsageError(
        f"There is no setting called {name}.", f"Did you mean {nearest[0]}?" if nearest else ""
    )


def resolve(section: type[Section], *layers: Overrides) -> Section:
    """The section's values, each from the first layer that has it, or else its default."""
    values = {}
    for layer in reversed(layers):
        for name, setting in schema(section).items():
            if name in layer:
                values[name] = setting.parse(layer[name])
    return section(**values)
