"""The ordinal probit on the credit ratings: ``python -m benchmarks.probit_ordinal DATA_DIR``.

Needs R with MCMCpack and bayesm. Every sampler gets the same standardised covariates, and is scored
by its minimum bulk ESS over the slopes and cutpoints, per CPU second with warm-up.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from numpyro.infer import MCMC, NUTS

import ordmix as om
from benchmarks.runs import time_run
from ordmix.numerics.backend import compile_function, use_float64

COVARIATES = ["booklev", "ebit", "logsales", "reta", "wka"]
R_SAMPLERS = ["bayesm", "MCMCpack", "MCMCpack 0.05", "MCMCpack 0.1"]
MODEL = om.OrdinalProbit(select=False)

Timed = tuple[np.ndarray, float]


def run_ordmix(X: pd.DataFrame, y: pd.Series, plain: bool) -> Timed:
    """Return draws of the slopes and cutpoints, and the seconds that they took."""
    run = time_run(MODEL, {"X": X, "y": y}, warmup=1000, draws=20_000, plain=plain)
    draws = run.fit.identified()
    return np.hstack([draws["ordinal_coefficient"][0], draws["cutpoint"][0]]), run.seconds


def run_nuts(X: pd.DataFrame, y: pd.Series, dense_mass: bool) -> Timed:
    """Run NumPyro's NUTS on the same program, under one jit."""

    def run_chain(key: jax.Array) -> dict[str, jax.Array]:
        kernel = NUTS(MODEL, dense_mass=dense_mass)
        mcmc = MCMC(kernel, num_warmup=500, num_samples=5000, progress_bar=False)
        mcmc.run(key, np.column_stack([np.ones(len(X)), X]), y.to_numpy() - 1)
        return mcmc.get_samples()

    with use_float64():
        compiled = compile_function(jax.jit(run_chain), key := jax.random.key(0))
        start = time.process_time()
        sites = jax.device_get(compiled(key))
        seconds = time.process_time() - start
    coefficients = sites["ordinal_coefficients"][:, 0]
    thresholds = np.cumulative_sum(sites["ordinal_gaps"], axis=1, include_initial=True)
    return np.hstack([coefficients[:, 1:], thresholds - coefficients[:, :1]]), seconds


def run_r(X: pd.DataFrame, y: pd.Series, sampler: str) -> Timed:
    """Run an R package. A number after MCMCpack is its `tune`."""
    with tempfile.TemporaryDirectory() as directory:
        data, output = Path(directory, "data.csv"), Path(directory, "draws.csv")
        pd.concat([y.rename("y"), X], axis=1).to_csv(data, index=False)
        script = Path(__file__).with_name("probit_peers.R")
        command: list[str | Path] = ["Rscript", script, data, output, sampler, "1000", "20000"]
        seconds = float(subprocess.check_output(command, text=True))
        return pd.read_csv(output).to_numpy(), seconds


def main(directory: Path) -> None:
    """Print each sampler's speed, and how far its means lie from ordmix's in posterior sds."""
    credit = pd.read_csv(directory / "credit.csv")
    X, y = credit[COVARIATES], credit["rating"].clip(2, 6) - 1
    X = (X - X.mean()) / X.std()
    runs = {"ordmix": run_ordmix(X, y, False), "ordmix, plain": run_ordmix(X, y, True)}
    runs |= {"NUTS": run_nuts(X, y, False), "NUTS, dense mass": run_nuts(X, y, True)}
    runs |= {sampler: run_r(X, y, sampler) for sampler in R_SAMPLERS}
    ordmix_draws = runs["ordmix"][0]
    print(f"{'sampler':<18}{'CPU s':>7}{'min ESS':>11}{'ESS / s':>9}{'max diff':>11}")
    for name, (draws, seconds) in runs.items():
        ess = array_stats.ess(draws.T[:, None]).min()
        difference = np.abs((draws.mean(0) - ordmix_draws.mean(0)) / ordmix_draws.std(0)).max()
        print(f"{name:<18}{seconds:>7.1f}{ess:>11,.0f}{ess / seconds:>9,.1f}{difference:>11.2f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
