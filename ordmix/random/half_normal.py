"""The half-normal tail and its inverse, from one polynomial each.

On a CPU these are faster than `erfc` and `ndtri`, which evaluate all their branches. They hold
from 0 to 32 standard deviations, or until the tail underflows.
"""

import math
from collections.abc import Callable
from functools import cache
from itertools import batched

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float
from scipy.special import erfcx, ndtri_exp

type Nodes = Float[np.ndarray, " node"]

_DEGREE = {"float32": 11, "float64": 23}
_LOG_2 = math.log(2)
_TAIL_SCALE = 4.0
# The range of (-log P(Z > x))^(-1/4).
_QUANTILE_RANGE = (520**-0.25, _LOG_2**-0.25)


def compute_half_normal_tail(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return P(|Z| > x) for a standard normal Z and x >= 0."""
    argument, factor = _compute_tail_ratio(x)
    return jnp.exp(-x * x / 2) * argument / factor


def compute_scaled_half_normal_tail(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return exp(x² / 2) P(|Z| > x), which never underflows, for x >= 0."""
    argument, factor = _compute_tail_ratio(x)
    return argument / factor


def compute_half_normal_quantile(
    tail: Float[Array, "..."], precision: DTypeLike | None = None
) -> Float[Array, "..."]:
    """Invert `compute_half_normal_tail`, to the accuracy of `precision` (default: `tail.dtype`)."""
    hazard = -jnp.log(tail)
    scale = jnp.sqrt(hazard + _LOG_2)
    degree = _DEGREE[jnp.dtype(precision or tail.dtype).name]
    factor = _evaluate_interpolant(
        _compute_quantile_factor, _QUANTILE_RANGE, degree, 1 / jnp.sqrt(scale)
    )
    # XLA stores a quotient that has several consumers, but would recompute a product for each.
    return hazard / (factor * scale)


def _compute_tail_ratio(x: Float[Array, "..."]) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    argument = _TAIL_SCALE / (_TAIL_SCALE + x)
    return argument, _evaluate_interpolant(
        _compute_tail_factor, (0.0, 1.0), _DEGREE[x.dtype.name], argument
    )


def _compute_tail_factor(argument: Nodes) -> Nodes:
    x = _TAIL_SCALE / argument - _TAIL_SCALE
    return argument / erfcx(x / math.sqrt(2))


def _compute_quantile_factor(argument: Nodes) -> Nodes:
    log_tail = -(argument**-4)
    return (log_tail + _LOG_2) / ndtri_exp(log_tail) * argument**2


def _evaluate_interpolant(
    function: Callable[[Nodes], Nodes],
    domain: tuple[float, float],
    degree: int,
    x: Float[Array, "..."],
) -> Float[Array, "..."]:
    """Evaluate a Chebyshev interpolant by Estrin's scheme, whose steps overlap, unlike Horner's."""
    terms = [jnp.asarray(term, x.dtype) for term in _compute_coefficients(function, domain, degree)]
    x = (x - sum(domain) / 2) * (2 / (domain[1] - domain[0]))
    while len(terms) > 1:
        terms = [pair[0] + pair[1] * x if pair[1:] else pair[0] for pair in batched(terms, 2)]
        x = x * x
    return terms[0]


@cache
def _compute_coefficients(
    function: Callable[[Nodes], Nodes], domain: tuple[float, float], degree: int
) -> tuple[float, ...]:
    """Return power-series coefficients on [-1, 1], as Python floats that suit either precision."""
    interpolant = np.polynomial.Chebyshev.interpolate(function, degree, domain)
    return tuple(np.polynomial.chebyshev.cheb2poly(interpolant.coef).tolist())
