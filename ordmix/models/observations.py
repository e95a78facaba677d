"""The arguments of a model's program, validated and normalised."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Shaped


class Observations(NamedTuple):
    """The data that kernels receive. `counts` is boolean if no row has several individuals."""

    X: Float[Array, "obs feature"]
    counts: Shaped[Array, "obs level"]
    weights: Float[Array, " obs"] | None
    ranges: Bool[Array, "obs level"] | None = None

    def as_call(self) -> tuple[tuple[Array, Array], dict[str, Any]]:
        """Return a program's arguments and keywords. A subclass need not take the unused ones."""
        optional = {"weights": self.weights, "ranges": self.ranges}
        return (self.X, self.counts), {k: v for k, v in optional.items() if v is not None}


def as_observations(
    X: ArrayLike,
    counts: ArrayLike,
    weights: ArrayLike | None = None,
    ranges: ArrayLike | None = None,
    *,
    num_levels: int | None = None,
) -> Observations:
    """Validate a program's arguments. For traced values, only the shapes are validated."""
    design = as_design(X)
    if counts is None:
        raise ValueError("A sampler needs the responses: pass counts after X.")
    _validate_counts(counts, "counts")
    if np.ndim(counts) == 1:
        counts = _encode_one_hot(counts, num_levels)
    shape = np.shape(counts)
    if len(shape) != 2 or shape[0] != len(design) or shape[1] != max(num_levels or shape[1], 2):
        raise ValueError(
            f"counts must have shape ({len(design)}, {num_levels or 'level'}), with a row for each "
            f"row of X and at least two levels, not {shape}."
        )
    if weights is not None:
        _validate_counts(weights, "weights")
        if np.shape(weights) != (len(design),):
            raise ValueError(f"weights must have shape ({len(design)},), not {np.shape(weights)}.")
        weights = _copy_array(weights, float)
    if is_traced(counts):
        is_single = jnp.result_type(counts) == jnp.bool or ranges is not None
    else:
        # Booleans may have empty rows, with which callers pad the data.
        totals = np.asarray(counts).sum(-1)
        is_single = bool((totals <= 1 if np.asarray(counts).dtype == bool else totals == 1).all())
    if ranges is not None:
        if np.shape(ranges) != shape or not is_single:
            raise ValueError(f"ranges needs single responses, and the shape {shape} of the counts.")
        if weights is not None and not is_traced(weights) and not is_traced(ranges):
            _validate_rows(np.any(ranges, -1) & (np.asarray(weights) > 1), "A range has a weight")
        ranges = _copy_array(ranges, bool)
    return Observations(design, _copy_array(counts, bool if is_single else float), weights, ranges)


def as_design(X: ArrayLike) -> Float[Array, "obs feature"]:
    """Validate the design matrix `X`, and return it as a JAX array."""
    if np.ndim(X) != 2 or np.shape(X)[1] == 0:
        raise ValueError(f"X must have shape (obs, feature), intercept first, not {np.shape(X)}.")
    if not is_traced(X):
        _validate_rows(~np.isfinite(np.asarray(X, float)), "X is missing or infinite")
    return _copy_array(X, float)


def validate_intercept(X: ArrayLike) -> None:
    """Raise ValueError unless the first column of `X` is all ones."""
    if not is_traced(X) and (np.asarray(X)[:, 0] != 1).any():
        raise ValueError("The first column of X must be the intercept: prepend a column of ones.")


def is_traced(value: ArrayLike) -> bool:
    """Return whether `value` is a JAX tracer."""
    return isinstance(value, jax.core.Tracer)


def _copy_array(value: ArrayLike, dtype: type) -> Array:
    # JAX caches a NumPy array at the precision of its first conversion, so a copy is passed.
    with jax.ensure_compile_time_eval():
        return jnp.asarray(value if isinstance(value, jax.Array) else np.array(value), dtype)


def _encode_one_hot(codes: ArrayLike, num_levels: int | None) -> ArrayLike:
    if is_traced(codes):
        if num_levels is None:
            raise ValueError("Under jit, level codes need num_levels=. Or pass one-hot counts.")
        return jnp.asarray(codes)[:, None] == jnp.arange(num_levels)
    codes = np.asarray(codes)
    num_levels = num_levels or int(codes.max()) + 1
    _validate_rows(codes >= num_levels, f"Level codes are outside 0 to {num_levels - 1}")
    return codes[:, None] == np.arange(num_levels)


def _validate_counts(values: ArrayLike, name: str) -> None:
    if not is_traced(values):
        numbers = np.asarray(values, float)
        is_count = np.isfinite(numbers) & (numbers >= 0) & (numbers == np.round(numbers))
        _validate_rows(~is_count, f"{name} are missing, negative or not integers")


def _validate_rows(is_invalid: np.ndarray, problem: str) -> None:
    if is_invalid.any():
        rows = np.unique(np.nonzero(np.atleast_1d(is_invalid))[0])
        raise ValueError(f"{problem} in {len(rows):,} of the rows, first {rows[:5].tolist()}.")
