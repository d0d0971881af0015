"""The paper's model, its baselines, and pretraining. Filtering needs none of it."""
