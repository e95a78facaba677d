"""The dose-response figure."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ordmix.results import Fit
from ordmix.toxicity.endpoints import count_events, dose_response, read_doses

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {
    "death": "Dead, among implants",
    "malformation": "Malformed, among the live",
    "combined": "Affected, among implants",
}


def plot_dose_response(
    fits: Fit | Mapping[str, Fit], dose: str = "dose", **options: Any
) -> "Figure":
    """Draw each endpoint's curve and band, over the litters as circles sized by their implants.

    `fits` is one fit, or several of the same litters by name. `options` are passed to
    `dose_response`.
    """
    from ordmix.results.plots import create_panels

    fits_by_name = {"": fits} if isinstance(fits, Fit) else dict(fits)
    first_fit = next(iter(fits_by_name.values()))
    curves = {name: dose_response(fit, dose, **options) for name, fit in fits_by_name.items()}
    endpoints = next(iter(curves.values())).coords["endpoint"].values
    doses, implants = read_doses(first_fit, dose), first_fit.data.counts.sum(1)
    events, at_risk = count_events(first_fit.data.counts, first_fit.levels)
    with create_panels(len(endpoints), sharey=True) as (figure, axes):
        for index, (ax, endpoint) in enumerate(zip(axes, endpoints, strict=True)):
            has_at_risk = at_risk[:, index] > 0
            proportions, areas = (
                events[has_at_risk, index] / at_risk[has_at_risk, index],
                90 * implants[has_at_risk] / implants.max(),
            )
            ax.scatter(
                doses[has_at_risk], proportions, areas, facecolors="none", edgecolors="0.35", lw=0.6
            )
            lines = []
            for k, curve in enumerate(curves.values()):
                x, part = curve.coords["dose"], curve.sel(endpoint=endpoint)
                ax.fill_between(x, part["lower"], part["upper"], color=f"C{k}", alpha=0.2, lw=0)
                lines += ax.plot(x, part["mean"], color=f"C{k}", linewidth=2)
            ax.set(title=_TITLES[endpoint], xlabel=dose, ylim=(-0.04, 1.04))
            if len(tested_doses := np.unique(doses)) <= 4:
                ax.set_xticks(tested_doses)
        axes[0].set_ylabel("Proportion")
        if len(fits_by_name) > 1:
            figure.legend(
                lines, map(str, fits_by_name), loc="outside lower center", ncols=len(fits_by_name)
            )
    return figure
