"""Restart criteria: when a run is repeated with a larger model or more temperatures.

Each function returns the new sampler, or None. It changes no option that is in `fixed`.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np

from ordmix.inference import Sampler
from ordmix.inference.mixture.schedule import LONG_LADDER
from ordmix.results import Fit, MixtureFit, ParametricFit
from ordmix.results.convergence import MAX_RHAT
from ordmix.results.mixture import LAST_STICK_TOLERANCE
from ordmix.results.selection_fit import MAX_CAPACITY_FRACTION

_MAX_AUTOMATIC_COMPONENTS, _MAX_AUTOMATIC_CAPACITY = 48, 256
_MIN_SWEEPS_BEFORE_RESTART, _MAX_PROJECTED_SWEEPS = 3000, 15_000
_MIN_SHORT_CHAIN_SWEEPS, _MAX_PERSISTENCE = 600, 0.3
_MAX_LOWEST_POWER = 0.9


@singledispatch
def propose_larger_model(fit: Fit, fixed: Collection[str]) -> Sampler | None:
    """Double `num_components` or `capacity` if the draws of `fit` have reached that limit."""
    return None


@propose_larger_model.register
def _double_components(fit: MixtureFit, fixed: Collection[str]) -> Sampler | None:
    size = fit.model.truncation
    may_grow = "num_components" not in fixed and size < _MAX_AUTOMATIC_COMPONENTS
    if may_grow and fit.last_stick_mass > LAST_STICK_TOLERANCE:
        return replace(fit.sampler, model=fit.model.replace_fields(num_components=2 * size))
    return None


@propose_larger_model.register
def _double_capacity(fit: ParametricFit, fixed: Collection[str]) -> Sampler | None:
    is_full = "capacity" not in fixed and fit.share_full > MAX_CAPACITY_FRACTION
    if is_full and fit.capacity < _MAX_AUTOMATIC_CAPACITY:
        return replace(fit.sampler, capacity=2 * fit.capacity)  # type: ignore[call-arg]
    return None


def propose_longer_ladder(fit: Fit, fixed: Collection[str]) -> Sampler | None:
    """Add temperatures to a tempered run whose chains stay in different modes."""
    sampler: Any = fit.sampler
    # If the lowest inverse temperature is close to 1, a few more rungs cost much and gain little.
    is_tempered = np.mean(fit.draws.stats.get("lowest_power", 1)) < _MAX_LOWEST_POWER
    may_grow = is_tempered and "num_rungs" not in fixed and sampler.num_rungs != LONG_LADDER
    return replace(sampler, num_rungs=LONG_LADDER) if may_grow and _is_trapped(fit) else None


def _is_trapped(fit: Fit) -> bool:
    convergence = fit.convergence
    if convergence.persistence is not None:
        is_long = fit.sweeps >= _MIN_SHORT_CHAIN_SWEEPS
        return is_long and not convergence.converged and convergence.persistence > _MAX_PERSISTENCE
    # R-hat's excess over 1 falls in proportion to the run's length.
    projected = fit.sweeps * (convergence.rhat - 1) / (MAX_RHAT - 1)
    is_long = fit.sweeps >= _MIN_SWEEPS_BEFORE_RESTART
    return is_long and projected > max(fit.sweeps, _MAX_PROJECTED_SWEEPS)
