"""Trained models: running, loading and saving them."""
