"""Probabilities as one or two covariates vary."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ordmix.data import Dataset
from ordmix.data.messages import format_values
from ordmix.results.predictor import Predictor
from ordmix.results.quantities import Quantity
from ordmix.validation import validate_integer

Grid = int | Sequence[Any] | np.ndarray | Mapping[str, Any] | None


def compute_curve_draws(
    predictor: Predictor,
    data: Dataset,
    quantity: Quantity,
    grids: Mapping[str, np.ndarray],
    at: Mapping[str, Any],
    average: bool,
) -> np.ndarray:
    """Validate `at`, and return the result of `evaluate_grid`."""
    validate_fixed_values(data, at, grids)
    return evaluate_grid(predictor, data, quantity, grids, at, average)


def evaluate_grid(
    predictor: Predictor,
    data: Dataset,
    quantity: Quantity,
    grids: Mapping[str, np.ndarray],
    at: Mapping[str, Any],
    average: bool,
) -> np.ndarray:
    """Return `quantity` on `grids`, with shape (chain, draw, *grid, ...).

    The covariates in `at` are fixed at those values. The others are at a typical row or, with
    `average`, keep their observed values, and `quantity` is averaged over the individuals. Any
    random intercepts are integrated out.
    """
    points = pd.MultiIndex.from_product(list(grids.values()), names=list(grids)).to_frame(False)
    if average:
        means = []
        for point in points.to_dict("records"):
            X = encode_rows(data, assign_columns(data.covariates, {**point, **at}))
            means.append(predictor.compute_average(quantity, X, data.individual_counts))
        values = np.stack(means, axis=2)
    else:
        X = encode_rows(data, pd.DataFrame({**build_typical_row(data), **at, **points}))
        values = predictor.draws(quantity, X)
    return values.reshape(*predictor.shape, *map(len, grids.values()), *values.shape[3:])


def encode_rows(data: Dataset, rows: pd.DataFrame) -> np.ndarray:
    """Encode rows derived from the fitted ones or from validated values, for the population."""
    return data.encode(rows, "population", validate=False)[0]


def assign_columns(frame: pd.DataFrame, values: Mapping[str, Any]) -> pd.DataFrame:
    """Return a copy of `frame` with `values` set. `DataFrame.assign` rejects the name "self"."""
    result = frame.copy(deep=False)
    for name, value in values.items():
        result[name] = value
    return result


def build_grid_axes(
    data: Dataset, variables: str | Sequence[str], grid: Grid
) -> dict[str, np.ndarray]:
    """Return the values that each variable takes: a factor's levels, or a grid over its range."""
    names = [variables] if isinstance(variables, str) else list(variables)
    validate_variables(data, names)
    if len(set(names)) != len(names) or len(names) not in (1, 2):
        raise ValueError(f"Curves vary one covariate or two different ones, not {names}.")

    def build_axis(name: str) -> np.ndarray:
        validate_variation(data, name)
        requested = grid.get(name) if isinstance(grid, Mapping) else grid
        if np.ndim(requested) == 1:  # type: ignore[arg-type]
            return validate_grid_values(data, name, np.asarray(requested))
        if name in data.design.factors:
            return pd.Index(data.design.factors[name]).to_numpy()
        default = 50 if len(names) == 1 else 25
        size = validate_integer(
            "grid", default if requested is None else requested, minimum=2, maximum=10_000
        )
        column = data.covariates[name]
        return data.design.restore_dates(name, np.linspace(column.min(), column.max(), size))

    return {name: build_axis(name) for name in names}


def validate_variables(data: Dataset, names: Sequence[str]) -> None:
    """Raise ValueError unless every entry of `names` is a covariate of `data`."""
    if unknown := [name for name in names if name not in data.design.variables]:
        raise ValueError(
            f"{format_values(unknown)} is not among the fit's covariates: "
            f"{format_values(data.design.variables) or 'it has none'}."
        )


def has_variation(data: Dataset, name: str) -> bool:
    """Return whether the covariate `name` has more than one value in the fitted rows."""
    return data.covariates[name].nunique() > 1


def validate_variation(data: Dataset, name: str) -> None:
    """Raise ValueError if the covariate `name` is constant in the fitted rows."""
    if not has_variation(data, name):
        raise ValueError(
            f"{name!r} is constant in the fitted rows, so its effect is not identified. "
            "Refit with rows in which it varies."
        )


def validate_fixed_values(
    data: Dataset, at: Mapping[str, Any], varied: Collection[str] = ()
) -> None:
    """Raise ValueError unless `at` maps covariates outside `varied` to valid scalars."""
    validate_variables(data, list(at))
    if conflicting_names := [name for name in at if name in varied]:
        raise ValueError(f"{format_values(conflicting_names)} cannot both vary and be held by at=.")
    for name, value in at.items():
        if np.ndim(value):
            raise ValueError(
                f"at= takes one value for {name!r}, not several. To vary it, name it as a second "
                "variable of curves, or as by= in plot_curves."
            )
        validate_grid_values(data, name, np.array([value]))


def validate_grid_values(data: Dataset, name: str, values: np.ndarray) -> np.ndarray:
    """Return `values`, or raise ValueError if any is invalid for the covariate `name`."""
    data.validate_values(name, values)
    return values


def build_typical_row(data: Dataset, weights: np.ndarray | None = None) -> dict[str, Any]:
    """Return a row with each numeric covariate at its mean and each factor at its mode.

    The default `weights` count each individual once.
    """
    weights = data.individual_counts if weights is None else weights
    row = {}
    for name, column in data.covariates.items():
        if name in data.design.factors:
            row[name] = pd.Series(weights).groupby(column.to_numpy()).sum().idxmax()
        else:
            row[name] = np.average(column, weights=weights)
    return row
