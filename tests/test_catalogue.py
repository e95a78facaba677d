"""Each worked analysis, run again from another seed, gives its reference summaries."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from models.reference import summarize_fits

CATALOGUE = Path(__file__).parents[1] / "models"
DATA = {
    "credit_ratings": "credit.csv",
    "developmental_toxicity": "dehp_litter.csv",
    "prostate_progression": "tomlins_prostate.csv",
}
NAMES = sorted(path.parent.name for path in CATALOGUE.glob("*/analysis.py"))


def compute_p_value(actual, expected):
    # A probability near 0 or 1 has moments that a few draws dominate.
    is_counted = expected["mean"].between(0.02, 0.98).to_numpy()
    actual, expected = (
        actual[is_counted].reset_index(drop=True),
        expected[is_counted].reset_index(drop=True),
    )
    z = [
        (actual[k] - expected[k]) / np.hypot(actual[f"{k}_mcse"], expected[f"{k}_mcse"])
        for k in ("mean", "sd")
    ]
    return 2 * stats.norm.sf(np.abs(z).max()) * np.size(z)


@pytest.mark.parametrize("name", NAMES)
def test_analysis_has_readme_and_reference_that_detects_shift(name):
    expected = pd.read_csv(CATALOGUE / name / "reference.csv")
    assert f"({name}/README.md)" in (CATALOGUE / "README.md").read_text()
    assert (
        compute_p_value(expected.assign(mean=expected["mean"] + expected["sd"] / 4), expected)
        < 1e-6
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")
@pytest.mark.parametrize("name", NAMES)
def test_an_analysis_matches_its_reference(name, seed, request):
    paths = [request.getfixturevalue("data_directory") / DATA[name]] if name in DATA else []
    fits = importlib.import_module(f"models.{name}.analysis").fit_reference_models(
        seed + 100, *paths
    )
    assert (
        compute_p_value(summarize_fits(fits), pd.read_csv(CATALOGUE / name / "reference.csv"))
        > 1e-3
    )
