"""Reference summaries: what an analysis writes, and what the slow tests compare a new run with."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd

import ordmix as om

_ROWS = 8


def summarize_fits(fits: Mapping[str, om.Fit]) -> pd.DataFrame:
    """Return the means and sds of a few rows' probabilities, with their Monte Carlo errors."""
    tables = {}
    for name, fit in fits.items():
        rows = np.arange(0, len(fit.data.X), -(-len(fit.data.X) // _ROWS))
        draws = replace(fit, data=fit.data.take(rows, fit.data.weights[rows])).probabilities()
        columns = {
            "mean": draws.mean(("chain", "draw")),
            "mean_mcse": az.mcse(draws, method="mean"),
            "sd": draws.std(("chain", "draw")),
            "sd_mcse": az.mcse(draws, method="sd"),
        }
        tables[name] = pd.DataFrame({key: values.to_series() for key, values in columns.items()})
    return pd.concat(tables, names=["fit"])


def create_output_directory(script: str) -> Path:
    """Create and return the output directory of the analysis `script`."""
    directory = Path("output", Path(script).parent.name)
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def report_fits(script: str, fits: Mapping[str, om.Fit]) -> Path:
    """Print the fits, and write their summaries. Return the output directory."""
    for name, fit in fits.items():
        print(f"{name}: {fit}\n")
    summarize_fits(fits).to_csv(
        create_output_directory(script) / "reference.csv", float_format="%.4g"
    )
    print(f"Writing to {create_output_directory(script)}")
    return create_output_directory(script)
