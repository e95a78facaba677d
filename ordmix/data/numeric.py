"""Read columns as numbers or counts, and compute their weighted moments."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ordmix.data.labels import is_categorical, is_missing_label
from ordmix.data.messages import format_rows, format_values

MAX_COUNT = 10**12

_NUMERIC_TYPES = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}
_DATE_TYPES = {"datetime64", "datetime", "date"}
_DURATION_TYPES = {"timedelta64", "timedelta"}
_CONVERSIONS = {
    "numbers": "give numbers in the fitted units",
    "durations": "convert them with pandas.to_timedelta",
    "dates": "convert them with pandas.to_datetime, without a time zone",
    "dates with a time zone": "convert them with pandas.to_datetime and tz_localize",
}
_DAY = pd.Timedelta(days=1)
_EPOCH = pd.Timestamp(0, tz="UTC")


def find_numeric_columns(frame: pd.DataFrame) -> list[str]:
    """Return the names of the columns that hold numbers, dates or durations."""
    return [
        name
        for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True)
        if dtype.kind in "iuf"
        or _infer_type(frame[name]) in _NUMERIC_TYPES | _DATE_TYPES | _DURATION_TYPES
    ]


def find_time_types(frame: pd.DataFrame) -> dict[str, str]:
    """Return the type of each column that holds dates or durations."""
    types = {}
    for name, dtype in zip(frame.columns.tolist(), frame.dtypes.tolist(), strict=True):
        if dtype.kind in "iufb":
            continue
        values = frame[name].dropna()
        values = values.astype(object) if is_categorical(values) else values
        inferred_type = _infer_type(values) if len(values) else "empty"
        if inferred_type in _DURATION_TYPES:
            types[name] = "durations"
        elif inferred_type in _DATE_TYPES:
            is_aware = getattr(values.iloc[0], "tzinfo", None) is not None
            types[name] = "dates with a time zone" if is_aware else "dates"
    return types


def validate_time_types(frame: pd.DataFrame, fitted: Mapping[str, str]) -> None:
    """Raise ValueError if a column's type (numbers, dates, durations) differs from `fitted`."""
    time_types = find_time_types(frame)
    for name in time_types | {name: None for name in fitted if name in frame}:
        expected, actual = fitted.get(name, "numbers"), time_types.get(name)
        if actual != expected and len(values := frame[name].dropna()):
            raise ValueError(
                f"{name!r} was fitted as {expected}, but the new values are "
                f"{actual or 'of another type'}: {format_values(values.head(3))}. New data must "
                f"have the fitted column's type: {_CONVERSIONS[expected]}."
            )


def format_value(value: float, time_type: str | None) -> str:
    """Format a number from `as_numbers` as a value of the type that `find_time_types` gave."""
    if time_type is None:
        return f"{value:.6g}"
    if time_type == "durations":
        return f"{value:.6g} days"
    return str(np.datetime64(round(value * 86_400), "s")).removesuffix("T00:00:00")


def restore_dates(values: np.ndarray, time_type: str | None) -> np.ndarray:
    """Invert `as_numbers` for dates, in UTC if they had a time zone. Other values are unchanged."""
    if time_type in (None, "durations"):
        return values
    return np.rint(values * 86_400e6).astype(np.int64).view("datetime64[us]")


def as_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Copy a frame to floats, with NaN for what is missing or infinite."""
    is_native = np.array([dtype.kind in "iufb" for dtype in frame.dtypes.tolist()], dtype=bool)
    values = np.empty(frame.shape)
    values[:, is_native] = frame.loc[:, is_native].to_numpy(dtype=float, na_value=np.nan)
    for index in np.flatnonzero(~is_native):
        values[:, index] = _convert_column(frame.iloc[:, index])
    values[np.isinf(values)] = np.nan
    return values


def widen_floats(values: np.ndarray) -> np.ndarray:
    """Convert narrow floats to float64 by their shortest decimals, so that 0.1 stays 0.1."""
    exact = values.astype(float)
    result = exact.copy()
    with np.errstate(all="ignore"):  # 0, NaN and infinity fail the comparison and stay as they are
        exponents = np.floor(np.log10(np.abs(exact)))
        for digit_count in np.finfo(values.dtype).precision + np.arange(3, -1, -1):
            decimals = digit_count - 1 - exponents
            # Positive powers of ten are exact in float64, and negative ones are not.
            power = 10 ** np.abs(decimals)
            rounded = np.where(
                decimals > 0, np.rint(exact * power) / power, np.rint(exact / power) * power
            )
            np.copyto(result, rounded, where=rounded.astype(values.dtype) == values)
    return result


def as_counts(
    frame: pd.DataFrame, role: str, remedy: str = "Give numbers of individuals."
) -> np.ndarray:
    """Read non-negative integers, as floats so that missing ones stay NaN."""
    values = as_numbers(frame)
    counts = np.round(values)
    is_invalid = (counts < 0) | (counts > MAX_COUNT) | (np.abs(values - counts) > 1e-9)
    if is_invalid.any():
        raise ValueError(
            f"{role} must be integers from 0 to {MAX_COUNT:,}, but "
            f"{format_values(frame.columns[is_invalid.any(axis=0)])} has "
            f"{format_values(values[is_invalid])} in "
            f"{format_rows(frame.index[is_invalid.any(axis=1)])}. {remedy}"
        )
    return counts


def as_weights(frame: pd.DataFrame) -> np.ndarray:
    """Read a frame's one column as frequency weights."""
    remedy = (
        "These are frequency weights, each the number of individuals observed with that row, and "
        "not sampling weights. Do not round or rescale survey weights: the intervals would be too "
        "narrow. Fit without them, with the variables that determine them as covariates."
    )
    return as_counts(frame, "Weights", remedy)[:, 0]


def build_text_error(column: pd.Series, remedy: str = "") -> ValueError:
    """Return the error for a text `column` that should be numeric, with its unparsable values."""
    present = column[~is_missing_label(column)].astype(str)
    unparsable = present[pd.to_numeric(present, errors="coerce").isna()]
    invalid = unparsable if len(unparsable) else present
    return ValueError(
        f"{column.name!r} holds text where numbers are expected: {format_values(invalid.unique())} "
        f"in {format_rows(invalid.index)}. Convert it with pandas.to_numeric or "
        "pandas.to_datetime, or read the file with the right decimal=, thousands= and "
        f"na_values=.{remedy}"
    )


def compute_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and sample sd of `values`. A constant column has sd exactly 0."""
    low, high = values.min(axis=0), values.max(axis=0)
    is_varying = high - low > 4 * np.spacing(np.maximum(np.abs(low), np.abs(high)))
    # Rescaling to [0, 1] avoids cancellation at large offsets and overflow at extreme units.
    width = np.where(is_varying, high - low, 1.0)
    rescaled = (values - low) / width
    total = weights.sum(dtype=float)
    mean = weights @ rescaled / total
    variance = weights @ (rescaled - mean) ** 2 / max(total - 1, 1)
    return low + width * mean, width * np.sqrt(variance) * is_varying


def compute_total_error(values: np.ndarray) -> float:
    """Return the standard error of a sum of independent values, as ArviZ computes it."""
    return float(np.sqrt(len(values) * values.var(ddof=1))) if len(values) > 1 else np.nan


def _infer_type(column: pd.Series) -> str:
    return pd.api.types.infer_dtype(column.dropna())


def _convert_column(column: pd.Series) -> np.ndarray:
    is_present = ~is_missing_label(column)
    values = column[is_present].astype(object)
    inferred_type = _infer_type(values)
    if inferred_type in _DATE_TYPES:
        values = (pd.to_datetime(values, utc=True) - _EPOCH) / _DAY
    elif inferred_type in _DURATION_TYPES:
        values = pd.to_timedelta(values) / _DAY
    elif inferred_type not in _NUMERIC_TYPES | {"boolean"}:
        raise build_text_error(column)
    numbers = np.full(len(column), np.nan)
    numbers[is_present] = values.to_numpy(dtype=float)
    return numbers
