"""Gaussian draws for the last stage of every data-augmentation step."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray


def regression_statistics(
    design: Float[Array, "feature obs"],
    precision: Float[Array, "*batch obs"],
    shift: Float[Array, "*batch obs"],
) -> tuple[Float[Array, "*batch feature feature"], Float[Array, "*batch feature"]]:
    """Return a Gaussian likelihood's sufficient statistics, which are additive over rows.

    Row i contributes exp(shift_i t_i − precision_i t_i² / 2), where t_i = x_iᵀβ. For a predictor
    with an offset, pass shift − precision · offset. A batch of regressions shares the design.
    """
    return weighted_gram(design, precision), shift @ design.T


def gaussian_regression(
    key: PRNGKeyArray,
    statistics: tuple[Array, Array],
    prior_mean: Float[Array, "*#batch feature"],
    prior_precision: Float[Array, "*#batch feature feature"],
) -> Float[Array, "*batch feature"]:
    """Draw regression coefficients β, given `regression_statistics` and a Gaussian prior."""
    shift = statistics[1] + jnp.matvec(prior_precision, prior_mean)
    return gaussian_from_precision(key, statistics[0] + prior_precision, shift)


def gaussian_from_precision(
    key: PRNGKeyArray,
    precision: Float[Array, "*batch feature feature"],
    shift: Float[Array, "*batch feature"],
) -> Float[Array, "*batch feature"]:
    """Draw from N(precision⁻¹ shift, precision⁻¹)."""
    if shift.shape[-1] == 1:
        # LAPACK would be called once for each scalar.
        variance = 1 / precision[..., 0]
        return variance * shift + jnp.sqrt(variance) * jax.random.normal(key, shift.shape)
    scale_tril = jnp.linalg.cholesky(precision)
    whitened = solve_triangular(scale_tril, shift[..., None], lower=True)
    noise = jax.random.normal(key, whitened.shape, whitened.dtype)
    return solve_triangular(scale_tril, whitened + noise, lower=True, trans="T")[..., 0]


def weighted_gram(
    design: Float[Array, "feature obs"], weights: Float[Array, "*batch obs"]
) -> Float[Array, "*batch feature feature"]:
    """Return Σ_i weights_i x_i x_iᵀ, through whichever intermediate array is smaller."""
    if weights.size < design.size:
        return (weights[..., None, :] * design) @ design.T
    return jnp.einsum("...n,abn->...ab", weights, design[:, None] * design)
