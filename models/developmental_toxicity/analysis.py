"""Dose-response curves, model comparison and benchmark doses for a study of litters.

    python -m models.developmental_toxicity.analysis PATH/eg_litter.csv

The file has a row for each dam, with the columns dose, implants, dead and malformed.
"""

import argparse
import time
from pathlib import Path

import pandas as pd

import ordmix as om
from models import reference

MODELS = {
    "binomial": om.ContinuationRatio(),
    "beta-binomial": om.ContinuationRatio(likelihood="beta-binomial"),
    "LNB": om.ContinuationRatio(likelihood="lnb"),
    "LSBP": om.LSBPMixture(prior=om.MixturePrior.separate()),
    "LSBP, LNB": om.LSBPMixture(likelihood="lnb"),
    "DDP, LNB": om.DDPMixture(likelihood="lnb"),
    "common atoms, LNB": om.CommonAtomsMixture(likelihood="lnb"),
}
PLOTTED_MODELS = ("LSBP, LNB", "LNB")


def fit_model(name: str, path: Path, seed: int) -> om.Fit:
    """Fit one of the models."""
    litters = om.toxicity.litters(pd.read_csv(path))
    return om.fit(MODELS[name], om.toxicity.FORMULA, litters, seed=seed, progress=False)


def fit_reference_models(seed: int, path: Path) -> dict[str, om.Fit]:
    """Fit the two models of the figure."""
    return {name: fit_model(name, path, seed) for name in PLOTTED_MODELS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    path = parser.parse_args().data

    fits, runs = {}, {}
    for name in MODELS:
        start = time.process_time()
        fits[name] = fit = fit_model(name, path, seed=0)
        runs[name] = (time.process_time() - start, fit.convergence.rhat, fit.convergence.ess)
    costs = pd.DataFrame.from_dict(runs, orient="index", columns=["CPU s", "R-hat", "ESS"])
    print(om.toxicity.compare(fits).join(costs).round(3).to_string())

    selected_fit = fits["LSBP, LNB"]
    print(om.toxicity.benchmark_dose(selected_fit).round(3).to_string())
    print(om.toxicity.correlation(selected_fit)["mean"].unstack().round(2).to_string())
    plotted_fits = {name: fits[name] for name in PLOTTED_MODELS}
    directory = reference.report_fits(__file__, plotted_fits)
    om.toxicity.plot_dose_response(plotted_fits).savefig(directory / f"{path.stem}.png", dpi=90)


if __name__ == "__main__":
    main()
