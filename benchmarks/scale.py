"""Time for a sweep, and peak memory, as the rows grow. Each size runs in a separate process.

python -m benchmarks.scale
"""

import argparse
import multiprocessing
import resource
import time
import warnings
from dataclasses import replace

import pandas as pd

import ordmix as om
from benchmarks.problems import simulate_linear

MODELS = {
    "LSBPMixture": (om.LSBPMixture(12), {"num_rungs": 1, "num_steps": 16}),
    "OrdinalProbit": (om.OrdinalProbit(), {}),
}


def measure_sweep(name: str, row_count: int, distinct_count: int, chains: int) -> dict[str, float]:
    """Fit `row_count` rows, `distinct_count` of them distinct, with 10 covariates and 5 levels."""
    warnings.simplefilter("ignore")
    data, (model, options) = simulate_linear(distinct_count), MODELS[name]
    data = data.iloc[pd.RangeIndex(row_count) % distinct_count]
    sweeps = 2 * max(100_000 // distinct_count, 1) if distinct_count == row_count else 2000
    run = {"chains": chains, "warmup": sweeps, "draws": 2, "seed": 0, "progress": False}
    fit = om.fit(model, X=data.drop(columns="y"), y=data["y"], kernel_options=options, **run)
    seconds = []
    for draws in (2, 2 + sweeps):
        start = time.process_time()
        om.extend(fit, draws, progress=False)
        seconds.append(time.process_time() - start)
    sweep = (seconds[1] - seconds[0]) / (chains * sweeps)
    return {
        "CPU ms a sweep": 1e3 * sweep,
        "µs a row": 1e6 * sweep / row_count,
        "peak GB": measure_peak_memory(),
    }


def measure_loo(name: str, row_count: int) -> dict[str, float]:
    """Run LOO on `row_count` rows. Any 500 draws cost the same, so a small fit supplies them."""
    warnings.simplefilter("ignore")
    data, run = (
        simulate_linear(row_count),
        {"chains": 1, "draws": 500, "thinning": 1, "progress": False},
    )
    small = om.fit(MODELS[name][0], "y ~ .", data[:500], seed=0, **run)
    fit, start = replace(small, data=om.data.prepare("y ~ .", data)), time.process_time()
    fit.loo()
    return {"CPU s": time.process_time() - start, "peak GB": measure_peak_memory()}


def measure_peak_memory() -> float:
    """Return the process's peak memory in GB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**4, 10**5, 10**6])
    parser.add_argument("--models", nargs="+", default=list(MODELS))
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--loo", action="store_true", help="time LOO instead, at the last size")
    args = parser.parse_args()
    sizes = [*((row_count, row_count) for row_count in args.rows), (args.rows[-1], 1000)]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in args.models:
            if args.loo:
                print(f"{name}, LOO:", pool.apply(measure_loo, (name, args.rows[-1])))
                continue
            for row_count, distinct_count in sizes:
                measurements = pd.Series(
                    pool.apply(measure_sweep, (name, row_count, distinct_count, args.chains))
                )
                print(
                    f"{name}, {row_count:,} rows, {distinct_count:,} distinct:",
                    measurements.round(2).to_dict(),
                )


if __name__ == "__main__":
    main()
