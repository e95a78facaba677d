"""A prior whose expected dose-response curves increase."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, special

from ordmix.data.numeric import as_numbers, compute_moments
from ordmix.data.tables import as_vector
from ordmix.models import MixturePrior
from ordmix.validation import validate_fraction

_MAX_SCALE_REDUCTIONS = 20


def increasing_prior(
    doses: Any,
    background: Sequence[float] = (0.1, 0.05),
    top: Sequence[float] = (0.4, 0.5),
    base: MixturePrior | None = None,
) -> MixturePrior:
    """Return a prior whose expected risks increase over `doses`, from `background` to `top`.

    It is for the formula ``... ~ dose`` under linear atoms. It records the doses' scaling, which
    `ordmix.fit` then uses, and their range, which the fitted column must have. Single draws need
    not be monotone, so the data can still show a curve that is not.

    Parameters
    ----------
    doses
        Each litter's dose, transformed as in the formula.
    background, top
        The expected risk of each ratio, death and then malformation among the live, at the lowest
        and at the highest dose. They hold for a litter with zero litter noise.
    base
        The prior to start from. Its `atom_scale` is reduced if an increase needs that: a logit's
        variance grows away from the mean dose, and shrinks the expected risk towards one half.
        Its trend is removed, as each ratio has a separate line here.
    """
    prior = replace(base or MixturePrior(scale_spread=0.5), trend_scale=0.0, slope_sd=None)
    if len(background) != len(top):
        raise ValueError("background and top need one risk each for every ratio.")
    for low, high in zip(background, top, strict=True):
        validate_fraction("background", low)
        validate_fraction("top", high)
        if low >= high:
            raise ValueError(f"Each top risk must exceed its background, but {high} <= {low}.")
    values = as_numbers(as_vector(doses, "doses"))
    if not np.isfinite(values).all() or len(np.unique(values)) < 2:
        raise ValueError("doses must be finite numbers, and at least two of them must differ.")
    mean, sd = compute_moments(values, np.ones(len(values), int))
    x = (np.linspace(values.min(), values.max(), 101) - mean) / sd

    for _ in range(_MAX_SCALE_REDUCTIONS):
        center = [
            _solve_logit_line(prior, x, low, high)
            for low, high in zip(background, top, strict=True)
        ]
        curves = [
            [_compute_expected_risk(prior, scaled_dose, a + b * scaled_dose) for scaled_dose in x]
            for a, b in center
        ]
        if (np.diff(curves) > 0).all():
            scaling = (mean.item(), sd.item(), values.min(), values.max())
            return replace(prior, atom_center=tuple(center), dose_scaling=scaling)
        prior = replace(prior, atom_scale=0.8 * prior.atom_scale)
    raise ValueError("The risks at the top dose are too close to the background for an increase.")


def _solve_logit_line(
    prior: MixturePrior, x: np.ndarray, low: float, high: float
) -> tuple[float, float]:
    """Return the intercept and slope that give expected risks `low` at x[0] and `high` at x[-1]."""

    def solve_logit(scaled_dose: float, risk: float) -> float:
        return optimize.brentq(
            lambda logit: _compute_expected_risk(prior, scaled_dose, logit) - risk, -1e6, 1e6
        )

    first, last = solve_logit(x[0], low), solve_logit(x[-1], high)
    slope = (last - first) / (x[-1] - x[0])
    return first - slope * x[0], slope


def _compute_expected_risk(prior: MixturePrior, x: float, logit: float) -> float:
    weights, deviations = _build_logit_quadrature(
        prior.logit_sd(np.array([1.0, x])), prior.scale_spread
    )
    return weights @ special.expit(logit + deviations).mean(-1)


def _build_logit_quadrature(sd: float, scale_spread: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a quadrature rule for a logit's prior about its mean.

    Given the scale, logits are independent Student t variables with 3 degrees of freedom, whose sd
    is `sd` at the median scale. The rule is the scales' masses, and for each a row of quantiles.
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    student = special.stdtrit(3, (np.arange(400) + 0.5) / 400) / math.sqrt(3)
    return weights / weights.sum(), sd * np.exp(scale_spread * nodes)[:, None] * student
