"""Time ordmix's chains, including warm-up and excluding compilation."""

import time
from typing import Any, NamedTuple

import ordmix as om
from ordmix.inference.chains import Chains, Draws
from ordmix.inference.executor import create_executor
from ordmix.models import Model
from ordmix.numerics.backend import use_float64
from ordmix.results.factory import create_fit
from ordmix.workflow.preparation import prepare_dataset


class Run(NamedTuple):
    """A fit, with its sweeps' and its compilation's CPU seconds, and its sweeps' wall time."""

    fit: Any
    seconds: float
    compile_seconds: float
    wall_seconds: float


def time_run(
    model: Model,
    data: dict[str, Any],
    *,
    draws: int,
    warmup: int | None = None,
    thinning: int = 1,
    chains: int = 1,
    seed: int = 0,
    **options: Any,
) -> Run:
    """Run chains as `ordmix.fit` does, but without its diagnostics. `data` holds its keywords."""
    dataset = prepare_dataset(model, **data)
    kernel = om.gibbs_kernel(model.bind_dataset(dataset), **options)
    with use_float64():
        rows = kernel.sampler.build_observations(dataset)
    warmup = kernel.sampler.build_schedule(rows).warmup if warmup is None else warmup
    start = time.process_time()
    running = Chains.start(kernel, rows, create_executor(), chains, warmup, seed)
    compiled, wall = time.process_time(), time.perf_counter()
    blocks: list[Draws] = []
    running.run(1, warmup, lambda _: None)
    running.run(draws, thinning, blocks.append)
    seconds, wall = time.process_time() - compiled, time.perf_counter() - wall
    parts = {"sampler": kernel.sampler, "data": dataset, "draws": Draws.join(*blocks), "seed": seed}
    fit = create_fit(**parts, states=running.states, warmup=warmup, thinning=thinning)
    return Run(fit, seconds, compiled - start, wall)
