"""Tests that need a GPU, which `make test-gpu` runs."""
