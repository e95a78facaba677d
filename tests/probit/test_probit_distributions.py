import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from ordmix.distributions import NestedProbit, NominalProbit, OrderedProbit
from ordmix.distributions.probit import SpikeSlab
from ordmix.distributions.probit_mass import build_choice_contrasts

pytestmark = pytest.mark.usefixtures("float64")


@jax.jit
def compute_nominal_log_probs(utilities, scale_tril=None):
    return NominalProbit(utilities, scale_tril).log_probs


def compute_independent_log_prob(utilities, level):
    """Integrate over the largest utility adaptively."""
    if level == 0:
        return special.log_ndtr(-utilities).sum()
    chosen, alternatives = utilities[level - 1], np.delete(utilities, level - 1)

    def compute_log_integrand(t):
        return stats.norm.logpdf(t - chosen) + special.log_ndtr(
            np.subtract.outer(t, alternatives)
        ).sum(-1)

    grid = np.linspace(0, 60, 6001)
    peak, max_log_integrand = (
        grid[compute_log_integrand(grid).argmax()],
        compute_log_integrand(grid).max(),
    )
    area = integrate.quad(
        lambda t: np.exp(compute_log_integrand(t) - max_log_integrand), max(peak - 9, 0), peak + 9
    )[0]
    return np.log(area) + max_log_integrand


def test_ordered_probit_matches_scipy():
    predictor, cutpoints = np.linspace(-5, 5, 21), np.array([-1, 0.2, 0.201, 3])
    edges = stats.norm.cdf(np.r_[-np.inf, cutpoints, np.inf] - predictor[:, None])
    probs = jax.jit(lambda: OrderedProbit(predictor, cutpoints).probs)()
    np.testing.assert_allclose(probs, np.diff(edges), rtol=1e-9, atol=1e-15)
    logs = jax.jit(lambda: OrderedProbit(predictor, cutpoints).log_probs)()
    np.testing.assert_allclose(probs, np.exp(logs), rtol=1e-9)


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize(
    "response",
    [
        lambda mean: OrderedProbit(mean, jnp.zeros(1)),
        lambda mean: NominalProbit(mean[None]),
        lambda mean: NominalProbit(jnp.stack([mean, 20 * mean])),
        lambda mean: NominalProbit(jnp.stack([mean, 20 * mean]), jnp.eye(2)),
    ],
    ids=["ordinal", "binary", "independent", "correlated"],
)
def test_log_prob_and_gradient_do_not_underflow(response, x64):
    with jax.enable_x64(x64):
        evaluate_response = jax.jit(jax.value_and_grad(lambda mean: response(mean).log_probs[1]))
        value, slope = evaluate_response(jnp.asarray(-40.0))
        assert float(value) == pytest.approx(-804.608, abs=1e-3)
        assert float(slope) == pytest.approx(40.025, abs=0.02)
        assert np.isfinite([evaluate_response(jnp.asarray(mean)) for mean in (-800.0, 800.0)]).all()


@pytest.mark.parametrize(("width", "tolerance"), [(2, 1e-5), (4, 1e-3)])
def test_independent_utilities_match_adaptive_quadrature(width, tolerance):
    spreads = np.repeat([0.3, 2, 12], 4)[:, None]
    utilities = spreads * np.random.default_rng(0).normal(size=(12, width))
    expected = [
        [compute_independent_log_prob(row, level) for level in range(width + 1)]
        for row in utilities
    ]
    np.testing.assert_allclose(compute_nominal_log_probs(utilities), expected, atol=tolerance)


@pytest.mark.parametrize(("width", "tolerance"), [(2, 1e-4), (3, 3e-4), (4, 3e-3)])
def test_correlated_utilities_match_scipy(width, tolerance):
    rng = np.random.default_rng(width)
    covariance = stats.invwishart(width + 2, np.eye(width)).rvs(random_state=rng)
    utilities = rng.normal(size=(4, width)) * np.sqrt(np.diag(covariance))
    expected = [
        stats.multivariate_normal(cov=contrast @ covariance @ contrast.T, seed=0).cdf(
            utilities @ contrast.T
        )
        for contrast in build_choice_contrasts(width)
    ]
    probs = np.exp(compute_nominal_log_probs(utilities, np.linalg.cholesky(covariance)))
    np.testing.assert_allclose(probs, np.transpose(expected), atol=tolerance)


def test_nested_probit_splits_the_last_class():
    @jax.jit
    def evaluate_response(utilities, predictor):
        nested = NestedProbit(NominalProbit(utilities), OrderedProbit(predictor, jnp.zeros(1)))
        return nested.probs, jax.vmap(nested.log_prob_of)(jnp.arange(4))

    probs, level_log_probs = evaluate_response(jnp.zeros(2), 0.0)
    np.testing.assert_allclose(probs, [0.25, 0.375, 0.1875, 0.1875], atol=1e-7)
    np.testing.assert_allclose(np.exp(level_log_probs), probs, atol=1e-7)


def test_spike_slab_density():
    scale_tril, value = np.array([[2, 0], [0.5, 0.7]]), np.array([[0.3, 0, -1], [1.2, 0, 0.4]])
    prior = SpikeSlab(
        jnp.array([True, False, True]), jnp.array([3.0, 1, 0.5]), jnp.asarray(scale_tril)
    )
    expected = sum(
        stats.multivariate_normal(cov=sd**2 * scale_tril @ scale_tril.T).logpdf(value[:, index])
        for index, sd in ((0, 3), (2, 0.5))
    )
    assert prior.log_prob(value) == pytest.approx(expected)
    assert prior.log_prob(value + 1) == -np.inf


def test_subclass_probs_use_overridden_log_prob():
    class Reversed(OrderedProbit):
        def log_prob_of(self, level):
            return super().log_prob_of(len(self.cutpoints) - level)

    builtin, changed = (
        distribution_class(0.7, jnp.array([0.0, 1.0])).probs
        for distribution_class in (OrderedProbit, Reversed)
    )
    np.testing.assert_allclose(changed, builtin[::-1])
