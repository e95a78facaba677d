"""The three endpoints of a study, as functions of the dose.

The lowest level is death and the highest is normal. Any between them are malformations.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array

from ordmix.data import Dataset
from ordmix.data.labels import Label
from ordmix.distributions import LevelCounts
from ordmix.results import Fit, quantities
from ordmix.results.arrays import label_draws, summarize_draws
from ordmix.results.curves import (
    Grid,
    build_grid_axes,
    build_typical_row,
    encode_rows,
    evaluate_grid,
    validate_fixed_values,
    validate_variables,
    validate_variation,
)
from ordmix.toxicity.response import infer_roles, validate_response
from ordmix.validation import validate_integer

ENDPOINTS = ("death", "malformation", "combined")


def get_endpoint_masks(levels: Sequence[Label]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Mark each endpoint's levels that are events, and those that are at risk of it."""
    index = np.arange(len(levels))
    dead, affected, all_levels = index == 0, index < len(levels) - 1, index >= 0
    if len(levels) == 2 or infer_roles(levels)[0] == "malformation":
        return {"combined": (affected, all_levels)}
    masks = [(dead, all_levels), (affected & ~dead, ~dead), (affected, all_levels)]
    return dict(zip(ENDPOINTS, masks, strict=True))


def count_events(counts: np.ndarray, levels: Sequence[Label]) -> tuple[np.ndarray, np.ndarray]:
    """Convert counts or probabilities (..., level) to events and totals at risk (..., endpoint)."""
    events, at_risk = zip(*get_endpoint_masks(levels).values(), strict=True)
    return counts @ np.transpose(events), counts @ np.transpose(at_risk)


def read_doses(fit: Fit, dose: str) -> np.ndarray:
    """Return each fitted row's dose, and raise ValueError unless `fit` is a dose-response study."""
    validate_variables(fit.data, [dose])
    if dose in fit.data.design.factors:
        raise ValueError(f"{dose!r} is a factor in this fit, and a dose must be a number.")
    validate_variation(fit.data, dose)
    doses = fit.data.covariates[dose].to_numpy()
    validate_response(fit.data, doses)
    return doses


def get_fixed_covariates(fit: Fit, dose: str, at: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the other covariates' values: those in `at`, and otherwise the average litter's."""
    validate_fixed_values(fit.data, at or {}, [dose])
    row = build_typical_row(fit.data, fit.data.weights) | dict(at or {})
    return {name: value for name, value in row.items() if name != dose}


def compute_risks(
    fit: Fit, dose: str, doses: np.ndarray, fixed_values: Mapping[str, Any]
) -> np.ndarray:
    """Return each endpoint's risk over all litters: (chain, draw, dose, endpoint)."""
    draws = evaluate_grid(
        fit.predictor,
        fit.data,
        quantities.compute_category_probs,
        {dose: doses},
        fixed_values,
        False,
    )
    events, at_risk = count_events(draws, fit.levels)
    return events / np.maximum(at_risk, np.finfo(float).tiny)


def dose_response(
    fit: Fit,
    dose: str = "dose",
    *,
    grid: Grid = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
) -> xr.Dataset:
    """Return the risks of death, of malformation among the live, and of either, by dose.

    Litter noise is integrated out, so these are the population's risks, not a typical litter's.
    The result has ``mean``, ``lower`` and ``upper`` over (dose, endpoint). The keywords are those
    of `Fit.curves`. A fit with two levels or without deaths has only the combined endpoint.
    """
    read_doses(fit, dose)
    doses = build_grid_axes(fit.data, dose, grid)[dose]
    risks = compute_risks(fit, dose, doses, get_fixed_covariates(fit, dose, at))
    return summarize_draws(_label_by_dose(fit, risks, doses), prob)


def correlation(
    fit: Fit,
    dose: str = "dose",
    *,
    grid: Grid = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Return the correlation of two littermates' outcomes, by default at each tested dose.

    For malformation the pair is two live fetuses.
    """
    tested_doses = np.unique(read_doses(fit, dose))
    doses = tested_doses if grid is None else build_grid_axes(fit.data, dose, grid)[dose]
    fixed_values = get_fixed_covariates(fit, dose, at)
    pairs = evaluate_grid(
        fit.predictor, fit.data, _compute_pair_probabilities, {dose: doses}, fixed_values, False
    )
    values = []
    for events, at_risk in get_endpoint_masks(fit.levels).values():
        total = pairs @ at_risk @ at_risk
        marginal, joint = pairs @ at_risk @ events / total, pairs @ events @ events / total
        values.append((joint - marginal**2) / np.maximum(marginal * (1 - marginal), 1e-12))
    return summarize_draws(_label_by_dose(fit, np.stack(values, -1), doses), prob).to_dataframe()


def predict_litter(
    fit: Fit,
    dose: float,
    implants: int,
    *,
    variable: str = "dose",
    at: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> xr.DataArray:
    """Draw the counts of a new litter at a dose, with dimensions (chain, draw, level).

    A covariate that holds the litter's size takes its value from `implants`. `seed` makes the
    draws reproducible, and is random by default.
    """
    size = validate_integer("implants", implants, maximum=10**6)
    validate_fixed_values(fit.data, {variable: dose})
    validate_response(fit.data)
    row = get_fixed_covariates(fit, variable, at)
    row |= _derive_size_covariates(fit.data, list(row), size, at or {})
    X = encode_rows(fit.data, pd.DataFrame({**row, variable: dose}, [0]))
    return fit._simulate_counts(X, pd.RangeIndex(1), size, seed).isel(obs=0, drop=True)


def _derive_size_covariates(
    data: Dataset, names: Sequence[str], size: int, at: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the values of the covariates that the litter's size determines."""
    sizes, values = data.counts.sum(1), {}
    for name in names:
        column = data.covariates[name]
        is_size = np.array_equal(column, sizes)
        if name in at:
            if is_size and at[name] != size:
                raise ValueError(f"at= sets {name!r} to {at[name]!r}, but implants is {size}.")
        elif is_size or name.strip().casefold() == "implants":
            validate_fixed_values(data, {name: size})
            values[name] = size
        elif (by_size := _tabulate_by_size(column, sizes)) is not None:
            if size not in by_size.index:
                raise ValueError(
                    f"{name!r} is a function of the litter's size, and no fitted litter has {size} "
                    f"implants. Give its value with at={{{name!r}: ...}}."
                )
            values[name] = by_size[size]
    return values


def _tabulate_by_size(column: pd.Series, sizes: np.ndarray) -> pd.Series | None:
    """Return a column's value for each litter size, or None if it is no function of the size."""
    groups = column.groupby(sizes)
    # If few sizes repeat, any column is a function of them.
    is_function = 1 < groups.ngroups <= len(sizes) / 2 and groups.nunique().max() == 1
    return groups.first() if is_function and column.nunique() > 1 else None


def _label_by_dose(fit: Fit, draws: np.ndarray, doses: np.ndarray) -> xr.DataArray:
    return label_draws(draws, {"dose": doses, "endpoint": list(get_endpoint_masks(fit.levels))})


def _compute_pair_probabilities(response: LevelCounts, counts: Array) -> Array:
    """Return P(one littermate at level a, and another at level b): (obs, level, level)."""
    level_count = counts.shape[-1]
    pairs = np.eye(level_count)[list(itertools.product(range(level_count), repeat=2))].sum(1)
    log_probs = jax.lax.map(response.log_sequence_prob, jnp.asarray(pairs))
    return jax.nn.softmax(log_probs.T).reshape(-1, level_count, level_count)
