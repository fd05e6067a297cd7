"""Converts safetensors checkpoints to GGUF, without PyTorch."""
