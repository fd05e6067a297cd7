"""Finds LoRA adapters and control vectors, and checks that they fit a model."""
