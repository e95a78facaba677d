"""Normal probabilities of intervals and of choice regions.

Arrays have their latent axis first and their rows last, which is the order that XLA vectorises.
"""

import math
from functools import cache
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, Int

from ordmix.random.half_normal import compute_half_normal_quantile, compute_scaled_half_normal_tail

_ROOT_2_PI = math.sqrt(2 * math.pi)
_LINE_NODES, _PLANE_NODES, _SOBOL_POINTS = 24, 12, 256
_TAIL_THRESHOLD = 8.0


class Interval(NamedTuple):
    """A standard normal interval's log mass, and the density at each end divided by the mass."""

    log_mass: Float[Array, "..."]
    lower_ratio: Float[Array, "..."]
    upper_ratio: Float[Array, "..."]


def measure_interval(lower: Float[Array, "..."], upper: Float[Array, "..."]) -> Interval:
    """Return the `Interval` of finite bounds. Use `latent.UNBOUNDED` for an open end."""
    is_reflected = -lower > upper
    near, far = jnp.where(is_reflected, -upper, lower), jnp.where(is_reflected, -lower, upper)
    # Everything is divided by the density's peak on the interval, so nothing underflows.
    peak = jnp.maximum(near, 0)
    near_density, far_density = (jnp.exp((peak - x) * (peak + x) / 2) for x in (near, far))
    near_tail = near_density * compute_scaled_half_normal_tail(jnp.abs(near)) / 2
    far_tail = far_density * compute_scaled_half_normal_tail(far) / 2
    mass = jnp.where(near < 0, 1 - near_tail, near_tail) - far_tail
    mass = jnp.maximum(mass, jnp.finfo(mass.dtype).tiny)
    return Interval(
        jnp.log(mass) - peak * peak / 2,
        jnp.where(is_reflected, far_density, near_density) / (_ROOT_2_PI * mass),
        jnp.where(is_reflected, near_density, far_density) / (_ROOT_2_PI * mass),
    )


def compute_masses_between(cuts: Float[Array, "cut ..."]) -> Float[Array, "cut+1 ..."]:
    """Return the standard normal masses of the intervals between increasing `cuts`.

    Each cut's smaller tail is used, so that tail intervals keep their relative precision.
    """
    is_positive, padding = cuts > 0, [(1, 1)] + [(0, 0)] * (cuts.ndim - 1)
    tails = jax.lax.erfc(jnp.where(is_positive, cuts, -cuts) / math.sqrt(2)) / 2
    # Without the barriers XLA fuses everything into one loop, which it cannot vectorise.
    signed = jnp.pad(jax.lax.optimization_barrier(jnp.where(is_positive, -tails, tails)), padding)
    contains_zero = jnp.diff(jnp.pad(is_positive, padding, constant_values=(False, True)), axis=0)
    return jax.lax.optimization_barrier(jnp.maximum(jnp.diff(signed, axis=0) + contains_zero, 0))


@jax.custom_jvp
def compute_log_interval_mass(lower: Float[Array, "..."], upper: Float[Array, "..."]) -> Array:
    """Return log(Φ(upper) − Φ(lower))."""
    return measure_interval(lower, upper).log_mass


@compute_log_interval_mass.defjvp
def _compute_log_interval_mass_jvp(
    bounds: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple:
    log_mass, lower_ratio, upper_ratio = measure_interval(*bounds)
    return log_mass, upper_ratio * tangents[1] - lower_ratio * tangents[0]


def compute_log_cdf(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return log Φ(x)."""
    return jnp.log(_compute_scaled_cdf(x)) - jnp.minimum(x, 0) ** 2 / 2


@jax.custom_jvp
def compute_inverse_mills_ratio(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return φ(x) / Φ(x)."""
    return jnp.exp(-(jnp.maximum(x, 0) ** 2) / 2) / (_ROOT_2_PI * _compute_scaled_cdf(x))


compute_inverse_mills_ratio.defjvps(lambda tangent, value, x: -tangent * value * (value + x))


def compute_log_choice_prob(
    utilities: Float[Array, "latent *rows"],
    choice: Int[Array, " *rows"],
    scale_tril: Float[Array, "latent latent"] | None = None,
) -> Float[Array, " *rows"]:
    """Return the log-probability that `choice` has the largest of (0, Z₁, Z₂, ...).

    Z is normal around `utilities`, with covariance `scale_tril` `scale_tril`ᵀ or the identity.
    """
    if len(utilities) == 1:
        margin = utilities[0] if scale_tril is None else utilities[0] / scale_tril[0, 0]
        return compute_log_cdf(jnp.where(choice > 0, margin, -margin))
    if scale_tril is None:
        return _compute_log_independent_choice(utilities, choice)
    differences = jnp.asarray(build_choice_contrasts(len(utilities)), utilities.dtype)
    lengths = jnp.linalg.norm(differences @ scale_tril, axis=-1, keepdims=True)
    normals = differences @ scale_tril / lengths
    margins = (gather_by_choice(differences / lengths, choice) * utilities).sum(1)
    return _compute_log_orthant(margins, gather_by_choice(normals @ normals.mT, choice))


def build_choice_contrasts(width: int) -> Float[np.ndarray, "choice rival latent"]:
    """Return the maps from the utilities to each choice's margin over each alternative."""
    corners = np.eye(width + 1)[:, 1:]
    return np.stack([chosen - np.delete(corners, index, 0) for index, chosen in enumerate(corners)])


def gather_by_choice(table: Float[Array, "choice ..."], choice: Int[Array, " *rows"]) -> Array:
    """Look up each row's entry of a table, with the rows' axes last."""
    return jnp.moveaxis(table, 0, -1)[..., choice]


@jax.custom_jvp
def _compute_scaled_cdf(x: Array) -> Array:
    """Return Φ(x) exp(min(x, 0)² / 2)."""
    tail = compute_scaled_half_normal_tail(jnp.where(x < 0, -x, x)) / 2
    return jnp.where(x < 0, tail, 1 - jnp.exp(-x * x / 2) * tail)


_compute_scaled_cdf.defjvps(
    lambda tangent, value, x: (
        tangent * jnp.where(x < 0, 1 / _ROOT_2_PI + x * value, jnp.exp(-x * x / 2) / _ROOT_2_PI)
    )
)


def _compute_log_independent_choice(utilities: Array, choice: Array) -> Array:
    """Integrate φ(t − chosen) ∏ Φ(t − alternative) over the largest utility t > 0."""
    chosen = sum(
        jnp.where(choice == index + 1, utility, 0) for index, utility in enumerate(utilities)
    )
    alternatives = [
        jnp.where(index + 1 < choice, utilities[index], utilities[index + 1])
        for index in range(len(utilities) - 1)
    ]

    def compute_exponent(t: Array) -> Array:
        return (
            -(
                (t - chosen) ** 2
                + sum(jnp.minimum(t - alternative, 0) ** 2 for alternative in alternatives)
            )
            / 2
        )

    # The exponent is piecewise quadratic, so Newton's method finds its peak exactly.
    peak = jnp.maximum(chosen, 0)
    for _ in alternatives:
        curvature = 1.0 + sum(alternative > peak for alternative in alternatives)
        vertex = (
            chosen
            + sum(jnp.where(alternative > peak, alternative, 0) for alternative in alternatives)
        ) / curvature
        peak = jnp.maximum(vertex, 0)
    peak, slope = jax.lax.stop_gradient((peak, curvature * (peak - vertex)))
    start = jnp.maximum(peak - 5.5 / jnp.sqrt(curvature), 0)
    length = peak - start + 36 / (jnp.sqrt(slope**2 + 36) + slope)

    nodes, weights = (
        _as_leading_axis(values, peak) for values in _build_legendre_rule(_LINE_NODES)
    )
    t, max_exponent = start + length * nodes, compute_exponent(peak)
    densities = jnp.exp(compute_exponent(t) - max_exponent) * math.prod(
        _compute_scaled_cdf(t - alternative) for alternative in alternatives
    )
    above_zero = jnp.log((weights * densities).sum(0) * length / _ROOT_2_PI) + max_exponent
    return jnp.where(choice > 0, above_zero, compute_log_cdf(-utilities).sum(0))


def _compute_log_orthant(margins: Array, correlation: Array) -> Array:
    """Return log P(W < margins) by Genz's separation of variables, smallest margin first."""
    order = jnp.argsort(margins, axis=0)
    bounds = jnp.take_along_axis(margins, order, 0)[:, None]
    covariance = jnp.take_along_axis(correlation, order[:, None], 0)
    covariance = jnp.take_along_axis(covariance, order[None], 1)
    points, weights = _build_cube_rule(len(margins) - 1)
    total = _as_leading_axis(np.log(weights), margins[0])
    for uniform in [*points.T, None]:
        sd = jnp.sqrt(jnp.maximum(covariance[0, 0], jnp.finfo(margins.dtype).eps))
        bound, slopes = bounds[0] / sd, covariance[1:, 0] / sd
        total += compute_log_cdf(bound)
        if uniform is not None:
            bounds = bounds[1:] - slopes[:, None] * _compute_truncated_quantile(
                _as_leading_axis(uniform, sd), bound
            )
            covariance = covariance[1:, 1:] - slopes[:, None] * slopes
    return logsumexp(total, axis=0)


def _compute_truncated_quantile(uniform: Array, bound: Array) -> Array:
    """Return quantiles of the normal below `bound`. The extreme tail scales as 1 / bound."""
    near = jnp.maximum(bound, -_TAIL_THRESHOLD)
    below = uniform * _compute_scaled_cdf(near) * jnp.exp(-(jnp.minimum(near, 0) ** 2) / 2)
    tail = jnp.maximum(2 * jnp.minimum(below, 1 - below), jnp.finfo(below.dtype).tiny)
    quantile = jnp.where(below < 0.5, -1, 1) * compute_half_normal_quantile(tail)
    return bound - (near - quantile) * _TAIL_THRESHOLD / jnp.maximum(-bound, _TAIL_THRESHOLD)


def _as_leading_axis(values: np.ndarray, like: Array) -> Array:
    return jnp.asarray(np.array(values), like.dtype).reshape(-1, *[1] * like.ndim)


def _build_legendre_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


@cache
def _build_cube_rule(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Return fixed points in the unit cube, and their weights."""
    if dimension > 2:
        from scipy.stats import qmc

        points = qmc.Sobol(dimension, scramble=False).random(_SOBOL_POINTS) + 0.5 / _SOBOL_POINTS
        return points, np.full(_SOBOL_POINTS, 1 / _SOBOL_POINTS)
    # The cubic concentrates the nodes at the ends, where the normal quantile is singular.
    t, weights = _build_legendre_rule(_LINE_NODES if dimension == 1 else _PLANE_NODES)
    points = np.array([*product(t * t * (3 - 2 * t), repeat=dimension)])
    return points, np.prod([*product(weights * 6 * t * (1 - t), repeat=dimension)], axis=1)
