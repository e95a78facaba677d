"""The error and time of SVI and MAP beside MCMC, compilation included.

    python -m benchmarks.approximate

Errors are in the probabilities of 200 new rows: against MCMC and against the truth.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy import special

import ordmix as om

SAMPLE = ("chain", "draw")


def simulate_data(row_count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return two covariates, three levels that are nonlinear in them, and their probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 2))
    cumulative = special.expit(np.array([0.0, 2.0]) - (2 * abs(X[:, :1]) + X[:, 1:]))
    truth = np.diff(cumulative, prepend=0, append=1)
    return X, rng.multinomial(1, truth).argmax(1), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000])
    args = parser.parse_args()
    warnings.simplefilter("ignore", om.ConvergenceWarning)
    new, _, truth = simulate_data(200, 1)
    for row_count in args.rows:
        (X, y, _), draws, table = simulate_data(row_count, 0), {}, {}
        # A default run on many rows would take hours.
        short_run = {"chains": 2, "warmup": 300, "draws": 300} if row_count > 10_000 else {}
        for method, options in (("gibbs", short_run), ("svi", {}), ("map", {})):
            start = time.process_time()
            run = {"method": method, "seed": 0, "progress": False} | options
            fit = om.fit(om.LSBPMixture(6), X=X, y=y, **run)
            seconds, draws[method] = time.process_time() - start, fit.probabilities(new)
            mean, sd = draws[method].mean(SAMPLE), draws[method].std(SAMPLE)
            table[method] = {
                "CPU s": seconds,
                "RMS error against the truth": float(((mean - truth) ** 2).mean() ** 0.5),
                "against MCMC": float(((mean - draws["gibbs"].mean(SAMPLE)) ** 2).mean() ** 0.5),
                "median sd": float(sd.median()),
            }
            print(row_count, method, fit.convergence, flush=True)
        print(pd.DataFrame(table).T.round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
