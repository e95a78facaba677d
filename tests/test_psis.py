"""The vectorised Pareto smoothing against ArviZ's, row by row."""

import jax
import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from ordmix.results.psis import compute_tail_size, smooth_importance_weights


@given(st.integers(30, 3000), st.floats(0.05, 1), st.floats(0.1, 1), st.integers(0, 2**31))
def test_elpd_and_pareto_k_match_arviz(sample_count, efficiency, power, seed):
    values = -np.random.default_rng(seed).gamma(2, [[0.1], [0.5], [2]], (3, sample_count))
    log_weights, expected_k = array_stats.psislw(power * values, efficiency)
    tail_size = compute_tail_size(sample_count, efficiency)
    elpd, pareto_k, _ = smooth_importance_weights(values, np.full(3, power), tail_size)
    np.testing.assert_allclose(elpd, logsumexp(values + log_weights, 1), atol=1e-9)
    np.testing.assert_allclose(pareto_k, expected_k, atol=1e-8)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "transform", [lambda function, **_: function, jax.jit], ids=["numpy", "jax"]
)
def test_pareto_k_is_infinite_for_tied_tails_and_zero_for_constant_rows(transform):
    values = -np.random.default_rng(0).gamma(2, 0.3, (4, 400))
    ordered = np.sort(values[1])
    values[1] = np.where(
        (ordered[30] < values[1]) & (values[1] < ordered[70]), ordered[70], values[1]
    )
    values[2, :100], values[3] = -9, -1
    smooth = transform(smooth_importance_weights, static_argnums=2)
    with np.errstate(all="ignore"):
        elpd, pareto_k, _ = np.asarray(smooth(values, np.ones(4), 60))
    assert pareto_k.tolist() == pytest.approx(
        [float(array_stats.psislw(values[0])[1]), np.inf, np.inf, 0]
    )
    np.testing.assert_allclose(elpd[1:], -np.log(np.exp(-values[1:]).mean(1)))


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_pareto_k_is_infinite_for_nonfinite_rows(value):
    values = -np.random.default_rng(0).gamma(2, 0.3, (1, 400))
    values[0, 7] = value
    with np.errstate(all="ignore"):
        assert smooth_importance_weights(values, np.ones(1), 60)[1, 0] == np.inf
