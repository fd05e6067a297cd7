"""Markdown to styled lines, as it streams."""
