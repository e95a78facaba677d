"""Linear algebra on stacks of small matrices."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from ordmix.numerics.backend import is_cpu_backend


def multiply_blocks(
    matrix: Float[Array, "... a b"], vector: Float[Array, "... b"]
) -> Float[Array, "... a"]:
    """Multiply small blocks in a form that XLA fuses, where a batched dot is a library call."""
    return (matrix * vector[..., None, :]).sum(-1)


def compute_cholesky(matrix: Float[Array, "... k k"]) -> Float[Array, "... k k"]:
    """Return the lower factor, without a LAPACK call for each of many scalars."""
    return jnp.sqrt(matrix) if matrix.shape[-1] == 1 else jnp.linalg.cholesky(matrix)


def invert_triangular(scale_tril: Float[Array, "... k k"]) -> Float[Array, "... k k"]:
    """Invert a lower Cholesky factor."""
    if scale_tril.shape[-1] == 1:
        return 1 / scale_tril
    identity = jnp.broadcast_to(jnp.eye(scale_tril.shape[-1]), scale_tril.shape)
    return solve_triangular(scale_tril, identity, lower=True)


def invert_from_cholesky(scale_tril: Float[Array, "... k k"]) -> Float[Array, "... k k"]:
    """Invert a matrix, given its lower Cholesky factor."""
    inverse = invert_triangular(scale_tril)
    return inverse**2 if scale_tril.shape[-1] == 1 else inverse.mT @ inverse


def find_true_indices(mask: Bool[Array, " item"], count: int) -> Int[Array, " count"]:
    """Return the indices of the first `count` True values, padded with any valid indices."""
    if is_cpu_backend():
        # top_k keeps ties in order, and is many times faster than nonzero.
        return jax.lax.top_k(mask.astype(jnp.float32), count)[1]
    # A GPU would sort for top_k, whereas these comparisons fuse into one reduction.
    totals = jnp.cumsum(mask, dtype=jnp.int32)
    return (totals[:-1] <= jnp.arange(count)[:, None]).sum(1, dtype=jnp.int32)
