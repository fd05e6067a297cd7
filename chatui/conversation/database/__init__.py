"""Conversations on disk. Only this package knows their tables."""
