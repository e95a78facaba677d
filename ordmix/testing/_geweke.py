"""Geweke's joint-distribution test."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from jaxtyping import PRNGKeyArray

from ordmix.inference import Kernel, gibbs_kernel
from ordmix.inference.kernel import ChainState
from ordmix.models.base import Model, Sites
from ordmix.models.observations import Observations
from ordmix.numerics.backend import KEY_IMPL, compile_function, map_threads, use_float64
from ordmix.testing._check import Check
from ordmix.testing._simulator import Simulator

_TUNING_SWEEPS = 100


def geweke(
    sampler: Model | Kernel,
    X: ArrayLike,
    num_levels: int,
    *,
    total_count: ArrayLike = 1,
    copies: int = 1,
    chains: int = 2000,
    sweeps: int = 20,
    seed: int = 0,
) -> Check:
    """Run Geweke's joint-distribution test of a kernel against its model's program.

    Many chains start from the prior, and alternate simulating data with a sweep. A correct kernel
    leaves the prior invariant. The chains are independent, so autocorrelation is irrelevant. Each
    statistic is compared in location and in spread, through its rank among prior draws.

    It sets num_rungs=1, as new data would leave tempered replicas out of equilibrium. `calibration`
    covers tempering and warm-up.

    Parameters
    ----------
    sampler
        A model, whose default kernel is then tested, or a kernel.
    X
        A small design, with the intercept as its first column.
    num_levels
        The number of the response's levels.
    total_count
        The number of individuals in each row.
    copies
        Above 1, that many single responses are drawn for each row and passed as frequency weights.
    chains, sweeps
        The number of chains, and the number of sweeps in each.
    seed
        The seed, for reproducible results.
    """
    kernel = sampler if isinstance(sampler, Kernel) else gibbs_kernel(sampler)
    if hasattr(kernel.sampler, "num_rungs"):
        kernel = Kernel(replace(kernel.sampler, num_rungs=1))  # type: ignore[call-arg]
    simulator = Simulator(
        kernel.model, np.array(X, float), num_levels, np.asarray(total_count), copies
    )

    def run_chain(state: ChainState, key: PRNGKeyArray) -> tuple[ChainState, Sites]:
        def run_sweep(state: ChainState, key: PRNGKeyArray) -> tuple[ChainState, Sites]:
            data = simulator.sample_data(key, state.z)
            state = kernel.sample(state, *data.as_call())
            return state, simulator.compute_statistics(state.z, data)

        keys = jax.random.split(key, sweeps + 2)
        sites = jax.tree.map(
            lambda a, b: a.astype(b.dtype), simulator.sample_prior(keys[0]), state.z
        )
        return jax.lax.scan(run_sweep, state._replace(z=sites, rng_key=keys[1]), keys[2:])

    def sample_reference(key: PRNGKeyArray) -> tuple[Observations, Sites]:
        sites, data = simulator.sample_joint(*jax.random.split(key))
        return data, simulator.compute_statistics(sites, data)

    with use_float64():
        tuning_count = -(-_TUNING_SWEEPS // sweeps)
        keys = jax.random.split(jax.random.key(seed, impl=KEY_IMPL), 11 * chains + tuning_count + 1)
        reference_keys, chain_keys, tuning_keys = jnp.split(keys[1:], [10 * chains, 11 * chains])
        simulate = jax.jit(partial(jax.lax.map, sample_reference))
        data, reference = jax.device_get(compile_function(simulate, reference_keys)(reference_keys))
        initial_data = jax.tree.map(lambda part: part[0], data)
        state = kernel.init(keys[0], tuning_count * sweeps, None, *initial_data.as_call())
        run_compiled = compile_function(jax.jit(run_chain), state, keys[0])
        # Once tuned on separate chains, the kernel is one fixed transition for all the others.
        for key in tuning_keys:
            state, _ = run_compiled(state, key)
        sampled = map_threads(lambda key: jax.device_get(run_compiled(state, key)[1]), chain_keys)
    return _compare_with_reference(
        jax.tree.map(lambda *values: np.stack(values), *sampled), reference
    )


def _compare_with_reference(
    sampled: dict[str, np.ndarray], reference: dict[str, np.ndarray]
) -> Check:
    """Compare chains (chain, sweep, ...) with independent draws (draw, ...)."""
    z = {}
    for name, draws in reference.items():
        for index in np.ndindex(draws.shape[1:]):
            sorted_draws, chains = np.sort(draws[:, *index]), sampled[name][:, :, *index]
            if sorted_draws[0] == sorted_draws[-1] and (chains == sorted_draws[0]).all():
                continue
            ranks = [
                _compute_centred_rank(sorted_draws, values) for values in (sorted_draws, chains)
            ]
            for moment, power in (("location", 1), ("spread", 2)):
                chain_moments, reference_moments = (ranks[1] ** power).mean(1), ranks[0] ** power
                standard_error = (
                    np.sqrt(
                        chain_moments.var() / len(chain_moments)
                        + reference_moments.var() / len(reference_moments)
                    )
                    + 1e-12
                )
                z[f"{moment} of {name}{list(index) or ''}"] = (
                    chain_moments.mean() - reference_moments.mean()
                ) / standard_error
    return Check(pd.Series(z))


def _compute_centred_rank(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    midrank = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / 2
    return np.where(np.isfinite(values), midrank / len(ordered) - 0.5, np.nan)
