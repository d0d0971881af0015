"""Filters with no learning. Each has init, step and filter; most take a `StateSpaceModel`."""

from filterfm_jax.filters.autoregressive import autoregression
from filterfm_jax.filters.ensemble import enkf, enkfi, enkfs, hubenkf
from filterfm_jax.filters.kalman import ekf, ukf
from filterfm_jax.filters.particle import particle
from filterfm_jax.filters.polynomial import trend
from filterfm_jax.filters.square_root import sqrt_enkf

__all__ = [
    "autoregression",
    "ekf",
    "enkf",
    "enkfi",
    "enkfs",
    "hubenkf",
    "particle",
    "sqrt_enkf",
    "trend",
    "ukf",
]
