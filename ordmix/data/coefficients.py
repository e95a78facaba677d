"""Map the coefficients of a standardised design to those of the formula as written."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from scipy import linalg, sparse
from scipy.cluster.hierarchy import DisjointSet

from ordmix.data.design import Design
from ordmix.data.expansion import Expansion, count_columns
from ordmix.data.expressions import Categories
from ordmix.data.formula import Term

_ROUNDING_TOLERANCE = 1e-11


def compute_coefficient_map(
    design: Design, covariates: pd.DataFrame, keeps_constants: bool = False
) -> sparse.csr_array:
    """Return T, of shape (feature, feature), such that X = (the design as written) @ T.

    Coefficients β of X are then T β in the data's units. `covariates` holds the fitted rows.
    With `keeps_constants`, T does not set the constant columns to zero, and so is invertible.
    """
    expansion, column_count = design.expansion, len(design.columns)
    values = expansion.compute_values(covariates.head(1))
    indices: dict[Term, list[int]] = {}
    for index, term in enumerate(expansion.build_matrix(covariates.head(1))[2]):
        indices.setdefault(term, []).append(index)

    unscaled = sparse.eye_array(column_count, format="lil")
    for terms in _group_dependent_terms(expansion):
        columns = [index for term in terms for index in indices[term]]
        block = _solve_block(replace(expansion, terms=terms), values)
        unscaled[np.ix_([0, *columns], columns)] = block
    centers = sparse.vstack(
        [sparse.csr_array([design.center]), sparse.csr_array((column_count - 1, column_count))]
    )
    scales = sparse.diags_array(
        np.where(design.constant & (not keeps_constants), 0, 1 / design.scale)
    )
    coefficient_map = sparse.csr_array((unscaled.tocsr() - centers) @ scales)
    coefficient_map.eliminate_zeros()
    return coefficient_map


def _group_dependent_terms(expansion: Expansion) -> list[tuple[Term, ...]]:
    """Group the terms that share operands, and keep the groups with an origin or a coding."""
    bases = {name: expansion.split_power(name)[0] for name in expansion.states}
    terms = sorted((term for term in expansion.terms if term[0] in bases), key=len)
    components = DisjointSet(bases.values())
    for term in terms:
        for name in term:
            components.merge(bases[term[0]], bases[name])
    groups: dict[str, list[Term]] = {
        components[name]: [] for name in (*expansion.origins, *expansion.codings)
    }
    for term in terms:
        groups.get(components[bases[term[0]]], []).append(term)
    return [tuple(group) for group in groups.values()]


def _solve_block(expansion: Expansion, values: Mapping[str, Any]) -> np.ndarray:
    """Regress the terms' columns on an intercept and their columns as written, at probe rows.

    The fitted rows cannot be used, since an empty cell makes them rank-deficient.
    """
    probe, row_count = _build_probe(expansion.terms, values)
    written, shifted = dict(probe), dict(probe)
    for name in probe:
        base, exponent = expansion.split_power(name)
        if (origin := expansion.origins.get(base)) is not None:
            # At the origin's magnitude, every term of a binomial expansion has the same order.
            numbers = probe[base] * (abs(origin) or 1)
            written[name], shifted[name] = numbers**exponent, (numbers - origin) ** exponent
    written_columns = replace(expansion, origins={}, codings={}).build_columns(written, row_count)[
        0
    ]
    sources = np.column_stack([np.ones(row_count), written_columns])
    targets = expansion.build_columns(shifted, row_count)[0]
    source_sizes, target_sizes = (
        np.where(matrix.any(axis=0), np.abs(matrix).max(axis=0), 1) for matrix in (sources, targets)
    )
    block = linalg.lstsq(sources / source_sizes, targets / target_sizes, cond=1e-12)[0]
    block[np.abs(block) < _ROUNDING_TOLERANCE] = 0
    return block / source_sizes[:, None] * target_sizes


def _build_probe(terms: Sequence[Term], values: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """Return operands that cover every cell of each term, with numbers drawn from (−1, 1)."""
    names = dict.fromkeys(name for term in terms for name in term)
    widths = {name: count_columns(values[name]) for name in names}
    factors = [name for name in names if isinstance(values[name], Categories) and widths[name] > 1]
    sizes = [2 * math.prod(widths[name] for name in term) for term in terms]
    row_count, rng = sum(sizes), np.random.default_rng(0)
    codes = {name: np.zeros(row_count, int) for name in factors}
    for term, size, end in zip(terms, sizes, np.cumsum(sizes), strict=True):
        grid = np.indices([2, *(widths[name] for name in term)]).reshape(-1, size)[1:]
        for name, level_codes in zip(term, grid, strict=True):
            if name in codes:
                codes[name][end - size : end] = level_codes

    def draw_operand(name: str) -> Any:
        value = values[name]
        if name in codes:
            return value._replace(
                data=pd.Categorical.from_codes(codes[name], value.data.categories)
            )
        numbers = rng.uniform(-1, 1, (row_count, widths[name]))
        if not isinstance(value, dict):
            return numbers[:, 0] if widths[name] == 1 else numbers
        metadata = value.__formulaic_metadata__  # type: ignore[attr-defined]
        if metadata.spans_intercept:
            numbers += 1 / widths[name] - numbers.mean(axis=1, keepdims=True)
        return FactorValues(dict(zip(value, numbers.T, strict=True)), metadata=metadata)

    return {name: draw_operand(name) for name in names}, row_count
