"""The rule by which a sampler's parameters set the shape and dtype of its draws."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float


def as_floats(*parameters: ArrayLike) -> list[Float[Array, "..."]]:
    """Convert parameters to their common floating dtype, which is at least float32.

    Integers and Python numbers adopt the dtype of the other parameters, or else JAX's default.
    """
    arrays = [jnp.asarray(parameter) for parameter in parameters]
    dtype = jnp.promote_types(jnp.result_type(*arrays, float), jnp.float32)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"parameters must be real, but their common dtype is {dtype}")
    return [array.astype(dtype) for array in arrays]
