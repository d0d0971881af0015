"""Filters that know the equations. Each takes a `StateSpaceModel` and has init, step and filter."""

from filterfm_jax.filters.ensemble import enkf, enkfi, enkfs, hubenkf
from filterfm_jax.filters.kalman import ekf, ukf
from filterfm_jax.filters.particle import particle
from filterfm_jax.filters.square_root import sqrt_enkf

__all__ = ["ekf", "enkf", "enkfi", "enkfs", "hubenkf", "particle", "sqrt_enkf", "ukf"]
