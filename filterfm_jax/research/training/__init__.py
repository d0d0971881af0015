"""Training: the data pipeline, losses, sharded step, checkpoints and loop."""
