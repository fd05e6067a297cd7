"""Converts safetensors checkpoints to GGUF, without PyTorch."""

PEFT_FILES = ("adapter_config.json", "adapter_model.safetensors")
MLX_WEIGHTS = "adapters.safetensors"
INVOCATION_KEY = "adapter.alora.invocation_tokens"
