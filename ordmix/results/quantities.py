"""The quantities that a `Predictor` evaluates for each draw and row."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, Shaped

from ordmix.distributions import LevelCounts

Quantity = Callable[..., Shaped[Array, "obs ..."]]
"""A function of the rows' distribution and counts. It is a cache key, so define it only once."""


def compute_category_probs(response: LevelCounts, counts: Array) -> Array:
    """Return P(Y = j)."""
    return response.probs


def compute_cumulative_probs(response: LevelCounts, counts: Array) -> Array:
    """Return P(Y <= j)."""
    return jnp.minimum(response.probs.cumsum(-1), 1)


def compute_conditional_probs(response: LevelCounts, counts: Array) -> Array:
    """Return P(Y = j | Y >= j), which stays defined where P(Y >= j) underflows."""
    return jnp.exp(response.log_probs - jax.lax.cumlogsumexp(response.log_probs, 1, reverse=True))


@dataclass(frozen=True)
class WithinOrdinalBlock:
    """The "cumulative" or "conditional" `kind`, given a level index of at least `start`."""

    kind: str
    start: int

    def __call__(self, response: LevelCounts, counts: Array) -> Array:
        if self.kind == "conditional":
            return compute_conditional_probs(response, counts)[:, self.start :]
        return jnp.minimum(jax.nn.softmax(response.log_probs[:, self.start :]).cumsum(-1), 1)


def compute_log_likelihood(response: LevelCounts, counts: Array) -> Array:
    """Return log P(counts)."""
    return response.log_prob(counts)


def compute_single_log_likelihood(response: LevelCounts, counts: Array) -> Array:
    """Return log P(counts) for one-hot `counts` from `probs`, which is faster."""
    return jnp.log(jnp.maximum((counts * response.probs).sum(-1), jnp.finfo(counts.dtype).tiny))


def simulate_counts(response: LevelCounts, counts: Array, key: PRNGKeyArray) -> Array:
    """Sample counts with each row's total count."""
    return response.sample(key)


def simulate_level(response: LevelCounts, counts: Array, key: PRNGKeyArray) -> Array:
    """Sample one level code for each row."""
    uniforms = jax.random.uniform(key, (len(counts), 1))
    return (response.probs.cumsum(-1)[:, :-1] < uniforms).sum(-1, dtype="int16")


KINDS: dict[str, Quantity] = {
    "category": compute_category_probs,
    "cumulative": compute_cumulative_probs,
    "conditional": compute_conditional_probs,
}
