"""The machine's cores, memory and GPUs, and fitting a model to them."""
