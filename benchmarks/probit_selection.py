"""Selection among many covariates: ``python -m benchmarks.probit_selection TASK [PATH]``.

binary [PYTHON]     n = 200, p = 2,000; PYTHON is an interpreter that has millipede-regression
prostate DATA_DIR   the prostate arrays, n = 104, p = 2,315
memory              a short fit of n = 200, p = 20,000

A chain's error is the root of the summed variances of its inclusion probabilities over independent
chains. It falls as the root of the time, so a sampler's cost is error² × CPU seconds.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ordmix as om
from benchmarks.runs import time_run
from ordmix.models import Model

CHAINS, EXPECTED_SIZE = 6, 3
PRIOR = om.ProbitPrior(slab_variance=1.0, expected_size=EXPECTED_SIZE)

Estimates = tuple[np.ndarray, float]


def simulate_correlated(column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 200 rows whose neighbouring columns correlate at 0.8, and a latent on five of them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, column_count))
    for column in range(1, column_count):
        X[:, column] = 0.8 * X[:, column - 1] + 0.6 * X[:, column]
    X = (X - X.mean(0)) / X.std(0)
    return X, X[:, 100:1100:200] @ [1.0, -0.9, 0.8, -0.7, 0.6] + rng.normal(size=200)


def estimate_inclusion(model: Model, data: dict[str, Any], **run: Any) -> Estimates:
    """Return independent chains' inclusion probabilities, and the CPU seconds of one."""
    runs = [time_run(model, data, seed=seed, **run) for seed in range(CHAINS)]
    tables = [run.fit.inclusion().filter(["nominal", "ordinal"]) for run in runs]
    return np.reshape(tables, (CHAINS, -1)), float(np.mean([run.seconds for run in runs]))


def run_millipede(python: str, X: np.ndarray, y: np.ndarray) -> Estimates:
    """Return the estimates of `estimate_inclusion` for millipede's logistic model."""
    with tempfile.TemporaryDirectory() as directory:
        source, target = Path(directory, "in.npz"), Path(directory, "out.npz")
        np.savez(source, X=X, y=y, size=EXPECTED_SIZE)
        script = Path(__file__).with_name("probit_millipede.py")
        subprocess.check_output([python, script, source, target, str(CHAINS)])
        with np.load(target) as result:
            return result["estimates"], float(result["seconds"])


def compare_samplers(model: Model, data: dict[str, Any], others: dict[str, Estimates]) -> None:
    """Print the cost of the default sampler, the paper's and any others."""
    results = {
        "default": estimate_inclusion(model, data, warmup=200, draws=2000),
        "paper's": estimate_inclusion(
            model, data, warmup=5000, draws=2000, thinning=50, plain=True
        ),
    } | others
    default_estimates, seconds = results["default"]
    unit = default_estimates.var(0, ddof=1).sum() * seconds
    print(f"{'sampler':<12}{'CPU s':>7}{'error':>8}{'cost':>8}{'max diff from default':>22}")
    for name, (estimates, seconds) in results.items():
        variance = estimates.var(0, ddof=1).sum()
        difference = np.abs(estimates.mean(0) - default_estimates.mean(0)).max()
        cost = variance * seconds / unit
        print(f"{name:<12}{seconds:>7.1f}{variance**0.5:>8.3f}{cost:>8.1f}{difference:>22.3f}")


def benchmark_binary(python: str | None = None) -> None:
    """Compare the samplers on a binary response."""
    X, latent = simulate_correlated(2000)
    y = (latent > 0).astype(int)
    others = {"millipede": run_millipede(python, X, y)} if python else {}
    compare_samplers(om.OrdinalProbit(prior=PRIOR), {"X": X, "y": y}, others)


def benchmark_prostate(directory: str) -> None:
    """Compare the samplers on real arrays."""
    arrays = pd.read_csv(Path(directory, "tomlins_prostate.csv"))
    model = om.MixedProbit(["STROMA"], ["EPI", "PIN", "PCA", "MET"], prior=PRIOR)
    compare_samplers(model, {"X": arrays.drop(columns="class"), "y": arrays["class"]}, {})


def benchmark_memory() -> None:
    """Print the peak memory of a process that fits and predicts."""
    X, latent = simulate_correlated(20_000)
    y = np.where(X[:, 5000] + np.random.default_rng(1).normal(size=200) > 1, 0, 1)
    y *= 1 + np.digitize(latent, [-1, 1])
    model = om.MixedProbit([0], [1, 2, 3])
    fit = om.fit(model, X=X, y=y, warmup=50, draws=100, seed=0, progress=False)
    fit.predict_proba(X)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(fit, f"{peak:.2f} GB, {time.process_time():.0f} CPU s", sep="\n")


if __name__ == "__main__":
    tasks: dict[str, Any] = {
        "binary": benchmark_binary,
        "prostate": benchmark_prostate,
        "memory": benchmark_memory,
    }
    tasks[sys.argv[1]](*sys.argv[2:])
