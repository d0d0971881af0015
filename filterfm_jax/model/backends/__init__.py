"""The two ways of running a model, behind one protocol. Only `compiled` loads JAX."""
