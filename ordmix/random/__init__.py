"""Random variates for data augmentation, as loop-free JAX functions."""

from ordmix.random._gaussian import (
    gaussian_from_precision,
    gaussian_regression,
    regression_statistics,
    weighted_gram,
)
from ordmix.random._grid import rescale_on_grid
from ordmix.random._keys import sweep_key
from ordmix.random._polya_gamma import polya_gamma
from ordmix.random._truncated_normal import truncated_normal

__all__ = [
    "gaussian_from_precision",
    "gaussian_regression",
    "polya_gamma",
    "regression_statistics",
    "rescale_on_grid",
    "sweep_key",
    "truncated_normal",
    "weighted_gram",
]
