"""Checks on larger real models: `make test-models`. They are not part of `make test`."""
