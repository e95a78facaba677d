"""Accuracy per CPU second on the credit ratings, beside NumPyro and Stan on the same posterior.

    python -m benchmarks.credit DIRECTORY

DIRECTORY holds ``credit.csv``. The posterior has several modes, so a sampler is scored by its error
against a reference, and not by its own R-hat. `credit_reference.csv` holds every 40th row's
probabilities from 12 long tempered chains. Stan needs CmdStan; ``--stan 0`` skips it.
"""

import argparse
import resource
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ordmix as om
from benchmarks import lsbp_nuts, problems
from benchmarks.efficiency import Timed, compare_runs, time_ordmix

MODEL = om.LSBPMixture(num_components=10, prior=om.MixturePrior.paper(scale=2.0))


def read_reference(column: str) -> np.ndarray:
    """Return the reference's "mean", "sd" or "se", of shape (row, level)."""
    table = pd.read_csv(Path(__file__).with_name("credit_reference.csv"))
    return table.pivot(index="row", columns="rating", values=column).to_numpy()


def time_stan(X: np.ndarray, y: np.ndarray, chains: int, seed: int) -> Timed:
    """Time Stan's NUTS for as many iterations as NumPyro's."""
    from cmdstanpy import CmdStanModel

    sizes = {"n": len(X), "p": X.shape[1], "C": 5, "L": 10, "G": len(X[::40])}
    data = sizes | {"X": X, "y": y + 1, "V": 4.0, "Xg": X[::40]}
    with tempfile.TemporaryDirectory() as directory:
        source = shutil.copy(Path(__file__).with_name("lsbp.stan"), directory)
        model = CmdStanModel(stan_file=source, stanc_options={"O1": True})
        start = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        lengths = {"iter_warmup": 300, "iter_sampling": 600, "parallel_chains": 1}
        draws = model.sample(data, chains=chains, seed=seed + 1, show_progress=False, **lengths)
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start
        return Timed(draws.stan_variable("P").reshape(chains, 600, -1, 5), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--chains", type=int, default=12)
    parser.add_argument("--stan", type=int, default=2, help="the number of Stan's chains")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    problem, run = (
        problems.load_credit(args.directory, MODEL),
        {"chains": args.chains, "seed": args.seed},
    )
    prepared = om.data.prepare(problem.formula, problem.data)
    X, y = prepared.X, prepared.counts.argmax(1)
    stan = {"Stan": time_stan(X, y, args.stan, args.seed)} if args.stan else {}
    runs = {
        "NumPyro's NUTS": Timed(*lsbp_nuts.time_chains(X, y, X[::40], **run)),
        **stan,
        "ordmix, plain sweep": time_ordmix(problem, plain=True, draws=1000, thinning=10, **run),
        "ordmix, default": time_ordmix(problem, draws=1000, thinning=4, **run),
    }
    print(compare_runs(runs, read_reference("mean"), read_reference("sd")).round(2).to_string())
    for name, (probabilities, _) in runs.items():
        errors = (probabilities.mean(1) - read_reference("mean")) / read_reference("sd")
        print(name, "by chain:", (errors[:, read_reference("mean") > 0.02] ** 2).mean(1) ** -1 // 1)


if __name__ == "__main__":
    main()
