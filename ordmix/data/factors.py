"""Decide from a formula which variables are factors, and learn their levels."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple, Self

import pandas as pd

from ordmix.data import labels
from ordmix.data.covariates import apply_levels, find_factor_levels, validate_factor_labels
from ordmix.data.formula import Term, find_marked_factors, find_variables
from ordmix.data.labels import Label
from ordmix.data.nonresponse import check_missing_markers
from ordmix.data.numeric import as_numbers, find_numeric_columns, find_time_types
from ordmix.data.quoting import quote_name


class VariableRoles(NamedTuple):
    """The variables that are terms themselves, that C() wraps, and that other code reads."""

    bare: set[str]
    marked: dict[str, Any]
    computed: set[str]

    @property
    def operands(self) -> set[str]:
        """The variables that any code reads."""
        return self.computed.union(self.marked)

    @classmethod
    def from_terms(cls, terms: Iterable[Term], names: Collection[str]) -> Self:
        """Classify the variables in `terms`. `marked` maps each to the levels listed in C()."""
        expressions, names = {part for term in terms for part in term}, set(names)
        roles = cls(expressions & names, {}, set())
        for expression in sorted(expressions - names):
            variables = find_variables(expression, names)
            for name, levels in find_marked_factors(expression):
                roles.marked[name] = roles.marked.get(name) if levels is None else levels
                variables.remove(name)
            roles.computed.update(variables)
        return roles


def select_numeric(frame: pd.DataFrame, roles: VariableRoles) -> list[str]:
    """Return the names of the columns to read as floats.

    Dates, durations and integers above 2**53 stay labels if the formula has them only in C().
    """
    numeric = find_numeric_columns(frame)
    marked = frame[[name for name in numeric if name in roles.marked]]
    is_large = (abs(as_numbers(marked)) >= 2**53).any(axis=0)
    large, numbers = set(marked.columns[is_large]), roles.bare | roles.computed
    for name in large & numbers:
        if marked[name].astype(float).nunique() < marked[name].nunique():
            raise ValueError(
                f"{name!r} has labels above 2**53, which lose precision as numbers. Use it only "
                "in C(), or subtract its minimum."
            )
    label_columns = large.union(find_time_types(marked)) - numbers
    return [name for name in numeric if name not in label_columns]


def learn_factors(
    terms: tuple[Term, ...],
    covariates: pd.DataFrame,
    numeric: Collection[str],
    individual_count: float,
) -> tuple[dict[str, tuple[Label, ...]], pd.DataFrame]:
    """Return each factor's levels, and `covariates` with the factors as Categoricals."""
    roles, numbers = VariableRoles.from_terms(terms, covariates.columns.tolist()), set(numeric)
    factors, declared = {}, {}
    for name in covariates.columns.tolist():
        if name in numbers and name not in roles.marked:
            continue
        column, listed_levels = covariates[name], roles.marked.get(name)
        if name not in roles.marked:
            validate_factor_labels(column, individual_count)
        factors[name] = find_factor_levels(column, listed_levels)
        if listed_levels is None and not labels.is_ordered(column):
            remedy = f"list the levels, as in C({quote_name(name)}, levels=[...])"
            labels.validate_spellings(factors[name], name, remedy)
            labels.validate_identifier_precision(column)
            if name in roles.bare or name in roles.marked:
                check_missing_markers(
                    column, remedy, frequent="allow" if name in roles.marked else "warn"
                )
        if name in roles.computed and labels.is_categorical(column) and listed_levels is None:
            declared[name] = tuple(labels.find_unique(column))
    coded = apply_levels(covariates, factors, numbers)
    # Code such as stage.cat.codes needs the declared categories, even those without observations.
    for name, categories in declared.items():
        is_ordered = labels.is_ordered(covariates[name])
        coded[name] = coded[name].cat.set_categories(list(categories), ordered=is_ordered)
        if name not in roles.bare and name not in roles.marked:
            factors[name] = categories
    return factors, coded
