"""JAX's Philox generator, called so that a sweep compiles it a few times and not for every draw.

XLA fuses all the splits that precede a draw into its consumer. With barriers, and in a few
fixed sizes, the calls are identical kernels, which it compiles once.
"""

import math

import jax
from jax.extend.random import define_prng_impl
from jax.lax import optimization_barrier
from jaxtyping import Array, PRNGKeyArray

from ordmix.numerics.backend import are_rows_sharded, is_cpu_backend
from ordmix.random._splitmix import SPLITMIX

_MIN_KEY_COUNT = 8
_SMALL_SIZES = (64, 512)


def sweep_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Derive a key whose draws compile quickly."""
    # With sharded rows, a padded draw would need communication between devices.
    impl = "philox4x32" if are_rows_sharded() else _FENCED_PHILOX
    impl = SPLITMIX if jax.config.jax_enable_x64 and not is_cpu_backend() else impl
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), "uint32"), impl=impl)


def _wrap_philox_key(words: Array) -> PRNGKeyArray:
    return jax.random.wrap_key_data(optimization_barrier(words), impl="philox4x32")


def _split_key(words: Array, shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    keys = jax.random.key_data(
        jax.random.split(_wrap_philox_key(words), max(count, _MIN_KEY_COUNT))
    )
    return optimization_barrier(keys)[:count].reshape(*shape, 2)


def _draw_bits(words: Array, width: int, shape: tuple[int, ...]) -> Array:
    count, dtype = math.prod(shape), f"uint{width}"
    if count > _SMALL_SIZES[-1]:
        return jax.random.bits(_wrap_philox_key(words), shape, dtype)
    size = min(size for size in _SMALL_SIZES if size >= count)
    bits = jax.random.bits(_wrap_philox_key(words), (size,), dtype)
    return optimization_barrier(bits)[:count].reshape(shape)


_FENCED_PHILOX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: jax.random.key_data(jax.random.key(seed, impl="philox4x32")),
    split=_split_key,
    random_bits=_draw_bits,
    fold_in=lambda words, data: jax.random.key_data(
        jax.random.fold_in(_wrap_philox_key(words), data)
    ),
    name="fenced_philox",
)
