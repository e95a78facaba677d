"""The parametric model against independent fits of classic data sets."""

import arviz as az
import numpy as np
import pytest
from scipy import optimize, special

import ordmix as om

pytestmark = pytest.mark.slow

WIDE = om.MixturePrior.paper(scale=100)
OPTIONS = {"seed": 0, "progress": False}
CLASSICS = {
    "pneumo": ("normal + mild + severe ~ np.log(exposure_time)", {}),
    "tonsils": ("size ~ carrier", {"weights": "count"}),
    "housing": (
        "Sat ~ Infl + Type + Cont",
        {"weights": "Freq", "levels": ["Low", "Medium", "High"]},
    ),
}


def fit_maximum_likelihood(data, shared):
    """Fit the stopping ratios as one logistic regression. Return the logits and their errors."""
    counts, ratios = data.counts * data.weights[:, None], np.eye(len(data.levels) - 1)
    events, trials = counts[:, :-1].T.ravel(), counts[:, ::-1].cumsum(1)[:, :0:-1].T.ravel()
    slopes = np.kron(np.ones((len(ratios), 1)) if shared else ratios, data.X[:, 1:])
    design = np.hstack([np.kron(ratios, data.X[:, :1]), slopes])

    def compute_score(beta):
        return design.T @ (events - trials * special.expit(design @ beta))

    logits = design @ optimize.root(compute_score, np.zeros(design.shape[1])).x
    information = design.T * (trials * special.expit(logits) * special.expit(-logits)) @ design
    errors = np.sqrt(((design @ np.linalg.inv(information)) * design).sum(1))
    return logits.reshape(len(ratios), -1).T, errors.reshape(len(ratios), -1).T


@pytest.mark.parametrize("name", CLASSICS)
@pytest.mark.parametrize("shared", [False, True])
def test_a_wide_prior_agrees_with_maximum_likelihood(real_data, name, shared):
    formula, options = CLASSICS[name]
    fit = om.fit(
        om.ContinuationRatio(WIDE, shared=shared), formula, real_data(name), **options, **OPTIONS
    )
    logits = special.logit(fit.probabilities(kind="conditional").values[..., :-1])
    estimates, errors = fit_maximum_likelihood(fit.data, shared)
    shift, ratio = abs(np.median(logits, (0, 1)) - estimates) / errors, logits.std((0, 1)) / errors
    print(f"{name}: within {shift.max():.2f} se; sd ratios {ratio.min():.2f} to {ratio.max():.2f}")
    # The posterior is skewed by O(n^-1/2): pneumo's second ratio has only 82 miners at risk.
    assert shift.max() < 0.25
    assert abs(ratio - 1).max() < 0.1


def test_random_intercepts_agree_with_nuts(real_data):
    model, data = om.ContinuationRatio(shared=True), real_data("inhaler")
    formula = "rating ~ treat + period + carry + (1 | subject)"
    fits = [om.fit(model, formula, data, method=method, **OPTIONS) for method in ("gibbs", "nuts")]
    paths = [f"posterior/{name}" for name in ("shared_slope", "coefficient", "subject_sd")]
    for name in (*paths, "monitored/probability"):
        gibbs, nuts = (fit.idata[name] for fit in fits)
        for method, moment in (("mean", "mean"), ("sd", "std")):
            difference = getattr(gibbs, moment)(("chain", "draw")) - getattr(nuts, moment)(
                ("chain", "draw")
            )
            error = np.hypot(az.mcse(gibbs, method=method), az.mcse(nuts, method=method))
            assert (abs(difference) < 4.5 * error).all(), (name, method)
