"""The arguments that the classifier passes to `fit`, with a stub for the sampler."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.base import clone
from sklearn.ensemble import VotingClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict

import ordmix as om
from ordmix.sklearn import OrdinalClassifier
from ordmix.workflow.preparation import prepare_dataset

LEVELS = ["low", "mid", "high"]
X = np.random.default_rng(0).normal(size=(60, 2))
CODES = np.digitize(X[:, 0], [-0.5, 0.5])
Y = np.array(LEVELS)[CODES]


def compute_probabilities(X):
    """Return the probability of each level, lowest first."""
    return special.softmax(np.outer(X[:, 0], [-1, 0, 1]), axis=1)


@pytest.fixture(autouse=True)
def replace_sampler(monkeypatch):
    def fit_stub(model, X, y, levels, **options):
        dataset = prepare_dataset(model, X=X, y=y, levels=levels, standardize=False)

        def predict_proba(new):
            return pd.DataFrame(compute_probabilities(dataset.encode(new)[0][:, 1:]))

        return SimpleNamespace(levels=dataset.levels, data=dataset, predict_proba=predict_proba)

    monkeypatch.setattr("ordmix.sklearn.fit", fit_stub)


@pytest.mark.parametrize("levels", [LEVELS, [3, 2, 1], [10, 30, 20], [1, 2, 3], [2, 0, 1]])
@pytest.mark.parametrize("is_declared_by_model", [False, True])
def test_levels_are_preserved_when_meta_estimators_recode_y(levels, is_declared_by_model):
    y, expected = np.array(levels)[CODES], compute_probabilities(X)[:, np.argsort(levels)]
    classifier = OrdinalClassifier(om.OrdinalProbit(), levels=levels)
    if is_declared_by_model:
        classifier = OrdinalClassifier(om.MixedProbit(levels[:1], levels[1:]))
    assert_allclose(cross_val_predict(classifier, X, y, cv=2, method="predict_proba"), expected)
    voting = VotingClassifier([("ordinal", classifier)], voting="soft").fit(X, y)
    assert_allclose(voting.predict_proba(X), expected)
    assert voting.estimators_[0].fit_.data.counts.argmax(1).tolist() == CODES.tolist()


def test_fit_rejects_codes_that_do_not_identify_their_levels():
    classifier = OrdinalClassifier(levels=["absent", *LEVELS])
    with pytest.raises(ValueError, match="unknown which class is absent"):
        cross_val_predict(classifier, X, Y, cv=2, method="predict_proba")


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize(
    "y",
    [
        pl.Series(Y, dtype=pl.Enum(LEVELS)),
        pl.DataFrame({"y": Y}, schema={"y": pl.Enum(LEVELS)}),
        pd.DataFrame({"y": pd.Categorical(Y, LEVELS, ordered=True)}),
    ],
)
def test_a_declared_order_is_kept(y):
    classifier = OrdinalClassifier(om.ContinuationRatio(shared=True)).fit(X, y)
    assert classifier.fit_.levels == tuple(LEVELS)


@pytest.mark.parametrize("shared", [True, ["x0"]])
def test_shared_slopes_need_an_order(shared):
    with pytest.raises(ValueError, match="have no order"):
        OrdinalClassifier(om.ContinuationRatio(shared=shared)).fit(X, Y)


def test_unordered_classes_are_not_fitted_alphabetically():
    with pytest.warns(om.DataWarning, match="Pass levels="):
        assert list(OrdinalClassifier().fit(X, Y).fit_.levels) in (LEVELS, LEVELS[::-1])


def test_central_class_is_among_the_last_two():
    centers = {"east": [4, 0], "north": [-2, 3], "south": [-2, -3], "center": [0.5, 0]}
    y = np.resize(list(centers), 60)
    features = X / 2 + [centers[label] for label in y]
    with pytest.warns(om.DataWarning, match="Pass levels="):
        assert "center" in OrdinalClassifier().fit(features, y).fit_.levels[-2:]


@pytest.mark.parametrize("model", [om.OrdinalProbit(), om.ContinuationRatio(shared=True)])
def test_two_classes_need_no_order(model):
    y = np.where(CODES > 0, "yes", "no")
    assert OrdinalClassifier(model).fit(X, y).fit_.levels == ("no", "yes")


def test_fit_rejects_a_non_answer_code():
    with pytest.raises(ValueError, match=r"99.*non-answer"):
        OrdinalClassifier().fit(X, np.where(np.arange(60) < 6, 99, CODES))


def test_sparse_and_reordered_features_give_the_same_probabilities():
    classifier = OrdinalClassifier().fit(sparse.csr_array(X), CODES)
    assert_allclose(classifier.predict_proba(sparse.csr_array(X)), compute_probabilities(X))
    classifier.fit(frame := pd.DataFrame(X), CODES)
    assert_allclose(classifier.predict_proba(frame[[1, 0]]), compute_probabilities(X))


@pytest.mark.parametrize("model", [None, om.LSBPMixture(), om.LSBPMixture(1)])
@pytest.mark.parametrize("count", [1, 3])
def test_a_nested_parameter_rebuilds_the_model(model, count):
    classifier = clone(OrdinalClassifier(model)).set_params(model__num_components=count, draws=5)
    assert (classifier.model, classifier.draws) == (om.LSBPMixture(count), 5)
    assert classifier.get_params()["model__num_components"] == count


def test_grid_search_sets_nested_parameters():
    grid = {"model__num_components": [3], "model__prior__pool_slopes": [False]}
    model = GridSearchCV(OrdinalClassifier(), grid, cv=2).fit(X, CODES).best_estimator_.model
    assert model == om.LSBPMixture(3, om.MixturePrior(pool_slopes=False))
    with pytest.raises(ValueError, match="Invalid parameter 'components' for LSBPMixture"):
        OrdinalClassifier().set_params(model__components=3)
