"""Figures. Users' labels are drawn as plain text, never read as mathematics."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_QUANTITY = {
    "category": "P({y} = level)",
    "cumulative": "P({y} ≤ level)",
    "conditional": "P({y} = level | {y} ≥ level)",
}


@contextmanager
def create_panels(
    panel_count: int, column_count: int = 3, **options: Any
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Create a figure of `panel_count` panels, and apply `STYLE` while they are drawn."""
    column_count = min(panel_count, column_count)
    row_count = math.ceil(panel_count / column_count)
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        size = (max(3.6 * column_count + 1.2, 5.6), 3.0 * row_count + 0.4)
        figure, grid = plt.subplots(
            row_count, column_count, figsize=size, layout="constrained", squeeze=False, **options
        )
        for unused in grid.flat[panel_count:]:
            unused.remove()
        axes = list(grid.flat[:panel_count])
        yield figure, axes
        # Tick labels are made when the figure is drawn, and copy the first one's settings.
        figure.draw_without_rendering()


def get_level_colors(count: int) -> np.ndarray:
    """Return `count` ordered colours that remain distinct in greyscale."""
    return mpl.colormaps["viridis"](np.linspace(0, 0.85, count))


def plot_curves(curves: Sequence[xr.Dataset], rugs: Sequence[np.ndarray | None]) -> Figure:
    """Draw a panel of all levels for each covariate. One without a rug is a factor."""
    levels, attrs = curves[0].coords["level"].values, curves[0].attrs
    colors = get_level_colors(len(levels))
    with create_panels(len(curves), sharey=True) as (figure, axes):
        for ax, curve, rug in zip(axes, curves, rugs, strict=True):
            name = curve["mean"].dims[0]
            x = _read_axis(curve, name)
            draw = _draw_points if rug is None else _draw_lines
            handles = draw(ax, x, curve, colors)
            if rug is not None:
                visible = np.unique(rug[(x.min() <= rug) & (rug <= x.max())])
                ticks = visible[:: len(visible) // 2000 + 1]
                transform = ax.get_xaxis_transform()
                ax.plot(
                    ticks,
                    np.zeros(len(ticks)),
                    marker=2,
                    ls="",
                    color="0.3",
                    alpha=0.4,
                    transform=transform,
                )
            ax.set(xlabel=curve.attrs["variables"][0], title=curve.attrs["title"])
        axes[0].set_ylim(-0.04, min(1.02, axes[0].get_ylim()[1]))
        figure.supylabel(_QUANTITY[attrs["kind"]].format(y=attrs["response"]), fontsize="medium")
        title = f"{attrs['source']} mean\nand {attrs['prob']:.0%} interval"
        figure.legend(handles, map(str, levels), title=title, loc="outside right upper")
    return figure


def plot_surfaces(surface: xr.Dataset) -> Figure:
    """Draw a panel for each level: its mean probability over two covariates."""
    first, second = map(str, surface["mean"].dims[:2])
    levels, attrs = surface.coords["level"].values, surface.attrs
    x, y = (_read_axis(surface, name) for name in (first, second))
    x, y = (values if values.dtype.kind in "fM" else values.astype(str) for values in (x, y))
    max_probability = float(surface["mean"].max())
    with create_panels(len(levels), sharex=True, sharey=True) as (figure, axes):
        for ax, level, mean in zip(axes, levels, surface["mean"].values.T, strict=True):
            image = ax.pcolormesh(
                x, y, mean, vmin=0, vmax=max_probability, cmap="magma", shading="nearest"
            )
            ax.set(title=str(level), xlabel=attrs["variables"][0], ylabel=attrs["variables"][1])
            ax.tick_params(labelbottom=True)
        label = _QUANTITY[attrs["kind"]].format(y=attrs["response"])
        figure.colorbar(image, ax=axes, label=label, aspect=30)
    return figure


def _read_axis(result: xr.Dataset, name: Any) -> np.ndarray:
    """Return a coordinate as Matplotlib can draw it: durations in days, and dates in UTC."""
    index = result.indexes[name].infer_objects()
    if isinstance(index, pd.TimedeltaIndex):
        return (index / pd.Timedelta(days=1)).to_numpy()
    if isinstance(index, pd.DatetimeIndex):
        return pd.to_datetime(index, utc=True).tz_convert(None).to_numpy()
    return result.coords[name].values


def _draw_lines(ax: Axes, x: np.ndarray, curve: xr.Dataset, colors: np.ndarray) -> list[Any]:
    handles = []
    for color, mean, lower, upper in zip(colors, *_split_by_level(curve), strict=True):
        ax.fill_between(x, lower, upper, color=color, alpha=0.18, linewidth=0)
        handles += ax.plot(x, mean, color=color, linewidth=2)
    return handles


def _draw_points(ax: Axes, x: np.ndarray, curve: xr.Dataset, colors: np.ndarray) -> list[Any]:
    handles, positions = [], np.arange(len(x))
    offsets = np.linspace(-0.25, 0.25, len(colors))
    for color, offset, mean, lower, upper in zip(
        colors, offsets, *_split_by_level(curve), strict=True
    ):
        ax.vlines(positions + offset, lower, upper, color=color)
        handles += ax.plot(positions + offset, mean, "o", color=color, markersize=5)
    labels = [str(label) for label in x]
    is_crowded = len(x) * max(map(len, labels)) > 36
    ax.set_xticks(
        positions, labels, rotation=35 * is_crowded, ha="right" if is_crowded else "center"
    )
    return handles


def _split_by_level(curve: xr.Dataset) -> list[np.ndarray]:
    return [curve[name].values.T for name in ("mean", "lower", "upper")]


def plot_effects(effects: pd.DataFrame) -> Figure:
    """Draw a panel for each row of `Fit.marginal_effects`: its effect on every level."""
    groups = effects.groupby(["variable", "change"], sort=False)
    with create_panels(len(groups), sharey=True) as (figure, axes):
        for ax, ((variable, change), table) in zip(axes, groups, strict=True):
            positions, colors = np.arange(len(table)), get_level_colors(len(table))
            ax.axvline(0, color="0.6", linewidth=0.8)
            ax.hlines(
                positions, table["lower"], table["upper"], colors=colors.tolist(), linewidth=2
            )
            ax.scatter(table["mean"], positions, c=colors, zorder=3)
            ax.set_yticks(positions, map(str, table.index.get_level_values("level")))
            ax.set_title(f"{variable}: {'per unit' if change == 'slope' else change}")
            ax.locator_params(axis="x", nbins=4)
        figure.supxlabel("Change in probability", fontsize="medium")
    return figure


def plot_weights(weights: xr.DataArray) -> Figure:
    """Draw box plots of the largest weights, side by side at each value of a covariate."""
    name, count = weights.dims[2], weights.sizes["rank"]
    values, colors = weights.coords[name].values, get_level_colors(count)
    positions = np.arange(len(values))
    with create_panels(1) as (figure, [ax]):
        figure.set_figwidth(8)
        boxes = [
            ax.boxplot(
                weights.values[..., rank].reshape(-1, len(values)),
                positions=positions + 0.8 * ((rank + 0.5) / count - 0.5),
                widths=0.65 / count,
                whis=(2.5, 97.5),
                showfliers=False,
                patch_artist=True,
                boxprops={"facecolor": color, "alpha": 0.7},
                medianprops={"color": "black"},
            )["boxes"][0]
            for rank, color in enumerate(colors)
        ]
        ax.set_xticks(positions, [f"{v:.3g}" if isinstance(v, float) else str(v) for v in values])
        ax.set(xlabel=weights.attrs["variable"], ylabel="Weight", ylim=(-0.02, 1.02))
        figure.legend(boxes, map(str, range(1, count + 1)), title="Rank", loc="outside right upper")
    return figure


def plot_coclustering(matrix: pd.DataFrame) -> Figure:
    """Draw the probability that two rows share a component, in hierarchical cluster order."""
    from scipy.cluster import hierarchy

    values = matrix.to_numpy()
    order = np.arange(len(values))
    if len(values) > 2:
        order = hierarchy.leaves_list(
            hierarchy.linkage(1 - values[np.triu_indices(len(values), 1)], "average")
        )
    with create_panels(1) as (figure, [ax]):
        figure.set_figheight(4.6)
        image = ax.imshow(values[np.ix_(order, order)], vmin=0, vmax=1, cmap="magma")
        visible = np.arange(len(order) if len(order) <= 25 else 0)
        labels = [str(label) for label in matrix.index[order[visible]]]
        ax.set_xticks(visible, labels, rotation=90)
        ax.set_yticks(visible, labels)
        ax.set(xlabel="Rows, in clustered order", ylabel="Rows")
        figure.colorbar(image, label="P(same component)")
    return figure
