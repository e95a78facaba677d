"""Detect new values far outside a column's fitted range, such as a percentage for a fraction."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ordmix.data.messages import format_rows, warn
from ordmix.data.numeric import format_value

# Margins beyond the fitted range, in multiples of its width.
MIN_MARGIN = 0.5
MAX_MARGIN = 9.0
_MAX_REPORTED_COLUMNS = 3


class FittedRange:
    """The bounds of the fitted numeric columns, computed once for all predictions."""

    def __init__(self, fitted: pd.DataFrame, time_types: Mapping[str, str]) -> None:
        self.fitted, self.time_types = fitted, time_types
        observed = fitted.to_numpy(dtype=float)
        self.bounds = np.array([observed.min(axis=0), observed.max(axis=0)])

    def warn_outside(self, covariates: pd.DataFrame) -> None:
        """Warn of values that are far outside the fitted range of their column."""
        indices = self.fitted.columns.get_indexer(covariates.columns)
        new = covariates.loc[:, indices >= 0]
        values, (low, high) = new.to_numpy(dtype=float), self.bounds[:, indices[indices >= 0]]
        # The largest excess grows with the number of columns, even for exchangeable rows.
        width = (high - low) * math.log10(max(new.shape[1], 10))
        excess = np.maximum(low - values, values - high)
        is_far = (excess > MIN_MARGIN * width) & (excess > 1e-6 * np.abs(high) * (low == high))
        descriptions = []
        for index in np.flatnonzero(is_far.any(axis=0)):
            name, column = new.columns[index], values[:, index]
            below, above = _compute_margins(self.fitted[name].to_numpy(float)) * width[index]
            is_outside = (column < low[index] - below) | (column > high[index] + above)
            if is_outside.any():
                extreme, start, end = (
                    format_value(value, self.time_types.get(name))
                    for value in (column[excess[:, index].argmax()], low[index], high[index])
                )
                descriptions.append(
                    f"{name!r} reaches {extreme} in {format_rows(new.index[is_outside])}, far "
                    f"outside its fitted range of {start} to {end}"
                )
        if descriptions:
            omitted_count = len(descriptions) - _MAX_REPORTED_COLUMNS
            suffix = f"; and likewise {omitted_count:,} more columns" if omitted_count > 0 else ""
            warn(
                f"{'; '.join(descriptions[:_MAX_REPORTED_COLUMNS])}{suffix}. The prediction is an "
                "extrapolation: check the units."
            )


def round_range(observed: np.ndarray) -> np.ndarray:
    """Return a column's minimum, median and maximum on a decimal grid of 5 to 50 steps.

    The extremes are rounded outwards. `FittedRange` accepts the result instead of the column.
    """
    distinct = np.unique(observed)
    if len(distinct) == 1:
        return distinct.repeat(3)
    step = 10.0 ** math.floor(math.log10(np.ptp(distinct) / 5))
    low, median, high = np.quantile(distinct, [0, 0.5, 1]) / step
    return np.array([np.floor(low), np.floor(median) + 0.5, np.ceil(high)]) * step


def _compute_margins(observed: np.ndarray) -> np.ndarray:
    """Return the margins below and above the range. A long tail gets a wider one."""
    distinct = np.unique(observed)
    if len(distinct) == 1:
        return np.full(2, MIN_MARGIN)
    median, low, high = np.median(distinct), distinct[0], distinct[-1]
    # Half the distance from the median to the extreme, on a log scale from the opposite end.
    with np.errstate(divide="ignore"):
        margins = np.sqrt((high - low) / np.array([high - median, median - low])) - 1
    return margins.clip(MIN_MARGIN, MAX_MARGIN)
