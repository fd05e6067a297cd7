"""Fixes to Textual. Only this package uses its private names."""
