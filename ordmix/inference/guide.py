"""The normal family of the variational fits."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.models.base import Sites

_MAX_FULL_RANK_SIZE, _MAX_BLOCK_WIDTH = 100, 64
_INITIAL_LOG_SD = -3.0


class Guide(NamedTuple):
    """loc + sd · (I + slopes) ε in independent blocks, where `slopes` is strictly lower triangular.

    Up to 100 coordinates form one block. Otherwise each block is the last axis of a site.
    """

    loc: Sites
    log_sd: list[Float[Array, "block width"]]
    slopes: list[Float[Array, "block width width"]]

    @classmethod
    def from_location(cls, loc: Sites) -> Self:
        """Return a guide with mean `loc` and a small standard deviation."""
        log_sd = [jnp.full_like(block, _INITIAL_LOG_SD) for block in _split_blocks(loc)]
        return cls(loc, log_sd, [jnp.zeros((*each.shape, each.shape[-1])) for each in log_sd])

    def sample_antithetic_pair(self, key: PRNGKeyArray, spread: Array) -> Sites:
        """Draw an antithetic pair, which cancels minibatch noise in the gradient of the sds."""
        (loc, as_sites), as_blocks = ravel_pytree(self.loc), ravel_pytree(self.log_sd)[1]
        noise = as_blocks(spread * jax.random.normal(key, loc.shape))
        offsets = [
            jnp.exp(log_sd) * (white + jnp.matvec(jnp.tril(slopes, -1), white))
            for log_sd, slopes, white in zip(self.log_sd, self.slopes, noise, strict=True)
        ]
        offset = ravel_pytree(offsets)[0]
        return jax.vmap(as_sites)(jnp.stack([loc + offset, loc - offset]))


def _split_blocks(free: Sites) -> list[Float[Array, "block width"]]:
    """Split `free`, in `ravel_pytree` order, into blocks of correlated coordinates."""
    if len(flat := ravel_pytree(free)[0]) <= _MAX_FULL_RANK_SIZE:
        return [flat[None]]
    widths = [math.prod(value.shape[-1:]) for value in jax.tree.leaves(free)]
    return [
        value.reshape(-1, width if width <= _MAX_BLOCK_WIDTH else 1)
        for value, width in zip(jax.tree.leaves(free), widths, strict=True)
    ]
