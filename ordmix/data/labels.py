"""Find the unique labels in a column, and match labels to levels after normalisation."""

import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ordmix.data.messages import format_rows, format_values

type Label = str | int | float | bool

UNKNOWN, AMBIGUOUS = -1, -2
"""The codes of a label that matches no level, and of one that matches several."""

_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ t]\d\d:\d\d\S*)?")
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[\d;]*m")
_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


def to_scalar(label: Any) -> Label:
    """Convert a label to a Python scalar; an interval, a date or a duration becomes its text."""
    if isinstance(label, datetime.date | np.datetime64):
        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(label)).removesuffix(" 00:00:00")
    if isinstance(label, np.floating):
        return float(str(label))  # the float32 nearest to 0.1 becomes 0.1
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)


def normalize_text(label: Label) -> str:
    """Return a label's text without differences of case, spacing or invisible characters."""
    text = _TERMINAL_ESCAPE.sub("", str(label))
    if not text.isascii():
        visible = (char for char in text if unicodedata.category(char) != "Cf")
        text = unicodedata.normalize("NFKC", "".join(visible))
    text = " ".join(text.casefold().split())
    if _ISO_DATE.fullmatch(text):
        with suppress(ValueError):
            instant = pd.Timestamp(text.upper())
            return str(instant.tz_convert("UTC") if instant.tz else instant)
    return text


def normalize_label(label: Label) -> str | Decimal:
    """Return `normalize_text` of a label, or its value if that text is a number."""
    if isinstance(label, float) and not label.is_integer():
        label = float(f"{label:.15g}")  # 0.1 + 0.2 is 0.3
    text = normalize_text(label)
    return Decimal(text) if _DECIMAL.fullmatch(text) else text


def is_categorical(column: pd.Series) -> bool:
    """Return whether `column` has declared categories."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def is_ordered(column: pd.Series) -> bool:
    """Return whether `column` has declared categories with an order."""
    return is_categorical(column) and column.cat.ordered


def is_missing_label(column: pd.Series) -> np.ndarray:
    """Return a mask of the labels that are null, empty text or infinite."""
    if column.dtype.kind == "f":
        return ~np.isfinite(column.to_numpy(dtype=float, na_value=np.nan))
    if column.dtype.kind in "iubmM":
        return column.isna().to_numpy()
    codes, unique_labels = factorize_labels(column)
    return np.array([*map(_is_empty_or_infinite, unique_labels), True])[codes]


def factorize_labels(column: pd.Series) -> tuple[np.ndarray, list[Label]]:
    """Return each row's code, -1 for a null, and the labels in order of first appearance."""
    try:
        codes, unique_labels = pd.factorize(column)
    except TypeError as error:
        raise TypeError(f"{column.name!r} must hold one value per row ({error}).") from error
    return codes, _convert_labels(unique_labels)


def find_unique(column: pd.Series) -> list[Label]:
    """Return the unique labels of `column`: in category order if declared, and otherwise sorted."""
    if pd.api.types.infer_dtype(column).startswith("timedelta"):
        column = column.astype("category")  # as text, 10 days would precede 2 days
    is_declared = is_categorical(column)
    unique_labels = (
        _convert_labels(column.cat.categories) if is_declared else factorize_labels(column)[1]
    )
    labels = [label for label in dict.fromkeys(unique_labels) if not _is_empty_or_infinite(label)]
    # One missing value turns a column of integers into floats.
    if all(isinstance(label, float) and label.is_integer() for label in labels):
        labels = [int(label) for label in labels]
    return labels if is_declared else sort_labels(labels)


def sort_labels(labels: Iterable[Label]) -> list[Label]:
    """Sort numbers as numbers, and then text alphabetically."""

    def get_sort_key(label: Label) -> tuple[bool, str | Decimal, str]:
        value = normalize_label(label)
        return isinstance(value, str), value, normalize_text(label)

    return sorted(labels, key=get_sort_key)


def validate_levels(levels: Any) -> list[Label]:
    """Return `levels` as Python scalars, and raise unless they are distinct and not missing."""
    if not pd.api.types.is_list_like(levels, allow_sets=False):
        raise TypeError(f"levels must be a list of labels in order, not {levels!r}.")
    column = pd.Series(list(levels), dtype=object)
    # Not `duplicated`: pandas compares text only up to a NUL.
    if is_missing_label(column).any() or len(set(column)) < len(column):
        formatted = format_values(map(to_scalar, column))
        raise ValueError(f"levels must be distinct and not missing, but are {formatted}.")
    return [to_scalar(level) for level in column]


def validate_spellings(
    labels: Iterable[Label], name: str, remedy: str, *, parse_numbers: bool = False
) -> None:
    """Raise ValueError if several `labels` are equal after normalisation.

    The texts "1.1" and "1.10" are different labels, unless `parse_numbers` is True.
    """
    conflicts = [
        group
        for group in _group_by_normalized(labels).values()
        if len(group) > 1
        and (parse_numbers or any(len(_select_matches(x, group)) > 1 for x in group))
    ]
    if conflicts:
        raise ValueError(
            f"{name!r} has labels that differ only in case, spacing or number format: "
            f"{'; '.join(map(format_values, conflicts[:3]))}. Use one spelling per level, or "
            f"{remedy}."
        )


def validate_identifier_precision(column: pd.Series) -> None:
    """Raise ValueError for float labels beyond float64 precision, as distinct ones may collide."""
    if column.dtype.kind != "f":
        return
    large = column[column.abs() >= 2**53].unique().tolist()
    if rounded := [value for value in large if float(f"{value:.15g}") != value]:
        raise ValueError(
            f"{column.name!r} holds floats above 2**53, such as {rounded[0]!r}, which lack the "
            "precision to distinguish labels. Read the column as text or as dtype 'Int64'."
        )


def find_codes(column: pd.Series, levels: Sequence[Label]) -> np.ndarray:
    """Return each label's index in `levels`, or else `UNKNOWN` or `AMBIGUOUS`."""
    indices = {level: index for index, level in enumerate(levels)}
    codes, unique_labels = factorize_labels(column)
    unmatched = [label for label in unique_labels if label not in indices]
    groups = _group_by_normalized(levels) if unmatched else {}
    fractions = [level for level in levels if _is_fraction(level)]
    matches = {}
    for label in unmatched:
        candidates = _select_matches(label, groups.get(normalize_label(label), []))
        if not candidates and _is_fraction(label):
            # Either side may have passed through float32.
            is_close = np.isclose(np.array(fractions), label, rtol=_FLOAT32_EPSILON, atol=0)
            candidates = [fractions[index] for index in np.flatnonzero(is_close)]
        if candidates:
            matches[label] = indices[candidates[0]] if len(candidates) == 1 else AMBIGUOUS
    indices |= matches
    return np.array([*(indices.get(label, UNKNOWN) for label in unique_labels), UNKNOWN])[codes]


def match_levels(column: pd.Series, levels: Sequence[Label], remedy: str) -> np.ndarray:
    """Return each label's index in `levels`, and raise ValueError unless its match is unique."""
    matched = find_codes(column, levels)
    if (is_unknown := matched < 0).any():
        raise ValueError(
            f"{column.name!r} has {format_values(factorize_labels(column[is_unknown])[1])} in "
            f"{format_rows(column.index[is_unknown])}, but its levels are {format_values(levels)}. "
            f"{remedy}"
        )
    return matched


def _convert_labels(unique_labels: pd.Index) -> list[Label]:
    # Iterating over an Index would widen float32 first.
    values = np.asarray(unique_labels)
    return [to_scalar(label) for label in (values if values.dtype.kind == "f" else unique_labels)]


def _select_matches(label: Label, group: list[Label]) -> list[Label]:
    """Return the labels in `group` that match `label`. Two strings are compared as text."""
    if not isinstance(label, str):
        return group
    text = normalize_text(label)
    return [other for other in group if not isinstance(other, str) or normalize_text(other) == text]


def _is_fraction(label: Label) -> bool:
    return isinstance(label, float) and not label.is_integer()


def _is_empty_or_infinite(label: Label) -> bool:
    return not normalize_text(label) if isinstance(label, str) else abs(label) == np.inf


def _group_by_normalized(labels: Iterable[Label]) -> dict[str | Decimal, list[Label]]:
    groups = defaultdict(list)
    for label in labels:
        groups[normalize_label(label)].append(label)
    return groups
