"""Accuracy per CPU second beside NumPyro's NUTS on the same program, for several problems.

    python -m benchmarks.mixing shapes DIRECTORY     # built-in models
    python -m benchmarks.mixing extended DIRECTORY   # subclasses

The reference is a run of ordmix from another seed, with twice `num_rungs` and 12 times the sweeps
of a timed chain.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks.efficiency import compare_runs, time_nuts, time_ordmix
from benchmarks.extensions import CHANGES
from benchmarks.problems import SHAPES, Problem, simulate_three_components

EXTENDED: dict[str, Callable[[Path], Problem]] = {
    name: lambda _, model_class=model_class: simulate_three_components(300, model_class(8))
    for name, model_class in CHANGES.items()
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["shapes", "extended"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--only", nargs="+", help="the names of some of the suite's problems")
    parser.add_argument("--chains", type=int, default=4, help="of NUTS; ordmix runs twice as many")
    args = parser.parse_args()

    suite = SHAPES if args.suite == "shapes" else EXTENDED
    for name in args.only or suite:
        problem = suite[name](args.directory)
        long_run = {"chains": 4, "draws": 2000, "thinning": 3, "num_rungs": 4}
        reference = time_ordmix(problem, seed=1, **long_run).probabilities
        runs = {
            "NUTS": time_nuts(problem, args.chains, seed=0),
            "ordmix": time_ordmix(problem, chains=2 * args.chains, draws=2000, seed=0),
        }
        table = compare_runs(runs, reference.mean((0, 1)), reference.std((0, 1)))
        print(name, table.round(2).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
