"""Text to styled terminal lines."""
