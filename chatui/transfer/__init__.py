"""Import and export, with a module for each format."""
