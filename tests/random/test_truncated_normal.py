import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ordmix.random import _truncated_normal, truncated_normal
from tests.random import oracles

DRAW_COUNT = 100_000
INF = np.inf
# Both sides of every change of method, in both precisions.
INTERVALS = [
    *[(lower, INF) for lower in (-INF, -6, -1, 0, 2, 5.5, 7.99, 8.01, 13, 29.9, 30.1, 40, 100)],
    *[(-1, 2), (-0.2, 0.1), (3, 4), (8, 8.001), (7.9, 8.2), (9, 9.1), (40, 40.03), (-50, 60)],
    *[(0, 1e-20), (-1e-6, 2e-6), (-0.01, 0.0199), (-0.01, 0.0201), (0, 1.9e-4), (0, 2.1e-4)],
]


def draw_variates(key, lower, upper, dtype):
    draws = truncated_normal(key, np.full(DRAW_COUNT, lower, dtype), dtype(upper))
    assert np.all(np.isfinite(draws) & (draws >= dtype(lower)) & (draws <= dtype(upper)))
    return np.asarray(draws, np.float64)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize(("lower", "upper"), INTERVALS)
def test_draws_have_the_exact_distribution(key, lower, upper, mirrored, dtype):
    lower, upper = map(dtype, (-upper, -lower) if mirrored else (lower, upper))
    oracles.assert_distribution(
        draw_variates(key, lower, upper, dtype),
        lambda x: oracles.compute_truncated_normal_cdf(x, lower, upper),
    )


def compute_quantile_error(lower, upper, dtype):
    """Return the largest distribution-function error that rounding the draw does not explain."""
    uniform = np.array([2**-23, 1e-3, 0.1, 0.3, 0.5, 0.7, 0.95, 0.999, 1 - 2**-23], dtype)
    lower, upper = dtype(lower), dtype(upper)
    values = np.asarray(
        jax.jit(_truncated_normal.compute_quantile)(uniform, lower, upper), np.float64
    )
    rounding = 4 * np.finfo(dtype).eps * np.abs(values)
    below = oracles.compute_truncated_normal_cdf(values - rounding, lower, upper)
    above = oracles.compute_truncated_normal_cdf(values + rounding, lower, upper)
    return np.maximum(below - uniform, uniform - above).max()


@pytest.mark.parametrize("cases", [40, pytest.param(3000, marks=pytest.mark.slow)])
def test_quantiles_are_exact_to_tolerance(cases, dtype, seed):
    rng = np.random.default_rng(seed)
    starts = rng.choice([-1, 1], cases) * 10 ** rng.uniform(-2, 2, cases)
    stops = starts + np.abs(starts) * 1e-6 + 10 ** rng.uniform(-6, 2, cases)
    for lower, upper in [*INTERVALS, *zip(starts, stops, strict=True)]:
        lower, upper = (-upper, -lower) if -lower > upper else (lower, upper)
        tolerance = 2e-5 if dtype is np.float32 else 1e-9
        assert compute_quantile_error(lower, upper, dtype) < tolerance, (lower, upper)


@pytest.mark.parametrize(("bound", "mean"), [(5.5, 5.67141), (10, 10.09809), (40, 40.02497)])
def test_draws_match_known_tail_means(key, bound, mean, dtype):
    oracles.assert_mean(draw_variates(key, bound, INF, dtype), mean, tolerance=5e-6)
    oracles.assert_mean(draw_variates(key, -INF, -bound, dtype), -mean, tolerance=5e-6)


def test_distribution_check_detects_an_exponential_tail(seed):
    approximate = 4 + np.random.default_rng(seed).exponential(1 / 4, DRAW_COUNT)
    with pytest.raises(AssertionError):
        oracles.assert_distribution(
            approximate, lambda x: oracles.compute_truncated_normal_cdf(x, 4, INF)
        )


def test_invalid_bounds_give_nan_only_in_their_elements(key, dtype):
    lower = np.array([1, np.nan, 0, INF, -INF, 0], dtype)
    upper = np.array([0, 1, np.nan, INF, -INF, 1], dtype)
    draws = truncated_normal(key, lower, upper)
    assert np.isnan(draws[:-1]).all()
    assert draws[-1] == truncated_normal(key, np.zeros_like(lower), np.ones_like(upper))[-1]


def test_extreme_bounds_give_finite_draws_within_them(key, dtype):
    largest = np.finfo(dtype).max
    for interval in [(largest, INF), (-largest, largest), (-largest, -largest), (0, 0), (3, 3)]:
        draw_variates(key, *interval, dtype)


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@given(data=st.data())
def test_any_interval_gives_finite_draws_within_it(seed, precision, data):
    width = np.finfo(precision).bits
    bounds = st.floats(allow_nan=False, allow_subnormal=False, width=width)
    lower, upper = sorted([data.draw(bounds), data.draw(bounds.filter(np.isfinite))])
    with jax.enable_x64(width == 64):
        draw_variates(jax.random.key(seed), lower, upper, precision)
