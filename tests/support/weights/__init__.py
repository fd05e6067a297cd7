"""Models and adapters with random weights."""
