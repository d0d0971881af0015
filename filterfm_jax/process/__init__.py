"""What a long-running command sets up: its memory, its caches and its progress bars."""
