"""Read a frame's variables as numbers or as factors."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ordmix.data import labels
from ordmix.data.labels import Label
from ordmix.data.messages import format_rows, format_values, warn
from ordmix.data.numeric import as_numbers, build_text_error, widen_floats
from ordmix.data.quoting import quote_name

MAX_FACTOR_LEVELS = 1_000
HIGH_CARDINALITY_THRESHOLD = 20

_SIGNS = r"[-+−–<>≤≥~(='\"$€£¥\s]*"
_NUMBER = rf"{_SIGNS}[.,]?\d[\d.,'’_\s]*(e[-+]?\d+)?[-%)\"$€£¥\s]*"
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
    r"|oct(ober)?|nov(ember)?|dec(ember)?)"
)
_DAY, _WORD, _SEPARATOR = r"\d\d?(st|nd|rd|th)?", r"[^\W\d_]{3,}", r"(\W{0,3}| of | de )"
_DATE_PATTERNS = (
    r"\d{1,4}(?P<mark>[-/.]) ?(\d\d?|[a-z]{3})(?P=mark) ?\d{1,4}",  # 2024-05-01, 1-May-24
    rf"{_DAY}{_SEPARATOR}{_WORD}{_SEPARATOR}(19|20)\d\d",  # 1 May 2024, in any language
    rf"({_DAY}|\d{{4}}){_SEPARATOR}{_MONTH}({_SEPARATOR}\d{{1,4}})?",  # 1 May, 2024 May 1
    rf"{_MONTH}{_SEPARATOR}({_DAY}|\d{{4}})({_SEPARATOR}\d{{4}})?",  # May 1, 2024; May-24
    r"\d\d?[-/](19|20)\d\d",  # 05/2024
    r"\d{4} ?[年년] ?\d\d? ?[月월]( ?\d\d? ?[日일])?",
)
_WEEKDAY, _TIME = r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+", r"[\s,t:].*"
_DATE = rf"\s*({_WEEKDAY})?({'|'.join(_DATE_PATTERNS)})({_TIME})?"
_NUMBER_OR_DATE = re.compile(f"{_DATE}|{_NUMBER}|-?inf|nan", re.IGNORECASE)
_MISSING_VALUE_WORDS = {
    "na",
    "nan",
    "nd",
    "nil",
    "null",
    "none",
    "missing",
    "unknown",
    "inf",
    "infinity",
}
_QUANTITY = re.compile(rf"{_SIGNS}[.,]?\d.*")


def read_covariates(
    frame: pd.DataFrame, numeric: Collection[str], operands: Collection[str] = ()
) -> pd.DataFrame:
    """Copy `frame`, with floats in the `numeric` columns and a null for every missing value.

    Code may compare `operands` with constants, so there a float32 0.1 is read as exactly 0.1.
    """
    frame = frame.copy(deep=False)
    for name in operands:
        if frame[name].dtype.kind == "f" and frame[name].dtype != np.float64:
            frame[name] = widen_floats(frame[name].to_numpy(na_value=np.nan))
    is_numeric = frame.columns.isin(numeric)
    numbers = frame.loc[:, is_numeric]
    block = pd.DataFrame(as_numbers(numbers), frame.index, numbers.columns, copy=False)
    if is_numeric.all():
        return block
    non_numeric = {
        name: frame[name].mask(labels.is_missing_label(frame[name])).array
        for name in frame.columns[~is_numeric]
    }
    return pd.concat([block, pd.DataFrame(non_numeric, frame.index)], axis=1)[frame.columns]


def describe_missing_values(is_missing: pd.DataFrame) -> str:
    """Return a phrase that names the columns and rows where the frame `is_missing` is True."""
    mask = is_missing.to_numpy(dtype=bool)
    return (
        f"Missing or infinite values of {format_values(is_missing.columns[mask.any(axis=0)])} in "
        f"{format_rows(is_missing.index[mask.any(axis=1)])}"
    )


def validate_factor_labels(column: pd.Series, individual_count: float) -> None:
    """Raise ValueError if the text in `column` is probably numbers, dates or identifiers."""
    # A sample of the labels is sufficient, and bounds the time spent on a long column.
    unique_labels = labels.find_unique(column.drop_duplicates().head(MAX_FACTOR_LEVELS))
    is_high_cardinality = len(unique_labels) > HIGH_CARDINALITY_THRESHOLD
    text = [label for label in unique_labels if isinstance(label, str)]
    if not text or (labels.is_categorical(column) and not is_high_cardinality):
        return
    remedy = f" If these are categories, write C({quote_name(str(column.name))}) in a formula."
    # A few doses such as "10 mg" are a valid factor, but dozens of them are measurements.
    patterns = [_NUMBER_OR_DATE, _QUANTITY] if is_high_cardinality else [_NUMBER_OR_DATE]
    numbers = [
        label
        for label in unique_labels
        if any(pattern.fullmatch(str(label)) for pattern in patterns)
    ]
    if 2 * len(numbers) > len(unique_labels) or column.isin(numbers).mean() > 0.5:
        if is_high_cardinality or not _is_open_ended_scale(column):
            raise build_text_error(column, remedy)
        warn(
            f"{column.name!r} mixes numbers and words, and is read as a factor: "
            f"{format_values(unique_labels)}.{remedy}"
        )
    if is_high_cardinality and 2 * column.nunique() > individual_count:
        raise ValueError(
            f"{column.name!r} looks like an identifier or free text, as most rows have a unique "
            f"label, such as {unique_labels[0]!r}. Remove it from the covariates.{remedy}"
        )


def _is_open_ended_scale(column: pd.Series) -> bool:
    """Return True for a scale such as 1, 2, 3, "more", and False for typos and missing markers."""
    label_counts = column.astype(str).str.strip().str.casefold().value_counts()
    words = label_counts[~label_counts.index.str.isdigit()]
    is_word = words.index.str.fullmatch(r"\d*[^\W\d][\w ]+|\d+\+") & ~words.index.isin(
        _MISSING_VALUE_WORDS
    )
    return (
        0 < len(words) < len(label_counts)
        and is_word.all()
        and words.min() > max(1, len(column) / 20)
    )


def find_factor_levels(column: pd.Series, declared_levels: Any = None) -> tuple[Label, ...]:
    """Return the levels that occur in `column`, the reference level first."""
    name = str(column.name)
    if pd.api.types.infer_dtype(column) == "boolean" and declared_levels is None:
        return (False, True)
    if (level_count := column.nunique()) > MAX_FACTOR_LEVELS:
        raise ValueError(
            f"{name!r} has {level_count:,} levels, and a factor may have {MAX_FACTOR_LEVELS:,}. "
            "Merge levels, or remove the variable."
        )
    levels = (
        labels.find_unique(column)
        if declared_levels is None
        else labels.validate_levels(declared_levels)
    )
    observed_codes = np.unique(
        labels.match_levels(column, levels, "Correct the labels, or add them to levels.")
    )
    return tuple(levels[code] for code in observed_codes)


def as_factor(column: pd.Series, levels: Sequence[Label]) -> pd.Categorical:
    """Encode `column` by `levels`, and raise ValueError for any other label."""
    remedy = "The fitted data has no other level: correct the labels, or drop those rows."
    return pd.Categorical.from_codes(labels.match_levels(column, levels, remedy), list(levels))


def apply_levels(
    covariates: pd.DataFrame, factors: Mapping[str, Sequence[Label]], numeric: Collection[str]
) -> pd.DataFrame:
    """Convert `factors` to Categoricals. Numbers in C() are validated, but stay numbers."""
    coded = covariates.copy(deep=False)
    for name, levels in factors.items():
        factor = as_factor(covariates[name], levels)
        if name not in numeric:
            coded[name] = factor.as_ordered() if labels.is_ordered(covariates[name]) else factor
    return coded
