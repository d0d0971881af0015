"""The Flax modules that both presets are built from."""
