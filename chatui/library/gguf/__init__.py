"""What a GGUF file's header says."""
