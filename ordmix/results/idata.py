"""Assemble the tree that ArviZ reads."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array

from ordmix.data import Dataset
from ordmix.data.rows import repeat_row_indices
from ordmix.inference.program import Program, get_latent_values, marginalize_row_sites
from ordmix.models import Model
from ordmix.models.base import Sites
from ordmix.models.observations import Observations, as_observations
from ordmix.numerics.backend import KEY_IMPL, BoundedJit, compile_function, use_float64
from ordmix.results import quantities
from ordmix.results.arrays import SAMPLE, assign_variable_names
from ordmix.results.loo import compute_likelihood_powers
from ordmix.results.predictor import Predictor, limit_draw_count
from ordmix.storage.text import to_netcdf_coords, to_netcdf_labels

_PRIOR_DRAW_COUNT = 250
_MAX_CACHED_PRIORS = 8


def build_obs_coords(data: Dataset) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the row of each individual, and the individuals' coordinates."""
    rows = repeat_row_indices(data.weights)
    labels = data.index.to_flat_index().rename(None)[rows]
    # xarray can index by pandas extension dtypes, but ArviZ cannot compute with them.
    labels = labels if isinstance(labels.dtype, np.dtype) else labels.astype(object)
    # ArviZ aligns observations by their coordinate, which must therefore be unique.
    numbered = {"obs": np.arange(len(rows)), "row": ("obs", labels)}
    return rows, {"obs": labels} if labels.is_unique else numbered


def build_sample_groups(
    posterior: xr.Dataset, stats: Mapping[str, np.ndarray]
) -> dict[str, xr.Dataset]:
    """Return the groups ``posterior`` and ``sample_stats``, which have no value for each row."""
    stats = {name: values > 0 if name == "diverging" else values for name, values in stats.items()}
    return {
        "posterior": _sort_variables(posterior),
        "sample_stats": _build_scalar_group(stats, posterior),
    }


def _sort_variables(group: xr.Dataset) -> xr.Dataset:
    """Put any coefficients first."""
    names = sorted(group, key=lambda name: not str(name).endswith(("coefficient", "slope")))
    return group[names] if names else group


def _build_scalar_group(variables: Mapping[str, np.ndarray], posterior: xr.Dataset) -> xr.Dataset:
    names, coords = assign_variable_names(variables), {k: posterior.coords[k] for k in SAMPLE}
    return xr.Dataset({names[k]: (SAMPLE, v) for k, v in variables.items()}, coords)


def build_tree(
    data: Dataset,
    predictor: Predictor,
    posterior: xr.Dataset,
    monitored: xr.DataArray,
    stats: Mapping[str, np.ndarray],
    log_likelihood: np.ndarray,
    seed: int,
    report_prior: Callable[[dict[str, np.ndarray]], xr.Dataset],
) -> xr.DataTree:
    """Return the tree, with the groups that `Fit.idata` lists.

    `report_prior` maps draws of the sites from the prior to the quantities of `posterior`.
    """
    rows, obs = build_obs_coords(replace(data, index=pd.Index(to_netcdf_labels(data.index))))
    sample = {name: posterior.coords[name] for name in SAMPLE}
    levels = {} if data.single else {"level": posterior.coords["level"]}

    def build_responses(values: np.ndarray, leading: Mapping[str, Any]) -> xr.Dataset:
        return xr.Dataset({"y": ((*leading, "obs", *levels), values)}, {**leading, **obs, **levels})

    def simulate_responses(source: Predictor) -> xr.Dataset:
        quantity = quantities.simulate_level if data.single else quantities.simulate_counts
        values = source.draws(quantity, data.X[rows], data.counts[rows], seed)
        return build_responses(values, dict(zip(sample, map(np.arange, source.shape), strict=True)))

    observed = build_responses((data.counts.argmax(1) if data.single else data.counts)[rows], {})
    if len(rows) > len(data.X):
        log_likelihood = log_likelihood[..., rows]
    groups = {
        **build_sample_groups(posterior, stats),
        # ArviZ plots all of `posterior` by default, and these would exceed its limit of panels.
        "monitored": xr.Dataset({"probability": monitored}, sample),
        "log_likelihood": xr.Dataset({"y": ((*sample, "obs"), log_likelihood)}, sample | obs),
        "observed_data": observed,
        "posterior_predictive": simulate_responses(predictor),
    }
    model = predictor.model
    with use_float64():
        # Only a subclass's prior can depend on the design.
        row_slice = slice(1 if model.is_builtin else None)
        row = marginalize_row_sites(
            model, as_observations(data.X[row_slice], data.counts[row_slice])
        )
        arguments = (row, jax.random.key_data(jax.random.key(seed, impl=KEY_IMPL)))
        draw_count = limit_draw_count(_PRIOR_DRAW_COUNT, predictor.sites)
        prior = jax.device_get(
            compile_function(_sample_prior_sites, model, draw_count, *arguments)(*arguments)
        )
    if prior:
        sites = {name: values[None] for name, values in prior.items()}
        groups["prior_predictive"] = simulate_responses(Predictor(model, sites, len(data.levels)))
        groups["prior"] = _sort_variables(report_prior(sites))
    if data.ranges is not None:
        # A censored row has no observed value to compare with a prediction.
        is_exact = ~data.ranges[rows].any(1)
        for name in groups.keys() & {"observed_data", "posterior_predictive", "prior_predictive"}:
            groups[name] = groups[name].isel(obs=is_exact)
    if _is_tempered(data, predictor):
        # ArviZ's LOO would weight the draws as if each row's likelihood had the power 1.
        groups["untempered_log_likelihood"] = groups.pop("log_likelihood")
    if prior.keys() == predictor.sites.keys():
        with use_float64():
            arguments = (row, jax.tree.map(np.array, dict(predictor.sites)))
            densities = compile_function(_compute_log_priors, model, *arguments)(*arguments)
        groups["log_prior"] = _build_scalar_group(jax.device_get(densities), posterior)
    return xr.DataTree.from_dict({name: to_netcdf_coords(group) for name, group in groups.items()})


def _is_tempered(data: Dataset, predictor: Predictor) -> bool:
    """Return whether a subclass scales or masks the likelihood of any row."""
    try:
        return bool((compute_likelihood_powers(predictor.model, data, predictor.sites) != 1).any())
    except ValueError:
        return True


@partial(BoundedJit, static_count=2, max_size=_MAX_CACHED_PRIORS)
def _sample_prior_sites(model: Model, draw_count: int, row: Observations, key: Array) -> Sites:
    """Draw from the prior, unless a subclass has given it a form that cannot be sampled."""
    program, key = (
        Program.from_observations(model, row),
        jax.random.wrap_key_data(key, impl="philox4x32"),
    )
    try:
        draws = jax.lax.map(program.sample_prior, jax.random.split(key, draw_count))
    except NotImplementedError:
        return {}
    return {} if program.reweights_prior else draws


@partial(BoundedJit, static_count=1, max_size=_MAX_CACHED_PRIORS)
def _compute_log_priors(model: Model, row: Observations, draws: Sites) -> Sites:
    program = Program.from_observations(model, row)

    def evaluate_draw(sites: Sites) -> Sites:
        trace = program.trace_sites(sites)
        return {
            name: trace[name]["fn"].log_prob(z).sum()
            for name, z in get_latent_values(trace).items()
        }

    return jax.lax.map(partial(jax.lax.map, evaluate_draw), draws)
