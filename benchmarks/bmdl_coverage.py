"""How often the BMDL lies below the true benchmark dose, over simulated overdispersed studies.

    python -m benchmarks.bmdl_coverage

A study has 20 litters of 8 to 16 implants at each of five doses. Only the first truth is in the
fitted model's family.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special, stats

import ordmix as om

DOSES = np.repeat([0.0, 0.125, 0.25, 0.5, 1.0], 20)
DOSE_GRID = np.linspace(0, 3, 30_001)
RISK = 0.1

type Curve = Callable[[np.ndarray], np.ndarray]

# Each truth gives the logits of death and of malformation among the live, and the noise family.
TRUTHS: dict[str, tuple[Curve, Curve, str]] = {
    "logistic": (lambda d: -2.5 + 2 * d, lambda d: -3.5 + 4 * d, "normal"),
    "threshold": (
        lambda d: -2.2 + 4 * np.maximum(d - 0.4, 0),
        lambda d: -3.5 + 3.5 * special.expit((d - 0.35) / 0.08),
        "beta",
    ),
    "non-monotone": (
        lambda d: -2 - 4 * d + 6 * d**2,
        lambda d: -3 + 9 * d - 7 * d**2,
        "beta",
    ),
}
LITTER_SD = 0.9
BETA_TOTAL = 7.0


def compute_population_risk(logit: np.ndarray, distribution: str) -> np.ndarray:
    """Return the risk at `logit`, averaged over the litters' `distribution`."""
    noise = (
        LITTER_SD * stats.norm.ppf((np.arange(500) + 0.5) / 500)
        if distribution == "normal"
        else [0.0]
    )
    return special.expit(np.add.outer(logit, noise)).mean(-1)


def compute_true_doses(truth: str) -> np.ndarray:
    """Return the benchmark doses of death, malformation and both."""
    *curves, distribution = TRUTHS[truth]
    death, malformation = (
        compute_population_risk(curve(DOSE_GRID), distribution) for curve in curves
    )
    risks = np.array([death, malformation, 1 - (1 - death) * (1 - malformation)])
    return DOSE_GRID[((risks - risks[:, :1]) / (1 - risks[:, :1]) >= RISK).argmax(1)]


def simulate(truth: str, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate a study."""
    *curves, distribution = TRUTHS[truth]
    logits = np.array([curve(DOSES) for curve in curves])
    if distribution == "normal":
        risks = special.expit(rng.normal(logits, LITTER_SD))
    else:
        risks = rng.beta(BETA_TOTAL * special.expit(logits), BETA_TOTAL * special.expit(-logits))
    implants = rng.integers(8, 17, len(DOSES))
    dead = rng.binomial(implants, risks[0])
    malformed = rng.binomial(implants - dead, risks[1])
    table = {"dose": DOSES, "implants": implants, "dead": dead, "malformed": malformed}
    return om.toxicity.litters(table)


def run_studies(model: om.models.Model, study_count: int, seed: int) -> pd.DataFrame:
    """Return each study's bounds over the true dose. Runs are short, as only quantiles matter."""
    rng, tables = np.random.default_rng(seed), {}
    for study in range(study_count):
        truth = list(TRUTHS)[study % len(TRUTHS)]
        with warnings.catch_warnings(action="ignore"):
            data = simulate(truth, rng)
            options = {"chains": 2, "warmup": 100, "draws": 250, "seed": study, "progress": False}
            fit = om.fit(model, om.toxicity.FORMULA, data, **options)
            table = om.toxicity.benchmark_dose(fit, risk=RISK)
        tables[truth, study] = table[["bmdl", "bmd", "bmdu"]].div(compute_true_doses(truth), axis=0)
    return pd.concat(tables, names=["truth", "study"])


def summarize_coverage(ratios: pd.DataFrame) -> pd.Series:
    """Return the coverage of the bounds, and their median ratios to the true dose."""
    covered = {
        "BMDL below": (ratios["bmdl"] <= 1).mean(),
        "BMDU above": (ratios["bmdu"] >= 1).mean(),
    }
    return pd.concat([pd.Series(covered), ratios.median().add_suffix(" / truth")])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=102)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for model in (om.LSBPMixture(likelihood="lnb"), om.ContinuationRatio(likelihood="lnb")):
        ratios = run_studies(model, args.studies, args.seed)
        table = ratios.groupby(["truth", "endpoint"], sort=False).apply(summarize_coverage)
        overall = ratios.groupby("endpoint", sort=False).apply(summarize_coverage)
        print(
            type(model).__name__,
            table.round(2).to_string(),
            overall.round(3).to_string(),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
