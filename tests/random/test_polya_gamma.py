from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ordmix.random import _pg_layout as layout
from ordmix.random import _polya_gamma, polya_gamma
from ordmix.random.build_table import invert_coordinates
from tests.random import oracles

DRAW_COUNT = 200_000
CDF_TOLERANCE = 1e-5
PARAMETERS = [(0.05, 0.3), (0.5, 0), (1, 0), (1, -2.7), (2, 1), (3.7, 9), (12, 0.5), (1e4, 3)]

transform_score = jax.jit(_polya_gamma.transform_score)


def draw_variates(key, b, z, dtype, size=DRAW_COUNT):
    return np.asarray(polya_gamma(key, np.full(size, b, dtype), dtype(z)), np.float64)


def compute_cdf_error(b, z, scores, dtype, transform=transform_score):
    """The sampler is a monotone map of a score, so its distribution function is known exactly."""
    b, z, scores = (jnp.asarray(np.array(x, dtype)) for x in (b, z, scores))
    values = np.asarray(transform(b, z, scores), np.float64)
    target = oracles.compute_score_cdf(scores, _polya_gamma.compute_base_parameters(b, z)[1])
    # Rounding the draw changes it by a few ULPs, which matters at a small variance.
    rounding = 8 * np.finfo(np.float32).eps if dtype is np.float32 else 0
    below = oracles.compute_pg_cdf(values * (1 - rounding), float(b), float(z))
    above = (
        oracles.compute_pg_cdf(values * (1 + rounding), float(b), float(z)) if rounding else below
    )
    return np.maximum(below - target, target - above).max()


def draw_parameters(rng):
    """Draw (b, z) from the full domain, with half the weight on the difficult, moderate values."""
    b = 10 ** (rng.uniform(-1.5, 1) if rng.random() < 0.5 else rng.uniform(-6, 6))
    return b, rng.uniform(-8, 8) if rng.random() < 0.5 else 10 ** rng.uniform(-3, 4)


@pytest.mark.parametrize("cases", [30, pytest.param(1000, marks=pytest.mark.slow)])
def test_distribution_function_is_exact_to_tolerance(cases, dtype, seed):
    rng = np.random.default_rng(seed)
    for _ in range(cases):
        b, z = draw_parameters(rng)
        assert compute_cdf_error(b, z, rng.normal(0, 2, 8).clip(-7, 7), dtype) < CDF_TOLERANCE, (
            b,
            z,
        )


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_distribution_function_at_every_corner_of_every_cell():
    """A cell's polynomial has its largest error in the corners. Run with -s to see the error."""
    concentrations, tilts, scores = (
        np.add.outer(np.arange(cells), [1e-4, 1 - 1e-4]).ravel() / cells for cells in layout.CELLS
    )
    errors = []
    for pair in product(concentrations, tilts):
        b, c, score = invert_coordinates(*pair, scores)
        errors.append(compute_cdf_error(b, 2 * c, score, np.float64))
    print(f"worst error {max(errors):.2e}")
    assert max(errors) < CDF_TOLERANCE


@pytest.mark.parametrize("b", [1e-6, 1e-3, 0.1, 1, 1e3])
@pytest.mark.parametrize("z", [0, 3, 15])
@pytest.mark.usefixtures("float64")
def test_quadrature_matches_the_exact_mean(b, z):
    """At small b the mean comes from a tail too rare to affect the distribution function."""
    parameters = jnp.float64(b), jnp.float64(z)
    concentration = float(_polya_gamma.compute_base_parameters(*parameters)[1])
    scores = np.linspace(-7, 7, 20_000)
    density = stats.norm.pdf(scores) * (1 - scores / np.sqrt(scores**2 + 4 * concentration))
    mean = np.trapezoid(np.asarray(transform_score(*parameters, scores)) * density, scores)
    assert mean == pytest.approx(oracles.compute_pg_moments(b, z)[0], rel=2e-3 if b < 0.1 else 1e-5)


@pytest.mark.usefixtures("float64")
def test_distribution_function_check_detects_a_perturbed_table(monkeypatch):
    perturbed_table = _polya_gamma._load_table() * np.float32(1.001)
    monkeypatch.setattr(_polya_gamma, "_load_table", lambda: perturbed_table)
    perturbed_transform = jax.jit(lambda *arguments: _polya_gamma.transform_score(*arguments))
    assert (
        compute_cdf_error(1, 1, np.linspace(-2, 2, 8), np.float64, perturbed_transform)
        > CDF_TOLERANCE
    )


def test_the_two_oracles_agree():
    points = [3.0, 4.5, 5.0, 8.0]
    np.testing.assert_allclose(
        oracles.compute_pg_cdf_by_series(points, 20, 1),
        oracles.compute_pg_cdf_by_laplace_inversion(points, 20, 1),
        atol=1e-8,
    )


@pytest.mark.parametrize("size", [DRAW_COUNT, pytest.param(20_000_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("b", "z"), PARAMETERS)
def test_draws_have_the_exact_law(key, b, z, dtype, size):
    draws = draw_variates(key, b, z, dtype, size)
    mean, variance = oracles.compute_pg_moments(b, z)
    oracles.assert_mean(draws, mean, variance)
    oracles.assert_mean((draws - mean) ** 2, variance)
    for t in (0.3 / mean, 3 / mean):
        oracles.assert_mean(
            np.exp(-t * draws), np.exp(float(oracles.compute_pg_log_laplace(t, b, z)))
        )
    oracles.assert_distribution(draws, lambda x: oracles.compute_pg_cdf(x, b, z), CDF_TOLERANCE)


def test_distribution_check_detects_draws_without_the_correction(key):
    inverse_gaussian = np.random.default_rng(jax.random.key_data(key).tolist()).wald(
        1, 1, DRAW_COUNT
    )
    with pytest.raises(AssertionError):
        oracles.assert_distribution(inverse_gaussian / 4, lambda x: oracles.compute_pg_cdf(x, 1, 0))


@pytest.mark.parametrize(
    ("b", "z", "mean", "variance"),
    [
        (3, 1.5, 0.635149, 0.0834265),
        (60, 0, 15, 2.5),
        (1000, 2, 190.399, 21.3512),
        (0, 1, 0, 0),
        (1, 1000, 0.0005, 5e-10),
    ],
)
def test_draws_match_known_moments(key, b, z, mean, variance, dtype):
    draws = draw_variates(key, b, z, dtype)
    oracles.assert_mean(draws, mean, variance)
    oracles.assert_mean((draws - mean) ** 2, variance)


@pytest.mark.parametrize("z", [0, 1e-12, 20, -20, 180, -180, 300, 1000, -1000])
def test_extreme_tilts_give_finite_draws_with_the_exact_mean(key, z, dtype):
    draws = draw_variates(key, 1, z, dtype)
    assert np.all((draws > 0) & np.isfinite(draws))
    oracles.assert_mean(draws, *oracles.compute_pg_moments(1, z))


def test_largest_tilt_gives_the_mean(key, dtype):
    z = np.finfo(dtype).max
    np.testing.assert_allclose(draw_variates(key, 1e4, z, dtype), 5e3 / z, rtol=1e-5)


def test_invalid_parameters_give_nan_only_in_their_elements(key, dtype):
    b = np.array([1, 1, 1, 0, -1, np.nan, np.inf, 2.5], dtype)
    z = np.array([np.nan, np.inf, -np.inf, np.nan, 1, 1, 1, 1], dtype)
    draws = polya_gamma(key, b, z)
    assert np.isnan(draws[:-1]).all()
    assert draws[-1] == polya_gamma(key, np.full_like(b, 2.5), np.ones_like(z))[-1]


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@given(data=st.data())
def test_any_parameters_give_finite_draws_that_ignore_the_sign_of_z(seed, precision, data):
    width = np.finfo(precision).bits
    b = data.draw(st.floats(0, 2.0**40, width=width))
    z = data.draw(st.floats(allow_nan=False, allow_infinity=False, width=width))
    with jax.enable_x64(width == 64):
        draws, mirrored = (draw_variates(jax.random.key(seed), b, x, precision) for x in (z, -z))
    assert np.all(np.isfinite(draws) & (draws >= 0))
    assert b > 0 or not draws.any()
    np.testing.assert_array_equal(draws, mirrored)


def test_transform_is_monotone_at_extreme_scores(dtype):
    """Draws beyond the table's range must continue the tails, and stay monotone."""
    scores = np.linspace(-1, 1, 400, dtype=dtype) * dtype(layout.SCORE_LIMIT + 2)
    b = np.geomspace(1e-4, 1e5, 40, dtype=dtype)[:, None, None]
    z = np.linspace(0, 30, 31, dtype=dtype)[:, None]
    assert np.all(np.diff(transform_score(b, z, scores)) > 0)
