"""The diagnostics of many short chains, on simulated traces whose truth is known."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ordmix.inference.schedule import assign_superchains
from ordmix.results import short_chains
from ordmix.results.convergence import compute_convergence


def simulate_traces(rng, shape, correlation=0.0, trace_count=40):
    """Return stationary AR(1) traces with unit variance."""
    values = rng.normal(size=(trace_count, *shape))
    for index in range(1, shape[1]):
        values[..., index] *= np.sqrt(1 - correlation**2)
        values[..., index] += correlation * values[..., index - 1]
    return values


def diagnose_traces(values):
    return compute_convergence({f"trace {index}": trace for index, trace in enumerate(values)})


@pytest.mark.parametrize(
    ("shape", "correlation"),
    [
        ((512, 8), 0.0),
        ((512, 32), 0.8),
        ((256, 32), 0.7),
        ((64, 12), 0.0),
        ((100, 16), 0.2),
        ((32, 200), 0.7),
    ],
)
def test_stationary_chains_converge(shape, correlation, seed):
    rng = np.random.default_rng(seed)
    runs = [np.exp(simulate_traces(rng, shape, correlation)) for _ in range(30)]
    # Three tests at a false-alarm rate of 1% each.
    assert sum(not diagnose_traces(run).converged for run in runs) <= stats.binom.ppf(
        0.999, 30, 0.03
    )


def test_nested_rhat_accepts_chains_that_split_rhat_rejects(seed):
    values = simulate_traces(np.random.default_rng(seed), (512, 20), 0.8)
    result = diagnose_traces(values)
    assert result.rhat <= result.max_rhat < 1.04
    assert array_stats.rhat(values[0]) > 1.3


def test_offset_superchain_fails_nested_rhat(seed):
    values = simulate_traces(np.random.default_rng(seed), (512, 8))
    values[3, assign_superchains(512) == 2] += 0.6
    result = diagnose_traces(values)
    assert result.rhat > result.max_rhat
    assert "differ most on trace 3" in str(result)


@pytest.mark.parametrize("shape", [(512, 8), (128, 32)])
def test_persistence_detects_modes_balanced_across_superchains(shape, seed):
    values = simulate_traces(np.random.default_rng(seed), shape)
    values[5, ::4] += 1.2
    result = diagnose_traces(values)
    assert result.rhat <= result.max_rhat
    assert result.ess > 400
    assert not result.converged
    assert "variance of trace 5" in str(result)
    assert result.persistence == pytest.approx(0.27 / 1.27, abs=0.08)


def test_run_too_short_to_test_persistence_does_not_converge(seed):
    result = diagnose_traces(simulate_traces(np.random.default_rng(seed), (192, 16), 0.7))
    assert result.ess > 400
    assert "too autocorrelated" in str(result)


def test_persistence_detects_single_outlier_chain(seed):
    values = simulate_traces(np.random.default_rng(seed), (512, 8))
    values[7, 100] += 30
    assert "variance of trace 7" in str(diagnose_traces(values))


def test_common_drift_is_detected(seed):
    values = simulate_traces(np.random.default_rng(seed), (512, 8))
    values[1] += np.linspace(0, 0.5, 8)
    result = diagnose_traces(values)
    assert result.rhat <= result.max_rhat
    assert "trace 1 still drift" in str(result)


def test_a_constant_trace_does_not_converge():
    assert not diagnose_traces(np.ones((1, 64, 8))).converged


def test_ess_matches_ar1_formula(seed):
    correlation, chain_count, draw_count = 0.8, 512, 20
    values = simulate_traces(np.random.default_rng(seed), (chain_count, draw_count), correlation)
    lags = abs(np.subtract.outer(range(draw_count), range(draw_count)))
    expected = chain_count / (correlation**lags).mean()
    error = expected * np.sqrt(2 / chain_count / len(values))
    assert short_chains.estimate_ess(values).mean() == pytest.approx(expected, abs=4 * error)


@given(st.integers(4, 12), st.integers(4, 20), st.integers(0, 2), st.integers(0, 2**31))
def test_ranks_and_nested_rhat_match_scipy_and_arviz(size, draw_count, decimals, seed):
    values = simulate_traces(np.random.default_rng(seed), (8 * size, draw_count), 0.5, 2)
    values = values.round(decimals)
    ranks = stats.rankdata(values.reshape(2, -1), axis=1).reshape(values.shape)
    expected = stats.norm.ppf((ranks - 3 / 8) / (values[0].size + 1 / 4))
    np.testing.assert_allclose(short_chains.normalize_ranks(values), expected, atol=1e-12)
    expected = array_stats.rhat_nested(values, assign_superchains(8 * size), method="identity")
    np.testing.assert_allclose(short_chains.compute_nested_rhat(values).value, expected)
