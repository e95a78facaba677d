"""Run chains in short blocks, so that one compiled function supports any run length."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from ordmix.inference.executor import Threads, select_chains
from ordmix.inference.kernel import MAX_CACHED_SAMPLERS, ChainState, Kernel, validate_start
from ordmix.inference.outliers import LOG_LIKELIHOOD, select_replacements
from ordmix.inference.schedule import assign_superchains, has_superchains
from ordmix.models.observations import Observations
from ordmix.numerics.backend import (
    KEY_IMPL,
    BoundedJit,
    compile_function,
    explain_out_of_memory,
    get_compiler_options,
    map_batch,
    map_threads,
    use_float64,
)
from ordmix.validation import check_size_limit

MEMORY_REMEDY = (
    "Lower chains, num_components or kernel_options['num_rungs'], or divide the rows among devices "
    "with mesh=."
)
_MAX_BLOCK_DRAWS, _MAX_BLOCK_BYTES = 100, 8 * 2**20
_BLOCK_SECONDS = 0.5
_MIN_OUTLIER_SWEEPS = 16
MAX_STORED_BYTES = 8 * 2**30


class Draws(NamedTuple):
    """Stored draws and the sampler's statistics, as NumPy arrays (chain, draw, ...)."""

    sites: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return next(iter(self.sites.values())).shape[:2]

    def select(self, draws: slice) -> Self:
        """Return the slice `draws` of every chain."""
        return jax.tree.map(lambda values: values[:, draws], self)

    @staticmethod
    def join(*parts: "Draws") -> "Draws":
        """Concatenate consecutive runs of the same chains along the draw axis."""
        return jax.tree.map(lambda *values: np.concatenate(values, axis=1), *parts)


def check_storage_limit(byte_count: float) -> None:
    """Raise an error if `byte_count`, the size of the stored draws, exceeds the limit."""
    remedy = "Decrease draws, and increase thinning instead."
    check_size_limit("The draws", byte_count, MAX_STORED_BYTES, remedy)


class Chains:
    """Running chains. Between blocks, their states hold raw key data, which NumPy accepts."""

    def __init__(
        self, kernel: Kernel, data: Observations, states: ChainState, executor: Threads
    ) -> None:
        """Compile the sweep for `states`, which are stacked along the first axis."""
        self.executor = executor
        with use_float64(), explain_out_of_memory("starting the chains", MEMORY_REMEDY):
            self.bytes_per_draw = _count_draw_bytes(kernel, states)
            self.data, self._states = (
                executor.put_rows(data),
                executor.split(jax.device_get(states)),
            )
            group_bytes = self.bytes_per_draw * len(self._states[0].iteration.i)
            self._block_draws = int(np.clip(_MAX_BLOCK_BYTES // group_bytes, 1, _MAX_BLOCK_DRAWS))
            arguments = (self._block_draws, self._states[0], self.data, 0, 0)
            self.compiled_block = compile_function(
                _advance_chains, kernel, executor.mesh, *arguments
            )

    @classmethod
    def start(
        cls,
        kernel: Kernel,
        data: Observations,
        executor: Threads,
        count: int,
        warmup: int,
        seed: int,
        sites: Any = None,
        draw_count: int = 0,
    ) -> Self:
        """Initialize `count` chains for `warmup` sweeps, from `sites` if it is not None.

        Otherwise the chains of a superchain share their initial state, as nested R-hat assumes.
        If `draw_count` draws per chain exceed the storage limit, nothing is compiled.
        """
        is_shared = sites is None and kernel.sampler.approximation is None
        sources = assign_superchains(count) if is_shared else np.arange(count)
        arguments = (data, warmup, seed, sites)
        with use_float64(), ThreadPoolExecutor(1) as pool:
            lowered = _create_initial_states.lower(kernel, int(sources[-1]) + 1, count, *arguments)
            placeholder = jax.tree.map(
                lambda each: np.zeros((count, *each.shape[1:]), each.dtype), lowered.out_info[0]
            )
            check_storage_limit(draw_count * count * _count_draw_bytes(kernel, placeholder))
            # Initialization compiles in another thread while this one traces the sweep.
            compilation = pool.submit(lowered.compile, get_compiler_options())
            chains = cls(kernel, data, placeholder, executor)
            with explain_out_of_memory("starting the chains", MEMORY_REMEDY):
                initial, keys = jax.device_get(compilation.result()(*arguments))
            validate_start(initial)
            states = select_chains(initial, sources)
            if len(initial.rng_key) < count:
                states = states._replace(rng_key=keys)
            chains._states = executor.split(states)
        return chains

    @property
    def states(self) -> ChainState:
        """The chains' current states, stacked, as NumPy arrays."""
        with use_float64():
            return self.executor.join(self._states)

    def run(self, num_draws: int, thinning: int, on_block: Callable[[Draws], Any]) -> None:
        """Run `num_draws` · `thinning` sweeps, and pass each block of draws to `on_block`.

        The block size follows the elapsed time, to keep the caller responsive. It does not affect
        the draws.
        """
        count = 1
        while num_draws > 0:
            count, start_time = min(count, num_draws), time.perf_counter()
            with explain_out_of_memory("sampling", MEMORY_REMEDY):
                results = map_threads(partial(self._run_block, count, thinning), self._states)
            seconds_per_draw = (time.perf_counter() - start_time) / count
            states, blocks = zip(*results, strict=True)
            with use_float64():
                block = jax.tree.map(np.array, self.executor.join(blocks).select(slice(count)))
            self._states = list(states)
            on_block(block)
            num_draws -= count
            count = self.executor.broadcast_value(
                int(np.clip(_BLOCK_SECONDS / seconds_per_draw, 1, self._block_draws))
            )

    def warm_up(
        self, sweeps: int, observation_count: float | None, on_sweeps: Callable[[int], Any]
    ) -> None:
        """Run `sweeps` sweeps. Given `observation_count`, replace outliers at 1/2 and 3/4."""
        for stage, size in enumerate(np.diff(np.arange(5) * sweeps // 4).tolist()):
            traces: list[np.ndarray] = []

            def record_trace(block: Draws, traces: list[np.ndarray] = traces) -> None:
                if LOG_LIKELIHOOD in block.stats and has_superchains(block.shape[0]):
                    traces.append(block.stats[LOG_LIKELIHOOD])
                on_sweeps(block.shape[1])

            self.run(size, 1, record_trace)
            if stage in (1, 2) and size >= _MIN_OUTLIER_SWEEPS and traces and observation_count:
                sources = select_replacements(np.hstack(traces), observation_count)
                states = self.states
                replaced = select_chains(states, sources)._replace(rng_key=states.rng_key)
                with use_float64():
                    self._states = self.executor.split(replaced)

    def _run_block(self, count: int, thinning: int, state: ChainState) -> tuple[ChainState, Draws]:
        return self.compiled_block(state, self.data, count, thinning)


def _count_draw_bytes(kernel: Kernel, states: ChainState) -> int:
    """Return the size in bytes of one chain's stored draw, including its statistics."""
    state = select_chains(states, 0)
    stored = jax.tree.leaves((jax.eval_shape(kernel.sampler.record_sites, state.z), state.stats))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in stored)


def _unwrap_keys(states: ChainState) -> ChainState:
    return states._replace(rng_key=jax.random.key_data(states.rng_key))


@partial(BoundedJit, static_count=3, max_size=MAX_CACHED_SAMPLERS)
def _create_initial_states(
    kernel: Kernel,
    state_count: int,
    chain_count: int,
    data: Observations,
    warmup: int,
    seed: int,
    sites: Any,
) -> tuple[ChainState, Array]:
    """Return `state_count` independent initial states, and a further key for each chain."""

    def initialize_chain(chain: tuple[Array, Any]) -> ChainState:
        return kernel.init(chain[0], warmup, chain[1], *data.as_call())

    keys = jax.random.split(jax.random.key(seed, impl=KEY_IMPL), state_count + chain_count)
    states = map_batch(initialize_chain, (keys[:state_count], sites))
    return _unwrap_keys(states), jax.random.key_data(keys[state_count:])


@partial(BoundedJit, static_count=3, max_size=MAX_CACHED_SAMPLERS)
def _advance_chains(
    kernel: Kernel,
    mesh: Mesh | None,
    block_draws: int,
    states: ChainState,
    data: Observations,
    count: Array,
    thinning: Array,
) -> tuple[ChainState, Draws]:
    """Fill the first `count` of `block_draws` draws, for a group of chains."""

    def run_block(
        states: ChainState, data: Observations, count: Array, thinning: Array
    ) -> tuple[ChainState, Draws]:
        def record_draw(states: ChainState) -> Draws:
            return Draws(jax.vmap(kernel.sampler.record_sites)(states.z), states.stats)  # type: ignore[arg-type]

        def run_sweep(_: Array, states: ChainState) -> ChainState:
            return kernel.sample(states, *data.as_call())

        def add_draw(
            draw_index: Array, progress: tuple[ChainState, Draws]
        ) -> tuple[ChainState, Draws]:
            states, draws = jax.lax.fori_loop(0, thinning, run_sweep, progress[0]), progress[1]
            latest = record_draw(states)
            return states, jax.tree.map(
                lambda buffer, z: buffer.at[:, draw_index].set(z), draws, latest
            )

        states = states._replace(rng_key=jax.random.wrap_key_data(states.rng_key, impl=KEY_IMPL))
        buffers = jax.tree.map(
            lambda z: jnp.zeros((len(z), block_draws, *z.shape[1:]), z.dtype),
            jax.eval_shape(record_draw, states),
        )
        states, draws = jax.lax.fori_loop(0, count, add_draw, (states, buffers))
        return _unwrap_keys(states), draws

    if mesh is None:
        return run_block(states, data, count, thinning)
    # Each device pools its chains. The compiler shards the rows and all-reduces their sums.
    by_chain, replicated = PartitionSpec("chains"), PartitionSpec()
    sharded = jax.shard_map(
        run_block,
        mesh=mesh,
        in_specs=(by_chain, replicated, replicated, replicated),
        out_specs=by_chain,
        axis_names={"chains"},
        check_vma=False,
    )
    results = sharded(states, data, count, thinning)
    return jax.lax.with_sharding_constraint(results, NamedSharding(mesh, by_chain))
