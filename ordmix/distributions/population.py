"""A response distribution averaged over a normal random intercept."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.distributions.level_counts import LevelCounts
from ordmix.distributions.overdispersed import NORMAL_MASSES, NORMAL_NODES


class PopulationAverage(LevelCounts):
    """The distribution of a row whose standard normal effect is integrated out, by quadrature.

    `given` maps the effect's value to the row's distribution.
    """

    pytree_data_fields = ("at_nodes",)

    def __init__(self, given: Callable[[Array], LevelCounts]) -> None:
        self.at_nodes = jax.vmap(given)(jnp.array(NORMAL_NODES.tolist()))
        response = self.at_node(0)
        super().__init__(response.batch_shape, response.event_shape[0], response.total_count, False)

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        return self._compute_log_average(lambda response: response.log_probs)

    @property
    def probs(self) -> Float[Array, "*batch level"]:
        values = jax.lax.map(lambda response: response.probs, self.at_nodes)
        return jnp.moveaxis(values, 0, -1) @ jnp.array(NORMAL_MASSES.tolist())

    def log_sequence_prob(self, counts: Float[Array, "... level"]) -> Float[Array, "..."]:
        return self._compute_log_average(lambda response: response.log_sequence_prob(counts))

    def sample_row_log_probs(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        node_key, row_key = jax.random.split(key)
        nodes = jax.random.categorical(node_key, self._log_masses, shape=shape)
        values = jax.lax.map(
            lambda response: response.sample_row_log_probs(row_key, shape), self.at_nodes
        )
        return jnp.take_along_axis(values, nodes[None, ..., None], axis=0)[0]

    @property
    def _log_masses(self) -> Array:
        return jnp.log(jnp.array(NORMAL_MASSES.tolist()))

    def at_node(self, node: int) -> LevelCounts:
        """Return the distribution given the effect at one node of the quadrature."""
        return jax.tree.map(lambda leaf: leaf[node], self.at_nodes)

    def _compute_log_average(self, function: Callable[[Any], Array]) -> Array:
        values = jnp.moveaxis(jax.lax.map(function, self.at_nodes), 0, -1)
        return logsumexp(values + self._log_masses, axis=-1)
