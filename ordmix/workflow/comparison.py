"""Compare models by their expected log predictive density (elpd) on the same rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ordmix.data import Dataset
from ordmix.data.messages import format_rows, format_values
from ordmix.results import Fit
from ordmix.workflow.cross_validation import CrossValidation

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDData


def compare_fits(fits: Mapping[str, Fit | CrossValidation], **options: Any) -> pd.DataFrame:
    """Return the table of `arviz.compare`, best first, with the rows paired by their index.

    Parameters
    ----------
    fits
        Fits by name, which are compared by `Fit.loo`, or results of `ordmix.kfold`. Where those
        hold out groups, the standard errors come from the groups' totals.
    options
        Passed to `arviz.compare`. By default nothing is rounded.

    Raises
    ------
    ValueError
        If the fits differ in their rows, weights, responses or held-out groups.
    """
    positions = pair_rows(fits)
    units = {
        name: fit.units[positions[name]]
        if isinstance(fit, CrossValidation)
        else np.arange(len(positions[name]))
        for name, fit in fits.items()
    }
    first_name, *_ = fits
    unit_codes = pd.factorize(units[first_name])[0]
    for name, fit_units in units.items():
        if not np.array_equal(pd.factorize(fit_units)[0], unit_codes):
            raise ValueError(
                f"{name!r} and {first_name!r} hold out different groups of rows. Run ordmix.kfold "
                "on each fit with the same groups= or time=."
            )
    estimates = {
        name: fit.elpd if isinstance(fit, CrossValidation) else fit.loo()
        for name, fit in fits.items()
    }
    table = compare_estimates(estimates, positions, unit_codes, **options)
    for name, fit in fits.items():
        if isinstance(fit, CrossValidation) and not fit.converged:
            table.loc[name, "diag_elpd"] = f"{len(fit.unconverged_folds)} refits did not converge"
    return table


def pair_rows(fits: Mapping[str, Fit | CrossValidation]) -> dict[str, np.ndarray]:
    """Return, for each fit, the positions that put its observations in the first fit's order."""
    is_valid = isinstance(fits, Mapping) and len(fits) > 0
    if not (is_valid and all(isinstance(fit, Fit | CrossValidation) for fit in fits.values())):
        raise ValueError("fits must be a dict of fits, or of results of ordmix.kfold, by name.")
    datasets = {name: fit.data.expand_weights() for name, fit in fits.items()}
    (first_name, first), *_ = datasets.items()
    first_keys, positions = _build_row_keys(first.index), {}
    for name, data in datasets.items():
        keys, names = _build_row_keys(data.index), f"{first_name!r} and {name!r}"
        positions[name] = keys.get_indexer(first_keys)
        unpaired = first.index[positions[name] < 0].append(data.index[~keys.isin(first_keys)])
        if len(unpaired):
            raise ValueError(
                f"{names} are not of the same rows: {format_rows(unpaired.unique())} are missing "
                "from one, or differ in weight. Fit every model to the same rows, such as those "
                "that are complete in the variables of all the models."
            )
        _validate_same_observations(first, data.take(positions[name], data.weights), names)
    return positions


def compare_estimates(
    estimates: Mapping[str, "ELPDData"],
    positions: Mapping[str, np.ndarray],
    unit_codes: np.ndarray | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Reorder the pointwise elpds by `positions`, sum them by `unit_codes`, and compare them."""
    import arviz_stats

    paired = {}
    for name, estimate in estimates.items():
        values = estimate.elpd_i.values[positions[name]]
        totals = values if unit_codes is None else np.bincount(unit_codes, values)
        paired[name] = replace(
            estimate, elpd_i=xr.DataArray(totals, dims="obs"), n_data_points=len(totals)
        )
    return arviz_stats.compare(paired, **{"round_to": "none"} | options)


def _build_row_keys(index: pd.Index) -> pd.MultiIndex:
    """Return unique keys: each row's label, and the number of earlier rows with that label."""
    codes, labels = pd.factorize(index.to_flat_index(), use_na_sentinel=False)
    occurrences = pd.Series(codes).groupby(codes).cumcount()
    return pd.MultiIndex([labels, np.arange(occurrences.max() + 1)], [codes, occurrences])


def _validate_same_observations(first: Dataset, second: Dataset, names: str) -> None:
    """Raise ValueError if paired rows differ in response, or are permutations of each other."""
    remedy = "Fit every model to the same response, and do not reset the index after sorting."
    outcomes, other_outcomes = (
        pd.DataFrame(data.outcomes, columns=list(data.levels)).loc[:, data.outcomes.any(0)]
        for data in (first, second)
    )
    if outcomes.shape != other_outcomes.shape:
        raise ValueError(
            f"{names} have different responses, with the observed levels "
            f"{format_values(outcomes.columns)} and {format_values(other_outcomes.columns)}. "
            f"{remedy}"
        )
    # The same names may come in any order. Renamed levels are paired by position.
    if set(outcomes.columns) == set(other_outcomes.columns):
        other_outcomes = other_outcomes[outcomes.columns]
    if (differs := (outcomes.to_numpy() != other_outcomes.to_numpy()).any(1)).any():
        labels = first.index[differs].unique()
        raise ValueError(f"{names} have different responses in {format_rows(labels)}. {remedy}")

    shared = first.covariates.columns.intersection(second.covariates.columns)
    hashes, other_hashes = (
        pd.util.hash_pandas_object(
            pd.concat([outcomes, data.covariates[shared].reset_index(drop=True)], axis=1),
            index=False,
        ).to_numpy()
        for data in (first, second)
    )
    is_unequal = hashes != other_hashes
    is_permuted = is_unequal.any() and np.array_equal(np.sort(hashes), np.sort(other_hashes))
    # Dropping different rows shifts the labels. Only rows that occur once are evidence of that.
    unique, other_unique = (pd.Index(h).drop_duplicates(keep=False) for h in (hashes, other_hashes))
    is_moved = np.isin(hashes[is_unequal], unique.intersection(other_unique))
    if is_permuted or is_moved.sum() > len(is_moved) / 2:
        raise ValueError(
            f"{names} have the same rows under different index labels, so they cannot be paired. "
            "Give each row one unique label, and do not reset the index after sorting or "
            "dropping rows."
        )
