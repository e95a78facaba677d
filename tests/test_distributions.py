import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, special, stats

from ordmix.distributions import (
    BetaBinomialMixture,
    Coarsened,
    ContinuationRatioLogits,
    ContinuationRatioMixture,
    LogisticNormalMixture,
    LogitStick,
    PopulationAverage,
)

pytestmark = pytest.mark.usefixtures("float64")


def build_logit_strategy(shape, bound):
    return arrays(float, shape, elements=st.floats(-bound, bound))


def compute_stick_lengths(values):
    fractions = np.r_[special.expit(values), 1]
    return fractions * np.r_[1, np.cumprod(1 - fractions[:-1])]


def test_continuation_ratio_probs_match_reference_values():
    probs = ContinuationRatioLogits(jnp.array([-1.0, 0.0, 1.0])).probs
    np.testing.assert_allclose(probs, [0.2689, 0.3655, 0.2672, 0.0983], atol=5e-5)


def test_a_count_row_includes_the_multinomial_coefficient():
    response = ContinuationRatioLogits(special.logit([0.2, 0.3 / 0.8]), total_count=10)
    assert response.log_prob(jnp.array([2, 3, 5])) == pytest.approx(-2.464516, abs=1e-6)


def test_count_row_shares_one_component_unlike_repeated_rows():
    parts = jnp.zeros(1), special.logit([[0.1], [0.9]])
    litter = ContinuationRatioMixture(*parts, 2).log_prob(jnp.array([2, 0]))
    copies = 2 * ContinuationRatioMixture(*parts).log_prob(jnp.array([1, 0]))
    np.testing.assert_allclose(np.exp([litter, copies]), [0.41, 0.25])


@given(
    build_logit_strategy(2, 8),
    build_logit_strategy((3, 3), 8),
    arrays(int, 4, elements=st.integers(0, 9)),
)
def test_the_mixture_matches_a_sum_of_multinomials(sticks, atoms, counts):
    mixture = ContinuationRatioMixture(sticks, atoms, int(counts.sum()))
    levels = np.array([compute_stick_lengths(atom) for atom in atoms])
    expected = compute_stick_lengths(sticks) @ [
        stats.multinomial.pmf(counts, counts.sum(), p) for p in levels
    ]
    np.testing.assert_allclose(np.exp(mixture.log_prob(counts)), expected, rtol=1e-8)
    np.testing.assert_allclose(mixture.probs, compute_stick_lengths(sticks) @ levels, rtol=1e-8)
    np.testing.assert_allclose(np.exp(mixture.log_probs), mixture.probs, rtol=1e-10)


@given(build_logit_strategy(2, 800), build_logit_strategy((3, 2), 800), st.integers(0, 2))
def test_extreme_logits_give_finite_densities_and_gradients(sticks, atoms, level):
    def compute_log_prob(*parts):
        return ContinuationRatioMixture(*parts).log_prob(jnp.eye(3)[level])

    value, gradients = jax.value_and_grad(compute_log_prob, (0, 1))(sticks, atoms)
    assert np.isfinite(value)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert ContinuationRatioMixture(sticks, atoms).probs.sum() == pytest.approx(1)


@pytest.mark.parametrize(("logit", "level"), [(-800.0, 0), (800.0, 1)])
def test_log_prob_does_not_underflow(logit, level):
    assert ContinuationRatioLogits(jnp.array([logit])).log_prob(jnp.eye(2)[level]) == -800


PARTS = np.array([0.3]), np.array([[-2.0, 1], [1, -1]])
RESPONSES = {
    "single": lambda: ContinuationRatioMixture(*PARTS),
    "counts": lambda: ContinuationRatioMixture(*PARTS, 3),
    "logistic-normal": lambda: LogisticNormalMixture(*PARTS, np.array([0.7, 1.5]), 3),
    "beta-binomial": lambda: BetaBinomialMixture(*PARTS, np.array([0.7, 1.5]), 3),
    "population": lambda: PopulationAverage(
        lambda z: ContinuationRatioMixture(PARTS[0], PARTS[1] + 1.5 * z, 3)
    ),
}


@pytest.mark.parametrize("name", RESPONSES)
def test_samples_match_log_prob(name, seed):
    mixture = RESPONSES[name]()
    total = int(mixture.total_count)
    draws = np.asarray(mixture.sample(jax.random.key(seed), (40_000,)))
    outcomes = [c for c in itertools.product(range(total + 1), repeat=3) if sum(c) == total]
    observed = [(draws == outcome).all(1).sum() for outcome in outcomes]
    expected = len(draws) * np.exp(mixture.log_prob(jnp.array(outcomes)))
    assert expected.sum() == pytest.approx(len(draws), rel=1e-4)
    assert stats.chisquare(observed, expected, sum_check=False).pvalue > 1e-4
    np.testing.assert_allclose(expected @ np.array(outcomes) / len(draws), mixture.mean, rtol=1e-3)


def test_batches_broadcast_and_support_jit():
    mixture = ContinuationRatioMixture(jnp.zeros((5, 1, 2)), jnp.ones((4, 3, 2)), jnp.arange(4))
    draws = mixture.sample(jax.random.key(0), (7,))
    assert draws.shape == (7, 5, 4, 3)
    assert (draws.sum(-1) == np.arange(4)).all()
    np.testing.assert_allclose(mixture.mean.sum(-1), np.broadcast_to(np.arange(4), (5, 4)))
    jitted = jax.jit(lambda distribution: distribution.log_prob(draws))(mixture)
    np.testing.assert_allclose(jitted, mixture.log_prob(draws), atol=1e-12)


def test_mixture_rejects_mismatched_component_counts():
    with pytest.raises(ValueError, match="component - 1"):
        ContinuationRatioMixture(jnp.zeros(3), jnp.zeros((3, 2)))


@pytest.mark.parametrize("concentration", [0.02, 1.0, 30.0])
def test_a_logit_stick_is_the_logit_of_a_beta(concentration, seed):
    def compute_cdf(logit):
        return -np.expm1(concentration * special.log_expit(-logit))

    stick = LogitStick(concentration)
    assert stats.kstest(stick.sample(jax.random.key(seed), (20_000,)), compute_cdf).pvalue > 1e-4
    grid = np.linspace(-6, 2, 2001)
    mass = integrate.simpson(np.exp(stick.log_prob(grid)), x=grid)
    assert mass == pytest.approx(compute_cdf(2) - compute_cdf(-6))


def test_the_population_risk_integrates_the_litter_noise_out():
    response = LogisticNormalMixture(jnp.zeros(0), jnp.array([[-2.0]]), 1.5)
    assert float(response.probs[0]) == pytest.approx(0.1901, abs=5e-5)


@jax.jit
def compute_lnb_log_prob(logit, sd, counts):
    return LogisticNormalMixture(jnp.zeros(0), logit.reshape(1, 1), sd, counts.sum()).log_prob(
        counts
    )


@settings(max_examples=300)
@example(6.0, 1.0, 300, 0.0)
@example(12.0, 0.8, 300, 0.0)
@example(-12.0, 1.0, 300, 1.0)
@given(st.floats(-12, 12), st.floats(0.01, 2), st.sampled_from([0, 1, 5, 15, 300]), st.floats(0, 1))
def test_logistic_normal_binomial_matches_grid_quadrature(logit, sd, trials, fraction):
    events, noise = round(fraction * trials), np.linspace(-80, 80, 32_001)
    shifted = logit + sd * noise
    terms = events * shifted + trials * special.log_expit(-shifted) + stats.norm.logpdf(noise)
    expected = special.logsumexp(terms) + np.log(0.005 * special.comb(trials, events))
    value = compute_lnb_log_prob(jnp.array(logit), sd, jnp.array([events, trials - events]))
    # Below this log-probability, a component only needs to remain negligible.
    assert max(float(value), -200) == pytest.approx(max(expected, -200), abs=1e-3)


def test_the_beta_binomial_matches_scipy():
    response = BetaBinomialMixture(jnp.zeros(0), jnp.array([[-1.0, 0.5]]), jnp.array([1.0, 2.0]), 9)
    a, b = special.expit([-1.0, 0.5]) * [4, 1], special.expit([1.0, -0.5]) * [4, 1]
    expected = stats.betabinom.logpmf([2, 3], [9, 7], a, b).sum()
    assert float(response.log_prob(jnp.array([2, 3, 4]))) == pytest.approx(expected)


def test_a_range_has_the_probability_of_its_levels():
    base = ContinuationRatioLogits(jnp.tile(jnp.array([-1.0, 0.0, 1.0]), (2, 1)))
    ranges = jnp.array([[False, True, True, False], [False] * 4])
    values = np.exp(Coarsened(base, ranges).log_prob(jnp.eye(4)[jnp.array([1, 3])]))
    np.testing.assert_allclose(values, [0.3655 + 0.2672, 0.0983], atol=1e-4)
