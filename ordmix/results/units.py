"""The units in which a fit reports its coefficients."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from scipy import sparse

from ordmix.concurrency import isolate_handlers
from ordmix.data.coefficients import compute_coefficient_map
from ordmix.models.base import Sites
from ordmix.numerics.backend import use_float64
from ordmix.results.sample import Sample, compare_arrays

_PROBE_ROW_COUNT = 256


@dataclass(frozen=True, eq=False)
class Units:
    """The map from the coefficients of X to the reported ones, and the labels of those.

    `is_written` is False where a subclass is not linear in X, which leaves the map the identity.
    """

    coefficient_map: sparse.csr_array
    labels: np.ndarray
    is_written: bool

    def convert(self, coefficients: np.ndarray, columns: Sequence[int]) -> np.ndarray:
        """Map the coefficients (..., column) of some columns of X to all reported coefficients."""
        flat = coefficients.reshape(-1, len(columns)) @ self.coefficient_map[:, columns].T
        return flat.reshape(*coefficients.shape[:-1], -1)

    def find_affected(self, columns: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return a mask of the reported coefficients to which any of `columns` contributes."""
        return self.coefficient_map[:, columns].count_nonzero(axis=1) > 0


def build_units(sample: Sample, site_columns: Mapping[str, Sequence[int]]) -> Units:
    """Return the data's units if the predictor is linear in X, and else those of X.

    `site_columns` gives, for each site of coefficients, the columns of X along its last axis.
    """
    data, design = sample.data, sample.data.design
    coefficient_map = compute_coefficient_map(design, data.covariates)
    if sample.has_builtin_predictor or _is_linear(sample, site_columns):
        return Units(coefficient_map, np.array(design.columns), True)
    is_mixed = coefficient_map[1:].count_nonzero(axis=0) > 1
    labels = list(design.columns)
    for column in np.flatnonzero(is_mixed | (design.scale != 1)):
        is_per_sd = not is_mixed[column] and len(np.unique(data.X[:, column])) > 2
        labels[column] += " (per sd)" if is_per_sd else " (standardised)"
    return Units(sparse.eye_array(len(labels), format="csr"), np.array(labels), False)


def find_selected_columns(method: Callable[[Any], Any], width: int) -> list[int] | None:
    """Return the indices of the columns that `method` picks from X, or None if it computes any."""
    row = np.arange(1.0, width + 1)
    with use_float64(), isolate_handlers(), handlers.seed(rng_seed=0):
        selected = np.asarray(method(jnp.asarray(row[None])))[0]
    is_selection = np.isin(selected, row).all() and len(set(selected)) == len(selected)
    return row.searchsorted(selected).tolist() if is_selection else None


def _is_linear(sample: Sample, site_columns: Mapping[str, Sequence[int]]) -> bool:
    """Return whether dividing the slopes cancels scaling their columns, ignoring any offset."""
    draw = {name: values[0, -1] for name, values in sample.draws.sites.items()}
    shapes = [draw.get(name, np.zeros(0)).shape[-1:] for name in site_columns]
    if not shapes or shapes != [(len(columns),) for columns in site_columns.values()]:
        return False
    X, width = sample.data.X[:_PROBE_ROW_COUNT], len(sample.data.design.columns)
    factors = np.ones(X.shape[1])
    factors[1:width] = -np.linspace(1.5, 2.5, width - 1)
    model = sample.model.replace_fields(offset=lambda *_: 0.0)

    def predict_both(sites: Sites) -> list[Any]:
        divided = {
            name: sites[name] / factors[list(indices)] for name, indices in site_columns.items()
        }
        return [
            model.predictive(values, rows, len(sample.levels)).probs
            for values, rows in ((sites, X), (sites | divided, X * factors))
        ]

    with use_float64():
        return compare_arrays(*jax.jit(predict_both)(draw))
