"""Marginal effects of covariates on the probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ordmix.data import Dataset
from ordmix.data.numeric import format_value
from ordmix.data.rows import find_unique_rows
from ordmix.results.curves import (
    assign_columns,
    build_typical_row,
    evaluate_grid,
    validate_variation,
)
from ordmix.results.differences import DesignPath, build_differences, find_jumps
from ordmix.results.predictor import Predictor
from ordmix.results.quantities import Quantity


def compute_effect_draws(
    predictor: Predictor,
    data: Dataset,
    quantity: Quantity,
    variable: str,
    at: Mapping[str, Any],
    average: bool,
) -> dict[str, np.ndarray]:
    """Return the slope and jumps of `variable`, or its contrasts with its first value, by name.

    Contrasts apply to a factor, and to a numeric variable with two distinct values.
    """
    validate_variation(data, variable)
    fixed_values = {name: value for name, value in at.items() if name != variable}

    def compute_changes(values: Any) -> np.ndarray:
        grid = {variable: pd.Index(values).to_numpy()}
        draws = np.moveaxis(
            evaluate_grid(predictor, data, quantity, grid, fixed_values, average), 2, 0
        )
        return draws[1:] - draws[0]

    def format_number(value: float) -> str:
        return format_value(value, (data.design.time_types or {}).get(variable))

    if (levels := data.design.factors.get(variable)) is not None:
        if variable in at:
            raise ValueError(f"{variable!r} cannot both vary and be held by at=.")
        names = [f"{level} - {levels[0]}" for level in levels[1:]]
        return dict(zip(names, compute_changes(levels), strict=True))
    if len(distinct := np.unique(data.covariates[variable])) == 2:
        return {" - ".join(map(format_number, distinct[::-1])): compute_changes(distinct)[0]}

    rows = data.covariates if average else pd.DataFrame(build_typical_row(data), [0])
    weights = data.individual_counts / data.individual_counts.sum() if average else np.ones(1)
    path = DesignPath(data, variable)
    jumps = find_jumps(path)
    upper, lower, widths = build_differences(path, assign_columns(rows, at), jumps)
    effects = {}
    if not len(jumps) or (upper != lower).any():
        X, signed = np.vstack([upper, lower]), np.outer([1, -1], weights / widths).ravel()
        indices, totals = find_unique_rows(X, signed)
        effects["slope"] = predictor.compute_total(quantity, X[indices], totals)
    for bracket in jumps:
        # The bracket of a jump at 0 has rounding errors as its ends.
        name = f"jump at {format_number(np.clip(0, *bracket))}"
        while name in effects:
            name += "'"
        effects[name] = compute_changes(bracket)[0]
    return effects
