"""Learning from the user's own data: adapting, fine-tuning and fitting."""
