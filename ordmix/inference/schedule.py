"""Run schedules: a few long chains, or many short ones in superchains."""

import math
from typing import NamedTuple

import numpy as np

DEFAULT_CHAIN_COUNT = 4
SUPERCHAIN_COUNT = 8
_MIN_SHORT_CHAINS, MAX_DEFAULT_CHAINS = 32, 512
# The diagnostics need this many draws in each chain.
MIN_DRAWS = 8
_MIN_TOTAL_DRAWS, _MAX_TOTAL_DRAWS = 4096, 16_384
# Results have a value for each draw and row, so many rows get fewer draws.
_MAX_DRAW_ROWS = 2**25
# A sweep's kernel launches take about this long, so less arithmetic would leave a GPU idle.
_LAUNCH_SECONDS = 4e-3
_BUDGET_SECONDS = 300
_MAX_MEMORY_FRACTION = 0.8


class Schedule(NamedTuple):
    """A default run, in sweeps of one chain: warm-up, initial thinning, budget and initial draws.

    R-hat cannot detect a mode that no chain has visited, so slowly mixing chains continue for at
    least `min_sweeps`. A fixed-length run is not extended, so it spans at least `fixed_sweeps`, and
    may start with more thinning. `pooled_warmup` replaces `warmup` for many short chains.
    """

    warmup: int
    thinning: int
    max_sweeps: int
    draws: int = 1000
    min_sweeps: int = 0
    fixed_thinning: int | None = None
    fixed_sweeps: int = 0
    pooled_warmup: int | None = None

    def select_thinning(self, fixed_draws: int | None) -> int:
        """Return the thinning for `fixed_draws` draws or, if None, for an adaptive run length."""
        if fixed_draws is None:
            return self.thinning
        return max(self.fixed_thinning or self.thinning, math.ceil(self.fixed_sweeps / fixed_draws))


class DeviceCost(NamedTuple):
    """One chain's approximate arithmetic time for a sweep on an H100, and its peak memory."""

    seconds: float
    memory_bytes: float


def has_superchains(chain_count: int) -> bool:
    """Return whether a run of `chain_count` chains uses the schedule of many short chains."""
    return chain_count >= _MIN_SHORT_CHAINS


def assign_superchains(chain_count: int) -> np.ndarray:
    """Return each chain's superchain index. With few chains, each is a separate superchain."""
    count = SUPERCHAIN_COUNT if has_superchains(chain_count) else chain_count
    return np.arange(chain_count) * count // chain_count


def select_chain_count(cost: DeviceCost, free_bytes: float) -> int:
    """Return the power-of-two chain count that saturates one GPU at a similar sweep time."""
    count = np.clip(2 * _LAUNCH_SECONDS / cost.seconds, _MIN_SHORT_CHAINS, MAX_DEFAULT_CHAINS)
    count = int(min(count, _MAX_MEMORY_FRACTION * free_bytes / cost.memory_bytes))
    return 2 ** int(math.log2(count)) if has_superchains(count) else DEFAULT_CHAIN_COUNT


def shorten_schedule(
    schedule: Schedule, chain_count: int, row_count: int, cost: DeviceCost | None
) -> Schedule:
    """Return the schedule of many short chains, given that of a few long ones.

    The draws span as many sweeps as warm-up, so that the diagnostics test decorrelation from
    the initial state. `cost` is None on a CPU, where all chains share one budget.
    """
    warmup = schedule.warmup if schedule.pooled_warmup is None else schedule.pooled_warmup
    total_draws = min(max(_MAX_DRAW_ROWS // row_count, _MIN_TOTAL_DRAWS), _MAX_TOTAL_DRAWS)
    draws = min(max(total_draws // chain_count, MIN_DRAWS), warmup or schedule.draws)
    if cost is None:
        budget = schedule.max_sweeps * DEFAULT_CHAIN_COUNT / chain_count
    else:
        budget = _BUDGET_SECONDS / (_LAUNCH_SECONDS + chain_count * cost.seconds)
    return Schedule(
        warmup,
        thinning=max(math.ceil(warmup / draws), 1),
        max_sweeps=max(int(budget), 8 * warmup),
        draws=draws,
        fixed_thinning=1,
        fixed_sweeps=warmup,
    )
