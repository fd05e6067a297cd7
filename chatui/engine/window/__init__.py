"""Moves the context window: which messages leave it, and when."""
