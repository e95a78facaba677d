"""A loop-free, rejection-free update of one scalar whose density is inexpensive to evaluate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

_NODE_COUNT = 48


def rescale_on_grid(
    key: PRNGKeyArray,
    log_density: Callable[[Float[Array, ""]], Float[Array, ""]],
    value: Float[Array, ""],
    log_spacing: float | Array,
) -> Float[Array, ""]:
    """Update the positive `value` by a Markov step that leaves `log_density` invariant.

    A geometric grid of jittered spacing is built with `value` at a random node, and a node is
    then drawn by its mass. Every node would have generated the same grid with the same
    probability, so this is an exact Gibbs step. `log_spacing` should be about half the sd of the
    value's logarithm; it affects only how fast the chain mixes.
    """
    node_uniform, jitter, selection_uniform = jax.random.uniform(key, (3,), value.dtype)
    log_ratios = (
        (jnp.arange(_NODE_COUNT) - jnp.floor(node_uniform * _NODE_COUNT))
        * log_spacing
        * (0.5 + jitter)
    )
    grid = value * jnp.exp(log_ratios)
    log_mass = jnp.nan_to_num(jax.vmap(log_density)(grid) + log_ratios, nan=-jnp.inf)
    cumulative = jnp.cumsum(jnp.exp(log_mass - log_mass.max()))
    return grid[jnp.sum(cumulative <= selection_uniform * cumulative[-1])]
