"""Truncated standard normal draws, by inversion."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ordmix.random._inputs import as_floats
from ordmix.random._uniform import draw_open_uniform
from ordmix.random.half_normal import compute_half_normal_quantile, compute_half_normal_tail

# Slightly beyond these bounds, tail probabilities underflow.
_TAIL_THRESHOLD = {"float32": 8.0, "float64": 30.0}
# Below these widths, subtracting two probabilities has a larger error than ignoring curvature.
_NARROW_WIDTH = {"float32": 0.03, "float64": 2e-4}


def truncated_normal(key: PRNGKeyArray, lower: ArrayLike, upper: ArrayLike) -> Float[Array, "..."]:
    """Draw standard normal variates conditioned to lie in [lower, upper].

    Parameters
    ----------
    key
        A JAX random key.
    lower, upper
        Bounds, which broadcast together. They may be infinite, equal or far out in a tail.

    Returns
    -------
    Array
        Finite draws within the bounds, with their broadcast shape and floating dtype. A draw is
        NaN where a bound is NaN or the interval holds no real number.

    Examples
    --------
    >>> draw = truncated_normal(jax.random.key(0), 40.0, jnp.inf)
    >>> bool(40 <= draw < 41)
    True
    """
    return _draw_variates(key, *as_floats(lower, upper))


@jax.jit
def _draw_variates(
    key: PRNGKeyArray, lower: Float[Array, "..."], upper: Float[Array, "..."]
) -> Float[Array, "..."]:
    uniform = draw_open_uniform(key, jnp.broadcast_shapes(lower.shape, upper.shape), lower.dtype)
    # Reflect each interval so that most of it is positive, where small tails keep their precision.
    is_reflected = -lower > upper
    start, stop = jnp.where(is_reflected, -upper, lower), jnp.where(is_reflected, -lower, upper)
    draw = compute_quantile(uniform, start, stop)
    draw = jnp.clip(jnp.where(is_reflected, -draw, draw), lower, upper)
    return jnp.where((lower <= upper) & (start < jnp.inf), draw, jnp.nan)


def compute_quantile(
    uniform: Float[Array, "..."], start: Float[Array, "..."], stop: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Return quantiles of the standard normal on [start, stop], where stop >= |start|."""
    is_narrow = stop - start < _NARROW_WIDTH[start.dtype.name]
    return jnp.where(
        is_narrow | (start > _TAIL_THRESHOLD[start.dtype.name]),
        start + _compute_offset_quantile(uniform, start, stop - start, is_narrow),
        _compute_central_quantile(uniform, start, stop),
    )


def _compute_central_quantile(
    uniform: Float[Array, "..."], start: Float[Array, "..."], stop: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Invert the normal distribution function from whichever tail is the smaller."""
    # All probabilities are doubled, which is the scale of the half-normal.
    start_tail = compute_half_normal_tail(jnp.abs(start))
    above_stop = compute_half_normal_tail(stop)
    above_start = jnp.where(start < 0, 2 - start_tail, start_tail)
    below_start = jnp.where(start < 0, start_tail, 2 - start_tail)
    mass = above_start - above_stop
    below, above = below_start + uniform * mass, above_stop + (1 - uniform) * mass
    magnitude = compute_half_normal_quantile(jnp.minimum(below, above))
    return jnp.where(below < above, -magnitude, magnitude)


def _compute_offset_quantile(
    uniform: Float[Array, "..."],
    start: Float[Array, "..."],
    width: Float[Array, "..."],
    is_narrow: Bool[Array, "..."],
) -> Float[Array, "..."]:
    """Return the distance d from `start`, given a log survival of -(rate d + slope d² / 2).

    In the far tail, rate and slope are the normal hazard and its derivative, from their series in
    1 / start². Across a narrow interval, the density is exponential with the midpoint as its rate.
    """
    inverse = 1 / start
    square = inverse**2
    excess = inverse * (1 - square * (2 - square * (10 - 74 * square)))
    rate = jnp.where(is_narrow, start + width / 2, start + excess)
    slope = jnp.where(is_narrow, 0, 1 - square * (1 - square * (6 - 50 * square)))

    total = width * (rate + jnp.where(is_narrow, 0, slope * width / 2))
    hazard = -jnp.log1p(uniform * jnp.expm1(-total))
    linear = hazard / rate
    offset = 2 * linear / (1 + jnp.sqrt(1 + 2 * slope * linear / rate))
    return jnp.where(total < jnp.finfo(start.dtype).eps, uniform * width, offset)
