"""Makes a LoRA adapter from examples. Only `trainer` imports PyTorch, in a process of its own."""
