"""Where chatui keeps its files, and how it reads and writes them."""
