"""The calibration plot."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from arviz_base.labels import MapLabeller
from arviz_plots import plot_ppc_pava
from matplotlib.figure import Figure

from ordmix.results.plots import STYLE

_MAX_EXPANDED_VALUES, _MIN_DRAWS = 2 * 10**7, 100


def plot_calibration(
    tree: xr.DataTree, response: str, levels: Sequence[Any], is_ordered: bool, **options: Any
) -> Figure:
    """Draw `arviz.plot_ppc_pava`, labelled with `levels` instead of level codes."""
    if "level" in tree["observed_data"].dims:
        tree = expand_count_rows(tree)
    titles: dict[Any, Any] = {"y": f"{response} = {levels[-1]}"}
    for code, level in enumerate(levels):
        titles[f"y cumul≤{code}"] = f"{response} ≤ {level}"
        titles[f"y {code} vs others"] = f"{response} = {level}"
    data_type = "binary" if len(levels) == 2 else "ordinal" if is_ordered else "categorical"
    defaults: dict[str, Any] = {"data_type": data_type, "labeller": MapLabeller(titles)}
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        return plot_ppc_pava(tree, backend="matplotlib", **defaults | options).viz["figure"].item()


def expand_count_rows(tree: xr.DataTree) -> xr.DataTree:
    """Return the observed and the predicted counts as one level code for each individual."""
    observed, predicted = (
        np.asarray(tree[group]["y"], int) for group in ("observed_data", "posterior_predictive")
    )
    rows = np.arange(len(observed))
    if (draw_count := _MAX_EXPANDED_VALUES // observed.sum()) < _MIN_DRAWS:
        raise MemoryError(
            f"The calibration plot needs a row for each of {observed.sum():,} individuals; the "
            f"limit is {_MAX_EXPANDED_VALUES // _MIN_DRAWS:,}."
        )
    predicted = predicted.reshape(-1, *observed.shape)
    counts = np.concatenate([observed[None], predicted[:: -(-len(predicted) // draw_count)]])
    codes = (
        (np.arange(counts.size) % counts.shape[-1]).repeat(counts.ravel()).reshape(len(counts), -1)
    )
    # A row's individuals are exchangeable, so each draw shuffles them within the row.
    keys = rows.repeat(observed.sum(1)) + np.random.default_rng(0).random(codes.shape)
    codes = np.take_along_axis(codes, keys.argsort(1), 1)
    groups = {
        "observed_data": xr.Dataset({"y": ("obs", codes[0])}),
        "posterior_predictive": xr.Dataset({"y": (("chain", "draw", "obs"), codes[None, 1:])}),
    }
    return xr.DataTree.from_dict(groups)
