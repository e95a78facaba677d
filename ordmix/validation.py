"""Validation of single arguments."""

import math
import secrets
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


def validate_integer(name: str, value: Any, *, minimum: int = 1, maximum: int) -> int:
    """Return `value` as an int, or raise ValueError unless it is one in [`minimum`, `maximum`]."""
    if isinstance(value, bool) or not (
        isinstance(value, Integral) and minimum <= int(value) <= maximum
    ):
        raise ValueError(f"{name} must be an integer from {minimum} to {maximum:,}, not {value!r}.")
    return int(value)


def resolve_seed(seed: Any) -> int:
    """Return the validated `seed`, or a random one for None."""
    if seed is None:
        return secrets.randbits(63)
    return validate_integer("seed", seed, minimum=0, maximum=2**63 - 1)


def validate_positive(name: str, *values: Any) -> None:
    """Raise ValueError unless all `values` are positive, finite numbers."""
    for value in values:
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"{name} must be a positive number, not {value!r}.")


def validate_fraction(name: str, value: Any) -> None:
    """Raise ValueError unless `value` is a number strictly between 0 and 1."""
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}.")


def validate_choice(name: str, value: Any, choices: Collection[str]) -> None:
    """Raise ValueError unless `value` is one of `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_size_limit(subject: str, byte_count: float, max_bytes: int, remedy: str) -> None:
    """Raise MemoryError if `subject` would take more than `max_bytes`."""
    if byte_count > max_bytes:
        raise MemoryError(
            f"{subject} would take {byte_count / 2**30:,.1f} GiB, and the limit is "
            f"{max_bytes // 2**30} GiB. {remedy}"
        )
