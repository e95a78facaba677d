"""The two simulations of Kang and Kottas: ``python -m models.kang_simulations.analysis``."""

from collections.abc import Callable, Mapping
from functools import cache

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import ordmix as om
from models import reference
from models.kang_simulations.truths import (
    compute_mixture_probs,
    compute_probit_probs,
    simulate_data,
)

GRID = np.linspace(-10, 10, 101)
MIXTURES = {
    "LSBP": om.LSBPMixture(),
    "DDP": om.DDPMixture(),
    "common atoms": om.CommonAtomsMixture(),
}


@cache
def fit_model(model: om.models.Model, truth: Callable, row_count: int, seed: int) -> om.Fit:
    """Fit `model` to the data set that `truth` and `row_count` determine."""
    data = simulate_data(truth, row_count, seed=0)
    return om.fit(model, "y ~ x", data, max_sweeps=8000, seed=seed, progress=False)


def fit_reference_models(seed: int) -> dict[str, om.Fit]:
    """Fit the general model to each experiment's smaller data set."""
    return {
        "first": fit_model(MIXTURES["LSBP"], compute_probit_probs, 100, seed),
        "second": fit_model(MIXTURES["LSBP"], compute_mixture_probs, 200, seed),
    }


def plot_fits(truth: Callable, panels: Mapping[str, Mapping[str, om.Fit]]) -> Figure:
    """Draw a row of levels for each data set, and print how far each fit is from the truth."""
    size = (10, 2.8 * len(panels))
    figure, axes = plt.subplots(len(panels), 3, figsize=size, squeeze=False, layout="constrained")
    for row, (title, fits) in zip(axes, panels.items(), strict=True):
        for name, fit in fits.items():
            curves = fit.curves("x", grid=GRID)
            error = np.sqrt(((curves["mean"] - truth(GRID)) ** 2).mean().item())
            covered = ((curves["lower"] <= truth(GRID)) & (truth(GRID) <= curves["upper"])).mean()
            print(f"{title}, {name}: RMS error {error:.3f}, {covered:.0%} in the band")
            print(fit.convergence)
            for level, panel in enumerate(row):
                curve = curves.isel(level=level)
                panel.plot(GRID, curve["mean"], label=name)
                panel.fill_between(GRID, curve["lower"], curve["upper"], alpha=0.15)
        for level, panel in enumerate(row):
            panel.plot(GRID, truth(GRID)[:, level], "k--", label="truth")
            panel.set(title=f"P(Y = {level + 1}), {title}", xlabel="x", ylim=(0, 1))
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def main() -> None:
    fits = fit_reference_models(seed=0)
    directory = reference.report_fits(__file__, fits)
    first = {
        "LSBP": fits["first"],
        "probit": fit_model(om.OrdinalProbit(select=False), compute_probit_probs, 100, 0),
    }
    plot_fits(compute_probit_probs, {"n = 100": first}).savefig(directory / "figure1.png", dpi=75)

    second = {
        f"n = {row_count}": {
            name: fit_model(m, compute_mixture_probs, row_count, 0) for name, m in MIXTURES.items()
        }
        for row_count in (200, 800)
    }
    plot_fits(compute_mixture_probs, second).savefig(directory / "figure2.png", dpi=75)
    second["n = 800"]["LSBP"].plot_weights("x").savefig(directory / "figure3.png", dpi=75)


if __name__ == "__main__":
    main()
