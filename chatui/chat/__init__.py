"""Conversations, and what can be done in one."""
