"""Conversations to and from files."""
