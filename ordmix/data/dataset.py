"""Select the rows to fit, and assemble the validated data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, Literal

import numpy as np
import pandas as pd

from ordmix.data.covariates import describe_missing_values, read_covariates
from ordmix.data.design import Design, learn_design
from ordmix.data.extrapolation import FittedRange
from ordmix.data.factors import VariableRoles, select_numeric
from ordmix.data.groups import GroupRule, encode_groups, learn_groups
from ordmix.data.labels import Label, find_codes, is_missing_label, is_ordered
from ordmix.data.messages import format_rows, format_values, warn
from ordmix.data.nonresponse import select_answers
from ordmix.data.numeric import as_weights, find_time_types, validate_time_types
from ordmix.data.response import UNKNOWN_LABEL_REMEDY, read_bounds, read_ranges, read_response
from ordmix.data.rows import WeightedRows, repeat_row_indices
from ordmix.data.sources import Source, read_source, validate_storable_text
from ordmix.data.tables import as_frame
from ordmix.validation import validate_choice


@dataclass(frozen=True, eq=False)
class Dataset:
    """Validated data, in the form that the models take.

    Attributes
    ----------
    X
        Floats of shape (obs, feature). Column 0 is the one intercept. After the design's columns
        comes a column of codes for each of `groups`.
    counts
        Integers of shape (obs, level), lowest level first. A single response is one-hot.
    weights
        Positive integers of shape (obs,): the number of independent copies of each row.
    levels
        The user's labels, lowest first.
    response
        The name of the response.
    index
        The user's labels of the rows kept.
    covariates
        The raw variables that the design uses, for the rows kept. Numbers are floats, dates and
        durations are floats in days unless they are only in C(), and the rest are Categoricals.
    design
        Encodes new rows in the same way.
    ranges
        Booleans of shape (obs, level) that mark the possible levels of responses known only to lie
        in a range, whose `counts` hold the lowest. None if there are no such rows.
    groups
        The labels of each factor with random intercepts.
    group_rule
        How `encode` treats those factors.
    ordered_groups
        The names of those factors whose labels are in a declared order.
    rounded_ranges
        Where the rows are omitted, each numeric variable's `round_range`: (3, variable).
    """

    X: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    levels: tuple[Label, ...]
    response: str
    index: pd.Index
    covariates: pd.DataFrame
    design: Design
    ranges: np.ndarray | None = None
    groups: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)
    group_rule: GroupRule = "known"
    ordered_groups: tuple[str, ...] = ()
    rounded_ranges: np.ndarray | None = None

    @property
    def single(self) -> bool:
        """Whether every row is one individual's response."""
        return bool((self.counts.sum(1) == 1).all())

    @property
    def individual_counts(self) -> np.ndarray:
        """The number of individuals that each row represents."""
        return self.weights * self.counts.sum(1)

    @property
    def outcomes(self) -> np.ndarray:
        """The counts, with a 1 at every possible level of a range."""
        return self.counts if self.ranges is None else self.counts | self.ranges

    @property
    def rows(self) -> WeightedRows:
        """The arguments of a model's program."""
        return WeightedRows(self.X, self.counts, self.weights, self.ranges)

    def encode(
        self, new: Any = None, rule: GroupRule | None = None, *, validate: bool = True
    ) -> tuple[np.ndarray, pd.Index]:
        """Return the X and the labels of new rows, or with None of the rows that were fitted.

        Pass ``validate=False`` for rows derived from `covariates`, as in a grid or a search. Dates
        may then be days, and values far outside the fitted range give no warning.
        """
        rule = rule or self.group_rule
        if new is None:
            X, index, table = self.X[:, : len(self.design.columns)], self.index, self.covariates
            if rule != "population":
                return self.X, index
        else:
            covariates = self.design.read_variables(new, check_types=validate)
            X, index = self.design.encode_variables(covariates), covariates.index
            if validate:
                self._fitted_range.warn_outside(covariates)
            table = as_frame(new, "The new data") if self.groups else None
        return (
            np.hstack([X, encode_groups(table, self.groups, rule)]) if self.groups else X
        ), index

    def validate_values(self, name: str, values: Any) -> None:
        """Validate `values` of the variable `name`, as `encode` validates new rows."""
        design, frame = self.design, pd.DataFrame({name: values})
        if name in design.numeric and design.time_types is not None:
            validate_time_types(frame, design.time_types)
        covariates = read_covariates(frame, design.numeric)
        known_levels = design.factors.get(name)
        is_invalid = covariates[name].isna().to_numpy()
        if known_levels is not None:
            is_invalid = is_invalid | (find_codes(covariates[name], known_levels) < 0)
        if is_invalid.any():
            suffix = f": its levels are {format_values(known_levels)}" if known_levels else ""
            raise ValueError(
                f"{name!r} cannot be {format_values(frame[name][is_invalid])}{suffix}."
            )
        self._fitted_range.warn_outside(covariates)

    @cached_property
    def _fitted_range(self) -> FittedRange:
        names, ranges = list(self.design.numeric), self.rounded_ranges
        fitted = self.covariates[names] if ranges is None else pd.DataFrame(ranges, columns=names)
        return FittedRange(fitted, self.design.time_types or {})

    def expand_weights(self) -> "Dataset":
        """Return the dataset with a row of weight 1 for each copy of each row."""
        indices = repeat_row_indices(self.weights)
        return self.take(indices, np.ones(len(indices), int))

    def take(self, rows: np.ndarray, weights: np.ndarray) -> "Dataset":
        """Return the rows at the indices `rows` with new `weights`, under the same design."""
        covariates = self.covariates.iloc[rows]
        arrays = self.rows.take(rows, weights)._asdict()
        return replace(self, index=covariates.index, covariates=covariates, **arrays)


def prepare(
    formula: str | None = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    levels: Any = None,
    weights: Any = None,
    upper: Any = None,
    missing: Literal["raise", "drop"] = "raise",
    standardize: bool = True,
    ordered: bool = True,
) -> Dataset:
    """Validate and encode a formula with its data, or the arrays X and y.

    Parameters
    ----------
    formula
        Such as ``"rating ~ bs(ebit, df=4) + sector"`` or, for rows of counts with the lowest
        level first, ``"dead + malformed + normal ~ dose"``. It can see only the columns of `data`.
    data
        A pandas or polars frame, or a dict of columns.
    X
        Covariates, as an array, list or frame. The intercept is added.
    y
        A vector of labels, or counts of shape (obs, level).
    levels
        The response's labels, lowest first. Required for text without a declared order.
    weights
        Frequency weights: a column's name, or a vector of integers. A row represents that
        many independent copies of itself, so a row of weight 0 is dropped.
    upper
        A column's name, or a vector: the highest level that each response may have. The response
        is then the lowest. Where it is missing, the response is exact; infinity is the top level.
    missing
        Whether rows with a missing or infinite value raise an error or are dropped with a warning.
    standardize
        Whether to centre the columns and scale the numeric ones to sd 1.
    ordered
        Whether the levels' order matters. If not, text needs no `levels`, and is sorted.

    Returns
    -------
    Dataset

    Warns
    -----
    DataWarning
        For dropped rows, levels without observations and constant columns.

    Examples
    --------
    >>> dataset = prepare("y ~ x", {"y": [1, 3, 2], "x": [10, 20, 30]})
    >>> dataset.levels, dataset.X[:, 1].tolist()
    ((1, 2, 3), [-1.0, 0.0, 1.0])
    """
    source = read_source(formula, data, X=X, y=y, weights=weights, upper=upper)
    return build_dataset(source, levels, missing, standardize, ordered)


def build_dataset(
    source: Source,
    levels: Any,
    missing: str,
    standardize: bool,
    ordered: bool,
    label_remedy: str = UNKNOWN_LABEL_REMEDY,
) -> Dataset:
    """Implement `prepare`. `label_remedy` ends the error for a label outside `levels`."""
    validate_choice("missing", missing, ("raise", "drop"))
    validate_storable_text(source, levels)

    weights = as_weights(source.weights)
    infers_order = levels is None and ordered
    if not source.upper.columns.empty and source.response.shape[1] == 1:
        bounds = source.response.iloc[:, 0], source.upper.iloc[:, 0]
        lowest, highest, levels = read_bounds(*bounds, levels, np.nansum(weights), ordered)
        source = source._replace(response=lowest.to_frame(), upper=highest.to_frame())
    counts, levels = read_response(
        source.response, levels, np.nansum(weights), ordered, label_remedy
    )
    roles = VariableRoles.from_terms(source.terms, source.covariates.columns.tolist())
    numeric = select_numeric(source.covariates, roles)
    covariates = read_covariates(source.covariates, numeric, roles.operands)

    is_kept = _select_rows(source, counts, covariates, weights, missing)
    counts, weights = counts[is_kept].astype(np.int64), weights[is_kept].astype(np.int64)
    design, X, covariates = learn_design(
        source.terms,
        covariates.loc[is_kept],
        numeric,
        weights,
        counts.sum(1),
        standardize,
        source.array_columns,
    )
    design = replace(design, time_types=find_time_types(source.covariates[numeric]))
    groups = learn_groups(source.groups.loc[is_kept])
    X = np.hstack([X, encode_groups(source.groups.loc[is_kept], groups, "known")]) if groups else X
    ranges = read_ranges(source.upper.loc[is_kept], counts, levels, label_remedy)
    if infers_order:
        totals = weights.astype(float) @ (counts if ranges is None else counts | ranges)
        is_answer = select_answers(source.name, levels, totals)
        counts, levels = counts.compress(is_answer, axis=1), tuple(compress(levels, is_answer))
        ranges = None if ranges is None else ranges.compress(is_answer, axis=1)
    dataset = Dataset(
        X,
        counts,
        weights,
        levels,
        source.name,
        covariates.index,
        covariates,
        design,
        ranges,
        groups,
        ordered_groups=tuple(name for name in groups if is_ordered(source.groups[name])),
    )
    is_observed = dataset.outcomes.any(axis=0)
    if unobserved := [
        level for level, has_rows in zip(levels, is_observed, strict=True) if not has_rows
    ]:
        warn(
            f"The response {source.name!r} has no observations at level "
            f"{format_values(unobserved)}. The level is kept, and its probability will be small."
        )
    return dataset


def _select_rows(
    source: Source, counts: np.ndarray, covariates: pd.DataFrame, weights: np.ndarray, missing: str
) -> np.ndarray:
    """Return a mask of the complete rows with individuals, and warn or raise for the others."""
    index, totals = covariates.index, counts.sum(axis=1)
    has_individuals = (weights != 0) & (totals != 0)
    is_missing = np.column_stack(
        [
            np.isnan(totals),
            covariates.isna().to_numpy(bool),
            np.isnan(weights),
            *(is_missing_label(column) for _, column in source.groups.items()),
        ]
    )
    is_missing &= has_individuals[:, None]
    is_kept = has_individuals & ~is_missing.any(axis=1)
    if is_missing.any():
        names = [source.name, *covariates.columns, *source.weights.columns, *source.groups.columns]
        description = describe_missing_values(pd.DataFrame(is_missing, index, names))
        if not is_kept.any():
            raise ValueError(f"{description} leave no rows. Impute or remove those columns.")
        if missing == "raise":
            raise ValueError(
                f"{description}. Impute them, or pass missing='drop' to drop those rows."
            )
        warn(
            f"Dropped {(has_individuals & ~is_kept).sum():,} of {len(index):,} rows. {description}."
        )
    if not is_kept.any():
        raise ValueError("Every row has a weight or total count of 0, which leaves no rows to fit.")
    if (is_empty := (totals == 0) & (weights != 0)).any():
        warn(f"Dropped {format_rows(index[is_empty])}, where every count is zero.")
    return is_kept
