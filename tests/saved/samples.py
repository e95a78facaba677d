"""The data and the calls of the saved samples. Those of a released format are never regenerated.

``python tests/saved/samples.py format3`` writes the samples of the present format, and further
arguments name other calls. The prefix ``format2late`` marks the last fields that format 2 had.
"""

import json
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from numpyro.infer.util import log_density

import ordmix as om

DIRECTORY = Path(__file__).parent


def build_data(row_count=48):
    rng, index = np.random.default_rng(0), np.arange(row_count)
    x = rng.normal(size=row_count)
    codes = np.digitize(x + (index % 3 == 0) + rng.logistic(size=row_count), [-0.5, 1.0])
    counts = rng.multinomial(4 + index % 7, [0.2, 0.3, 0.5])
    columns = {
        "y": pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered=True),
        "x": x,
        "outlier": np.where(index == 7, 9999.0, rng.normal(size=row_count)),
        "site": np.array(["a", "b", "c"])[index % 3],
        "treated": index % 2,
        "month": 1 + index % 12,
        "lot": np.array([10, 20, 35])[index // 3 % 3],
        "clinic": np.array(["1.1", "1.2", "2", "x"])[index % 4],
        "fever": rng.random(row_count) < 0.4,
        "cough": rng.random(row_count) < 0.4,
        "stage": pd.Categorical.from_codes(index % 3 * 2, list("ABCDE"), ordered=True),
        "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(index * 9 % 100, "D"),
        "visit": pd.Timestamp("2021-03-01") + pd.to_timedelta(index // 2 % 3 * 30, "D"),
    }
    return pd.DataFrame(columns | dict(zip(["dead", "malformed", "normal"], counts.T, strict=True)))


FORMULA = "y ~ x * site + treated + outlier"
LITTERS = "dead + malformed + normal ~ x + site"
TRANSFORMS = (
    "y ~ I(fever + cough) + bs(x, knots=[0.5, -0.5]) + cc(month, df=3, period=12)"
    " + I(stage.cat.codes) + date + C(visit) + C(lot) + (1 | clinic)"
)
CALLS = {
    "parametric": (om.ContinuationRatio(shared=["treated"]), FORMULA, {}),
    "shared_mixture": (om.LSBPMixture(3, shared=["treated"]), FORMULA, {}),
    "many_chains": (om.LSBPMixture(3), "y ~ x + site", {"chains": 32}),
    "lnb": (om.ContinuationRatio(likelihood="lnb"), LITTERS, {}),
    "beta_binomial": (om.ContinuationRatio(likelihood="beta-binomial"), LITTERS, {}),
    "probit": (om.OrdinalProbit(), FORMULA, {}),
    "mixed_probit": (om.MixedProbit(["low"], ["mid", "high"], variance="unknown"), FORMULA, {}),
    "plain_mixture": (om.DDPMixture(3), FORMULA, {"method": "plain"}),
    "plain_probit": (om.MultinomialProbit(), FORMULA, {"method": "plain"}),
    "nuts": (om.OrdinalProbit(select=False), FORMULA, {"method": "nuts"}),
    "svi": (om.ContinuationRatio(), FORMULA, {"method": "svi"}),
    "map": (om.ContinuationRatio(), TRANSFORMS, {"method": "map", "chains": 1, "draws": None}),
    "grouped_logit": (om.CumulativeLogit(), f"{FORMULA} + (1 | clinic)", {}),
    "prior": (om.CommonAtomsMixture(3), FORMULA, {"method": "prior", "warmup": None}),
}
# One call for each method and family.
DEFAULT_NAMES = (
    *("shared_mixture", "mixed_probit", "plain_mixture", "plain_probit"),
    "grouped_logit",
    *("nuts", "svi", "map", "prior"),
)


def load_sample(name, **options):
    return om.load(DIRECTORY / f"{name}.nc", trust_formula=True, **options)


def compute_log_density(fit):
    """Return the joint log density of the last state, which depends on the prior and scaling."""
    states = fit.states if isinstance(fit.states, dict) else fit.states.z
    sites = {name: np.array(values[0]) for name, values in states.items()}
    with jax.enable_x64(True):
        compute = jax.jit(lambda z: log_density(fit.model, fit.data.rows[:2], {}, z)[0])
        return float(compute(sites))


def write_sample(prefix, name):
    model, formula, options = CALLS[name]
    options = {"chains": 2, "draws": 4, "warmup": 30, "seed": 0, "progress": False} | options
    fit, path = om.fit(model, formula, build_data(), **options), DIRECTORY / f"{prefix}_{name}.nc"
    fit.save(path)
    probabilities = fit.predict_proba(build_data()[:8]).to_numpy().tolist()
    expected = {"probabilities": probabilities, "log_density": compute_log_density(fit)}
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
    if name == "shared_mixture":
        fit.save(DIRECTORY / f"{prefix}_without_data.nc", include_data=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for sample_name in sys.argv[2:] or DEFAULT_NAMES:
        write_sample(sys.argv[1], sample_name)
