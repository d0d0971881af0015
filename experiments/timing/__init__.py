"""The measurements behind `python -m experiments.runtime`."""
