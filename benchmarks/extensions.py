"""Subclasses that the benchmarks time, and that the tests compare with an oracle."""

from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr

import ordmix as om
from ordmix.distributions import LevelCounts

POWER, DEGREES, TAIL = 0.4, 2, 1.0


class Student(om.LSBPMixture):
    def atom_prior(self, mean: Array, root: Array) -> dist.Distribution:
        return dist.MultivariateStudentT(DEGREES, mean, root)


class Tempered(om.LSBPMixture):
    def observe(self, response: LevelCounts, counts: Array | None) -> None:
        with numpyro.handlers.scale(scale=POWER):
            super().observe(response, counts)


class Tail(om.LSBPMixture):
    """Equal to the built-in model wherever no slope is far below zero."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        with numpyro.handlers.trace() as sites:
            super().__call__(*args, **kwargs)
        excess = jnp.maximum(-sites["atoms"]["value"][..., 1] - TAIL, 0)
        numpyro.factor("tail", -(excess**2).sum())


class Predictor(om.LSBPMixture):
    def atom_logits(self, X: Array, num_levels: int) -> Array:
        return 3 * jnp.tanh(super().atom_logits(X, num_levels) / 3)

    def offset(self, X: Array) -> Array:
        return numpyro.sample("bend", dist.Normal()) * X[:, 1] ** 2


class ProbitSticks(om.LSBPMixture):
    def stick_logits(self, X: Array) -> Array:
        linear = super().stick_logits(X)
        return log_ndtr(linear) - log_ndtr(-linear)


class Everything(Student, Tempered, Tail, Predictor, ProbitSticks):
    pass


CHANGES = {
    "student": Student,
    "tempered": Tempered,
    "tail": Tail,
    "predictor": Predictor,
    "probit sticks": ProbitSticks,
}
