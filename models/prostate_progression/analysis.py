"""Genes of prostate cancer progression: ``python -m models.prostate_progression.analysis CSV``.

The file has the column ``class`` and then one column for each probe. Name tasks after it to run
only those: ``summaries``, ``select``, ``cross_validate``.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ordmix as om
from models import reference

MODEL = om.MixedProbit(nominal=["STROMA"], ordinal=["EPI", "PIN", "PCA", "MET"])


def read_arrays(path: Path) -> tuple[pd.DataFrame, pd.Series]:
    """Return the probes and the classes."""
    arrays = pd.read_csv(path)
    return arrays.drop(columns="class"), arrays["class"]


def fit_reference_models(seed: int, path: Path) -> dict[str, om.Fit]:
    """Fit for as long as the classes' probabilities need. Inclusion probabilities need longer."""
    X, y = read_arrays(path)
    run = {"draws": 1000, "thinning": 5, "seed": seed, "progress": False}
    return {"mixed probit": om.fit(MODEL, X=X, y=y, **run)}


def write_summaries(path: Path) -> None:
    """Write the reference summaries."""
    reference.report_fits(__file__, fit_reference_models(0, path))


def compare_selections(path: Path) -> None:
    """Fit twice from different seeds, and compare the inclusion probabilities."""
    X, y = read_arrays(path)
    tables = []
    for seed in (1, 2):
        start = time.process_time()
        fit = om.fit(MODEL, X=X, y=y, draws=2500, thinning=8, seed=seed, progress=False)
        assert isinstance(fit, om.results.ParametricFit)
        print(fit, f"{time.process_time() - start:.0f} CPU s", sep="\n")
        tables.append(fit.inclusion()[["nominal", "ordinal", "either"]])
        figure = fit.plot_selection()
    print("Largest differences between the runs:", (tables[0] - tables[1]).abs().max(), sep="\n")
    combined = pd.concat(tables, axis=1, keys=["first", "second"])
    print(combined.nlargest(8, ("first", "either")).round(3).to_string())
    figure.savefig(reference.create_output_directory(__file__) / "selection.png", dpi=75)


def cross_validate(path: Path) -> None:
    """Score held-out arrays. Scaling, selection and tuning all happen inside each fold."""
    X, y = read_arrays(path)
    lasso = LogisticRegressionCV(
        alphas=np.geomspace(20, 0.2, 5), l1_ratios=[1], solver="saga", tol=3e-3, max_iter=1000,
        cv=3, scoring="neg_log_loss", random_state=0,
    )  # fmt: skip
    baselines = {
        "lasso": make_pipeline(StandardScaler(), lasso),
        "forest": RandomForestClassifier(500, random_state=0),
    }
    held_out: dict[str, list[pd.DataFrame]] = {"mixed probit": [], "lasso": [], "forest": []}
    for train, test in StratifiedKFold(8, shuffle=True, random_state=0).split(X, y):
        X_train, labels, new = X.iloc[train], y.iloc[train], X.iloc[test]
        # Averaged predictions converge long before single inclusion probabilities do.
        with warnings.catch_warnings(action="ignore", category=om.ConvergenceWarning):
            fit = om.fit(MODEL, X=X_train, y=labels, chains=2, draws=1000, seed=0, progress=False)
        held_out["mixed probit"].append(fit.predict_proba(new))
        for name, baseline in baselines.items():
            probs = baseline.fit(X_train, labels).predict_proba(new)
            held_out[name].append(pd.DataFrame(probs, new.index, baseline.classes_))
    for name, folds in held_out.items():
        probs = pd.concat(folds).loc[y.index]
        loss = -np.log([probs.at[row, label] for row, label in y.items()]).mean()
        print(f"{name}: accuracy {(probs.idxmax(axis=1) == y).mean():.1%}, log loss {loss:.3f}")


if __name__ == "__main__":
    tasks = {
        "summaries": write_summaries,
        "select": compare_selections,
        "cross_validate": cross_validate,
    }
    for name in sys.argv[2:] or tasks:
        tasks[name](Path(sys.argv[1]))
