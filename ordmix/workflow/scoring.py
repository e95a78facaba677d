"""Scores of predicted probabilities. Lower is better for each."""

from typing import Any

import numpy as np
import pandas as pd

from ordmix.data import labels
from ordmix.data.messages import format_rows, format_values
from ordmix.data.numeric import as_counts, compute_total_error
from ordmix.data.response import read_response
from ordmix.data.tables import align_indexes, as_columns, as_frame, as_vector, has_named_columns

SCORES = ["log_score", "rps", "mae"]


def scores(probabilities: pd.DataFrame, y: Any, weights: Any = None) -> pd.DataFrame:
    """Score the result of `Fit.predict_proba` against labels, or against a table of counts.

    `weights` gives the number of independent copies of each row. The levels' order is that of `y`
    if it is an ordered Categorical, and otherwise that of the fit, of numbers or of the columns.

    Returns
    -------
    DataFrame
        The ``mean`` over individuals, and its standard error ``se`` with rows as the units, of
        ``log_score``, minus the log-probability of the outcome; ``rps``, the ranked probability
        score, which sums the squared errors of the cumulative probabilities; and ``mae``, the
        distance in levels from the predictive median. The last two cover only the individuals at
        ordered levels, with the probabilities given such a level, and are NaN if there are none.
    """
    if not isinstance(probabilities, pd.DataFrame):
        raise TypeError(
            "probabilities must be a DataFrame with a column for each level, not "
            f"{type(probabilities).__name__}. Use pandas.DataFrame(probabilities, columns=levels)."
        )
    if isinstance(y, pd.DataFrame):
        response = y
    else:
        response = as_frame(y, "y") if has_named_columns(y) else as_columns(y, "y")
    copies = as_vector(np.ones(len(response)) if weights is None else weights, "weights")
    tables = {"probabilities": probabilities, "y": response, "weights": copies}
    index = align_indexes(tables, {"probabilities": probabilities, "y": y, "weights": weights})
    frequencies = as_counts(copies.set_axis(index), "Weights")[:, 0]
    counts, _ = read_response(response.set_axis(index), probabilities.columns, len(index))
    if (is_missing := np.isnan(counts.sum(1) + frequencies)).any():
        raise ValueError(f"y or its weight is missing in {format_rows(index[is_missing])}.")
    order = _find_level_order(probabilities, response)
    return compute_scores(probabilities.to_numpy(float), counts, order, frequencies)


def compute_scores(
    probabilities: np.ndarray,
    counts: np.ndarray,
    order: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray | None = None,
) -> pd.DataFrame:
    """Average the scores over individuals.

    `order` has the column indices of the ordered levels, lowest first. Rows with the same code in
    `units` are dependent, and count as one unit in the standard errors.
    """
    floored = np.maximum(probabilities, np.finfo(float).tiny)
    ordered_counts, cumulative = counts[:, order], floored[:, order].cumsum(1)
    if len(order) < counts.shape[1]:
        cumulative = cumulative / cumulative[:, -1:]
    at_or_below, size = ordered_counts.cumsum(1), ordered_counts.sum(1, keepdims=True)
    ranked = at_or_below * (1 - cumulative) ** 2 + (size - at_or_below) * cumulative**2
    distances = abs(np.arange(len(order)) - (cumulative < 0.5).sum(1, keepdims=True))
    terms = (-counts * np.log(floored), ranked, ordered_counts * distances)
    totals = np.column_stack([term.sum(1) for term in terms])
    sizes = np.column_stack([counts.sum(1), size, size])
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = weights @ totals / (weights @ sizes)
        residuals = totals - sizes * mean
        if units is None:
            errors = np.sqrt(weights @ residuals**2)
        else:
            codes = pd.factorize(units)[0]
            sums = (np.bincount(codes, weights * column) for column in residuals.T)
            errors = np.array([compute_total_error(values) for values in sums])
        return pd.DataFrame({"mean": mean, "se": errors / (weights @ sizes)}, SCORES)


def _find_level_order(probabilities: pd.DataFrame, response: pd.DataFrame) -> np.ndarray:
    """Return the indices of the columns that are ordered levels, lowest first."""
    columns = labels.validate_levels(probabilities.columns)

    def find_indices(levels: Any) -> np.ndarray:
        indices = labels.find_codes(pd.Series(list(levels), dtype=object), columns)
        return pd.unique(indices[indices >= 0])

    fitted_levels = probabilities.attrs.get("ordered_levels")
    fitted_order = find_indices(fitted_levels or [])
    # Columns that were renamed no longer match the fit's levels.
    has_fitted_order = fitted_levels is not None and len(fitted_order) == len(fitted_levels)
    if has_fitted_order and 0 < len(fitted_order) < len(columns):
        return fitted_order
    first_column = response.iloc[:, 0]
    is_declared = response.shape[1] == 1 and labels.is_ordered(first_column)
    declared_order = find_indices(first_column.cat.categories if is_declared else [])
    if len(declared_order) == len(columns):
        return declared_order
    if has_fitted_order:
        return fitted_order
    if not any(isinstance(labels.normalize_label(column), str) for column in columns):
        return find_indices(labels.sort_labels(columns))
    if response.shape[1] > 1 and _is_alphabetical(columns):
        table_order = find_indices(response.columns)
        return table_order if len(table_order) == len(columns) else np.arange(len(columns))
    if _is_alphabetical(columns) or (np.diff(declared_order) < 0).any():
        raise ValueError(
            f"The order of the levels {format_values(columns)} is ambiguous, as the columns may "
            "have been sorted. Give y as an ordered Categorical with all of them, lowest first."
        )
    return np.arange(len(columns))


def _is_alphabetical(columns: list[labels.Label]) -> bool:
    """Return whether three or more labels are sorted. Single letters count as ordered grades."""
    names = list(map(str, columns))
    is_sorted = names in (sorted(names), sorted(names, key=str.casefold))
    return is_sorted and len(names) > 2 and max(map(len, names)) > 1
