"""Owned handles on llama.cpp. Every call into C is made in this package."""
