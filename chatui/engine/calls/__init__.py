"""Tool calls in a model's own syntax: learning it, parsing it and enforcing it."""
