"""A model on this machine, run by a worker process."""
