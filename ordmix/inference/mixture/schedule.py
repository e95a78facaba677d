"""Default run lengths of a mixture. Budgets count operations, so that runs are reproducible."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from ordmix.inference.metropolis import MAX_STEPS
from ordmix.inference.schedule import DeviceCost, Schedule, select_chain_count
from ordmix.models.mixture import Mixture
from ordmix.models.observations import Observations, is_traced

LONG_LADDER = 8
_MIN_LADDER_CHAINS = 128
_MAX_BYTES = 16 * 2**30
_LOGIT_COPIES = 12
_MAX_TEMPERED_ROWS = 20_000
_MIN_SWEEPS = 6000
_POOLED_WARMUP, _TALL_POOLED_WARMUP = 128, 64
_MAX_TALL_STEPS = 512
# The gradient time per logit, and the cost of a sweep's other moves in gradient evaluations.
_LOGIT_SECONDS, _OTHER_GRADIENTS = 4e-12, 16


def select_default_rungs(model: Mixture, data: Observations) -> int:
    """Return 2, or 1 where tempering cannot help: for one component, or very many rows."""
    return 2 if model.truncation > 1 and len(data.X) <= _MAX_TEMPERED_ROWS else 1


def select_gpu_rungs(model: Mixture, data: Observations) -> int:
    """Return `LONG_LADDER` if small data leave the GPU underutilized, which avoids a restart."""
    cost = estimate_mixture_cost(model, data, LONG_LADDER)
    is_idle = select_chain_count(cost, math.inf) >= _MIN_LADDER_CHAINS
    return LONG_LADDER if model.truncation > 1 and is_idle else select_default_rungs(model, data)


def compute_max_sweeps(model: Mixture, data: Observations) -> int:
    """Return each chain's sweep budget, which takes a few minutes on two cores."""
    logits = model.truncation * data.counts.size
    return int(4e9 / (logits * (1 + data.X.shape[1] / 20) + 1.5e4))


def build_mixture_schedule(
    model: Mixture, data: Observations, rung_count: int, cost: float = 1
) -> Schedule:
    """Return the default schedule, for a rung that costs `cost` times the built-in one.

    More rungs get a larger time budget, as they are used for hard problems, and a lower
    `min_sweeps`, as they reach other modes sooner.
    """
    length = max(rung_count / 2, 1)
    budget = int(compute_max_sweeps(model, data) / cost / length**0.5)
    is_cheap = budget >= 2 * _MIN_SWEEPS
    if model.truncation == 1:
        return Schedule(400, 2 if is_cheap else 1, budget, pooled_warmup=_POOLED_WARMUP)
    min_sweeps = min(int(_MIN_SWEEPS / length), budget // 4)
    thinning = 4 if is_cheap else 1
    # With many rows, longer trajectories compensate for fewer sweeps.
    warmup = _POOLED_WARMUP if len(data.X) <= _MAX_TEMPERED_ROWS else _TALL_POOLED_WARMUP
    return Schedule(
        400, 1, budget, min_sweeps=min_sweeps, fixed_thinning=thinning, pooled_warmup=warmup
    )


def compute_max_steps(data: Observations) -> Any:
    """Return the maximum number of leapfrog steps of the joint trajectory.

    The step size is inversely proportional to the square root of the row count, while the prior
    alone determines the posterior's scale in some directions.
    """
    # Outside a trace, each JAX operation would be compiled separately.
    xp = jnp if is_traced(data.weights) else np  # type: ignore[arg-type]
    row_count = len(data.X) if data.weights is None else xp.asarray(data.weights).sum()
    return xp.clip(MAX_STEPS * (row_count / 1000) ** 0.5, MAX_STEPS, _MAX_TALL_STEPS)


def estimate_mixture_cost(model: Mixture, data: Observations, rung_count: int) -> DeviceCost:
    """Return one chain's cost in a batch, where no pass over the rows is divided into blocks."""
    column_count, level_count = data.X.shape[1], data.counts.shape[1]
    logit_count = rung_count * model.truncation * data.counts.size
    matrix_bytes = 8 * rung_count * level_count * column_count**2 * (30 + 3 * model.truncation)
    row_bytes = 8 * rung_count * model.truncation * len(data.X) * (3 + 2 * level_count)
    gradient_count = float(compute_max_steps(data)) + _OTHER_GRADIENTS
    seconds = _LOGIT_SECONDS * logit_count * (1 + column_count / 20) * gradient_count
    return DeviceCost(seconds, matrix_bytes + row_bytes)


def check_memory_limit(model: Mixture, data: Observations, all_logits: bool = False) -> None:
    """Raise MemoryError if a sweep, which may store `all_logits`, would exceed `_MAX_BYTES`."""
    (row_count, column_count), level_count = data.X.shape, data.counts.shape[1]
    size = (
        8 * model.truncation * (60 * level_count * column_count**2 + 12 * row_count)
        + 32 * row_count * column_count
    )
    size += 8 * _LOGIT_COPIES * model.truncation * row_count * level_count * all_logits
    if size > _MAX_BYTES:
        raise MemoryError(
            f"A chain on {row_count:,} rows, {column_count:,} columns, {level_count} levels and "
            f"{model.truncation} components would need about {size / 2**30:,.0f} GiB, and "
            f"the limit is {_MAX_BYTES // 2**30}. Use fewer rows, columns or components. For "
            "many columns, use OrdinalProbit's selection; for many rows, use method='svi'."
        )
