"""What a model can do besides reply. A front asks for these, and never where the model runs."""

from enum import Enum, auto


class Capability(Enum):
    TOKENIZE = auto()
    """It shows a prompt's tokens, and counts them."""
    CONTINUE = auto()
    """It goes on from the given start of a reply, or from a raw prompt."""
    SCORE = auto()
    """It gives the logprobs of a reply that was written before."""
    KV_CACHE = auto()
    """Its weights and cache are ours, to configure, prefill and measure."""
    ADAPTER_FILES = auto()
    """It loads and unloads any adapter on this machine."""
    THINKING = auto()
    """Its thinking can be switched on and off."""
