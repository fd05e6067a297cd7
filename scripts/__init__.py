"""What `make` runs before chatui is installed."""
