"""Check the posteriors and time default fits on JAX's default device, such as a GPU.

    python -m benchmarks.device [--data-dir DATA] [CASE ...]

Each case is a full default call of `ordmix.fit` in a new process, compilation included. Its CPU
baseline runs concurrently on two dedicated cores, so the machine should have twelve. DATA holds
``credit.csv``; without it the credit cases are skipped. The command fails if a posterior is wrong.
The timeouts total under ten minutes, without ``million-mixture``: it gets fifteen, and runs only
by name.
"""

import argparse
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

import ordmix as om
from benchmarks import credit, lsbp_nuts, problems
from benchmarks.probit_selection import simulate_correlated

MAX_CREDIT_ERROR = 0.2
_CPU_TIMEOUT = 300

type Arguments = dict[str, Any]


def build_simulated(model: om.models.Model, row_count: int, column_count: int) -> Arguments:
    """Return the arguments of a fit to `problems.simulate_linear`."""
    data = problems.simulate_linear(row_count, column_count)
    return {"model": model, "X": data.drop(columns="y"), "y": data["y"]}


def build_selection(column_count: int) -> Arguments:
    """Return the arguments of a selection among correlated columns."""
    X, latent = simulate_correlated(column_count)
    return {"model": om.OrdinalProbit(), "X": X, "y": np.digitize(latent, [-1, 1])}


# Each case's arguments, given the data directory, and its timeout in seconds.
CASES: dict[str, tuple[Callable[[Path], Arguments], int]] = {
    "ordinary": (lambda _: build_simulated(om.LSBPMixture(), 1000, 3), 40),
    "credit": (lambda directory: problems.load_credit(directory, credit.MODEL)._asdict(), 40),
    "selection": (lambda _: build_selection(20_000), 40),
    "tall-probit": (lambda _: build_simulated(om.OrdinalProbit(select=False), 10**6, 10), 60),
    "tall-mixture": (lambda _: build_simulated(om.LSBPMixture(), 10**5, 3), 120),
    "million-mixture": (lambda _: build_simulated(om.LSBPMixture(), 10**6, 3), 900),
}
COMPARED_CASES = ("ordinary", "credit", "selection")


def score_credit(probabilities: np.ndarray) -> dict[str, float]:
    """Return the worst error of draws (chain, draw, row, level), and their effective number."""
    mean, sd = credit.read_reference("mean"), credit.read_reference("sd")
    errors = (probabilities.mean(1) - mean) / sd
    effective = len(errors) / np.mean(errors[:, (mean > 0.02) & (mean < 0.98)] ** 2)
    return {"error": abs(errors.mean(0)).max(), "effective": effective}


def time_fits(case: str, directory: Path, cores: list[int] | None) -> list[dict[str, Any]]:
    """Time a case on the device, where a compared case runs twice, or on some CPU `cores`."""
    warnings.simplefilter("ignore")
    if cores:
        jax.config.update("jax_platforms", "cpu")
        os.sched_setaffinity(0, cores)
    (build_arguments, timeout), results = CASES[case], []
    arguments = build_arguments(directory)
    # An interrupted fit returns its completed draws.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for seed in range(2 if case in COMPARED_CASES and not cores else 1):
        start = time.perf_counter()
        signal.alarm(_CPU_TIMEOUT if cores else timeout)
        try:
            fit = om.fit(**arguments, seed=seed, progress=False)
        except KeyboardInterrupt:
            break
        finally:
            signal.alarm(0)
        result = {"seconds": time.perf_counter() - start, "convergence": fit.convergence}
        result |= {"shape": fit.draws.shape, "sweeps": fit.warmup + fit.sweeps}
        if case == "credit":
            result |= score_credit(fit.probabilities(arguments["data"][::40]).values)
        results.append(result)
    return results


def time_nuts(directory: Path) -> dict[str, float]:
    """Time NumPyro's NUTS on the credit ratings with vectorised chains, compilation included."""
    data = om.data.prepare(*problems.load_credit(directory, credit.MODEL)[1:])
    start = time.perf_counter()
    run = {"num_warmup": 150, "num_samples": 150, "num_chains": 128, "progress_bar": False}
    with jax.enable_x64(True):
        mcmc = MCMC(NUTS(lsbp_nuts.model), chain_method="vectorized", **run)
        mcmc.run(jax.random.key(0), data.X, data.counts.argmax(1), data.X[::40], 5, 10, 2.0)
        draws = np.asarray(mcmc.get_samples(group_by_chain=True)["p"])
    return {"seconds": time.perf_counter() - start} | score_credit(draws)


def report_fits(label: str, results: list[dict[str, Any]]) -> None:
    """Print each fit's time, shape and diagnostics."""
    if not results:
        print(f"{label}: the timeout came before the first draw", flush=True)
    for name, result in zip((label, f"{label}, second fit"), results, strict=False):
        chains, draws = result["shape"]
        error = f" Error {result['error']:.2f} sd." if "error" in result else ""
        print(
            f"{name}: {result['seconds']:.1f} s, {chains} x {draws} draws, {result['sweeps']:,} "
            f"sweeps. {result['convergence']}{error}",
            flush=True,
        )


def check_oracles() -> bool:
    """Run the tests of many short chains against exact posteriors."""
    options = ["-q", "-m", "device", "-n", "6", "--no-header", "-p", "no:cacheprovider"]
    # Installed plugins may warn about xdist, and warnings are errors.
    options += ["--disable-plugin-autoload", "-p", "xdist.plugin"]
    paths = ["tests/mixture/test_oracle.py", "tests/probit/test_enumeration.py"]
    command = [sys.executable, "-m", "pytest", *options, *paths]
    return subprocess.run(command, cwd=Path(__file__).parents[1], check=False).returncode == 0


def main() -> None:
    names = ["oracles", *CASES, "nuts"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(names)}")
    parser.add_argument("--data-dir", type=Path)
    args = parser.parse_args()
    if unknown := set(args.cases) - set(names):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    defaults = [name for name in names if name != "million-mixture"]
    cases = [n for n in args.cases or defaults if args.data_dir or n not in ("credit", "nuts")]
    # Several processes share the device's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(jax.devices()[0].device_kind, flush=True)
    is_correct = "oracles" not in cases or check_oracles()

    cores, device_results = sorted(os.sched_getaffinity(0)), {}
    with multiprocessing.get_context("spawn").Pool(4, maxtasksperchild=1) as pool:
        baselines = {
            case: pool.apply_async(time_fits, (case, args.data_dir, (3 * cores)[2 * index :][:2]))
            for index, case in enumerate(COMPARED_CASES)
            if case in cases
        }
        for case in filter(CASES.__contains__, cases):
            device_results[case] = pool.apply(time_fits, (case, args.data_dir, None))
            report_fits(case, device_results[case])
        if "nuts" in cases:
            nuts = pool.apply(time_nuts, (args.data_dir,))
            rate = nuts["effective"] / nuts["seconds"]
            print(
                f"NUTS: {nuts['seconds']:.0f} s, error {nuts['error']:.2f} sd, {rate:.1f} draws/s"
            )
            for result in device_results.get("credit", [])[:1]:
                print(f"credit: {result['effective'] / result['seconds'] / rate:.1f} x NUTS")
        for case, pending in baselines.items():
            report_fits(f"{case} on two cores", baseline := pending.get())
            rates = [
                record["convergence"].ess / record["seconds"]
                for record in baseline + device_results[case]
            ]
            ratios = " and ".join(f"{rate / rates[0]:.1f}" for rate in rates[1:] if baseline)
            print(f"{case}: {ratios} x the CPU's smallest ESS per second", flush=True)
    if not is_correct or any(
        record["error"] > MAX_CREDIT_ERROR for record in device_results.get("credit", [])
    ):
        raise SystemExit("A posterior differs from its oracle or reference.")


if __name__ == "__main__":
    main()
