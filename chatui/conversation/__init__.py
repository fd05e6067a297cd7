"""Messages, the tree that they form, and the store that keeps them."""
