"""Pareto-smoothed importance sampling for many rows at once, on NumPy or JAX arrays.

ArviZ smooths one row at a time on the host. These functions give its results without a loop.
"""

import math
from typing import Any

import numpy as np
from jaxtyping import Float

type Rows = Float[Any, "obs sample"]

# A log-likelihood that varies less than this over the draws has nothing to reweight.
_MIN_LOG_WEIGHT_RANGE = 1e-9
_MIN_TAIL_SIZE = 5


def compute_tail_size(sample_count: int, efficiency: float) -> int:
    """Return how many of the largest weights are smoothed (Vehtari et al. 2024)."""
    is_long = sample_count * efficiency > 225
    size = int(3 * math.sqrt(sample_count / efficiency) if is_long else sample_count / 5)
    return min(max(size, _MIN_TAIL_SIZE), sample_count - 1)


def smooth_importance_weights(
    log_likelihoods: Rows, powers: Float[Any, " obs"], tail_size: int
) -> Float[Any, "3 obs"]:
    """Return each row's leave-one-out elpd, Pareto k and effective number of parameters.

    A row whose tail has too many ties to fit keeps its raw weights, and gets k = inf.
    """
    xp, sample_count = log_likelihoods.__array_namespace__(), log_likelihoods.shape[1]
    # In this order the weights decrease, and the first is 1.
    values = xp.sort(log_likelihoods, axis=1, stable=False)
    log_weights = powers[:, None] * (values[:, :1] - values)
    cutoff = xp.exp(log_weights[:, tail_size, None])
    shape, scale = _fit_pareto(xp.exp(log_weights[:, :tail_size]) - cutoff)
    log_survival = np.log((np.arange(tail_size) + 0.5) / tail_size)
    quantiles = cutoff + scale * xp.expm1(-shape * log_survival) / shape
    is_fitted = xp.isfinite(shape + log_weights[:, -1:]) & (tail_size >= _MIN_TAIL_SIZE)
    tail = xp.where(is_fitted, xp.minimum(xp.log(quantiles), 0), log_weights[:, :tail_size])
    has_variation = ~(log_weights[:, -1] >= -_MIN_LOG_WEIGHT_RANGE)
    log_weights = xp.concatenate([tail, log_weights[:, tail_size:]], axis=1)
    elpd = _compute_logsumexp(values + log_weights) - _compute_logsumexp(log_weights)
    pareto_k = xp.where(has_variation, xp.where(is_fitted, shape, np.inf)[:, 0], 0)
    return xp.stack([elpd, pareto_k, _compute_logsumexp(values) - math.log(sample_count) - elpd])


def _fit_pareto(excesses: Rows) -> tuple[Float[Any, "obs 1"], Float[Any, "obs 1"]]:
    """Estimate the shape and scale of decreasing samples (Zhang and Stephens 2009), or NaN."""
    xp, size = excesses.__array_namespace__(), excesses.shape[1]
    node_count = 30 + int(math.sqrt(size))
    quartile = excesses[:, -max(int(size / 4 + 0.5), 1), None]
    offsets = 1 - np.sqrt(node_count / (np.arange(node_count) + 0.5))
    rates = 1 / excesses[:, :1] + offsets / (3 * quartile)
    shapes = xp.log1p(-rates[:, :, None] * excesses[:, None]).mean(2)
    profile = size * (xp.log(-rates / shapes) - shapes - 1)
    rate = (rates * xp.exp(profile - _compute_logsumexp(profile)[:, None])).sum(1, keepdims=True)
    shape = xp.log1p(-rate * excesses).mean(1, keepdims=True)
    # Ten pseudo-observations at k = 0.5 regularise the estimate.
    regularized = (size * shape + 5) / (size + 10)
    return xp.where(quartile > excesses[:, -1:], regularized, np.nan), -shape / rate


def _compute_logsumexp(values: Rows) -> Float[Any, " obs"]:
    xp, peak = values.__array_namespace__(), values.max(1, keepdims=True)
    return xp.log(xp.exp(values - peak).sum(1)) + peak[:, 0]
