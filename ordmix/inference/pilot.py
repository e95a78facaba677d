"""Initial values for data with extreme covariate values, from a pilot run on clipped ones.

Near a slope of zero, such a row dominates the curvature. A chain that starts there adapts to it,
and its steps become too short to reach the mode, where the row's probability is saturated.
"""

from typing import Any

import jax
import numpy as np

from ordmix.data import Dataset
from ordmix.data.outliers import compute_inlier_bounds
from ordmix.inference.chains import Chains
from ordmix.inference.executor import Threads, select_chains
from ordmix.inference.kernel import Kernel
from ordmix.inference.schedule import assign_superchains
from ordmix.models.base import Sites
from ordmix.models.observations import Observations
from ordmix.numerics.backend import use_float64

_MIN_PROBABILITY = 1e-12


def find_initial_sites(
    kernel: Kernel,
    dataset: Dataset,
    data: Observations,
    executor: Threads,
    chain_count: int,
    warmup: int,
    seed: int,
) -> Sites | None:
    """Return each chain's initial sites, or None if the kernel's default is adequate.

    That includes outliers that contradict the other rows, and so constrain the slope to near zero.
    """
    bounds = compute_inlier_bounds(dataset.X, dataset.individual_counts) if warmup else None
    if bounds is None:
        return None
    with use_float64():
        clipped = data._replace(X=data.X.clip(*bounds))
    chains = Chains.start(kernel, clipped, executor, chain_count, warmup, seed ^ 1)
    chains.warm_up(warmup, None, lambda _: None)
    sites = chains.states.z

    rows = np.flatnonzero((dataset.X.clip(*bounds) != dataset.X).any(axis=1))
    X, counts = dataset.X[rows], dataset.counts[rows]

    def compute_probabilities(draw: Sites) -> Any:
        return kernel.model.predictive(draw, X, counts.shape[1]).probs

    with use_float64():
        is_possible = np.array(jax.jit(jax.vmap(compute_probabilities))(sites)) > _MIN_PROBABILITY
    explains_row = is_possible.all(axis=-1, where=counts > 0)
    if dataset.ranges is not None:
        explains_row |= is_possible.any(axis=-1, where=dataset.ranges[rows])
    if not len(feasible := np.flatnonzero(explains_row.all(axis=-1))):
        return None
    # The chains of a superchain share their initial state, as nested R-hat assumes.
    return select_chains(sites, feasible[assign_superchains(chain_count) % len(feasible)])
