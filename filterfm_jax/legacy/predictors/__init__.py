"""The streaming preset's front end: conditioning, then predictors that have no trained weights.

Signals (series x channels) are the last axis of every array that passes between the parts, so that
the arithmetic vectorises across them however few channels a series has.

Each part is a frozen dataclass whose fields are stored in a model's `config.json`. Unless its
docstring derives it, a default was set by hand on simulated validation streams, and
`python -m experiments.sensitivity` measures how much it matters.
"""
