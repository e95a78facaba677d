"""Updates of the trend: an intercept for each ratio, and the prior mean of all atoms' slopes."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.mixture.parameters import Parameters
from ordmix.models.mixture_prior import MixturePrior
from ordmix.random import gaussian_from_precision


def draw_step(
    key: PRNGKeyArray,
    prior: MixturePrior,
    trend: Float[Array, " trend"],
    precision: Float[Array, "ratio feature feature"],
    linear_term: Float[Array, "ratio feature"],
) -> Float[Array, " trend"]:
    """Draw an increment of `trend`, given a Gaussian likelihood for each ratio."""
    shift = jnp.concatenate([linear_term[:, 0], linear_term[:, 1:].sum(0)])
    shift -= trend / prior.trend_sd(len(linear_term) + 1, linear_term.shape[1]) ** 2
    return gaussian_from_precision(key, compute_step_precision(prior, precision), shift)


def compute_step_precision(
    prior: MixturePrior, precision: Float[Array, "ratio feature feature"]
) -> Float[Array, "trend trend"]:
    """Return the trend's posterior precision, given each ratio's likelihood `precision`."""
    across, slopes = precision[:, 0, 1:], precision[:, 1:, 1:].sum(0)
    total = jnp.block([[jnp.diag(precision[:, 0, 0]), across], [across.T, slopes]])
    return total + jnp.diag(prior.trend_sd(len(precision) + 1, precision.shape[1]) ** -2)


def translate_atoms(
    key: PRNGKeyArray, prior: MixturePrior, state: Parameters, statistics: tuple[Array, Array]
) -> Parameters:
    """Update the trend, the atoms and their mean jointly, given the regression `statistics`.

    If the atoms are close to the trend, separate conditional updates mix slowly.
    """
    gram, shift = statistics
    linear_term = (shift - jnp.matvec(gram, state.atoms)).sum(0)
    return state.shift_trend(draw_step(key, prior, state.trend, gram.sum(0), linear_term))
