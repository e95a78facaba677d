"""Checks that a sampler draws from the posterior of its model's program."""

from ordmix.testing._calibration import calibration
from ordmix.testing._check import Check
from ordmix.testing._geweke import geweke

__all__ = ["Check", "calibration", "geweke"]
