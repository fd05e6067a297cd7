"""The worker process: it turns conversations into tokens, and tokens into replies."""
