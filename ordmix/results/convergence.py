"""Convergence diagnostics of quantities that are invariant to component relabelling."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ordmix.inference.schedule import MIN_DRAWS, has_superchains
from ordmix.results import short_chains

MAX_RHAT = 1.01
MIN_ESS = 400
# The fraction of between-chain variance that MAX_RHAT allows.
_MAX_PERSISTENCE = MAX_RHAT**2 - 1
_MAX_UNRANKED_PERSISTENCE, _MAX_UNDETECTED_PERSISTENCE, _MAX_DRIFT = 0.1, 0.15, 0.1


class ConvergenceWarning(UserWarning):
    """A run failed a convergence check, so its results may be wrong."""


@dataclass(frozen=True)
class Convergence:
    """The worst diagnostics over a fit's monitored quantities.

    Attributes
    ----------
    rhat
        The largest rank-normalised split R-hat. It should be at most `max_rhat`. For many short
        chains it is the nested R-hat that comes closest to its threshold, or exceeds it most.
    ess
        The smallest bulk effective sample size. It should be at least 400.
    worst
        The quantity with that R-hat.
    problems
        Messages of any other failed checks.
    approximation
        For a fit by an optimiser, which has no R-hat or ESS, how it departs from the posterior.
    max_rhat
        The threshold: 1.01, or for a nested R-hat what a stationary run can reach, if that is more.
    persistence
        For many short chains, the largest fraction of a quantity's variance that persists from
        the first quarter of the draws to the last. Otherwise None.
    """

    rhat: float
    ess: float
    worst: str
    problems: tuple[str, ...] = ()
    approximation: str | None = None
    max_rhat: float = MAX_RHAT
    persistence: float | None = None

    @property
    def converged(self) -> bool:
        """Whether the run meets every criterion."""
        return (self._is_mixed or self.approximation is not None) and not self.problems

    def __str__(self) -> str:
        if self.approximation:
            return " ".join([self.approximation, *self.problems])
        message = "Converged" if self.converged else "Not converged"
        statistic = "largest R-hat" if self.persistence is None else "nested R-hat"
        message += f": {statistic} {self.rhat:.3f}, smallest ESS {self.ess:,.0f}"
        if not self._is_mixed:
            message += f" (required: at most {self.max_rhat:.4g}, at least {MIN_ESS})"
            message += f". The chains differ most on {self.worst}"
        return " ".join([f"{message}.", *self.problems])

    @property
    def _is_mixed(self) -> bool:
        return self.rhat <= self.max_rhat and self.ess >= MIN_ESS


def compute_convergence(traces: Mapping[str, np.ndarray]) -> Convergence:
    """Diagnose named traces, each of shape (chain, draw)."""
    names, values = list(traces), np.stack(list(traces.values()))
    if not (is_finite := np.isfinite(values).all((1, 2))).all():
        return Convergence(np.inf, 0.0, names[is_finite.argmin()], ("Some draws are not finite.",))
    if values.shape[2] < MIN_DRAWS:
        return Convergence(
            np.inf, 0.0, names[0], ("There are too few draws to assess convergence.",)
        )
    if has_superchains(values.shape[1]):
        return _diagnose_short_chains(names, values)
    from arviz_stats.base import array_stats

    if values.shape[1] == 1:
        values = values[:, 0, : values.shape[2] // 2 * 2].reshape(len(names), 2, -1)
    # A constant chain has zero variance, and counts as the worst case.
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = np.nan_to_num(array_stats.rhat(values), nan=np.inf, posinf=np.inf)
        ess = np.nan_to_num(array_stats.ess(values))
    return Convergence(float(rhat.max()), float(ess.min()), names[rhat.argmax()])


def _diagnose_short_chains(names: list[str], values: np.ndarray) -> Convergence:
    """Add tests of persistence and drift to nested R-hat, which misses a common bias."""
    scores = short_chains.compute_rank_scores(values)

    def find_worst(estimate: short_chains.Estimate, tolerance: float) -> tuple[str, float, float]:
        value = np.nan_to_num(estimate.value, nan=np.inf, posinf=np.inf)
        limit = np.fmax(estimate.stationary_bound, tolerance)
        index = np.argmax(value - limit)
        return names[index % len(names)], float(value[index]), float(limit[index])

    worst, rhat, max_rhat = find_worst(short_chains.compute_nested_rhat(scores), MAX_RHAT)
    rank_persistence, problems = short_chains.compute_persistence(scores), []
    # Ranks would hide one chain in hundreds that is stuck far from the others.
    name, fraction, limit = max(
        find_worst(rank_persistence, _MAX_PERSISTENCE),
        find_worst(short_chains.compute_persistence(values), _MAX_UNRANKED_PERSISTENCE),
        key=lambda result: result[1] - result[2],
    )
    if fraction > limit:
        problems.append(
            f"The chains keep {fraction:.0%} of the variance of {name} throughout their draws "
            f"(limit {limit:.0%}), so they may have stayed in modes with the wrong weights."
        )
    # The mean autocorrelation bounds the persistence too, where its own test has little power.
    resolution = np.fmin(
        rank_persistence.stationary_bound, short_chains.compute_mean_autocorrelation(scores)
    )
    if not problems and resolution.max() > _MAX_UNDETECTED_PERSISTENCE:
        problems.append(
            f"The draws of {names[resolution.argmax() % len(names)]} are too autocorrelated to "
            "show that the chains cross between modes."
        )
    name, drift, limit = find_worst(short_chains.compute_drift(scores), _MAX_DRIFT)
    if drift > limit:
        problems.append(f"The draws of {name} still drift by {drift:.2f} sd (limit {limit:.2f}).")
    ess = float(np.nan_to_num(short_chains.estimate_ess(scores[: len(names)])).min())
    persistence = float(rank_persistence.value.max())
    return Convergence(rhat, ess, worst, tuple(problems), None, max_rhat, persistence)
