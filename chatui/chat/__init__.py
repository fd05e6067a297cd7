"""A conversation with a model, from draft to stored reply. Every front builds on this."""
