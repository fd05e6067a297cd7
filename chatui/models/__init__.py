"""The models of one run, and which of them are in memory."""
