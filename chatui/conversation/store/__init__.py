"""Conversations on disk. No SQL is written anywhere else."""
