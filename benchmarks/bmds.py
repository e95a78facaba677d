"""Benchmark doses beside those of the EPA's pybmds, on the same litters.

    python -m benchmarks.bmds PATH/eg_litter.csv PATH/dehp_litter.csv

Install the extra ``bmds``, and then run ``pip install --no-deps pybmds``.

pybmds fits one endpoint at a time by maximum likelihood. Here its nested models estimate the
within-litter correlation and use no litter covariate.
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd
import pybmds
from pybmds.models.nested_dichotomous import Nctr, NestedLogistic

import ordmix as om
from ordmix.toxicity.endpoints import ENDPOINTS, count_events

RISK = 0.1
LEVELS = ["dead", "malformed", "normal"]
SETTINGS = {"bmr": RISK, "litter_specific_covariate": 0, "bootstrap_iterations": 100}


def fit_bmds(litters: pd.DataFrame, model_class: type) -> pd.DataFrame:
    """Fit one of the nested models to each endpoint."""
    counts = litters[LEVELS].to_numpy(int)
    # In the studies' original units, the nested logistic's intercept reaches its bound of −18.
    results, max_dose = {}, litters["dose"].max()
    for endpoint, events, sizes in zip(
        ENDPOINTS, *(v.T for v in count_events(counts, LEVELS)), strict=True
    ):
        is_nonempty = sizes > 0
        columns = (
            litters["dose"].to_numpy()[is_nonempty] / max_dose,
            sizes[is_nonempty],
            events[is_nonempty],
            sizes[is_nonempty],
        )
        dataset = pybmds.NestedDichotomousDataset(*(column.tolist() for column in columns))
        result = model_class(dataset, settings=SETTINGS).execute()
        results[endpoint] = {"bmd": max_dose * result.bmd, "bmdl": max_dose * result.bmdl}
    table = pd.DataFrame.from_dict(results, orient="index")
    return table.where(table > 0)  # A bound that was not found is flagged as −9999.


def fit_ordmix(litters: pd.DataFrame, model_class: type) -> pd.DataFrame:
    """Fit all the endpoints together."""
    fit = om.fit(
        model_class(likelihood="lnb"), om.toxicity.FORMULA, litters, seed=0, progress=False
    )
    with warnings.catch_warnings(action="ignore", category=om.toxicity.BenchmarkDoseWarning):
        return om.toxicity.benchmark_dose(fit, risk=RISK)[["bmd", "bmdl"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    for path in parser.parse_args().data:
        litters = om.toxicity.litters(pd.read_csv(path))
        tables = {
            model_class.__name__: fit_bmds(litters, model_class)
            for model_class in (NestedLogistic, Nctr)
        }
        for model_class in (om.LSBPMixture, om.ContinuationRatio):
            tables[model_class.__name__] = fit_ordmix(litters, model_class)
        print(path.stem, pd.concat(tables, axis=1).round().to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
