"""The map from raw variables to a standardised design matrix, learned once and then reused."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ordmix.data.covariates import apply_levels, describe_missing_values, read_covariates
from ordmix.data.expansion import Expansion
from ordmix.data.factors import VariableRoles, learn_factors
from ordmix.data.formula import Term
from ordmix.data.labels import Label
from ordmix.data.messages import format_values, validate_columns, warn
from ordmix.data.numeric import restore_dates, validate_time_types
from ordmix.data.scaling import find_spline_leverage, learn_scaling, warn_leverage
from ordmix.data.tables import as_columns, as_frame, has_named_columns


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The state that encodes new rows as the training rows were encoded.

    Attributes
    ----------
    columns
        Names of the design's columns, "Intercept" first.
    terms
        The formula term of each column. The columns of a factor or a spline share one.
    center, scale
        Arrays of shape (feature,), with X = (raw design − center) / scale. Inside products and
        powers, the raw design measures numbers from `expansion.origins`, and it codes factors by
        `expansion.codings`.
    constant
        Marks the columns that did not vary in training. They are zero for new rows too.
    variables
        The raw variables that the design reads.
    numeric
        The variables that are read as numbers.
    factors
        The levels of each variable that is treated as categorical, the reference level first.
    array_columns
        The variable in each column of an unnamed array, or None for a design made by a formula.
    expansion
        The terms, with their knots, levels and origins.
    time_types
        The type of each numeric variable that held dates or durations. None, in a fit that was
        saved without it, leaves the types of new rows unchecked.
    """

    columns: tuple[str, ...]
    terms: tuple[str, ...]
    center: np.ndarray
    scale: np.ndarray
    constant: np.ndarray
    variables: tuple[str, ...]
    numeric: tuple[str, ...]
    factors: Mapping[str, tuple[Label, ...]]
    array_columns: tuple[str, ...] | None
    expansion: Expansion
    time_types: Mapping[str, str] | None = None

    def __repr__(self) -> str:
        return f"Design({format_values(self.columns)})"

    def encode(self, new: Any) -> tuple[np.ndarray, pd.Index]:
        """Build the design matrix of new rows. No row's values depend on the other rows.

        Parameters
        ----------
        new
            A pandas or polars frame, a dict of columns, or a dict of scalars for one row. Other
            columns are ignored. A design made from arrays also takes an array.

        Returns
        -------
        X
            Floats of shape (obs, feature).
        index
            The labels of the new rows.
        """
        covariates = self.read_variables(new)
        return self.encode_variables(covariates), covariates.index

    def read_variables(self, new: Any, check_types: bool = True) -> pd.DataFrame:
        """Select the variables of new rows, with the numeric ones as floats."""
        frame = self._as_frame(new)
        validate_columns(self.variables, frame.columns.tolist())
        if check_types and self.time_types is not None:
            validate_time_types(frame[list(self.numeric)], self.time_types)
        roles = VariableRoles.from_terms(self.expansion.terms, self.variables)
        covariates = read_covariates(frame[list(self.variables)], self.numeric, roles.operands)
        if (is_missing := covariates.isna()).any(axis=None):
            raise ValueError(
                f"{describe_missing_values(is_missing)}. Impute them, or drop those rows."
            )
        return covariates

    def encode_variables(self, covariates: pd.DataFrame) -> np.ndarray:
        """Build the design matrix from the result of `read_variables`."""
        raw_matrix, _, _ = self.expansion.build_matrix(
            apply_levels(covariates, self.factors, self.numeric)
        )
        return self._standardize(raw_matrix)

    def restore_dates(self, name: str, values: np.ndarray) -> np.ndarray:
        """Return a numeric variable's values as dates, if it was fitted as dates."""
        return restore_dates(values, (self.time_types or {}).get(name))

    def restore_contrasts(
        self, names: Collection[str], covariates: pd.DataFrame, weights: np.ndarray
    ) -> Self:
        """Return the standardised design with the factors in `names` coded as written."""
        codings = {k: v for k, v in self.expansion.codings.items() if k not in names}
        expansion = replace(self.expansion, codings=codings)
        raw_matrix, _, column_terms = expansion.build_matrix(covariates)
        center = learn_scaling(
            raw_matrix, column_terms, expansion.compute_values(covariates), weights
        ).center
        return replace(self, center=np.r_[0, center[1:]], expansion=expansion)

    def _standardize(self, raw_matrix: np.ndarray) -> np.ndarray:
        return np.where(self.constant, 0.0, (raw_matrix - self.center) / self.scale)

    def _as_frame(self, new: Any) -> pd.DataFrame:
        if isinstance(new, pd.Series) and self._is_row(new):
            new = new.to_frame().T
        if self.array_columns is None:
            return as_frame(new, "The new data")
        column_count = len(self.array_columns)
        if has_named_columns(new):
            # The columns 0, 1, ... of DataFrame(array) are positions, unless X had such names.
            is_numbered = isinstance(new, pd.DataFrame) and new.columns.tolist() == list(
                range(new.shape[1])
            )
            if not is_numbered or all(name.isdecimal() for name in self.array_columns):
                return as_frame(new, "The new data")
        frame = as_columns(new, "The new data")
        if np.ndim(new) == 1 and len(frame) == column_count > 1:
            frame = frame.T.reset_index(drop=True).infer_objects()
        if frame.shape[1] != column_count:
            raise ValueError(
                f"The new data has shape {np.shape(new)}, but X had {column_count:,} columns: "
                f"{format_values(self.array_columns)}. Give the same columns in the same order."
            )
        return frame.set_axis(self.array_columns, axis=1)

    def _is_row(self, values: pd.Series) -> bool:
        """Return whether `values` is one row of a frame, and not a single variable's column."""
        if len(self.variables) > 1 and set(self.variables) <= set(map(str, values.index)):
            return True
        return bool(self.variables) and self.variables[0] in values.index


def learn_design(
    terms: tuple[Term, ...],
    covariates: pd.DataFrame,
    numeric: list[str],
    weights: np.ndarray,
    totals: np.ndarray,
    standardize: bool,
    array_columns: tuple[str, ...] | None,
) -> tuple[Design, np.ndarray, pd.DataFrame]:
    """Learn a design from complete rows; also return their matrix and their coded variables.

    Each row counts `weights` times `totals` times, once for each of its individuals.
    """
    individual_counts = weights * totals.astype(float)
    factors, covariates = learn_factors(terms, covariates, numeric, weights.sum(dtype=float))
    expansion = Expansion.from_terms(terms, covariates, numeric, individual_counts, standardize)
    raw_matrix, columns, column_terms = expansion.build_matrix(covariates)
    if duplicates := [name for name, count in Counter(columns).items() if count > 1]:
        raise ValueError(
            f"The design would have two columns named {format_values(duplicates)}. "
            "Rename that variable, or remove it."
        )

    values = expansion.compute_values(covariates)
    mean, sd, constant, has_leverage = learn_scaling(
        raw_matrix, column_terms, values, individual_counts
    )
    is_slope = np.arange(len(columns)) > 0
    if constant.any():
        warn(
            f"Constant columns are set to zero: {format_values(np.array(columns)[constant])}. "
            "The fitted rows do not identify their effects."
        )
    warn_leverage(pd.DataFrame(has_leverage, covariates.index, columns))
    warn_leverage(find_spline_leverage(values, covariates, individual_counts))
    is_scaled = is_slope & ~constant & bool(standardize)
    design = Design(
        columns=tuple(columns),
        terms=tuple(":".join(term) or "Intercept" for term in column_terms),
        center=np.where(is_scaled | constant, mean, 0.0),
        scale=np.where(is_scaled, sd, 1.0),
        constant=constant,
        variables=tuple(covariates.columns.tolist()),
        numeric=tuple(numeric),
        factors=factors,
        array_columns=array_columns,
        expansion=expansion,
    )
    return design, design._standardize(raw_matrix), covariates
