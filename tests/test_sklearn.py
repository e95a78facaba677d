import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import ordmix as om
from ordmix.sklearn import OrdinalClassifier

LEVELS = ["low", "mid", "high"]
X = np.random.default_rng(0).normal(size=(120, 2))
Y = np.array(LEVELS)[
    np.digitize(X[:, 0] + np.random.default_rng(1).normal(size=120) / 3, [-0.5, 0.5])
]


def test_pipeline_supports_cross_validation():
    classifier = OrdinalClassifier(om.ContinuationRatio(), levels=LEVELS, random_state=0)
    pipeline = make_pipeline(StandardScaler(), classifier)
    assert cross_val_score(pipeline, X, Y, cv=3, scoring="neg_log_loss").mean() > -0.7


def test_probabilities_follow_the_sorted_classes():
    ordered = pd.Series(pd.Categorical(Y, LEVELS, ordered=True))
    classifier = OrdinalClassifier(om.ContinuationRatio(), random_state=0).fit(X[:80], ordered[:80])
    assert classifier.fit_.levels == tuple(LEVELS)
    assert classifier.classes_.tolist() == ["high", "low", "mid"]
    np.testing.assert_allclose(
        classifier.predict_proba(X), classifier.fit_.predict_proba(X)[classifier.classes_]
    )
    assert classifier.predict([[-3, 0], [3, 0]]).tolist() == ["low", "high"]


def test_order_dependent_model_rejects_unordered_classes():
    with pytest.raises(ValueError, match="have no order"):
        OrdinalClassifier(om.OrdinalProbit()).fit(X, Y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_estimator_checks():
    classifier = OrdinalClassifier(om.ContinuationRatio(), chains=1, draws=100, warmup=50)
    results = check_estimator(classifier, on_fail=None)
    assert len(results) > 50
    assert not [result for result in results if result["status"] == "failed"]
