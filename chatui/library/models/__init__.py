"""Finds the models on this machine, and gets the one that MODEL names."""
