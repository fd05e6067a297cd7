"""What the slash commands and keys do. `table` lists them."""
