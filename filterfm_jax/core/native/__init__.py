"""Calls the C core: from the host, and through XLA."""
