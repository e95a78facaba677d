"""The warning class, and the phrases that errors and warnings share."""

import difflib
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

_MAX_FORMATTED_VALUES = 5
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class DataWarning(UserWarning):
    """A property of the data that does not prevent a fit, but may affect its results."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that is attributed to the first caller outside this package."""
    warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def format_values(values: Iterable[Any]) -> str:
    """Return the reprs of the first 5 `values`, and their total count if there are more."""
    items = values.tolist() if hasattr(values, "tolist") else list(values)
    formatted = ", ".join(repr(item)[:100] for item in items[:_MAX_FORMATTED_VALUES])
    return (
        formatted
        if len(items) <= _MAX_FORMATTED_VALUES
        else f"{formatted}, ... ({len(items):,} in all)"
    )


def format_rows(labels: pd.Index) -> str:
    """Return a phrase such as "rows 'a', 'b'" for the index `labels`."""
    return f"{'row' if len(labels) == 1 else 'rows'} {format_values(labels)}"


def validate_columns(names: Iterable[str], columns: Collection[str]) -> None:
    """Raise ValueError for `names` that are not in `columns`, with the closest match as a hint."""
    known = set(columns)
    unknown = [name for name in dict.fromkeys(names) if name not in known]
    if not unknown:
        return
    folded = {column.strip().casefold(): column for column in columns}
    close_matches = difflib.get_close_matches(unknown[0].casefold(), folded, n=1, cutoff=0.7)
    if len(known) == 1 and any(separator in name for name in known for separator in ";,|\t "):
        remedy = "A single column suggests a file read with the wrong separator or header row."
    elif any(column.startswith("Unnamed: ") for column in known) and not close_matches:
        remedy = "Unnamed columns suggest a file read with the wrong header row."
    elif close_matches:
        remedy = f"Did you mean {folded[close_matches[0]]!r}?"
    else:
        remedy = "Add it to the data, or correct the name."
    raise ValueError(
        f"The data has no column {format_values(unknown)}; its columns are "
        f"{format_values(columns) or 'none'}. " + remedy
    )
