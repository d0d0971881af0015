"""Classical predictors with no trained weights, whose errors are the streaming preset's tokens.

Every array here has lanes (series x channels) as its last axis, so that the arithmetic
vectorises across them however few channels a series has.
"""
