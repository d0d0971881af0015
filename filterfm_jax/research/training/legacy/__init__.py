"""Frozen: the tasks that trained `v1` to `v3`, so that their stored runs resume."""
