"""The settings that all conversations share."""

import math
import re
from typing import Annotated, Literal

from msgspec import Struct

from chatui.errors import UsageError
from chatui.settings.fields import LIMIT, MODEL, REASONING, about

DEFAULT_CONTEXT_CAP = 16_384
UNCAPPED = -2
MIN_CONTEXT = 64

CacheType = Literal["auto", "f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]


class Loading(Struct, frozen=True, kw_only=True):
    """How a model is loaded."""

    ctx_size: Annotated[
        int,
        about(
            "A conversation's window, in tokens; 0 for the model's full size, "
            f"-1 for as much of that as fits, up to {DEFAULT_CONTEXT_CAP}; "
            "-2, or -1 in serve, for the same without that limit.",
            "-c",
            low=UNCAPPED,
            high=LIMIT,
        ),
    ] = -1
    window_move: Annotated[
        Literal["auto", "gap", "reread"],
        about("When old messages leave the window: keep the cache, or reread for exact results."),
    ] = "auto"
    parallel: Annotated[
        int, about("How many replies can be written at once.", "-np", low=1, high=64)
    ] = 4
    kv_budget: Annotated[
        int,
        about(
            "Tokens of KV memory that all conversations share; one window, if that is more.",
            low=0,
            high=LIMIT,
        ),
    ] = 8192
    threads: Annotated[
        int,
        about(
            "CPU threads; 0 for the physical cores. Fewer may be used, unless it is a flag.",
            "-t",
            low=0,
            high=512,
            group=MODEL,
        ),
    ] = 0
    threads_batch: Annotated[
        int,
        about(
            "CPU threads for reading; 0 for as many as threads.",
            "-tb",
            low=0,
            high=512,
            group=MODEL,
        ),
    ] = 0
    batch_size: Annotated[
        int,
        about(
            "Tokens read in one step; 0 for 128 on a CPU and 512 on a GPU.",
            "-b",
            low=0,
            high=8192,
            group=MODEL,
        ),
    ] = 0
    gpu_layers: Annotated[
        int,
        about(
            "Layers on the GPU, if the build has one; -1 for as many as fit, 0 to use no GPU.",
            "-ngl",
            low=-1,
            high=9999,
            group=MODEL,
        ),
    ] = -1
    cpu_moe: Annotated[
        bool,
        about("Keep all of a mixture's experts in RAM, and the rest on the GPU.", group=MODEL),
    ] = False
    n_cpu_moe: Annotated[
        int,
        about(
            "Keep the experts of this many layers in RAM; -1 for as few as it takes to fit.",
            "-ncmoe",
            low=-1,
            high=9999,
            group=MODEL,
        ),
    ] = -1
    swa_full: Annotated[
        bool, about("Always give sliding-window layers a full-size cache, which can shift.")
    ] = False
    flash_attn: Annotated[
        Literal["on", "off", "auto"],
        about(
            "Flash attention; auto turns it off on a CPU that it measures to be faster without.",
            "-fa",
            group=MODEL,
        ),
    ] = "auto"
    cache_type_k: Annotated[
        CacheType, about("Type of the KV cache's keys; auto for f16, or q8_0 to fit.", "-ctk")
    ] = "auto"
    cache_type_v: Annotated[CacheType, about("Type of the KV cache's values.", "-ctv")] = "auto"
    mlock: Annotated[bool, about("Keep the weights from being swapped out.", group=MODEL)] = False
    cache_ram: Annotated[
        int, about("MiB of memory for KV state that is set aside for later.", low=0, high=LIMIT)
    ] = 2048
    cache_disk: Annotated[
        int,
        about("MiB of disk for saved KV state; 0 is the same as --no-cache.", low=0, high=LIMIT),
    ] = 8192
    keep_alive: Annotated[
        str,
        about(
            "How long an idle engine stays: such as 30s, 5m or 2h; 0 for no time, -1 for ever.",
            group=MODEL,
            metavar="DURATION",
        ),
    ] = "5m"
    model_draft: Annotated[
        str,
        about(
            "A small model of the same family that guesses tokens ahead, or none.",
            "-md",
            group=MODEL,
            metavar="MODEL",
        ),
    ] = "none"
    mmproj: Annotated[
        str,
        about(
            "The projector for pictures and sound, or none; auto finds the model's own.",
            group=MODEL,
            metavar="FILE",
        ),
    ] = "auto"
    image_max_tokens: Annotated[
        int,
        about(
            "Tokens for a picture: fewer are faster, and lose detail; 0 for the model's own.",
            low=0,
            high=LIMIT,
            group=MODEL,
        ),
    ] = 0
    server_timeout: Annotated[
        int,
        about(
            "Seconds that a server may be silent before its reply fails; 0 for no limit.",
            low=0,
            high=LIMIT,
            group=MODEL,
        ),
    ] = 0

    @property
    def draft(self) -> str:
        """The draft model, or nothing."""
        return "" if self.model_draft == "none" else self.model_draft

    @property
    def keep_alive_s(self) -> float:
        if self.keep_alive == "-1":
            return math.inf
        if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd]?)", self.keep_alive)):
            raise UsageError(
                f"keep_alive must be a duration, not {self.keep_alive[:60] or 'empty'}.",
                "Give one such as 30s, 5m or 2h, or 0 for none, or -1 for ever.",
            )
        return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]

    def __post_init__(self) -> None:
        _ = self.keep_alive_s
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
        tuple[str, ...], about("Folders of your own whose models are listed.", group=MODEL)
    ] = ()


class Appearance(Struct, frozen=True, kw_only=True):
    """How the chat looks."""

    theme: Annotated[str, about("The colours: a bundled theme, or one of your own.")] = "dusk"
    text_width: Annotated[
        int, about("The most columns that a conversation's text takes.", low=40, high=1000)
    ] = 108
    sidebar: Annotated[bool, about("Keep the list of chats open where there is room.")] = True
    key_hints: Annotated[bool, about("Show the line of keys at the bottom.")] = True
    maths: Annotated[bool, about("Draw LaTeX formulas in Unicode, where that can be done.")] = True
    show_thinking: Annotated[
        bool, about("Leave a reply's thinking unfolded once it has answered.", group=REASONING)
    ] = False
