"""What every stored format is made of."""
