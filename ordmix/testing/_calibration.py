"""Simulation-based calibration."""

import jax
import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from jaxtyping import Array, PRNGKeyArray

from ordmix.inference import Kernel, gibbs_kernel
from ordmix.inference.kernel import ChainState
from ordmix.models.base import Model, Sites
from ordmix.numerics.backend import KEY_IMPL, compile_function, map_threads, use_float64
from ordmix.testing._check import Check
from ordmix.testing._simulator import Simulator
from ordmix.validation import validate_integer


def calibration(
    sampler: Model | Kernel,
    X: ArrayLike,
    num_levels: int,
    *,
    total_count: ArrayLike = 1,
    simulations: int = 300,
    warmup: int | None = None,
    draws: int = 100,
    seed: int = 0,
) -> Check:
    """Run simulation-based calibration of a sampler, including its initialisation and warm-up.

    Each simulation draws the sites from the prior and data given them, and runs two chains. The
    truth's rank in the posterior is uniform. With u and v its ranks in the two chains, less 1/2,
    the test is that E(u + v) = 0 and E uv = 1/12, which hold however autocorrelated a chain is.
    A mixture's sticks and atoms enter only through the probabilities, which ignore their order.

    Parameters
    ----------
    sampler, X, num_levels, total_count
        As in `geweke`.
    simulations
        The number of data sets.
    warmup, draws
        Each chain's sweeps. By default the warm-up is that of `ordmix.fit`.
    seed
        The seed, for reproducible results.
    """
    validate_integer("simulations", simulations, minimum=30, maximum=10**6)
    validate_integer("draws", draws, maximum=10**6)
    kernel = sampler if isinstance(sampler, Kernel) else gibbs_kernel(sampler)
    simulator = Simulator(kernel.model, np.array(X, float), num_levels, np.asarray(total_count))

    def run_simulation(key: PRNGKeyArray) -> Sites:
        prior_key, data_key, tie_key, chain_key = jax.random.split(key, 4)
        truth, data = simulator.sample_joint(prior_key, data_key)
        warmup_count = kernel.sampler.build_schedule(data).warmup if warmup is None else warmup

        def run_sweep(state: ChainState, _: None) -> tuple[ChainState, Sites]:
            state = kernel.sample(state, *data.as_call())
            return state, state.z

        def compute_statistics(sites: Sites) -> Sites:
            label_dependent = getattr(kernel.model, "label_dependent_sites", ())
            return {
                k: v
                for k, v in simulator.compute_statistics(sites, data).items()
                if k not in label_dependent
            }

        def compute_rank(true_value: Array, values: Array) -> Array:
            ties = jax.random.uniform(tie_key, true_value.shape) * (values == true_value).mean(0)
            # The last term propagates any NaN, which a comparison would hide.
            return (values < true_value).mean(0) + ties - 0.5 + 0 * values.clip(-1, 1).sum(0)

        def run_chain(key: PRNGKeyArray) -> Sites:
            state = kernel.init(key, warmup_count, None, *data.as_call())
            trace = jax.lax.scan(run_sweep, state, length=warmup_count + draws)[1]
            kept = jax.lax.map(
                compute_statistics, jax.tree.map(lambda values: values[warmup_count:], trace)
            )
            return jax.tree.map(compute_rank, compute_statistics(truth), kept)

        return jax.lax.map(run_chain, jax.random.split(chain_key))

    with use_float64():
        keys = jax.random.split(jax.random.key(seed, impl=KEY_IMPL), simulations)
        ranks = map_threads(compile_function(jax.jit(run_simulation), keys[0]), keys)
    z = {}
    for name in ranks[0]:
        first, second = np.stack([result[name] for result in ranks], axis=1)
        for index in np.ndindex(first.shape[1:]):
            u, v = first[:, *index], second[:, *index]
            for moment, values in (("location", u + v), ("spread", u * v - 1 / 12)):
                standard_error = values.std(ddof=1) / np.sqrt(simulations) + 1e-12
                z[f"{moment} of {name}{list(index) or ''}"] = values.mean() / standard_error
    return Check(pd.Series(z))
