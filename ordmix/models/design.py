"""Change a dataset's default coding and scaling where a model depends on another."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ordmix.data import Dataset, Design
from ordmix.data.messages import format_values
from ordmix.models.base import Model
from ordmix.models.columns import ColumnLayout
from ordmix.models.ownership import is_builtin_class

_COLUMN_METHODS = ("covariates", "offset", "stick_design", "atom_design")
# A spline's coefficient is a change over its whole range, whereas a slope is a change over one sd.
_SPLINE_RANGE_IN_SDS = 4.0


def overrides_columns(model: Model) -> bool:
    """Return whether `model` overrides a method that selects columns of X."""
    return model.overrides(*(name for name in _COLUMN_METHODS if hasattr(model, name)))


def bind_model[M: Model](model: M, dataset: Dataset) -> M:
    """Bind a model to the final dataset. A built-in class is hashed, and so gets no names."""
    model = model.bind_dataset(dataset)
    if is_builtin_class(type(model)):
        return model
    return model.replace_fields(_column_layout=tuple(ColumnLayout.from_dataset(dataset)))


def adapt_design(model: Model, dataset: Dataset, standardize: bool) -> Dataset:
    """Return the dataset with the design that `model`, which is bound to it, requires."""
    design = dataset.design
    # The default coding mixes a factor's dummies, so that no column represents a single level.
    names = design.expansion.codings.keys() & (
        design.expansion.codings
        if overrides_columns(model)
        else model.find_indexed_operands(dataset)
    )
    if names:
        design = design.restore_contrasts(names, dataset.covariates, dataset.individual_counts)
    design = model.rescale_design(design, dataset, standardize)
    if design is dataset.design:
        return dataset
    group_codes = dataset.X[:, len(design.columns) :]
    X = np.hstack([design.encode_variables(dataset.covariates), group_codes])
    return replace(dataset, X=X, design=design)


def mark_term_columns(argument: str, terms: Iterable[Any], design: Design) -> np.ndarray:
    """Return a mask of the columns that `terms`, the model's `argument`, names."""
    is_marked = np.zeros(len(design.columns), bool)
    for name in terms:
        matches = (np.array(design.terms) == name) | (np.array(design.columns) == name)
        if not matches[1:].any():
            known = format_values(dict.fromkeys(design.terms[1:]))
            raise ValueError(f"{argument} has {name!r}, but the terms are {known}.")
        is_marked |= matches
    return is_marked


def find_split_operands(design: Design, roles: np.ndarray) -> set[str]:
    """Return the operands of the terms whose columns have different `roles`."""
    role_counts = pd.Series(roles).groupby(np.array(design.terms)).nunique()
    split = set(role_counts.index[role_counts > 1])
    return {name for term in design.expansion.terms if ":".join(term) in split for name in term}


def find_moderators(design: Design, is_specific: np.ndarray) -> set[str]:
    """Return the operands that turn a shared term into an interaction that is not shared.

    As written, such a term is shared at their reference levels, and not on average.
    """
    shared_labels = set(np.array(design.terms)[~is_specific])
    terms = design.expansion.terms
    shared = [set(term) for term in terms if ":".join(term) in shared_labels]
    products = [set(t) for t in terms if len(t) > 1 and ":".join(t) not in shared_labels]
    return {name for term in products for lower in shared if lower < term for name in term - lower}


def rescale_splines(design: Design, dataset: Dataset, excluded: Sequence[int]) -> Design:
    """Widen the prior of the spline coefficients, apart from the `excluded` columns."""
    values = design.expansion.compute_values(dataset.covariates.head(1))
    splines = {name for name, value in values.items() if isinstance(value, dict)}
    terms = [":".join(term) for term in design.expansion.terms if splines.intersection(term)]
    is_rescaled = np.isin(design.terms, terms)
    is_rescaled[list(excluded)] = False
    if not is_rescaled.any():
        return design
    return replace(design, scale=design.scale / np.where(is_rescaled, _SPLINE_RANGE_IN_SDS, 1))


def apply_dose_scaling(
    design: Design, dataset: Dataset, columns: list[int], scaling: Sequence[float]
) -> Design:
    """Give the dose column, the one entry of `columns`, the prior's `dose_scaling`."""
    center, scale, *expected = scaling
    if len(columns) != 1:
        raise ValueError(
            "The prior from increasing_prior is for one dose column, but the atoms have "
            f"{format_values(design.columns[column] for column in columns) or 'none'}. Use the "
            "formula '... ~ dose', and put any other term in shared=."
        )
    doses = design.expansion.build_matrix(dataset.covariates)[0][:, columns[0]]
    if not np.allclose([doses.min(), doses.max()], expected, rtol=0, atol=1e-6 * np.ptp(expected)):
        raise ValueError(
            f"The prior is for doses from {expected[0]:g} to {expected[1]:g}, but "
            f"{design.columns[columns[0]]!r} runs from {doses.min():g} to {doses.max():g}. Pass "
            "that column's values, transformed as in the formula, to increasing_prior."
        )
    centers, scales = design.center.copy(), design.scale.copy()
    centers[columns], scales[columns] = center, scale
    return replace(design, center=centers, scale=scales)
