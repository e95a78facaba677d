"""Benchmark doses."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ordmix.results import Fit
from ordmix.results.curves import encode_rows
from ordmix.toxicity.crossing import build_search_grid, find_crossing_quantiles
from ordmix.toxicity.endpoints import (
    compute_risks,
    get_endpoint_masks,
    get_fixed_covariates,
    read_doses,
)
from ordmix.validation import validate_choice, validate_fraction, validate_positive

_SPLINE_CALL = re.compile(r"\b(bs|cr|cs|cc)\(")
# The thresholds of pybmds 25.2, for a failure and then for a warning.
_RATIO_THRESHOLDS, _LOW_DOSE_THRESHOLDS = (20, 3), (10, 3)


class BenchmarkDoseWarning(UserWarning):
    """A benchmark dose fails one of the checks that BMDS makes."""


def benchmark_dose(
    fit: Fit,
    dose: str = "dose",
    risk: float = 0.1,
    *,
    kind: str = "extra",
    level: float = 0.95,
    max_dose: float | None = None,
    at: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Return the dose at which each endpoint's risk first exceeds the background by `risk`.

    Parameters
    ----------
    fit
        A fit of litters, with death as the lowest level and normal as the highest.
    dose
        The name of the dose.
    risk
        The benchmark response.
    kind
        "extra" for (P(d) − P(0)) / (1 − P(0)), or "added" for P(d) − P(0).
    level
        The one-sided level of the bounds.
    max_dose
        The upper bound of the search. By default three times the highest tested dose.
    at
        Values of other covariates, as in `Fit.curves`.

    Returns
    -------
    DataFrame
        A row for each endpoint. ``bmd`` is the posterior median, ``bmdl`` and ``bmdu`` are the
        bounds, and ``ratio`` is bmd / bmdl. ``never`` is the fraction of draws that do not reach
        the benchmark by `max_dose`; they stay in the quantiles, as infinity. ``background`` is the
        mean of P(0), and ``checks`` names any check that fails.

    Raises
    ------
    ValueError
        If the fit is approximate, or lacks a control group and cannot extrapolate to a dose of 0.

    Warns
    -----
    BenchmarkDoseWarning
        If bmd / bmdl exceeds 3, or either is above the highest dose or over three times below
        the lowest positive dose.
    """
    validate_fraction("risk", risk)
    validate_choice("kind", kind, ("extra", "added"))
    validate_fraction("level", level)
    if level <= 0.5:
        raise ValueError(f"level must exceed 0.5, as 0.95 does, not {level!r}.")
    if fit.approximate:
        raise ValueError(
            "The bounds of a benchmark dose need the posterior's spread, which method='map' omits "
            "and method='svi' underestimates. Refit with the default method."
        )
    tested_doses = read_doses(fit, dose)
    if tested_doses.min() < 0 or tested_doses.max() <= 0:
        raise ValueError(
            f"Benchmark doses are measured from a dose of 0, but {dose!r} runs from "
            f"{tested_doses.min():g} to {tested_doses.max():g}. Give doses as they were "
            "administered."
        )
    max_dose = 3 * tested_doses.max() if max_dose is None else max_dose
    validate_positive("max_dose", max_dose)

    fixed_values = get_fixed_covariates(fit, dose, at)
    if tested_doses.min() > 0:
        _validate_background_identified(fit, dose, tested_doses, fixed_values)

    def compute_curves(doses: np.ndarray) -> np.ndarray:
        risks = compute_risks(fit, dose, doses, fixed_values)
        return np.moveaxis(risks.reshape(-1, *risks.shape[2:]), 1, -1)

    background = compute_curves(np.zeros(1))
    target = background + risk * (1 - background if kind == "extra" else 1)
    (bmd, bmdl, bmdu), uncrossed_fraction = find_crossing_quantiles(
        lambda doses: compute_curves(doses) - target,
        build_search_grid(tested_doses, max_dose),
        [0.5, 1 - level, level],
    )
    endpoints = pd.Index(list(get_endpoint_masks(fit.levels)), name="endpoint")
    table = pd.DataFrame({"bmd": bmd, "bmdl": bmdl, "bmdu": bmdu}, endpoints)
    table["ratio"] = table["bmd"] / table["bmdl"]
    table["never"] = uncrossed_fraction
    table["background"] = background[..., 0].mean(0)
    table["checks"] = [_describe_failed_checks(row, tested_doses) for row in table.itertuples()]
    if failed := [f"{name}: {text}" for name, text in table["checks"].items() if text]:
        warnings.warn(f"Check these benchmark doses. {'. '.join(failed)}.", BenchmarkDoseWarning, 2)
    return table


def _validate_background_identified(
    fit: Fit, dose: str, tested_doses: np.ndarray, fixed_values: Mapping[str, Any]
) -> None:
    """Raise ValueError if the formula does not extrapolate from the lowest tested dose to 0."""
    message = (
        f"The background risk is not identified: no row has {dose!r} = 0, and the formula does not "
        f"extrapolate below the lowest dose, {tested_doses.min():g}. Add the control group, or use "
        "a parametric term that changes little below that dose, such as the dose itself."
    )
    try:
        X = encode_rows(
            fit.data, pd.DataFrame({**fixed_values, dose: [0.0, *np.unique(tested_doses)]})
        )
    except ValueError as error:
        raise ValueError(message) from error
    terms = [term for term, span in zip(fit.data.design.terms, np.ptp(X, 0), strict=False) if span]
    # In log(dose + c), c alone decides how far below the tested range a dose of 0 lies.
    max_ratio = 1.001 * max(1, tested_doses.min() / np.ptp(tested_doses))
    is_remote = (abs(X[0] - X[1]) > max_ratio * np.ptp(X[1:], 0)).any()
    if is_remote or np.array_equal(X[0], X[1]) or any(map(_SPLINE_CALL.search, terms)):
        raise ValueError(message)


def _describe_failed_checks(row: Any, tested_doses: np.ndarray) -> str:
    lowest = tested_doses[tested_doses > 0].min()
    failures = [f"BMD / BMDL exceeds {limit}" for limit in _RATIO_THRESHOLDS if row.ratio > limit][
        :1
    ]
    for name, value in (("BMD", row.bmd), ("BMDL", row.bmdl)):
        if value > tested_doses.max():
            failures.append(f"{name} is above the top dose")
        failures += [
            f"{name} is over {limit} times below the lowest positive dose"
            for limit in _LOW_DOSE_THRESHOLDS
            if value < lowest / limit
        ][:1]
    return "; ".join(failures)
