"""The shipped model: a small network that judges and mixes the predictors."""
