"""The cumulative logit, with and without random intercepts: ``python -m benchmarks.logit``.

A sampler is scored by its minimum bulk ESS over the slopes, the cutpoints and the groups' sds, per
CPU second with warm-up and without compilation.
"""

import time
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

import ordmix as om
from benchmarks.runs import time_run

LOGIT, PROBIT = om.CumulativeLogit(), om.OrdinalProbit(select=False)
FORMULA = "y ~ x0 + x1 + x2 + between"
ROW_COUNTS = (300, 10_000)
# The number of rows, and the number of groups in each crossed factor.
GROUPED_SHAPES = ((1500, (25,)), (6000, (2000,)), (2400, (120, 30)))


def simulate_table(row_count: int, group_sizes: tuple[int, ...]) -> pd.DataFrame:
    """Return five levels from a logit. ``between`` is constant within the first factor's groups."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["x0", "x1", "x2", "between"])
    noise = rng.logistic(size=row_count)
    for index, size in enumerate(group_sizes):
        table[f"g{index}"] = codes = rng.integers(size, size=row_count)
        noise += rng.normal(size=size)[codes]
        if index == 0:
            table["between"] = rng.normal(size=size)[codes]
    latent = table["x0"] - 0.5 * table["x1"] + 0.5 * table["between"] + noise
    return table.assign(y=np.digitize(latent, [-2.5, -1, 0.5, 2]))


def measure_ess_rate(model: Any, table: pd.DataFrame) -> float:
    """Return the minimum ESS per CPU second of one chain."""
    run = time_run(model, {"formula": FORMULA, "data": table}, draws=3000)
    traces = [draws[0].values.reshape(3000, -1) for draws in run.fit.identified().values()]
    return array_stats.ess(np.hstack(traces).T[:, None]).min() / run.seconds


def main() -> None:
    """Print the logit's speed beside the probit's, and then full default fits with groups."""
    for row_count in ROW_COUNTS:
        table = simulate_table(row_count, ())
        logit, probit = (measure_ess_rate(model, table) for model in (LOGIT, PROBIT))
        print(
            f"{row_count:,} rows: ESS/s {logit:,.0f} and {probit:,.0f}, ratio {logit / probit:.2f}"
        )
    for row_count, sizes in GROUPED_SHAPES:
        formula = FORMULA + "".join(f" + (1 | g{index})" for index in range(len(sizes)))
        table, start = simulate_table(row_count, sizes), time.process_time()
        fit = om.fit(LOGIT, formula, table, seed=0, progress=False)
        seconds = time.process_time() - start
        print(f"{row_count:,} rows, groups {sizes}: {seconds:.0f} CPU s. {fit.convergence}")


if __name__ == "__main__":
    main()
