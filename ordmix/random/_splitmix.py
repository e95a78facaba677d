"""The SplitMix64 generator of Steele, Lea and Flood, as a JAX key implementation.

A draw takes a tenth of Philox's operations. On a GPU it therefore fuses into its consumer, where
Philox adds two kernels for every split and draw. It needs 64-bit mode.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.random import define_prng_impl
from jaxtyping import Array, UInt32, UInt64

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))


def _compute_outputs(words: UInt32[Array, " 2"], counters: UInt64[Array, "..."]) -> Array:
    """Return the outputs at `counters` of the sequence whose seed is `words`."""
    state = lax.bitcast_convert_type(words, jnp.uint64) + _INCREMENT * counters
    for shift, multiplier in _ROUNDS:
        state = (state ^ (state >> shift)) * multiplier
    return state ^ (state >> 31)


def _draw_bits(words: UInt32[Array, " 2"], width: int, shape: tuple[int, ...]) -> Array:
    counters = 1 + lax.iota(jnp.uint64, math.prod(shape)).reshape(shape)
    return (_compute_outputs(words, counters) >> (64 - width)).astype(f"uint{width}")


def _as_words(seeds: UInt64[Array, "..."]) -> UInt32[Array, "... 2"]:
    return lax.bitcast_convert_type(seeds, jnp.uint32)


SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_words(seed.astype(jnp.uint64)),
    split=lambda words, shape: _as_words(_draw_bits(words, 64, shape)),
    random_bits=_draw_bits,
    # Counting backwards keeps a folded key distinct from the same key's splits.
    fold_in=lambda words, data: _as_words(_compute_outputs(words, ~jnp.uint64(data))),
    name="splitmix64",
)
