"""A terminal chat for local GGUF models."""

__version__ = "0.2.0"
