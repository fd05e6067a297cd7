"""How likely the model found a token, and what else it considered."""

import numpy as np
from numpy.typing import NDArray

from chatui.engine.native.vocabulary import Vocabulary
from chatui.protocol.messages import Candidate, TokenLogprobs


def logprobs_of(
    token: int, logits: NDArray[np.float32], count: int, vocabulary: Vocabulary
) -> TokenLogprobs:
    """From the raw logits: before any temperature, penalty or grammar."""
    top = float(logits.max())
    total = top + float(np.log(np.exp(logits - top).sum(dtype=np.float64)))
    count = min(count, len(logits))
    best: list[int] = np.argpartition(logits, -count)[-count:].tolist() if count else []

    def candidate(token: int) -> Candidate:
        return Candidate(token, vocabulary.piece(token), float(logits[token]) - total)

    others = sorted(map(candidate, best), key=lambda each: -each.logprob)
    return TokenLogprobs(candidate(token), tuple(others))


def likeliest(logits: NDArray[np.float32]) -> tuple[int, float]:
    """The token, with its probability."""
    token = int(logits.argmax())
    return token, float(1 / np.exp(logits - logits[token]).sum())
