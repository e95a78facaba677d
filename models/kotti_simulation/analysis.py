"""The simulation of Kotti, Manolopoulou and Fearn: ``python -m models.kotti_simulation.analysis``.

Name tasks to run only those: ``figures``, ``table``, ``more_sets``, ``recovery``, ``shuffled``.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import KFold
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import ordmix as om
from models import reference
from ordmix.distributions import NestedProbit, NominalProbit, OrderedProbit

# The paper's variables 3 and 8, and 5, 100 and 150. Its classes 1, 2 and 3 are the ordered ones.
NOMINAL_COLUMNS, ORDINAL_COLUMNS = [2, 7], [4, 99, 149]
UTILITY_SLOPES = np.array([[-0.83, 0.85], [-0.62, -0.81]])
ORDINAL_SLOPES = np.array([-1.4, 1.2, 1.3])
LEVELS = np.array([0, 4, 1, 2, 3])
NAMES = [f"x{number}" for number in range(1, 201)]
TRAINING_SETS, TEST_ROWS = 20, 1024

MODEL = om.MixedProbit(nominal=[0, 4], ordinal=[1, 2, 3])
PAPER_MODEL = om.MixedProbit(
    nominal=[0, 4],
    ordinal=[1, 2, 3],
    variance="unknown",
    prior=om.ProbitPrior.paper(inclusion=2 / 200),
    ordinal_prior=om.ProbitPrior.paper(inclusion=3 / 200),
)
# Accuracy needs far fewer draws than the convergence check requires.
SHORT_RUN: dict[str, Any] = {"chains": 1, "warmup": 100, "draws": 250, "thinning": 2}


def simulate_data(row_count: int, seed: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return covariates, classes and the true probabilities of `LEVELS`."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, len(NAMES)))
    truth = NestedProbit(
        NominalProbit(X[:, NOMINAL_COLUMNS] @ UTILITY_SLOPES),
        OrderedProbit(X[:, ORDINAL_COLUMNS] @ ORDINAL_SLOPES, np.array([0.0, 1.0])),
    )
    probs = np.asarray(truth.probs, float)
    codes = (probs.cumsum(1)[:, :-1] < rng.uniform(size=(row_count, 1))).sum(1)
    return pd.DataFrame(X, columns=NAMES), LEVELS[codes], probs


def fit_model(
    model: om.models.Probit, X: pd.DataFrame, y: np.ndarray, seed: int, **run: Any
) -> Any:
    """Fit a model, by default with a short run."""
    return om.fit(model, X=X, y=y, seed=seed, progress=False, **(run or SHORT_RUN))


def predict_classes(X: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, seed: int) -> dict:
    """Return each method's classes, by the method and by how it reads the response."""
    mixed = fit_model(MODEL, X, y, seed, chains=2, warmup=150, draws=500, thinning=3)
    paper = fit_model(PAPER_MODEL, X, y, seed)
    result = {
        ("Mixed probit, default prior, averaged", "mixed"): mixed.predict(new),
        ("Mixed probit, default prior, best model", "mixed"): mixed.predict(new, "best_model"),
        ("Mixed probit, paper's prior, averaged", "mixed"): paper.predict(new),
        ("Mixed probit, paper's prior, best model", "mixed"): paper.predict(new, "best_model"),
        ("Selection", "nominal"): fit_model(om.MultinomialProbit(), X, y, seed).predict(new),
        ("Selection", "ordinal"): fit_model(om.OrdinalProbit(), X, y, seed).predict(new),
    }
    folds = KFold(3, shuffle=True, random_state=seed)
    baselines = {
        "Lasso": LogisticRegressionCV(
            alphas=np.geomspace(20, 0.5, 5), l1_ratios=[1], solver="saga", tol=1e-2, cv=folds,
            scoring="accuracy", random_state=seed,
        ),
        "Tree": DecisionTreeClassifier(min_samples_leaf=7, random_state=seed),
        "Forest": RandomForestClassifier(200, random_state=seed),
        "SVM": SVC(),
    }  # fmt: skip
    for name, baseline in baselines.items():
        result[name, "nominal"] = baseline.fit(X, y).predict(new)
        if name == "SVM":
            baseline = CalibratedClassifierCV(baseline, cv=folds, ensemble=False)
        # Frank and Hall's ordinal classifier: one binary model for each P(Y > j).
        above = [baseline.fit(X, y > level).predict_proba(new)[:, 1] for level in range(4)]
        result[name, "ordinal"] = (-np.diff(above, axis=0, prepend=1, append=0)).argmax(0)
    return result


def compute_expected_accuracy(classes: Any, probs: np.ndarray) -> float:
    """Score predictions by the true probabilities, which removes the test labels' noise."""
    return probs[np.asarray(classes)[:, None] == LEVELS].mean()


def print_accuracy_table() -> None:
    """Rebuild Table 1."""
    scores = []
    for seed in range(TRAINING_SETS):
        (X, y, _), (new, _, probs) = simulate_data(100, seed), simulate_data(TEST_ROWS, 1000 + seed)
        score = {("Best possible", "mixed"): probs.max(1).mean()}
        for method, classes in predict_classes(X, y, new, seed).items():
            score[method] = compute_expected_accuracy(classes, probs)
        scores.append(pd.Series(score))
    accuracy = 100 * pd.DataFrame(scores)
    relative_accuracy = 100 * accuracy.div(accuracy.iloc[:, 0], axis=0)
    summary = {
        "accuracy": accuracy.mean(),
        "share of best": relative_accuracy.mean(),
        "se": relative_accuracy.sem(),
    }
    print(pd.DataFrame(summary).round(1).to_string())


def score_more_sets() -> None:
    """Score the default model on 60 further training sets."""
    relative_accuracies = []
    for seed in range(TRAINING_SETS, TRAINING_SETS + 60):
        (X, y, _), (new, _, probs) = simulate_data(100, seed), simulate_data(TEST_ROWS, 1000 + seed)
        classes = fit_model(MODEL, X, y, seed).predict(new)
        relative_accuracies.append(
            100 * compute_expected_accuracy(classes, probs) / probs.max(1).mean()
        )
    print(
        f"{np.mean(relative_accuracies):.1f}% of the best possible "
        f"(se {pd.Series(relative_accuracies).sem():.1f})"
    )


def print_recovery() -> None:
    """Print the covariates with an inclusion probability above 0.5 at n = 300."""
    for seed in range(10):
        X, y, _ = simulate_data(300, 100 + seed)
        fit = fit_model(MODEL, X, y, seed)
        is_selected = fit.inclusion() > 0.5
        print(
            {part: is_selected.index[is_selected[part]].tolist() for part in ("nominal", "ordinal")}
        )


def fit_reference_models(seed: int, draws: int | None = 1000) -> dict[str, om.Fit]:
    """Fit the paper's two scenarios, with its prior, to one set of 300 rows."""
    X, y, _ = simulate_data(300, 109)
    models = {
        variance: replace(PAPER_MODEL, variance=variance) for variance in ("known", "unknown")
    }
    return {name: fit_model(model, X, y, seed, draws=draws) for name, model in models.items()}


def plot_figures() -> None:
    """Draw the paper's Figure 1 for each scenario."""
    directory = reference.report_fits(__file__, fits := fit_reference_models(0, draws=None))
    for name, fit in fits.items():
        fit.plot_selection().savefig(directory / f"{name}_variance.png", dpi=75)


def print_shuffled_selection() -> None:
    """Print the selected covariates when the classes are independent of the covariates."""
    for seed in range(10):
        X, y, _ = simulate_data(100, seed)
        y = np.random.default_rng(seed).permutation(y)
        fit = fit_model(MODEL, X, y, seed)
        largest = fit.inclusion()["either"].max()
        print(f"selected {fit.selected().index.tolist()}; largest probability {largest:.2f}")


if __name__ == "__main__":
    tasks: dict[str, Callable[[], None]] = {
        "figures": plot_figures,
        "table": print_accuracy_table,
        "more_sets": score_more_sets,
        "recovery": print_recovery,
        "shuffled": print_shuffled_selection,
    }
    warnings.simplefilter("ignore", om.ConvergenceWarning)
    for task in sys.argv[1:] or tasks:
        tasks[task]()
