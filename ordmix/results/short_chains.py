"""Diagnostics of many short chains, for traces of shape (trace, chain, draw).

Split R-hat rejects short chains that have converged, so the replication across chains supplies
each statistic's stationary distribution instead.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from ordmix.inference.schedule import SUPERCHAIN_COUNT, assign_superchains

FALSE_ALARM_RATE = 0.01


class Estimate(NamedTuple):
    """A statistic of each trace, and the largest value that a stationary run would explain."""

    value: np.ndarray
    stationary_bound: np.ndarray


def normalize_ranks(traces: np.ndarray) -> np.ndarray:
    """Replace each trace's draws by the normal quantiles of their ranks. Ties share a rank."""
    flat = traces.reshape(len(traces), -1)
    size = flat.shape[1]
    quantiles = special.ndtri((np.arange(2 * size) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty(flat.shape)
    for values, row in zip(flat, scores, strict=True):
        _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
        row[:] = quantiles[2 * counts.cumsum() - counts - 1][inverse]
    return scores.reshape(traces.shape)


def compute_rank_scores(traces: np.ndarray) -> np.ndarray:
    """Return the traces rank-normalised for location, and then for spread: (2 · trace, ...)."""
    folded = abs(traces - np.median(traces, axis=(1, 2), keepdims=True))
    return normalize_ranks(np.concatenate([traces, folded]))


def estimate_ess(traces: np.ndarray) -> np.ndarray:
    """Return the effective sample size of each trace's mean, from the spread of chain means."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return traces.shape[1] * traces.var((1, 2)) / traces.mean(2).var(1, ddof=1)


def compute_nested_rhat(traces: np.ndarray) -> Estimate:
    """Return the nested R-hat of Margossian et al. (2024).

    In a stationary run, the variance between superchains over that between their chains follows an
    F distribution. Chains beyond a multiple of the number of superchains are left out.
    """
    superchains, size = assign_superchains(traces.shape[1]), traces.shape[1] // SUPERCHAIN_COUNT
    members = superchains.searchsorted(np.arange(SUPERCHAIN_COUNT))[:, None] + np.arange(size)
    means = traces.mean(2)[:, members]
    between_chains = means.var(2, ddof=1).mean(1)
    within = between_chains + traces.var(2, ddof=1)[:, members].mean((1, 2))
    degrees = (SUPERCHAIN_COUNT - 1, SUPERCHAIN_COUNT * (size - 1))
    quantile = special.fdtri(*degrees, 1 - FALSE_ALARM_RATE / len(traces))
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.stack([means.mean(2).var(1, ddof=1), quantile * between_chains / size]) / within
    return Estimate(*np.sqrt(1 + ratios))


def compute_persistence(traces: np.ndarray) -> Estimate:
    """Return the covariance over chains of their first and last quarters' means, per variance.

    It is the fraction of the variance that persists within a chain. Chains that never leave
    their modes have it, even if all superchains have the same proportion of each mode.
    """
    first, last = (means - means.mean(1, keepdims=True) for means in _average_ends(traces))
    errors = first.std(1) * last.std(1) / np.sqrt(traces.shape[1] - 1)
    return Estimate((first * last).mean(1), -special.ndtri(FALSE_ALARM_RATE / len(traces)) * errors)


def compute_mean_autocorrelation(traces: np.ndarray) -> np.ndarray:
    """Return the correlation of two draws of one chain, averaged over all pairs."""
    _, chain_count, draw_count = traces.shape
    return (chain_count * draw_count / estimate_ess(traces) - 1) / (draw_count - 1)


def compute_drift(traces: np.ndarray) -> Estimate:
    """Return the change in the mean of all chains from the first quarter to the last, in sds."""
    changes = np.subtract(*_average_ends(traces))
    errors = changes.std(1, ddof=1) / np.sqrt(traces.shape[1])
    quantile = -special.stdtrit(traces.shape[1] - 1, FALSE_ALARM_RATE / (2 * len(traces)))
    return Estimate(abs(changes.mean(1)), quantile * errors)


def summarize_errors(traces: np.ndarray) -> dict[str, np.ndarray]:
    """Return the diagnostic columns of `arviz.summary`."""
    scores, sd = compute_rank_scores(traces), traces.std((1, 2))
    squares = (traces - traces.mean((1, 2), keepdims=True)) ** 2
    quantiles = np.quantile(traces, [0.05, 0.95], axis=(1, 2), keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "ess_bulk": estimate_ess(scores[: len(traces)]),
            "ess_tail": np.fmin(*(estimate_ess(traces <= bound) for bound in quantiles)),
            "r_hat": compute_nested_rhat(scores).value.reshape(2, -1).max(0),
            "mcse_mean": sd / np.sqrt(estimate_ess(traces)),
            "mcse_sd": squares.std((1, 2)) / np.sqrt(estimate_ess(squares)) / (2 * sd),
        }


def _average_ends(traces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size, sd = traces.shape[2] // 4, traces.std((1, 2))[:, None]
    sd = np.where(sd > 0, sd, 1)
    return traces[..., :size].mean(2) / sd, traces[..., -size:].mean(2) / sd
