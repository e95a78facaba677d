"""Expand terms into the columns of a design matrix, before any standardisation."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as FormulaicTerm

from ordmix.data.contrasts import apply_coding, learn_coding
from ordmix.data.expressions import Categories, evaluate_expression, learn_state
from ordmix.data.formula import Term
from ordmix.data.numeric import compute_moments
from ordmix.data.origins import find_centerable_expressions, parse_power
from ordmix.data.outliers import find_outliers

MAX_TERM_COLUMNS = 10_000

# The parentheses distinguish the intercept from a column named "1".
_INTERCEPT = FormulaicTerm([Factor("(1)", eval_method="literal")])


@dataclass(frozen=True)
class Expansion:
    """The terms of a design, and the state that they learned from the training rows.

    Attributes
    ----------
    terms
        The terms other than the intercept.
    states
        Learned state, such as knots, by expression. A numeric column that is only a term by itself
        has no entry, and is copied without formulaic, which is too slow for thousands of them.
    origins
        The value from which a number is measured inside products and powers.
    codings
        For a factor, the matrix of shape (level, level − 1) that replaces its contrasts.
    """

    terms: tuple[Term, ...]
    states: Mapping[str, dict[str, Any]]
    origins: Mapping[str, float]
    codings: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def from_terms(
        cls,
        terms: tuple[Term, ...],
        covariates: pd.DataFrame,
        numeric: Collection[str],
        weights: np.ndarray,
        standardize: bool,
    ) -> Self:
        """Learn the states and, if `standardize`, the origins and codings."""
        numeric = set(numeric)
        evaluated = [
            part for term in terms if len(term) > 1 or term[0] not in numeric for part in term
        ]
        bases = sorted(find_centerable_expressions(terms)) if standardize and evaluated else []
        states = {
            part: learn_state(part, covariates, weights)
            for part in dict.fromkeys(evaluated + bases)
        }
        values = {
            part: evaluate_expression(part, covariates, states[part])
            for part in states
            if standardize
        }
        origins = {
            base: _compute_origin(numbers, weights)
            for base in bases
            if (numbers := _to_numeric_array(values[base])) is not None and numbers.ndim == 1
        }
        codings = {
            part: coding
            for part, value in values.items()
            if isinstance(value, Categories)
            and (coding := learn_coding(value, weights)) is not None
        }
        return cls(terms, states, origins, codings)

    def build_matrix(self, covariates: pd.DataFrame) -> tuple[np.ndarray, list[str], list[Term]]:
        """Build the matrix, intercept first, with each column's name and term."""
        copied = [term for term in self.terms if term[0] not in self.states]
        names = [term[0] for term in copied]
        blocks = [np.ones((len(covariates), 1)), covariates[names].to_numpy(dtype=float)]
        names, column_terms = ["Intercept", *names], [(), *copied]
        if values := self.compute_values(covariates):
            block, block_names, block_terms = self.build_columns(values, len(covariates))
            blocks, names, column_terms = (
                [*blocks, block],
                names + block_names,
                column_terms + block_terms,
            )
        term_indices = {term: index for index, term in enumerate(((), *self.terms))}
        order = np.argsort([term_indices[term] for term in column_terms], kind="stable").tolist()
        matrix = np.hstack(blocks).take(order, axis=1)
        return matrix, [names[i] for i in order], [column_terms[i] for i in order]

    def split_power(self, expression: str) -> tuple[str, int]:
        """Return the base and exponent of a power whose base has an origin, or else exponent 1."""
        base, exponent = parse_power(expression)
        return (base, exponent) if base in self.origins else (expression, 1)

    def compute_values(self, covariates: pd.DataFrame) -> dict[str, Any]:
        """Evaluate each expression that has a state, with numbers measured from their origins."""
        values = {}
        for expression in self.states:
            base, exponent = self.split_power(expression)
            if base in self.origins and (base == expression or expression not in covariates):
                numbers = _to_numeric_array(
                    evaluate_expression(base, covariates, self.states[base])
                )
                values[expression] = (np.asarray(numbers) - self.origins[base]) ** exponent
            else:
                values[expression] = evaluate_expression(
                    expression, covariates, self.states[expression]
                )
        return values

    def build_columns(
        self, values: Mapping[str, Any], row_count: int
    ) -> tuple[np.ndarray, list[str], list[Term]]:
        """Multiply out the terms of the expressions in `values`, without the intercept."""
        # formulaic returns the terms in order of degree.
        terms = sorted((term for term in self.terms if term[0] in values), key=len)
        for term in terms:
            if (
                column_count := math.prod(count_columns(values[part]) for part in term)
            ) > MAX_TERM_COLUMNS:
                raise ValueError(
                    f"The term {':'.join(term)!r} expands to about {column_count:,} columns, and a "
                    f"term may have {MAX_TERM_COLUMNS:,}. Merge levels, or remove the term."
                )
        lookups = [FormulaicTerm(Factor(p, eval_method="lookup") for p in term) for term in terms]
        model_matrix = formulaic.SimpleFormula([_INTERCEPT, *lookups]).get_model_matrix(
            pd.DataFrame(index=pd.RangeIndex(row_count)),
            context={
                name: _to_formulaic_operand(v, self.codings.get(name)) for name, v in values.items()
            },
            output="numpy",
            na_action="ignore",
        )
        groups = [part.columns for part in model_matrix.model_spec.structure[1:]]
        column_terms = [term for term, group in zip(terms, groups, strict=True) for _ in group]
        block = np.array(model_matrix, dtype=float)[:, 1:]
        # A number that is a term by itself keeps the user's origin.
        block += [
            self.origins.get(term[0], 0.0) if len(term) == 1 else 0.0 for term in column_terms
        ]
        return block, [name for group in groups for name in group], column_terms


def _compute_origin(numbers: np.ndarray, weights: np.ndarray) -> float:
    is_inlier = ~find_outliers(numbers, weights)
    return float(compute_moments(numbers[is_inlier], weights[is_inlier])[0])


def _to_numeric_array(value: Any) -> np.ndarray | None:
    """Return `value` as an array, or None for a spline or a factor with several levels."""
    if isinstance(value, Categories):
        # A factor with one level has no dummies, so it is encoded as a constant column.
        return np.ones(len(value.data)) if count_columns(value) == 1 else None
    return None if isinstance(value, dict) else np.asarray(value)


def count_columns(value: Any) -> int:
    """Return the number of levels of a factor, or of columns of any other value."""
    if isinstance(value, Categories):
        return len(value.data.categories)
    return len(value) if isinstance(value, dict) else math.prod(value.shape[1:])


def _to_formulaic_operand(value: Any, coding: np.ndarray | None) -> Any:
    if not isinstance(value, Categories):
        return value
    return apply_coding(value, coding) if count_columns(value) > 1 else _to_numeric_array(value)
