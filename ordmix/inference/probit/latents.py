"""The latent variables and cutpoints of the data-augmentation sampler."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ordmix.inference.parametric.likelihoods import Intervals
from ordmix.random import truncated_normal

_MAX_REJECTIONS = 2000


class Utilities(NamedTuple):
    """A draw of the utilities, with the parameters and choices on which it is conditioned."""

    values: Float[Array, "latent obs"]
    mean: Float[Array, "latent obs"]
    scale_tril: Float[Array, "latent latent"]
    choices: Int[Array, " obs"]


def create_initial_utilities(mean: Array, scale_tril: Array, choices: Array) -> Utilities:
    """Return utilities that are consistent with `choices`."""
    chosen = choices == jnp.arange(1, len(mean) + 1)[:, None]
    return Utilities(jnp.where(chosen, 1.0, -1.0).astype(mean.dtype), mean, scale_tril, choices)


def draw_utilities(
    key: PRNGKeyArray, previous: Utilities, mean: Array, scale_tril: Array, choices: Array
) -> Float[Array, "latent obs"]:
    """Update each utility given the others, as a cone-truncated normal has no direct sampler.

    `previous` is a valid initial value unless a caller has changed the sites or the data. The
    affected rows are first redrawn by rejection sampling.
    """
    renew_key, *keys = jax.random.split(key, len(mean) + 1)
    is_unchanged = jnp.isclose(previous.mean, mean, 1e-3, 1e-3).all() & jnp.allclose(
        previous.scale_tril, scale_tril, 1e-3, 1e-3
    )
    stale = ~is_unchanged | (previous.choices != choices)

    def run_attempt(state: tuple[int, Array, Array]) -> tuple[int, Array, Array]:
        attempt_count, values, stale = state
        proposal = mean + scale_tril @ jax.random.normal(
            jax.random.fold_in(renew_key, attempt_count), mean.shape
        )
        found = stale & (jnp.pad(proposal, ((1, 0), (0, 0))).argmax(0) == choices)
        return attempt_count + 1, jnp.where(found, proposal, values), stale & ~found

    values = jnp.where(
        stale, create_initial_utilities(mean, scale_tril, choices).values, previous.values
    )
    _, values, _ = jax.lax.while_loop(
        lambda state: (state[0] < _MAX_REJECTIONS) & state[2].any(), run_attempt, (0, values, stale)
    )
    precision = jnp.linalg.inv(scale_tril @ scale_tril.T)
    for index, key in enumerate(keys):
        sd = precision[index, index] ** -0.5
        center = values[index] - precision[index] @ (values - mean) * sd**2
        bound = (values.at[index].set(0).max(0) - center) / sd
        is_chosen = choices == index + 1
        noise = truncated_normal(
            key, jnp.where(is_chosen, bound, -jnp.inf), jnp.where(is_chosen, jnp.inf, bound)
        )
        values = values.at[index].set(center + sd * noise)
    return values


def draw_gaps(key: PRNGKeyArray, likelihood: Intervals, latent: Array, gaps: Array) -> Array:
    """Draw each cutpoint between the latent variables and the cutpoints on either side of it.

    With exponential gaps, each conditional is uniform, except the last, which is exponential.
    """
    rate, count = 1 / likelihood.space.part.prior.gap_mean, len(gaps)
    members = (likelihood.weights > 0) & (likelihood.classes == jnp.arange(count + 2)[:, None])
    highest = jnp.where(members, latent, -jnp.inf).max(1)
    lowest = jnp.where(members, latent, jnp.inf).min(1)
    uniforms = jax.random.uniform(key, (count + 1,))

    def draw_cutpoint(index: Array, cutpoints: Array) -> Array:
        lower = jnp.maximum(cutpoints[index - 1], highest[index])
        width = jnp.minimum(cutpoints[index + 1], lowest[index + 1]) - lower
        decaying = -jnp.log1p(uniforms[index] * jnp.expm1(-rate * width)) / rate
        return cutpoints.at[index].set(
            lower + jnp.where(index == count, decaying, uniforms[index] * width)
        )

    cutpoints = jnp.pad(jnp.cumsum(gaps), 1, constant_values=(0, jnp.inf))
    return jnp.diff(jax.lax.fori_loop(1, count + 1, draw_cutpoint, cutpoints)[:-1])
