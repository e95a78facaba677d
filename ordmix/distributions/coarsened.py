"""Responses that are known only to lie among some levels."""

import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ordmix.distributions.level_counts import LevelCounts


class Coarsened(LevelCounts):
    """`base`, except that a row with any True in `ranges` has those levels' total probability.

    Such a row is one individual, and its value is ignored.
    """

    pytree_data_fields = ("base", "ranges")

    def __init__(self, base: LevelCounts, ranges: Bool[Array, "*batch level"]) -> None:
        self.base, self.ranges = base, ranges
        super().__init__(base.batch_shape, base.event_shape[0], base.total_count, False)

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        return self.base.log_probs

    def log_sequence_prob(self, counts: Float[Array, "... level"]) -> Float[Array, "..."]:
        is_censored = self.ranges.any(-1)
        range_log_prob = logsumexp(
            self.log_probs, axis=-1, where=self.ranges | ~is_censored[..., None]
        )
        return jnp.where(is_censored, range_log_prob, self.base.log_sequence_prob(counts))

    def sample_row_log_probs(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return self.base.sample_row_log_probs(key, shape)
