"""What the screen adds to the commands: dialogs, layout, and keys that act on a message."""
