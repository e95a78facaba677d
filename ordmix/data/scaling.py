"""Compute each design column's centre and scale, robustly to a few outlying rows."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordmix.data.expressions import Categories
from ordmix.data.formula import Term
from ordmix.data.messages import format_rows, format_values, warn
from ordmix.data.numeric import compute_moments
from ordmix.data.outliers import compute_inlier_moments, find_outliers

# A spline's basis functions are of order 1 between its boundary knots.
_MAX_BASIS_VALUE = 10.0
_MAX_SD_INFLATION = 3.0
# Powers of values that are symmetric about their origin tie only up to rounding.
_TIE_TOLERANCE = 1e-9


class Scaling(NamedTuple):
    """The columns' centres, scales and constant flags, and the (obs, feature) leverage mask."""

    center: np.ndarray
    scale: np.ndarray
    constant: np.ndarray
    has_leverage: np.ndarray


class _Operand(NamedTuple):
    """The statistics of one expression in a term.

    A bounded operand is a factor, a spline or a number with two values. Dividing its columns by
    their sds would inflate the rare ones, so its terms are divided by their operands' `size`.
    """

    size: float
    is_bounded: bool
    is_constant: bool
    is_outlier: np.ndarray


def learn_scaling(
    raw_matrix: np.ndarray,
    column_terms: Sequence[Term],
    values: Mapping[str, Any],
    weights: np.ndarray,
) -> Scaling:
    """Learn the scaling of `raw_matrix`, given each column's term and the operands' `values`.

    All columns of a factor's or a product's term exclude the same rows, so that their centres do
    not depend on the factor's contrasts.
    """
    # Reductions along a tall matrix's columns are several times faster in column-major order.
    raw_matrix = np.asfortranarray(raw_matrix)
    operands = {name: _describe_operand(value, weights) for name, value in values.items()}
    compound = {
        column: [operands[name] for name in term]
        for column, term in enumerate(column_terms)
        if len(term) > 1 or (term and isinstance(values.get(term[0]), Categories | dict))
    }
    is_simple = ~np.isin(np.arange(len(column_terms)), list(compound))
    is_outlier = np.zeros_like(raw_matrix, bool)
    is_outlier[:, is_simple] = find_outliers(raw_matrix[:, is_simple], weights)
    for column, parts in compound.items():
        is_outlier[:, column] = np.any([part.is_outlier for part in parts], axis=0)

    center, sd = compute_inlier_moments(raw_matrix, weights, is_outlier)
    total_sd = compute_moments(raw_matrix, weights)[1] if is_outlier.any() else sd
    width, is_binary = _measure_range(raw_matrix, is_outlier)
    scale, constant = np.where(is_binary, width, sd), total_sd == 0
    for column, parts in compound.items():
        if sd[column] == 0 or any(part.is_bounded for part in parts):
            scale[column] = math.prod(part.size for part in parts)
        # An empty cell's effect is unknown and not zero, so its column keeps its prior.
        constant[column] &= len(parts) == 1 or any(part.is_constant for part in parts)
    constant[0] = False
    is_inflated = (total_sd / _MAX_SD_INFLATION > sd) & (sd > 0)
    return Scaling(center, scale, constant, is_outlier & is_inflated)


def find_spline_leverage(
    values: Mapping[str, Any], covariates: pd.DataFrame, weights: np.ndarray
) -> pd.DataFrame:
    """Mark the extreme values of the variables of bs(), whose bounded basis would mask them."""
    pattern = re.compile(r"bs\((\w+|`[^`]+`)[,)]")
    names = {match[1].strip("`") for name in values if (match := pattern.match(name))}
    names = {name for name in names if name in covariates}
    frame = covariates[sorted(names)].select_dtypes("number")
    if frame.empty:
        return frame
    numbers = frame.to_numpy(float)
    is_outlier = find_outliers(numbers, weights)
    sd = compute_inlier_moments(numbers, weights, is_outlier)[1]
    is_inflated = compute_moments(numbers, weights)[1] / _MAX_SD_INFLATION > sd
    return pd.DataFrame(is_outlier & is_inflated, frame.index, frame.columns)


def warn_leverage(has_leverage: pd.DataFrame) -> None:
    """Warn with the rows and columns where `has_leverage` is True, if there are any."""
    mask = has_leverage.to_numpy(bool)
    if mask.any():
        warn(
            f"Extreme values of {format_values(has_leverage.columns[mask.any(axis=0)])} give "
            f"{format_rows(has_leverage.index[mask.any(axis=1)])} high leverage. They are fitted, "
            "but excluded from the scaling. Check for missing-value codes, or transform the "
            "column."
        )


def _describe_operand(value: Any, weights: np.ndarray) -> _Operand:
    if isinstance(value, Categories):
        return _Operand(1.0, True, not np.ptp(value.data.codes), np.zeros(len(weights), bool))
    if isinstance(value, dict):
        basis = np.column_stack(list(value.values()))
        is_extrapolated = (np.abs(basis) > _MAX_BASIS_VALUE).any(axis=1)
        return _Operand(1.0, True, not np.ptp(basis, axis=0).any(), is_extrapolated)
    numbers = np.asarray(value, float).reshape(len(weights), -1)
    is_outlier = find_outliers(numbers, weights)
    mean, sd = compute_inlier_moments(numbers, weights, is_outlier)
    width, is_binary = _measure_range(numbers, is_outlier)
    magnitude = np.abs(numbers).max(axis=0, where=~is_outlier, initial=0)
    size = np.where(is_binary, np.maximum(width, magnitude), np.hypot(mean, sd)).max()
    return _Operand(float(size) or 1.0, bool(is_binary.all()), not sd.any(), is_outlier.any(axis=1))


def _measure_range(values: np.ndarray, is_outlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the range of each column's inliers, and whether they have at most two values."""
    low = values.min(axis=0, where=~is_outlier, initial=np.inf)
    high = values.max(axis=0, where=~is_outlier, initial=-np.inf)
    is_at_bound = np.minimum(values - low, high - values) <= _TIE_TOLERANCE * (high - low)
    return high - low, is_at_bound.all(axis=0, where=~is_outlier)
