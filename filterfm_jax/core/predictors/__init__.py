"""Predictors with no weights, which learn a system from its stream."""
