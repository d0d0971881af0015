"""The measurements behind `python -m experiments.scorecard`."""
