"""Servers on loopback, real ones and stand-ins."""
