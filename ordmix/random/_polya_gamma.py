"""Pólya-Gamma draws, as an inverse Gaussian draw adjusted by a tabulated correction."""

from functools import cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.random import _pg_layout as layout
from ordmix.random._inputs import as_floats
from ordmix.random._uniform import draw_open_uniform_pair
from ordmix.random.half_normal import compute_half_normal_quantile

# Above this, the spread of a draw is lost to rounding; the cap keeps float32 squares finite.
_MAX_CONCENTRATION = 1e34


def polya_gamma(key: PRNGKeyArray, b: ArrayLike, z: ArrayLike) -> Float[Array, "..."]:
    """Draw Pólya-Gamma variates PG(b, z), at a cost that depends on neither parameter.

    PG(b, z) has the Laplace transform E exp(-t X) = (cosh(z / 2) / cosh √(z² / 4 + t / 2))^b and
    the mean b tanh(z / 2) / (2 z). Apart from rounding, the draws' distribution function is within
    1e-5 of the exact one.

    Parameters
    ----------
    key
        A JAX random key.
    b
        Shape: any real number from 0, where the draw is exactly 0.
    z
        Tilt: any finite number. It broadcasts with `b`.

    Returns
    -------
    Array
        Draws with the parameters' broadcast shape and floating dtype. A draw is NaN where `b` is
        negative or either parameter is not finite.

    Examples
    --------
    >>> polya_gamma(jax.random.key(0), jnp.array([0, 1, 12]), 1.5).shape
    (3,)
    """
    return _draw_variates(key, *as_floats(b, z))


@jax.jit
def _draw_variates(
    key: PRNGKeyArray, b: Float[Array, "..."], z: Float[Array, "..."]
) -> Float[Array, "..."]:
    tail, choice = draw_open_uniform_pair(key, jnp.broadcast_shapes(b.shape, z.shape), z.dtype)
    _, concentration = compute_base_parameters(b, z)
    magnitude = compute_half_normal_quantile(tail, precision=jnp.float32)
    # The inverse Gaussian has two roots for each magnitude; the larger has odds φ / larger².
    larger = layout.compute_root(magnitude, concentration)
    score = jnp.where(choice * (concentration + larger**2) < concentration, magnitude, -magnitude)
    draw = transform_score(b, z, score)
    return jnp.where((b >= 0) & jnp.isfinite(b) & jnp.isfinite(z), draw, jnp.nan)


def transform_score(
    b: Float[Array, "..."], z: Float[Array, "..."], score: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Map the inverse Gaussian's score to the PG(b, z) value at the same quantile."""
    kappa, concentration = compute_base_parameters(b, z)
    root = layout.compute_root(score, concentration)
    correction = _evaluate_correction(concentration, jnp.abs(z) / 2, score).astype(z.dtype)
    return layout.apply_correction(b, kappa, concentration, root, correction)


def compute_base_parameters(
    b: Float[Array, "..."], z: Float[Array, "..."]
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """Return the inverse Gaussian's drift and concentration."""
    kappa = layout.compute_drift(b, jnp.abs(z) / 2)
    # The floor lets b = 0 give 0 rather than 0 / 0. Below it, draws underflow anyway.
    floor = float(jnp.finfo(z.dtype).tiny) ** 0.5
    return kappa, jnp.clip(b * kappa, floor, _MAX_CONCENTRATION)


def _evaluate_correction(
    concentration: Float[Array, "..."], c: Float[Array, "..."], score: Float[Array, "..."]
) -> Float[Array, "..."]:
    """Evaluate the correction. It needs only six digits, so float32 suffices in both precisions."""
    position = layout.compute_coordinates(
        jnp.maximum(concentration, 1e-12).astype(jnp.float32),
        jnp.minimum(c, 1e6).astype(jnp.float32),
        score.astype(jnp.float32),
    )
    row, offsets = jnp.int32(0), []
    for coordinate, cell_count in zip(position, layout.CELLS, strict=True):
        scaled = jnp.clip(coordinate, 0, 1) * cell_count
        # Clipping the integer keeps NaN elements inside the table too.
        cell = jnp.clip(scaled.astype(jnp.int32), 0, cell_count - 1)
        row = row * cell_count + cell
        offsets.append(scaled - cell - 0.5)

    # XLA fuses scalar gathers into the arithmetic, whereas it would copy out a gathered row.
    table = jnp.asarray(_load_table())
    coefficients = {
        powers: table.at[row, column].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for column, powers in enumerate(layout.POWERS)
    }

    def evaluate_horner(*outer_powers: int) -> Float[Array, "..."]:
        if len(outer_powers) == len(offsets):
            return coefficients[outer_powers]
        powers = range(layout.DEGREE - sum(outer_powers), -1, -1)
        terms = [evaluate_horner(*outer_powers, power) for power in powers]
        return reduce(lambda total, term: total * offsets[len(outer_powers)] + term, terms)

    return evaluate_horner()


@cache
def _load_table() -> Float[np.ndarray, "cell power"]:
    """Load the coefficients, whose float32 dtype is the same with 64-bit mode on or off."""
    return np.load(layout.TABLE_PATH).reshape(-1, len(layout.POWERS))
