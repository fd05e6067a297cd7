"""Benchmarks of what a model gets right, and not of speed."""
