"""Accuracy per CPU second: how the benchmarks time a sampler, and score its draws."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from numpyro.infer import NUTS

import ordmix as om
from benchmarks.problems import Problem
from benchmarks.runs import time_run
from ordmix.numerics.backend import use_float64
from ordmix.results import quantities
from ordmix.results.predictor import Predictor

_WARMUP, _DRAWS, _BLOCK = 300, 600, 10


class Timed(NamedTuple):
    """Probabilities (chain, draw, row, level), and CPU seconds with warm-up but no compilation."""

    probabilities: np.ndarray
    seconds: float


def select_monitored_rows(problem: Problem) -> pd.DataFrame:
    """Return at most 24 rows, evenly spaced."""
    return problem.data[:: -(-len(problem.data) // 24 // 10) * 10]


def time_ordmix(problem: Problem, **options: Any) -> Timed:
    """Time the default sampler. `options` go to `time_run`."""
    run = time_run(problem.model, {"formula": problem.formula, "data": problem.data}, **options)
    return Timed(run.fit.probabilities(select_monitored_rows(problem)).values, run.seconds)


def time_nuts(
    problem: Problem, chains: int, seed: int, clock: Callable[[], float] = time.process_time
) -> Timed:
    """Time NumPyro's NUTS on the non-centred program, for 300 + 600 iterations."""
    data = om.data.prepare(problem.formula, problem.data)
    kernel, arguments = NUTS(problem.model.noncentered()), (np.array(data.X), np.array(data.counts))

    # On one core, XLA's thread pool retains its scratch memory until a call returns.
    def run_block(state: Any) -> tuple[Any, dict[str, jax.Array]]:
        def run_step(state: Any, _: None) -> tuple[Any, dict[str, jax.Array]]:
            state = kernel.sample(state, arguments, {})
            return state, kernel.postprocess_fn(arguments, {})(state.z)

        return jax.lax.scan(run_step, state, length=_BLOCK)

    def run_chain(state: Any) -> dict[str, np.ndarray]:
        blocks = []
        for _ in range((_WARMUP + _DRAWS) // _BLOCK):
            state, sites = compiled(state)
            blocks.append(jax.device_get(sites))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[_WARMUP:], *blocks)

    with use_float64():
        init_state = jax.jit(lambda key: kernel.init(key, _WARMUP, None, arguments, {}))
        states = [init_state(key) for key in jax.random.split(jax.random.key(seed), chains)]
        compiled = jax.jit(run_block).lower(states[0]).compile()
        start = clock()
        draws = [run_chain(state) for state in states]
        seconds = clock() - start
    sites = jax.tree.map(lambda *leaves: np.stack(leaves), *draws)
    predictor = Predictor(problem.model, sites, len(data.levels))
    return Timed(
        predictor.draws(
            quantities.compute_category_probs, data.encode(select_monitored_rows(problem))[0]
        ),
        seconds,
    )


def compare_runs(runs: dict[str, Timed], mean: np.ndarray, sd: np.ndarray) -> pd.DataFrame:
    """Tabulate runs against a reference. The first is the baseline.

    A chain's effective draws are the independent draws that would have its squared error.
    """
    is_counted, rows = (mean > 0.02) & (mean < 0.98), {}
    for name, (probabilities, seconds) in runs.items():
        errors = ((probabilities.mean(1) - mean) / sd)[:, is_counted]
        rows[name] = {
            "chains": len(errors),
            "CPU s per chain": seconds / len(errors),
            "effective draws per chain": 1 / np.mean(errors**2),
            "spread": np.median((probabilities.std((0, 1)) / sd)[is_counted]),
        }
    table = pd.DataFrame(rows).T
    table["per CPU s"] = table["effective draws per chain"] / table["CPU s per chain"]
    return table.assign(ratio=table["per CPU s"] / table["per CPU s"].iloc[0])
