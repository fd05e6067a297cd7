"""llama.cpp's sampler chain, in llama.cpp's order."""

import ctypes
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from chatui.engine.native.context import Context
from chatui.engine.native.library import lib
from chatui.engine.native.vocabulary import Vocabulary
from chatui.errors import UsageError
from chatui.settings import Sampling

_MIROSTAT_ESTIMATE_TOKENS = 100


class Sampler:
    """Picks one reply's tokens. The penalties count the end of `prompt` too."""

    def __init__(
        self, context: Context, settings: Sampling, *, seed: int, window: int, prompt: Sequence[int]
    ) -> None:
        self._context = context
        vocabulary = context.model.vocabulary
        params = lib.llama_sampler_chain_default_params()
        params.no_perf = True
        self._chain = lib.llama_sampler_chain_init(params)
        weakref.finalize(self, lib.llama_sampler_free, self._chain).atexit = False

        repeat_span, dry_span = (
            window if span < 0 else min(span, window)
            for span in (settings.repeat_last_n, settings.dry_penalty_last_n)
        )
        for stage in (
            *_bias(vocabulary, settings),
            *_penalties(vocabulary, settings, repeat_span, dry_span),
            *_choice(vocabulary, settings, seed),
        ):
            lib.llama_sampler_chain_add(self._chain, stage)
        for token in prompt[max(0, len(prompt) - max(repeat_span, dry_span)) :]:
            lib.llama_sampler_accept(self._chain, token)

    def sample(self, index: int) -> int:
        """The token that follows the last batch's token at `index`."""
        return int(lib.llama_sampler_sample(self._chain, self._context.handle, index))


def _bias(vocabulary: Vocabulary, settings: Sampling) -> Iterator[Any]:
    biases = [*settings.biases(), *((token, -math.inf) for token in vocabulary.suppressed)]
    for token, _ in biases:
        if token >= vocabulary.size:
            raise UsageError(
                f"logit_bias names token {token}, but the last id is {vocabulary.size - 1}.",
                "Correct it; in the chat, /set logit_bias default clears it.",
            )
    if biases:
        table = (lib.llama_logit_bias * len(biases))(*biases)
        yield lib.llama_sampler_init_logit_bias(vocabulary.size, len(biases), table)


def _penalties(
    vocabulary: Vocabulary, settings: Sampling, repeat_span: int, dry_span: int
) -> Iterator[Any]:
    yield lib.llama_sampler_init_penalties(
        vocabulary.size,
        repeat_span,
        settings.repeat_penalty,
        settings.frequency_penalty,
        settings.presence_penalty,
    )
    if settings.dry_multiplier:
        breakers = [text.encode() for text in settings.dry_sequence_breaker]
        yield lib.llama_sampler_init_dry(
            vocabulary.handle,
            settings.dry_multiplier,
            settings.dry_base,
            settings.dry_allowed_length,
            dry_span,
            (ctypes.c_char_p * len(breakers))(*breakers),
            len(breakers),
        )


def _choice(vocabulary: Vocabulary, settings: Sampling, seed: int) -> Iterator[Any]:
    if settings.temp == 0:
        yield lib.llama_sampler_init_greedy()
    elif settings.mirostat:
        yield lib.llama_sampler_init_temp(settings.temp)
        target = (seed, settings.mirostat_ent, settings.mirostat_lr)
        if settings.mirostat == 1:
            yield lib.llama_sampler_init_mirostat(
                vocabulary.size, *target, _MIROSTAT_ESTIMATE_TOKENS
            )
        else:
            yield lib.llama_sampler_init_mirostat_v2(*target)
    else:
        yield lib.llama_sampler_init_top_n_sigma(settings.top_n_sigma)
        yield lib.llama_sampler_init_top_k(settings.top_k)
        yield lib.llama_sampler_init_typical(settings.typical, 1)
        yield lib.llama_sampler_init_top_p(settings.top_p, 1)
        yield lib.llama_sampler_init_min_p(settings.min_p, 1)
        yield lib.llama_sampler_init_xtc(settings.xtc_probability, settings.xtc_threshold, 1, seed)
        yield lib.llama_sampler_init_temp(settings.temp)
        yield lib.llama_sampler_init_dist(seed)
