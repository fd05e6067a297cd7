"""The kinds of work that the scheduler decodes for."""
