"""Files and DataFrames to arrays, and back."""
