"""The base class of the response distributions: a vector of counts, lowest level first."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample


class LevelCounts(Distribution):
    """The counts of `total_count` individuals over the levels; a single response is one-hot.

    A subclass gives `log_probs`, and the counts are then multinomial. Where the individuals of a
    row are dependent, it also overrides `log_sequence_prob` and `sample_row_log_probs`.
    """

    pytree_data_fields: tuple[str, ...] = ("total_count",)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A parent's shortcut to `probs` would ignore new log-probabilities.
        if {"log_probs", "log_prob_of"} & vars(cls).keys() and "probs" not in vars(cls):
            cls.probs = vars(LevelCounts)["probs"]  # type: ignore[method-assign]

    def __init__(
        self,
        batch_shape: tuple[int, ...],
        num_levels: int,
        total_count: ArrayLike,
        validate_args: bool | None,
    ) -> None:
        self.total_count = total_count
        batch_shape = jnp.broadcast_shapes(batch_shape, jnp.shape(total_count))
        super().__init__(batch_shape, (num_levels,), validate_args=validate_args)

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        """The log-probability of each level, for one individual."""
        raise NotImplementedError

    @property
    def probs(self) -> Float[Array, "*batch level"]:
        """The probability of each level, for one individual."""
        return jnp.exp(self.log_probs)

    def log_sequence_prob(self, counts: Float[Array, "... level"]) -> Float[Array, "..."]:
        """Return the log-probability of one sequence of individuals with these counts."""
        return jnp.where(counts > 0, counts * self.log_probs, 0).sum(-1)

    def sample_row_log_probs(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Draw the log-probabilities given which a row's individuals are independent."""
        return jnp.broadcast_to(self.log_probs, shape + self.event_shape)

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Float[Array, "..."]:
        counts = jnp.asarray(value, float)
        log_coefficient = gammaln(counts.sum(-1) + 1) - gammaln(counts + 1).sum(-1)
        shape = jnp.broadcast_shapes(counts.shape[:-1], self.batch_shape)
        return jnp.broadcast_to(self.log_sequence_prob(counts) + log_coefficient, shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Int[Array, "... level"]:
        row_key, count_key = jax.random.split(key)
        log_probs = self.sample_row_log_probs(row_key, sample_shape + self.batch_shape)
        if isinstance(self.total_count, int) and self.total_count == 1:
            levels = jax.random.categorical(count_key, log_probs)
            return jax.nn.one_hot(levels, self.event_shape[0], dtype=int)
        total = jnp.broadcast_to(self.total_count, log_probs.shape[:-1])
        return jax.random.multinomial(count_key, total, jnp.exp(log_probs)).astype(int)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Float[Array, "*batch level"]:
        expected = jnp.expand_dims(self.total_count, -1) * self.probs
        return jnp.broadcast_to(expected, self.shape())


class LevelLogits(LevelCounts):
    """Multinomial counts whose probabilities are the softmax of `logits`, of shape (..., level).

    Examples
    --------
    >>> print(LevelLogits(jnp.log(jnp.array([1.0, 3.0]))).probs.round(2))
    [0.25 0.75]
    """

    pytree_data_fields = ("logits",)

    def __init__(self, logits: ArrayLike, total_count: ArrayLike = 1) -> None:
        self.logits = jnp.asarray(logits, float)
        super().__init__(self.logits.shape[:-1], self.logits.shape[-1], total_count, None)

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        return jax.nn.log_softmax(self.logits)
