"""Many prompts from a file, under one set of adapters or several."""
