"""Compare fits of the same litters."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ordmix.results import Fit
from ordmix.toxicity.endpoints import count_events, get_endpoint_masks
from ordmix.toxicity.response import validate_response
from ordmix.validation import validate_fraction
from ordmix.workflow.comparison import compare_estimates, pair_rows


def compare(
    fits: Mapping[str, Fit], *, prob: float = 0.95, seed: int | None = None
) -> pd.DataFrame:
    """Score fits of the same litters, best first.

    Litters are paired as in `ordmix.compare_fits`. `seed` makes the predictive draws reproducible.

    Returns
    -------
    DataFrame
        ``elpd`` is the leave-one-litter-out log score, which is better when higher; ``elpd_diff``
        and ``dse`` compare it with the best fit's, and ``max_pareto_k`` should be below 0.7. The
        other columns are better when lower, and are sums over the litters for each endpoint's
        observed proportion. ``loss`` is Gelfand and Ghosh's posterior predictive loss: the squared
        error of the predictive mean, plus the predictive variance. ``interval`` is the interval
        score of the central predictive interval of mass `prob`.
    """
    validate_fraction("prob", prob)
    row_indices = pair_rows(fits)
    for fit in fits.values():
        has_dose = "dose" in fit.data.design.numeric
        validate_response(fit.data, fit.data.covariates["dose"].to_numpy() if has_dose else None)
    loos = {name: fit.loo() for name, fit in fits.items()}
    table = compare_estimates(loos, row_indices)[["elpd", "elpd_diff", "dse"]]
    scores = {
        name: {"max_pareto_k": float(loos[name].pareto_k.max())}
        | _compute_predictive_scores(fit, prob, seed)
        for name, fit in fits.items()
    }
    return table.join(pd.DataFrame.from_dict(scores, orient="index"))


def compute_interval_score(
    lower: np.ndarray, upper: np.ndarray, value: np.ndarray, prob: float
) -> np.ndarray:
    """Return an interval's width, plus 2 / (1 − prob) times the distance by which it misses."""
    distance = np.maximum(lower - value, 0) + np.maximum(value - upper, 0)
    return upper - lower + 2 / (1 - prob) * distance


def _compute_predictive_scores(fit: Fit, prob: float, seed: int | None) -> dict[str, float]:
    replicates = fit.simulate(seed=seed).values.reshape(-1, *fit.data.counts.shape)
    # A litter with no live fetus has no proportion of malformations.
    with np.errstate(invalid="ignore"):
        observed, predicted = (
            np.divide(*count_events(counts, fit.levels)) for counts in (fit.data.counts, replicates)
        )
    losses, intervals = {}, {}
    for index, endpoint in enumerate(get_endpoint_masks(fit.levels)):
        is_defined = ~np.isnan(observed[:, index]) & ~np.isnan(predicted[:, :, index]).all(0)
        value, draws, weights = (
            observed[is_defined, index],
            predicted[:, is_defined, index],
            fit.data.weights[is_defined],
        )
        loss = (np.nanmean(draws, 0) - value) ** 2 + np.nanvar(draws, 0)
        lower, upper = np.nanquantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        losses[f"loss_{endpoint}"] = weights @ loss
        intervals[f"interval_{endpoint}"] = weights @ compute_interval_score(
            lower, upper, value, prob
        )
    return losses | intervals
