"""The slash commands of both chats. `table` lists them."""
