"""Has the model write for a chat: replies, summaries, and notes on a large document."""
