"""The HTTP server, which speaks OpenAI's and Anthropic's APIs."""
