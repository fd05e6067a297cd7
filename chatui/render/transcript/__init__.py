"""A conversation to styled lines, and scrolling and selecting in them."""
