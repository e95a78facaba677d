"""Uniform variates that are never 0 or 1, so that quantile functions stay finite."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray, UInt


def draw_open_uniform(
    key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike
) -> Float[Array, "..."]:
    """Draw u in (0, 1), on a symmetric grid where 1 - u is exact."""
    info = jnp.finfo(dtype)
    words = jax.random.bits(key, shape, f"uint{info.bits}")
    return _compute_bin_midpoint(words, info.nmant, dtype)


def draw_open_uniform_pair(
    key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """Draw two independent uniforms from 64 bits: 40 and 24 in float64, 23 each in float32."""
    if dtype == jnp.float32:
        first, second = draw_open_uniform(key, (2, *shape), dtype)
        return first, second
    words = jax.random.bits(key, shape, jnp.uint64)
    return _compute_bin_midpoint(words >> 24, 40, dtype), _compute_bin_midpoint(words, 24, dtype)


def _compute_bin_midpoint(
    words: UInt[Array, "..."], bits: int, dtype: DTypeLike
) -> Float[Array, "..."]:
    """Return the midpoint of the bin of (0, 1), among 2**bits, that each word's low bits index."""
    return ((words & (2**bits - 1)).astype(dtype) + 0.5) * 2.0**-bits
