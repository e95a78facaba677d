"""Draws as labelled arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from ordmix.storage.text import to_netcdf_text
from ordmix.validation import validate_fraction

SAMPLE = ("chain", "draw")


def as_dimensions(axes: Mapping[str, Any]) -> dict[str, Any]:
    """Append underscores to the keys of `axes` that collide with reserved dimension names."""
    reserved_names, dimensions = (
        {*SAMPLE, "level", "rank", "mean", "lower", "upper", "quantile"},
        {},
    )
    for name, values in axes.items():
        dimension = name
        while dimension in reserved_names or (dimension != name and dimension in axes):
            dimension += "_"
        dimensions[dimension] = values
    return dimensions


def assign_variable_names(sites: Iterable[str]) -> dict[str, str]:
    """Map each site to a distinct name that a DataTree accepts."""
    names, used_names = {}, set(SAMPLE)
    # Sites with valid names are assigned first, so they are not renamed.
    for site in sorted(sites, key=lambda site: "/" in site):
        name = to_netcdf_text(site).replace("/", "_")
        while name in used_names:
            name += "_"
        names[site] = name
        used_names.add(name)
    return names


def label_draws(draws: np.ndarray, coords: Mapping[str, Any]) -> xr.DataArray:
    """Return `draws` (chain, draw, ...) as a DataArray with `coords`."""
    return xr.DataArray(draws, dict(coords), (*SAMPLE, *coords))


def summarize_draws(draws: xr.DataArray, prob: float) -> xr.Dataset:
    """Return the mean of `draws` and their equal-tailed credible interval of mass `prob`."""
    validate_fraction("prob", prob)
    lower, upper = draws.quantile([(1 - prob) / 2, (1 + prob) / 2], SAMPLE).drop_vars("quantile")
    return xr.Dataset(
        {"mean": draws.mean(SAMPLE), "lower": lower, "upper": upper},
        attrs={**draws.attrs, "prob": prob},
    )
