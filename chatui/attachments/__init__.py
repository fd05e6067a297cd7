"""Turns files into the parts of a message."""
