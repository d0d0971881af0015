"""The second, small network, which removes the noise that is not white and sets the bands."""
