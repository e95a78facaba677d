"""Both kernels against a sum over all models, with each evidence found by quasi-Monte Carlo."""

import numpy as np
import pytest
from scipy import stats

import ordmix as om
from ordmix.results.short_chains import estimate_ess
from tests.probit.oracle import PRIOR, compute_choice_moments, enumerate_models, simulate_problem

X, Y = simulate_problem()
LONG_CHAINS = {"draws": 2500, "thinning": 2}


@pytest.fixture(scope="module")
def expected_moments():
    return {
        "nominal": enumerate_models(X, np.minimum(Y, 1), 0),
        "ordinal": enumerate_models(X[Y > 0], Y[Y > 0] - 1, 1),
    }


@pytest.mark.parametrize(
    ("variance", "run"),
    [
        ("known", LONG_CHAINS),
        pytest.param("unknown", LONG_CHAINS, marks=pytest.mark.slow),
        pytest.param(
            "known", LONG_CHAINS | {"method": "plain", "thinning": 30}, marks=pytest.mark.slow
        ),
        pytest.param("known", {"chains": 256}, marks=[pytest.mark.device, pytest.mark.slow]),
    ],
    ids=str,
)
def test_kernels_match_enumeration(expected_moments, variance, run, seed):
    model = om.MixedProbit([0], [1, 2, 3], variance=variance, prior=PRIOR)
    fit = om.fit(model, X=X, y=Y, standardize=False, seed=seed, progress=False, **run)
    table, slopes = fit.inclusion(), fit.coefficients().query("column.str.startswith('x')")
    for part, (inclusion, mean, sd) in expected_moments.items():
        # Four standard errors, plus a margin for the oracle's error.
        np.testing.assert_array_less(
            abs(table[part] - inclusion), 4 * table[f"{part}_mcse"] + 0.004
        )
        error = sd * 4 / np.sqrt(fit.convergence.ess) + 0.01
        np.testing.assert_array_less(abs(slopes.loc[part, "mean"] - mean), error)
        np.testing.assert_array_less(abs(slopes.loc[part, "sd"] - sd), 1.5 * error)


@pytest.mark.slow
@pytest.mark.device
def test_a_multinomial_probit_matches_quadrature(seed):
    x, y = np.linspace(-1.5, 1.5, 8), np.array([0, 1, 0, 1, 2, 0, 2, 2])
    model = om.MultinomialProbit(select=False, variance="known", prior=PRIOR)
    fit = om.fit(model, X=x, y=y, standardize=False, chains=256, seed=seed, progress=False)
    (mean, variance), draws = compute_choice_moments(x, y), fit.probabilities().values
    errors = np.stack([draws - mean, (draws - mean) ** 2 - variance], -1)
    traces = errors.reshape(*fit.draws.shape, -1).transpose(2, 0, 1)
    z = traces.mean((1, 2)) / traces.std((1, 2)) * np.sqrt(estimate_ess(traces))
    assert 2 * stats.norm.sf(abs(z).max()) * len(z) > 1e-3
