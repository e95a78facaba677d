"""Order the response's levels, and count each row's individuals by level."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ordmix.data import labels
from ordmix.data.covariates import HIGH_CARDINALITY_THRESHOLD
from ordmix.data.labels import Label
from ordmix.data.messages import format_rows, format_values
from ordmix.data.nonresponse import check_missing_markers
from ordmix.data.numeric import as_counts

MAX_LEVELS = 200
UNKNOWN_LABEL_REMEDY = "Correct the labels, set them to missing, or add them to levels=."


def read_response(
    response: pd.DataFrame,
    levels: Any,
    individual_count: float,
    ordered: bool = True,
    label_remedy: str = UNKNOWN_LABEL_REMEDY,
) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Convert a column of labels, or a column of counts per level, to counts and levels.

    The counts are floats of shape (obs, level), with NaN where the response is missing.
    """
    levels = None if levels is None else labels.validate_levels(levels)
    if response.shape[1] == 1:
        return _count_labels(response.iloc[:, 0], levels, individual_count, ordered, label_remedy)
    return _read_counts(response, levels)


def read_bounds(
    lower: pd.Series, upper: pd.Series, levels: Any, individual_count: float, ordered: bool
) -> tuple[pd.Series, pd.Series, list[Label]]:
    """Return the bounds of ranges, with the extreme levels for infinities, and the levels."""
    is_open_below = _find_infinite(lower, -1) & ~labels.is_missing_label(upper)
    is_open_above = _find_infinite(upper, 1)
    if (is_reversed := _find_infinite(upper, -1)).any():
        raise ValueError(
            f"{upper.name!r} is below the response in {format_rows(upper.index[is_reversed])}."
        )
    if levels is None:
        if not (ordered_bounds := [end for end in (lower, upper) if labels.is_ordered(end)]):
            bounds = [lower.astype(object)[~is_open_below], upper.astype(object)[~is_open_above]]
            ordered_bounds = [pd.concat(bounds).rename(lower.name)]
        levels = _infer_levels(ordered_bounds[0], 2 * individual_count, ordered)
    levels = labels.validate_levels(levels)
    _validate_level_count(levels)
    return (
        lower.astype(object).mask(is_open_below, levels[0]) if is_open_below.any() else lower,
        upper.astype(object).mask(is_open_above, levels[-1]) if is_open_above.any() else upper,
        levels,
    )


def read_ranges(
    upper: pd.DataFrame, counts: np.ndarray, levels: tuple[Label, ...], label_remedy: str
) -> np.ndarray | None:
    """Mark the levels from each row's response up to `upper`, where that is a higher level."""
    if upper.columns.empty:
        return None
    if (counts.sum(1) > 1).any():
        raise ValueError("upper= needs single responses, not rows of counts.")
    column, lowest = upper.iloc[:, 0], counts.argmax(1)
    has_upper, highest = ~labels.is_missing_label(column), lowest.copy()
    highest[has_upper] = labels.match_levels(column[has_upper], levels, label_remedy)
    if (is_reversed := highest < lowest).any():
        raise ValueError(
            f"{column.name!r} is below the response in {format_rows(column.index[is_reversed])}."
        )
    level_indices = np.arange(len(levels))
    ranges = (
        (lowest[:, None] <= level_indices)
        & (level_indices <= highest[:, None])
        & (highest > lowest)[:, None]
    )
    return ranges if ranges.any() else None


def _find_infinite(column: pd.Series, sign: int) -> np.ndarray:
    """Mark the infinities of one sign. In a column of text, they are text too."""
    codes, unique_labels = labels.factorize_labels(column)
    pattern = re.compile(r"\+?inf(inity)?" if sign > 0 else "-inf(inity)?")
    is_infinite = [bool(pattern.fullmatch(labels.normalize_text(label))) for label in unique_labels]
    return np.array([*is_infinite, False])[codes]


def _count_labels(
    column: pd.Series,
    levels: list[Label] | None,
    individual_count: float,
    ordered: bool,
    label_remedy: str,
) -> tuple[np.ndarray, tuple[Label, ...]]:
    is_present = ~labels.is_missing_label(column)
    if not is_present.any():
        raise ValueError(f"The response {column.name!r} is missing in every row.")
    if levels is None:
        levels = _infer_levels(column, individual_count, ordered)
    _validate_level_count(levels)
    codes = labels.match_levels(column[is_present], levels, label_remedy)
    counts = np.full((len(column), len(levels)), np.nan)
    counts[is_present] = np.eye(len(levels))[codes]
    return counts, tuple(levels)


def _read_counts(
    table: pd.DataFrame, levels: list[Label] | None
) -> tuple[np.ndarray, tuple[Label, ...]]:
    if levels is None:
        levels = [labels.to_scalar(name) for name in table.columns]
    _validate_level_count(levels)
    table = table.iloc[:, _order_count_columns(table.columns, levels)]
    counts = as_counts(table, "Counts")
    nonempty_indices = np.flatnonzero(np.nansum(counts, axis=1))
    # With fewer rows or individuals than this, the sums could agree by chance.
    is_informative = len(nonempty_indices) > 3 and counts[nonempty_indices[-1]].sum() >= 20
    if (
        is_informative
        and (np.nansum(counts[nonempty_indices[:-1]], axis=0) == counts[nonempty_indices[-1]]).all()
    ):
        raise ValueError(
            f"The counts in {format_rows(table.index[nonempty_indices[-1:]])} are the sums of all "
            "the others, so it looks like a row of totals. Drop it or, if it is real, reorder the "
            "rows."
        )
    return counts, tuple(levels)


def _order_count_columns(columns: pd.Index, levels: list[Label]) -> np.ndarray:
    """Return the index of each level's column: by name or, if no name conflicts, by position."""
    indices, names = np.arange(len(columns)), [labels.to_scalar(name) for name in columns]
    is_numbered = [str(name) for name in names] == [str(index) for index in indices]
    if len(names) == len(levels):
        if is_numbered and isinstance(columns, pd.RangeIndex):
            return indices
        targets = [_simplify_name(level) for level in levels]
        simple_names = [_simplify_name(name) for name in names]
        # A column's name is always text, so "1.0" must be allowed to match the level "1".
        attempts = [
            labels.find_codes(pd.Series(sources, dtype=object), destinations)
            for sources, destinations in [
                (names, levels),
                (simple_names, targets),
                ([_simplify_name(name) for name in _remove_common_affixes(names)], targets),
            ]
        ]
        for codes in attempts:
            if np.array_equal(np.sort(codes), indices):
                return codes.argsort()
        # The digits in y0, y1, y2 may be indices, and then do not identify numeric levels.
        has_words = any(isinstance(target, str) for target in targets)
        decisive = attempts if has_words else attempts[:2]
        consistency_masks = ((codes == labels.UNKNOWN) | (codes == indices) for codes in decisive)
        if is_numbered or all(map(np.all, consistency_masks)):
            return indices
    raise ValueError(
        f"levels has {format_values(levels)}, but the columns of counts are "
        f"{format_values(names)}. List those columns in order, or give each of them a new name."
    )


def _simplify_name(name: Label) -> Label:
    """Return a number as a float, and text without separators, so "very_low" is "Very low"."""
    value = labels.normalize_label(name)
    return re.sub(r"[\s_.]|(?<=\w)-(?=\w)", "", value) if isinstance(value, str) else float(value)


def _remove_common_affixes(names: list[Label]) -> list[str]:
    """Turn "n_low" and "nHigh" into "low" and "High"."""
    spaced = [re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)) for name in names]
    words = [re.findall(r"-?\d+(?:\.\d+)?|[^\W\d_]+|[-+]", name) for name in spaced]
    for end in (0, -1):
        while all(words) and len({parts[end] for parts in words}) == 1:
            for parts in words:
                parts.pop(end)
    return [" ".join(parts) for parts in words]


def _infer_levels(column: pd.Series, individual_count: float, ordered: bool) -> list[Label]:
    if (unique_count := column.nunique()) > MAX_LEVELS:
        raise ValueError(
            f"The response {column.name!r} has {unique_count:,} distinct values and may have "
            f"{MAX_LEVELS}, so it is probably continuous. Group it with pandas.cut."
        )
    name, unique_labels = str(column.name), labels.find_unique(column)
    if labels.is_ordered(column):
        return unique_labels
    remedy = "pass levels=[...] with the lowest level first"
    labels.validate_spellings(unique_labels, name, remedy, parse_numbers=True)
    words = [label for label in unique_labels if isinstance(label, str)]
    if words := [word for word in words if isinstance(labels.normalize_label(word), str)]:
        if not ordered:
            check_missing_markers(column, "list all the classes in levels=")
            return unique_labels
        if len(words) < len(unique_labels):
            raise ValueError(
                f"The response {name!r} has text among numbers: {format_values(words)}. Set it to "
                f"missing or, if it is a level, {remedy}."
            )
        raise ValueError(
            f"The response {name!r} is text and so has no order: {format_values(unique_labels)}. "
            f"Make it an ordered Categorical or a polars Enum, or {remedy}."
        )
    has_fractions = any(
        float(labels.normalize_label(x)) % 1 for x in unique_labels if not isinstance(x, bool)
    )
    if (
        has_fractions
        + (len(unique_labels) > HIGH_CARDINALITY_THRESHOLD)
        + (2 * len(unique_labels) > individual_count)
        >= 2
    ):
        raise ValueError(
            f"The response {name!r} looks continuous, with the values "
            f"{format_values(unique_labels)}. Group it with pandas.cut or, if each value is a "
            f"level, {remedy}."
        )
    return labels.sort_labels(unique_labels)


def _validate_level_count(levels: list[Label]) -> None:
    if not 2 <= len(levels) <= MAX_LEVELS:
        remedy = "Merge levels" if len(levels) > 2 else "List the unobserved ones too in levels="
        raise ValueError(
            f"The response needs at least two levels and at most {MAX_LEVELS}, but has "
            f"{format_values(levels) or 'none'}. {remedy}."
        )
