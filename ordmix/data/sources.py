"""Convert either input form, a formula or arrays, to one set of aligned tables."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ordmix.data.formula import Term, find_variables, parse_formula, sort_terms
from ordmix.data.messages import format_values, validate_columns
from ordmix.data.tables import align_indexes, as_columns, as_frame, as_vector, has_named_columns

_INTERCEPT_NAMES = {"intercept", "(intercept)", "const"}
_UNSTORABLE_CHARACTER = re.compile(r"[\x00\ud800-\udfff]")


class Source(NamedTuple):
    """Unvalidated values, in frames that share one index."""

    name: str
    response: pd.DataFrame
    covariates: pd.DataFrame
    weights: pd.DataFrame
    terms: tuple[Term, ...]
    upper: pd.DataFrame
    groups: pd.DataFrame
    array_columns: tuple[str, ...] | None = None


def read_source(
    formula: str | None = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    weights: Any = None,
    upper: Any = None,
    keeps_trailing_terms: bool = False,
) -> Source:
    """Read a formula with its data, or the arrays X and y. See `sort_terms` for the last option."""
    if isinstance(formula, str) and data is not None and X is None and y is None:
        return from_formula(formula, data, weights, upper, keeps_trailing_terms)
    if formula is None and data is None and X is not None and y is not None:
        return from_arrays(X, y, weights, upper)
    raise TypeError("Give either a formula as text and its data, or the keywords X= and y=.")


def from_formula(
    formula: str, data: Any, weights: Any, upper: Any, keeps_trailing_terms: bool
) -> Source:
    """Select the columns of `data` that `formula` uses."""
    frame = as_frame(data, "data")
    reserved = [name for name in (weights, upper) if isinstance(name, str)]
    response, terms, groups = parse_formula(formula, frame.columns.tolist(), reserved)
    terms = sort_terms(terms, keeps_trailing_terms)
    covariate_names = [
        name for term in terms for part in term for name in find_variables(part, frame.columns)
    ]
    _validate_no_leakage(name for name in response if name in covariate_names + groups)
    _validate_headers(name for name in covariate_names if name not in formula)
    (frame,), weights, upper = _align_arguments({"data": frame}, {"data": data}, weights, upper)
    covariates = frame[list(dict.fromkeys(covariate_names))]
    return Source(
        " + ".join(response), frame[response], covariates, weights, terms, upper, frame[groups]
    )


def from_arrays(X: Any, y: Any, weights: Any, upper: Any) -> Source:
    """Name the columns of X and y, and make each column of X a term."""
    if has_named_columns(X):
        frame = as_frame(X, "X")
    else:
        frame = as_columns(X, "X")
        frame.columns = _get_vector_names(X) or [f"x{index}" for index in range(frame.shape[1])]
    response = as_frame(y, "y") if has_named_columns(y) else as_columns(y, "y")
    if response.shape[1] == 1 and not has_named_columns(y):
        response.columns = _get_vector_names(y) or ["y"]

    reserved = [name for name in (weights, upper) if isinstance(name, str)]
    tables = {"X": frame, "y": response}
    (frame, response), weights, upper = _align_arguments(tables, {"X": X, "y": y}, weights, upper)
    shared = response.columns.intersection(frame.columns)
    _validate_no_leakage(name for name in shared if frame[name].tolist() == response[name].tolist())
    names = [name for name in frame.columns.tolist() if name not in reserved]
    _validate_headers(names)
    intercept = _find_intercept_column(frame, names)
    covariate_names = [name for name in names if name != intercept]
    name = response.columns[0] if response.shape[1] == 1 else "y"
    return Source(
        name,
        response,
        frame[covariate_names],
        weights,
        tuple(zip(covariate_names)),
        upper,
        frame[[]],
        tuple(names),
    )


def validate_storable_text(source: Source, levels: Any) -> None:
    """Raise ValueError for a NUL or a lone surrogate in any text, which netCDF cannot store."""
    tables = [source.response, source.covariates, source.upper, source.groups]
    index = source.covariates.index
    _validate_characters("A column name", [name for table in tables for name in table.columns])
    _validate_characters("The index", index.names)
    _validate_characters("levels", levels if pd.api.types.is_list_like(levels) else [])
    for level in range(index.nlevels):
        if (values := index.get_level_values(level)).dtype.kind in "OU":
            _validate_characters("The index", values.tolist())
    for table in tables:
        for name, dtype in zip(table.columns.tolist(), table.dtypes.tolist(), strict=True):
            if dtype.kind in "OU":
                is_categorical = isinstance(dtype, pd.CategoricalDtype)
                values = dtype.categories if is_categorical else table[name]
                _validate_characters(repr(name), values.tolist())


def _validate_characters(location: str, values: Iterable[Any]) -> None:
    texts = [value for value in values if isinstance(value, str)]
    if _UNSTORABLE_CHARACTER.search("".join(texts)):
        raise ValueError(
            f"{location} has a NUL or a lone surrogate, which a saved fit cannot hold: "
            f"{format_values(dict.fromkeys(filter(_UNSTORABLE_CHARACTER.search, texts)))}. Remove "
            "the character, or read the file with the right encoding=."
        )


def _align_arguments(
    tables: dict[str, pd.DataFrame], originals: dict[str, Any], weights: Any, upper: Any
) -> tuple[list[pd.DataFrame], pd.DataFrame, pd.DataFrame]:
    """Align `tables`, `weights` and `upper` on one index. Names refer to the first table."""
    first, provided = next(iter(tables.values())), {}
    for argument, value in {"weights": weights, "upper": upper}.items():
        if isinstance(value, str):
            validate_columns([value], first.columns.tolist())
            provided[argument] = first[[value]]
        elif value is not None:
            provided[argument] = as_vector(value, argument).set_axis([argument], axis=1)
    index = align_indexes(tables | provided, originals | {"weights": weights, "upper": upper})
    if index.empty:
        raise ValueError("The data has no rows. Check how it was read or filtered.")
    columns = {
        "weights": pd.DataFrame({"weights": np.ones(len(index))}),
        "upper": first[[]],
    } | provided
    weights, upper = (column.set_axis(index) for column in columns.values())
    return [table.set_axis(index) for table in tables.values()], weights, upper


def _get_vector_names(vector: Any) -> list[str]:
    name = getattr(vector, "name", None)
    return [name] if isinstance(name, str) and name else []


def _find_intercept_column(frame: pd.DataFrame, names: list[str]) -> str | None:
    """Return a column of ones that is first, last or named as an intercept, or else None."""
    named = [name for name in names if name.casefold() in _INTERCEPT_NAMES]
    candidates = named + names[:1] + names[-1:]
    return next((name for name in candidates if frame[name].isin([1]).all()), None)


def _validate_no_leakage(names: Iterable[str]) -> None:
    if leaked := list(names):
        raise ValueError(
            f"The response {format_values(leaked)} is also a covariate. Remove it from the "
            "covariates."
        )


def _validate_headers(names: Iterable[str]) -> None:
    if unnamed := [name for name in names if re.fullmatch(r"Unnamed: \d+", name)]:
        raise ValueError(
            f"The column {format_values(unnamed)} had no header in its file, so it is probably row "
            "numbers or an extra separator. Drop or rename it, or read the file with index_col=0."
        )
