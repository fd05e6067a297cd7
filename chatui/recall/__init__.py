"""Finds the passages that a message is about, in what left the window and in folders."""
