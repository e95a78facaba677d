"""CPU seconds of every entry point at its first call, compilation included, on extreme shapes.

python -m benchmarks.workflow
"""

import argparse
import multiprocessing
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import ordmix as om
from benchmarks.problems import Problem, simulate_linear
from benchmarks.scale import measure_peak_memory

FULL_RUN = {"chains": 4, "draws": 1000, "thinning": 1}
SHORT_RUN = {"chains": 2, "warmup": 100, "draws": 250, "thinning": 1}


def build_problem(data: pd.DataFrame, model: om.models.Model) -> Problem:
    """Regress on every column."""
    return Problem(model, "y ~ .", data)


def simulate_rare_level() -> pd.DataFrame:
    """Move all but three rows of the top level to the one below."""
    data = simulate_linear(500, 3)
    return data.assign(y=data["y"].mask((data["y"] == 4) & ((data["y"] == 4).cumsum() > 3), 3))


def simulate_large_litters() -> Problem:
    """Simulate 100 overdispersed litters of 500."""
    rng, dose = np.random.default_rng(0), np.repeat([0.0, 1, 2, 4], 25)
    probabilities = [rng.dirichlet([1 + x, 1 + x**2 / 2, 15]) for x in dose]
    data = pd.DataFrame(
        rng.multinomial(500, probabilities), columns=["dead", "malformed", "normal"]
    )
    model = om.LSBPMixture(likelihood="lnb")
    return Problem(model, om.toxicity.FORMULA, data.assign(dose=dose))


SHAPES: dict[str, tuple[Callable[[], Problem], dict[str, int]]] = {
    "wide": (lambda: build_problem(simulate_linear(200, 60, 3), om.LSBPMixture()), FULL_RUN),
    "tall": (lambda: build_problem(simulate_linear(30_000, 3), om.LSBPMixture()), SHORT_RUN),
    "11 levels": (lambda: build_problem(simulate_linear(500, 3, 11), om.LSBPMixture()), FULL_RUN),
    "rare level": (lambda: build_problem(simulate_rare_level(), om.LSBPMixture()), FULL_RUN),
    "litters": (simulate_large_litters, FULL_RUN),
    "wide probit": (
        lambda: build_problem(simulate_linear(200, 1000, 3), om.OrdinalProbit()),
        FULL_RUN,
    ),
    "tall probit": (
        lambda: build_problem(simulate_linear(30_000, 3, 11), om.OrdinalProbit()),
        SHORT_RUN,
    ),
}


def iterate_calls(
    fit: Any, data: pd.DataFrame, path: Path
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yield the name and a call of each public operation on `fit`."""
    variables = list(fit.data.design.variables[:3])
    first = variables[0]
    yield "predict_proba", lambda: fit.predict_proba(data)
    yield "summary", fit.summary
    yield "plot_curves", lambda: fit.plot_curves(variables)
    yield "curves, averaged", lambda: fit.curves(first, grid=10, average=True)
    yield "contrast", lambda: fit.contrast(first, 0, 1)
    yield "plot_effects", lambda: fit.plot_effects(variables)
    if len(variables) > 1:
        yield "plot_surfaces", lambda: fit.plot_surfaces(*variables[:2])
    if isinstance(fit.model, om.models.ParametricModel):
        yield "coefficients", fit.coefficients
        yield "plot_selection", fit.plot_selection
    else:
        yield "plot_weights", lambda: fit.plot_weights(first)
        yield "plot_coclustering", lambda: fit.plot_coclustering(data.index[:500])
    if first == "dose":
        yield "benchmark_dose", lambda: om.toxicity.benchmark_dose(fit)
        yield "toxicity.compare", lambda: om.toxicity.compare({"fit": fit})
    yield "loo", fit.loo
    yield "idata", lambda: fit.idata
    yield "save", lambda: fit.save(path)
    yield "load", lambda: om.load(path)
    yield "extend by a tenth", lambda: om.extend(fit, fit.draws.shape[1] // 10, progress=False)
    yield "kfold, 2 short folds", lambda: om.kfold(fit, 2, draws=50, progress=False)


def measure_shape(shape: str) -> dict[str, float]:
    """Time one shape, in a new process."""
    warnings.simplefilter("ignore")
    problem, run, measurements = SHAPES[shape][0](), SHAPES[shape][1], {}

    def time_action(name: str, action: Callable[[], Any]) -> Any:
        start = time.process_time()
        result = action()
        measurements[name] = time.process_time() - start
        return result

    fit = time_action("fit", lambda: om.fit(*problem, seed=0, progress=False, **run))
    measurements["smallest ESS"] = fit.convergence.ess
    with tempfile.TemporaryDirectory() as directory:
        for name, action in iterate_calls(fit, problem.data, Path(directory, "fit.nc")):
            time_action(name, action)
    return measurements | {"peak GB": measure_peak_memory()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(SHAPES), choices=list(SHAPES))
    shapes = parser.parse_args().only
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        table = pd.DataFrame(pool.map(measure_shape, shapes, chunksize=1), shapes)
    print(table.T.round(1).to_string())


if __name__ == "__main__":
    main()
