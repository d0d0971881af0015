"""The streaming filter, and the only code that is written twice: here in JAX, and in `c/`."""
