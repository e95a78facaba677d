"""Labels in the types that netCDF can store."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def to_netcdf_text(label: Any) -> str:
    """Return `str(label)`, with escapes for NUL and lone surrogates, which netCDF cannot store."""
    return str(label).encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def to_netcdf_labels(labels: pd.Index) -> np.ndarray:
    """Return numbers, durations and dates without a time zone as such, and other labels as text."""
    labels = labels.to_flat_index()
    has_numpy_type = isinstance(labels.dtype, np.dtype) and labels.dtype != object
    # Inference would reject text with lone surrogates.
    if not has_numpy_type and labels.inferred_type != "string":
        labels = labels.astype(object).infer_objects()
    if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "biufmM":
        return labels.to_numpy()
    return np.array([to_netcdf_text(label) for label in labels], object)


def to_netcdf_coords(group: xr.Dataset) -> xr.Dataset:
    """Apply `to_netcdf_labels` to every coordinate."""
    return group.assign_coords(
        {name: (v.dims, to_netcdf_labels(v.to_index())) for name, v in group.coords.items()}
    )
