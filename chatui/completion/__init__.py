"""Replies that belong to no conversation: for `serve`, `batch` and the benchmarks."""
