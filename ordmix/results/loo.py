"""Leave-one-out cross-validation that keeps one tile of rows in memory at a time."""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from jaxtyping import Array

from ordmix.data import Dataset
from ordmix.data.numeric import compute_total_error
from ordmix.inference.program import Program
from ordmix.models import Model
from ordmix.models.base import remove_masks
from ordmix.numerics.backend import BoundedJit, compile_function, is_cpu_backend, use_float64
from ordmix.results.predictor import open_evaluation_context, pad_rows
from ordmix.results.psis import compute_tail_size, smooth_importance_weights


def compute_likelihood_powers(
    model: Model, data: Dataset, sites: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Return the power to which a subclass raises each row's likelihood."""
    if model.is_builtin:
        return np.ones(len(data.X))

    def compute_powers(draw: dict[str, Array]) -> Array:
        program = Program.from_function(model, data.X, data.counts)
        site = program.trace_sites(program.latents | draw)["y"]
        scale = 1 if site["scale"] is None else site["scale"]
        return jnp.ones(len(data.X)) * scale * remove_masks(site["fn"])[1]

    with use_float64():
        endpoint_draws = {name: draws[[0, -1], [0, -1]] for name, draws in sites.items()}
        first, last = np.asarray(jax.jit(jax.vmap(compute_powers))(endpoint_draws))
    if not np.array_equal(first, last):
        raise ValueError("The likelihood's power varies between draws. Use ordmix.kfold.")
    return first


def compute_streamed_loo(
    tiles: Iterable[tuple[slice, list[Any]]],
    sample_count: int,
    powers: np.ndarray,
    rows: np.ndarray,
    coords: dict[str, Any],
    efficiency: float,
) -> ELPDDataLOO:
    """Run PSIS-LOO on `tiles` of `sample_count` draws, and index the results by `rows`."""
    tile_results, tail_size, smooth_tile = [], compute_tail_size(sample_count, efficiency), None
    for row_slice, blocks in tiles:
        arguments = (blocks, pad_rows(powers[row_slice]))
        with open_evaluation_context(), np.errstate(all="ignore"):
            # NumPy sorts many times faster than XLA does on a CPU.
            smooth_tile = smooth_tile or (
                partial(_smooth_tile, sample_count, tail_size)
                if is_cpu_backend()
                else compile_function(_jitted_smooth_tile, sample_count, tail_size, *arguments)
            )
            tile_results.append(
                np.asarray(smooth_tile(*arguments))[:, : row_slice.stop - row_slice.start]
            )
    elpd, pareto_k, effective_parameters = np.concatenate(tile_results, axis=1)[:, rows]
    good_k = min(1 - 1 / np.log10(sample_count), 0.7)
    if (unreliable_count := int((~(pareto_k <= good_k)).sum())) > 0:
        warnings.warn(
            f"LOO is unreliable for {unreliable_count:,} of {len(rows):,} observations, whose "
            f"Pareto k exceeds {good_k:.2f}. ordmix.kfold has no such limit.",
            stacklevel=3,
        )
    return ELPDDataLOO(
        elpd=float(elpd.sum()),
        se=compute_total_error(elpd),
        p=float(effective_parameters.sum()),
        n_samples=sample_count,
        n_data_points=len(elpd),
        scale="log",
        warning=unreliable_count > 0,
        good_k=good_k,
        elpd_i=xr.DataArray(elpd, coords, "obs"),
        pareto_k=xr.DataArray(pareto_k, coords, "obs"),
    )


def _smooth_tile(
    sample_count: int, tail_size: int, blocks: list[Any], powers: np.ndarray
) -> np.ndarray:
    xp = blocks[0].__array_namespace__()
    return smooth_importance_weights(xp.concatenate(blocks)[:sample_count].T, powers, tail_size)


_jitted_smooth_tile = BoundedJit(_smooth_tile, static_count=2, max_size=8)
