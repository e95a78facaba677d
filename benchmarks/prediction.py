"""Held-out scores on the 17 ordinal sets of Gutiérrez et al. (2016), beside four other methods.

    python -m benchmarks.prediction DIRECTORY

DIRECTORY holds ``orca/NAME.csv`` and ``orca/NAME_splits.csv``. Each set is scored on as many of the
published splits as give 400 test rows, from 2 to 10. Where there is only one, it is shuffled.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler
from skordinal.classifiers import POM, SVOR
from tqdm import tqdm

import ordmix as om

TUNING = ["automobile", "bondrate", "contact_lenses", "esl", "lev", "pasture", "squash_stored"]
TUNING += ["tae", "toy"]
HELD_OUT = ["balance_scale", "car", "era", "eucalyptus", "newthyroid", "squash_unstored", "swd"]
HELD_OUT += ["winequality_red"]
# A baseline can give a level zero probability, which would make its log score infinite.
MIN_PROBABILITY = 1e-3

Method = Callable[[np.ndarray, np.ndarray, np.ndarray, list[int]], pd.DataFrame]


def predict_mixture(
    max_sweeps: int | None, X: np.ndarray, y: np.ndarray, new: np.ndarray, levels: list[int]
) -> pd.DataFrame:
    """Fit the default model."""
    run = {"max_sweeps": max_sweeps, "seed": 0, "progress": False}
    return om.fit(om.LSBPMixture(), X=X, y=y, levels=levels, **run).predict_proba(new)


def predict_classifier(
    estimator: Any, X: np.ndarray, y: np.ndarray, new: np.ndarray, levels: list[int]
) -> pd.DataFrame:
    """Fit a scikit-learn classifier, and floor its probabilities."""
    table = pd.DataFrame(estimator.fit(X, y).predict_proba(new), columns=estimator.classes_)
    table = table.reindex(columns=levels).fillna(0).clip(lower=MIN_PROBABILITY)
    return table.div(table.sum(axis=1), axis=0)


def predict_ordinal_svm(
    X: np.ndarray, y: np.ndarray, new: np.ndarray, levels: list[int]
) -> pd.DataFrame:
    """Tune SVORIM by inner folds, and get probabilities from an ordered logit on its projection."""
    grid = {"C": [0.1, 1, 10, 100], "gamma": np.array([0.1, 0.5, 2.5]) / X.shape[1]}
    folds = KFold(3, shuffle=True, random_state=0)
    search = GridSearchCV(SVOR(), grid, scoring="neg_mean_absolute_error", cv=folds).fit(X, y)
    held_out = np.empty(len(y))
    for train, test in folds.split(X):
        held_out[test] = compute_centered_projection(
            SVOR(**search.best_params_).fit(X[train], y[train]), X[test]
        )
    projection = compute_centered_projection(search.best_estimator_, new)
    return predict_classifier(POM(alpha=0.01), held_out[:, None], y, projection[:, None], levels)


def compute_centered_projection(svm: SVOR, X: np.ndarray) -> np.ndarray:
    """Return a projection from the middle of its thresholds, so that fits share an origin."""
    return svm.predict_projection(X) - np.median(svm.thresholds_)


BASELINES: dict[str, Method] = {
    "ordered logit": partial(predict_classifier, POM()),
    "random forest": partial(predict_classifier, RandomForestClassifier(300, random_state=0)),
    "boosting": partial(
        predict_classifier,
        HistGradientBoostingClassifier(
            learning_rate=0.05, max_depth=3, min_samples_leaf=5, l2_regularization=1.0
        ),
    ),
    "ordinal SVM": predict_ordinal_svm,
}


def iterate_test_masks(directory: Path, name: str) -> Iterator[np.ndarray]:
    """Yield masks of the test rows."""
    published = pd.read_csv(directory / "orca" / f"{name}_splits.csv").to_numpy(bool).T
    rng = np.random.default_rng(0)
    for index in range(np.clip(-(-400 // published[0].sum()), 2, 10)):
        yield published[index] if index < len(published) else rng.permutation(published[0])


def score_method(directory: Path, name: str, method: Method) -> pd.DataFrame:
    """Return a method's three scores on each split of one set."""
    data = pd.read_csv(directory / "orca" / f"{name}.csv")
    y, scores = data.pop("y").to_numpy(), []
    for test in iterate_test_masks(directory, name):
        X = StandardScaler().fit(data[~test]).transform(data)
        with warnings.catch_warnings(action="ignore"):
            probabilities = method(X[~test], y[~test], X[test], np.unique(y).tolist())
        scores.append(om.scores(probabilities, y[test])["mean"])
    return pd.DataFrame(scores).reset_index(drop=True)


def print_scores(scores: pd.DataFrame) -> None:
    """Print each score's means over the splits, and the methods' mean ranks in each subset."""
    for measure, means in scores.groupby(["set", "method"], sort=False).mean().items():
        table = means.unstack(sort=False)
        subsets = np.where(table.index.isin(TUNING), "mean rank, tuning", "mean rank, held out")
        ranks = table.round(10).rank(axis=1).groupby(subsets).mean()
        print(f"\n{measure}\n{pd.concat([table, ranks]).round(3).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--sets", nargs="+", default=TUNING + HELD_OUT)
    parser.add_argument("--max-sweeps", type=int, help="to stop fits before their default budget")
    parser.add_argument("--output", type=Path, help="a CSV file for each split's scores")
    args = parser.parse_args()

    methods, tables = {"ordmix": partial(predict_mixture, args.max_sweeps)} | BASELINES, {}
    for name, label in tqdm(list(product(args.sets, methods))):
        tables[name, label] = score_method(args.directory, name, methods[label])
        scores = pd.concat(tables, names=["set", "method", "split"])
        if args.output:
            scores.to_csv(args.output)
    print_scores(scores)


if __name__ == "__main__":
    main()
