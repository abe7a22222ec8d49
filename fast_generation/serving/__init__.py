"""Servers. Each module imports its own libraries, so that only its users need them."""
