"""Evaluate a model's response distribution over draws and rows, in tiles of a fixed shape.

Fixed tiles bound the memory, and let one compiled function serve any number of rows and draws.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ordmix.data.groups import POPULATION
from ordmix.data.rows import find_unique_rows
from ordmix.distributions import LevelCounts
from ordmix.inference.chains import Draws
from ordmix.models import Model
from ordmix.models.grouped import GroupedModel
from ordmix.numerics.backend import (
    KEY_IMPL,
    BoundedJit,
    compile_function,
    explain_out_of_memory,
    is_cpu_backend,
    map_batch,
    open_thread_pool,
    use_float64,
)
from ordmix.results.quantities import Quantity, compute_category_probs
from ordmix.validation import check_size_limit

TILE_ROWS = 128
_CPU_TILE_DRAWS, _GPU_TILE_DRAWS = 250, 2048
_MAX_TILE_BYTES = 128 * 2**20
_MAX_RESULT_BYTES = 4 * 2**30
_MAX_CACHED_EVALUATORS = 48
_PROBE_DRAW_COUNT = 8


@contextmanager
def open_evaluation_context() -> Iterator[None]:
    """Compute in float64, and explain an allocation failure."""
    remedy = "Fit with fewer chains or draws, or evaluate within jax.default_device('cpu')."
    with use_float64(), explain_out_of_memory("evaluating the draws", remedy):
        yield


def check_result_size(byte_count: float, remedy: str) -> None:
    """Raise MemoryError, with `remedy`, if `byte_count` exceeds `_MAX_RESULT_BYTES`."""
    check_size_limit("The result", byte_count, _MAX_RESULT_BYTES, remedy)


def limit_draw_count(draw_count: int, sites: Mapping[str, np.ndarray]) -> int:
    """Lower `draw_count` until that many draws like those of `sites` fit in one tile's memory."""
    draw_bytes = sum(draws[0, 0].nbytes for draws in sites.values())
    return min(draw_count, max(_MAX_TILE_BYTES // draw_bytes, 1))


def pad_rows(values: np.ndarray) -> np.ndarray:
    """Pad `values` with zeros to the length `TILE_ROWS`."""
    return np.pad(values.astype(float), (0, TILE_ROWS - len(values)))


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model with draws of its sites, each of shape (chain, draw, ...)."""

    model: Model
    sites: Mapping[str, np.ndarray]
    num_levels: int
    max_tile_draws: int = _GPU_TILE_DRAWS

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return Draws(dict(self.sites), {}).shape

    def iterate_tiles(
        self,
        quantity: Quantity,
        X: np.ndarray,
        counts: np.ndarray | None = None,
        seed: int | None = None,
        *,
        row_weights: np.ndarray | None = None,
        averages_draws: bool = False,
    ) -> Iterator[tuple[slice, list[Any]]]:
        """Yield slices of rows, each with the values of `quantity` for every block of draws.

        A block has the shape (draw, obs, ...), with both axes padded to the tile, and stays on its
        device. `row_weights` sums out its second axis, and `averages_draws` its first, with weights
        that total 1 over the blocks. With a `seed`, the quantity takes a key as its third argument.
        """
        self._validate_unseen_groups(X)
        if counts is None:
            counts = np.broadcast_to(np.eye(self.num_levels)[0], (len(X), self.num_levels))
        total = math.prod(self.shape)
        tile_draws = limit_draw_count(
            min(_CPU_TILE_DRAWS if is_cpu_backend() else _GPU_TILE_DRAWS, self.max_tile_draws),
            self.sites,
        )
        flat = {name: draws.reshape(total, *draws.shape[2:]) for name, draws in self.sites.items()}
        starts, generator = range(0, total, tile_draws), np.random.default_rng(seed)
        axis = 0 if averages_draws else None if row_weights is None else 1
        with open_evaluation_context():
            blocks = [
                jax.device_put(
                    {
                        name: _slice_tile(draws, first_index, tile_draws)
                        for name, draws in flat.items()
                    }
                )
                for first_index in starts
            ]
            distribution = replace(self, model=self.model.for_rows(X)).distribution
        run_jobs = None
        with open_thread_pool() as map_jobs:
            for first_index in range(0, max(len(X), 1), TILE_ROWS):
                rows = slice(first_index, min(first_index + TILE_ROWS, len(X)))
                keys = generator.integers(2**32, size=(len(blocks), 2), dtype="uint32")
                weights: list[Any] = [None] * len(blocks)
                if averages_draws:
                    weights = [(start + np.arange(tile_draws) < total) / total for start in starts]
                elif row_weights is not None:
                    weights = [pad_rows(row_weights[rows])] * len(blocks)
                with open_evaluation_context():
                    tile = jax.device_put(_slice_rows(X, counts, first_index))
                    jobs = [
                        (block, *tile, None if seed is None else key, block_weights)
                        for block, key, block_weights in zip(blocks, keys, weights, strict=True)
                    ]
                    run_jobs = run_jobs or _compile_runner(
                        distribution, quantity, axis, jobs[0], map_jobs
                    )
                    values = run_jobs(jobs)
                yield rows, values

    @property
    def distribution(self) -> Callable[..., LevelCounts]:
        """The map from one stored draw to the rows' distribution. It is a cache key."""
        return _Predictive(self.model)

    def draws(
        self,
        quantity: Quantity,
        X: np.ndarray,
        counts: np.ndarray | None = None,
        seed: int | None = None,
    ) -> np.ndarray:
        """Return the quantity for every draw and row: (chain, draw, obs, ...)."""
        result = None
        for rows, blocks in self.iterate_tiles(quantity, X, counts, seed):
            values = self._join_blocks(blocks)
            if result is None:
                check_result_size(len(X) * values[:, :, 0].nbytes, "Use fewer rows or points.")
                result = np.empty((*self.shape, len(X), *values.shape[3:]), values.dtype)
            result[:, :, rows] = values[:, :, : rows.stop - rows.start]
        return np.asarray(result)

    def mean(self, quantity: Quantity, X: np.ndarray) -> np.ndarray:
        """Return the quantity's posterior mean for every row: (obs, ...)."""
        tiles = self.iterate_tiles(quantity, X, averages_draws=True)
        return np.concatenate([sum(jax.device_get(blocks)) for _, blocks in tiles])[: len(X)]

    def compute_total(
        self,
        quantity: Quantity,
        X: np.ndarray,
        weights: np.ndarray,
        counts: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the quantity's weighted sum over the rows, for every draw: (chain, draw, ...)."""
        tiles = self.iterate_tiles(quantity, X, counts, row_weights=weights)
        return np.asarray(sum(self._join_blocks(blocks) for _, blocks in tiles))

    def compute_average(self, quantity: Quantity, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the quantity's weighted mean over the rows. Equal rows are evaluated once."""
        indices, copies = find_unique_rows(X, weights)
        return self.compute_total(quantity, X[indices], copies / copies.sum())

    def _validate_unseen_groups(self, X: np.ndarray) -> None:
        """Raise ValueError for a population or new-group code in `X`, if a subclass reads codes.

        With the random intercepts at 0, only the subclass can make two fitted groups differ. That
        holds whether it indexes by the codes, one-hot encodes them or does arithmetic on them.
        """
        if not isinstance(self.model, GroupedModel):
            return
        sizes, noise_sites = self.model.group_sizes, self.model.list_group_noise_sites()
        first = X.shape[1] - len(sizes)
        is_unseen = X[:, first:] <= POPULATION
        if not is_unseen.any() or self.model.is_builtin or self.model.handles_unseen_groups:
            return
        indices = np.linspace(0, math.prod(self.shape) - 1, _PROBE_DRAW_COUNT).astype(int)
        sites = {}
        for name, draws in self.sites.items():
            values = draws[np.unravel_index(indices, self.shape)][None]
            is_noise = name.rpartition("/")[2] in noise_sites
            sites[name] = np.zeros_like(values) if is_noise else values
        probe = Predictor(self.model, sites, self.num_levels, _PROBE_DRAW_COUNT)
        for factor in np.flatnonzero(is_unseen.any(0)):
            # Every row and every group is compared at least once.
            rows = X[is_unseen[:, factor]]
            rows = np.resize(rows, (max(len(rows), sizes[factor]), X.shape[1]))
            rows[:, first:] = np.maximum(rows[:, first:], 0)
            means = []
            for shift in (0, 1):
                rows[:, first + factor] = (np.arange(len(rows)) + shift) % sizes[factor]
                means.append(probe.mean(compute_category_probs, rows))
            if not np.allclose(means[0], means[1], rtol=1e-9, atol=0, equal_nan=True):
                raise ValueError(
                    f"{type(self.model).__name__} reads the group codes in X[:, "
                    f"{factor - len(sizes)}] itself, so it has no value for the negative code of "
                    "the population or of a new group. for_groups('population'), "
                    "for_groups('new'), curves and effects use those codes. Predict for fitted "
                    "groups; or handle codes below 0 in the subclass, and set "
                    "handles_unseen_groups = True."
                )

    def _join_blocks(self, blocks: list[Any]) -> np.ndarray:
        values = np.concatenate(jax.device_get(blocks))[: math.prod(self.shape)]
        return values.reshape(*self.shape, *values.shape[1:])


@dataclass(frozen=True)
class _Predictive:
    """`model.predictive`, equal for equal models; a bound method compares by identity."""

    model: Model

    def __call__(self, *args: object) -> LevelCounts:
        return self.model.predictive(*args)  # type: ignore[arg-type]


def _compile_runner(
    distribution: Callable[..., LevelCounts],
    quantity: Quantity,
    axis: int | None,
    job: tuple,
    map_jobs: Callable[..., list[Any]],
) -> Callable[[list[tuple]], list[Any]]:
    """Return a function that evaluates jobs like `job`, and sums each along `axis`."""
    if not is_cpu_backend():
        fused = compile_function(_evaluate, distribution, quantity, axis, *job)
        return lambda jobs: jax.block_until_ready([fused(*arguments) for arguments in jobs])
    # Summing outside lets one compiled function serve every axis, and a CPU has no copy to save.
    compiled = compile_function(_evaluate, distribution, quantity, None, *job[:-1], None)

    def run_job(job: tuple) -> np.ndarray:
        return _sum_along(np.asarray(compiled(*job[:-1], None)), job[-1], axis)

    return partial(map_jobs, run_job)


@partial(BoundedJit, static_count=3, max_size=_MAX_CACHED_EVALUATORS)
def _evaluate(
    distribution: Callable[..., LevelCounts],
    quantity: Quantity,
    axis: int | None,
    block: dict[str, Array],
    X: Array,
    counts: Array,
    key: Array | None,
    weights: Array | None,
) -> Array:
    def evaluate_draw(draw: tuple[dict[str, Array], tuple[Array, ...]]) -> Array:
        return quantity(
            distribution(draw[0], X, counts.shape[-1], counts.sum(-1)), counts, *draw[1]
        )

    keys: tuple[Array, ...] = ()
    if key is not None:
        draw_count = len(next(iter(block.values())))
        keys = (jax.random.split(jax.random.wrap_key_data(key, impl=KEY_IMPL), draw_count),)
    return _sum_along(map_batch(evaluate_draw, (block, keys)), weights, axis)


def _sum_along(values: Any, weights: Any, axis: int | None) -> Any:
    if axis is None:
        return values
    xp = values.__array_namespace__()
    # Padding repeats real entries, which may be infinite.
    return xp.where(weights != 0, xp.moveaxis(values, axis, -1), 0) @ weights


def _slice_rows(
    X: np.ndarray, counts: np.ndarray, first_index: int
) -> tuple[np.ndarray, np.ndarray]:
    return _slice_tile(X, first_index, TILE_ROWS), _slice_tile(
        counts, first_index, TILE_ROWS
    ).astype(float)


def _slice_tile(values: np.ndarray, first_index: int, size: int) -> np.ndarray:
    """Copy `size` entries from `first_index`, repeating entries to fill the last tile."""
    return np.resize(values[first_index : first_index + size], (size, *values.shape[1:]))
