"""The `filterfm` command."""
