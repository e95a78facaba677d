from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import handlers
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import special, stats

import ordmix as om
from ordmix.inference.mixture import hamiltonian, marginal
from ordmix.inference.program import get_observed_response
from ordmix.models.observations import as_observations
from tests.mixture.cases import PAPER, build_design, build_mixtures, get_model_id

pytestmark = pytest.mark.usefixtures("float64")

X = build_design(7, 2)
CODES = np.array([0, 3, 1, 2, 2, 0, 3])
LITTERS = np.random.default_rng(0).integers(0, 5, (7, 4))
WEIGHTS = np.array([1, 3, 0, 2, 1, 1, 4])
RANGES = np.r_[[[1, 1, 1, 0], [0, 0, 1, 1], [0, 1, 1, 0]], np.zeros((4, 4))].astype(bool)


def sample_prior(model, seed=0):
    trace = handlers.trace(handlers.seed(model, seed)).get_trace(X, CODES)
    return {k: v["value"] for k, v in trace.items() if v["type"] == "sample" and k != "y"}


def test_program_density_matches_published_model():
    model = om.LSBPMixture(3, PAPER)
    sites = jax.device_get(sample_prior(model))
    exact = stats.norm.logpdf(sites["sticks"], scale=1.5).sum()
    for j, (mean, cov) in enumerate(zip(sites["atom_mean"], sites["atom_covariance"], strict=True)):
        exact += stats.invwishart.logpdf(cov, 5, 1.5**2 * np.eye(3))
        exact += stats.multivariate_normal.logpdf(mean, cov=cov / 5)
        exact += stats.multivariate_normal.logpdf(sites["atoms"][:, j], mean, cov).sum()
    for x, counts in zip(X, LITTERS, strict=True):
        a, b = special.expit(sites["sticks"] @ x)
        at_risk = counts[::-1].cumsum()[::-1]
        kernels = stats.binom.pmf(counts[:3], at_risk[:3], special.expit(sites["atoms"] @ x))
        exact += np.log(kernels.prod(1) @ [a, (1 - a) * b, (1 - a) * (1 - b)])
    assert log_density(model, (X, LITTERS), {}, sites)[0] == pytest.approx(exact, rel=1e-10)


@pytest.mark.parametrize("model", build_mixtures(3), ids=get_model_id)
def test_codes_one_hot_rows_and_weights_agree(model):
    def compute_density(*args):
        return log_density(model, args, {}, sample_prior(model))[0]

    assert compute_density(X, CODES) == pytest.approx(compute_density(X, np.eye(4)[CODES]))
    copies = np.repeat(np.arange(7), WEIGHTS)
    assert compute_density(X, LITTERS, WEIGHTS) == pytest.approx(
        compute_density(X[copies], LITTERS[copies])
    )


@pytest.mark.parametrize("model", build_mixtures(3)[:3], ids=get_model_id)
@pytest.mark.parametrize(
    "data", [(CODES, None, RANGES), (LITTERS, WEIGHTS)], ids=["single", "litters"]
)
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_sampler_likelihood_and_gradient_match_program(model, data, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    sites = sample_prior(model)
    observed = as_observations(X, *data)
    rows, counts = marginal.Rows.from_observations(model, observed), observed.counts.astype(float)

    def compute_program_density(coefficients):
        values = sites | {"sticks": coefficients.sticks[:-1], "atoms": coefficients.atoms}
        response = get_observed_response(model, observed, values)
        return rows.weights[:7] @ response.log_sequence_prob(counts)

    @jax.jit
    def compute_sampler_density(point):
        mixture = marginal.evaluate_components(point, rows)[0]
        window = jax.tree.map(lambda leaf: leaf[1:], point)
        complement = marginal.build_complement(mixture, jnp.array(1), 2)
        window_gradient = hamiltonian.compute_gradient(
            window, marginal.build_last_mask(2), complement, rows
        )
        return marginal.compute_total_log_likelihood(mixture, rows), window_gradient

    point = marginal.Coefficients(jnp.pad(sites["sticks"], [(0, 1), (0, 0)]), sites["atoms"])
    (value, slopes), (exact, gradient) = (
        compute_sampler_density(point),
        jax.jit(jax.value_and_grad(compute_program_density))(point),
    )
    assert value == pytest.approx(float(exact), rel=1e-10)
    for actual, expected in zip(slopes[:2], gradient[:2], strict=True):
        np.testing.assert_allclose(actual, expected[1:], atol=1e-9)


@pytest.mark.parametrize("model", build_mixtures(3)[:2], ids=get_model_id)
def test_noncentred_program_has_same_prior(model, seed):
    def sample_last_logit(program, key):
        sites = handlers.trace(handlers.seed(program, key)).get_trace(X, CODES)
        return sites["atoms"]["value"][0, 0] @ X[-1] + sites["sticks"]["value"][0, 0]

    keys = jax.random.split(jax.random.key(seed, impl="philox4x32"), (2, 10_000))
    draws = [
        jax.jit(jax.vmap(partial(sample_last_logit, program)))(program_keys)
        for program, program_keys in zip((model, model.noncentered()), keys, strict=True)
    ]
    assert stats.ks_2samp(*draws).pvalue > 1e-3


def estimate_prior_frequencies(model, X, levels, seed):
    simulate = Predictive(model, num_samples=20_000, parallel=True, return_sites=["y"])
    frequencies = jax.jit(lambda key: simulate(key, X, num_levels=levels))(jax.random.key(seed))[
        "y"
    ]
    return frequencies.mean((0, 1)), frequencies.mean(1).std(0) / np.sqrt(len(frequencies))


def test_paper_prior_halves_successive_level_probabilities(seed):
    mean, error = estimate_prior_frequencies(om.LSBPMixture(3, om.MixturePrior.paper()), X, 4, seed)
    assert (abs(mean - np.array([1 / 2, 1 / 4, 1 / 8, 1 / 8])) < 4 * error).all()


@pytest.mark.parametrize("model", build_mixtures(3), ids=get_model_id)
def test_default_prior_has_uniform_expected_levels_at_typical_row(model, seed):
    typical = np.c_[np.ones(8), np.random.default_rng(0).choice([-1.0, 1.0], (8, 3))]
    mean, error = estimate_prior_frequencies(model, typical, 6, seed)
    assert (abs(mean - 1 / 6) < 4 * error).all()


def test_predictive_simulates_new_litters_from_given_draws():
    model = om.DDPMixture(3)
    draws = jax.tree.map(lambda value: value[None], sample_prior(model))
    sizes = np.array([5, 0, 12])
    y = Predictive(model, draws)(jax.random.key(0), X[:3], num_levels=4, total_count=sizes)["y"]
    assert y.shape == (1, 3, 4)
    assert (y.sum(-1) == sizes).all()


def test_models_are_immutable_values():
    assert om.LSBPMixture(5) == om.LSBPMixture(5) != om.CommonAtomsMixture(5)
    assert len({om.gibbs_kernel(om.DDPMixture()), om.gibbs_kernel(om.DDPMixture())}) == 1
    with pytest.raises(AttributeError):
        om.LSBPMixture().num_components = 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[:5], LITTERS), r"shape \(5, level\)"),
        ((X, LITTERS - 1), "negative or not integers"),
        ((X, LITTERS / 2), "negative or not integers"),
        ((X, LITTERS[:, :1]), "at least two levels"),
        ((X, CODES, np.ones(3)), r"weights must have shape \(7,\)"),
        ((np.where(X < 0, np.nan, X), CODES), "X is missing or infinite"),
        ((X[:, 1:], CODES), "first column of X must be the intercept"),
        ((X,), "pass num_levels"),
    ],
)
def test_program_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        handlers.seed(om.LSBPMixture(), 0)(*arguments)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: om.LSBPMixture(0), "num_components"),
        (lambda: om.LSBPMixture(2.5), "num_components"),
        (lambda: om.LSBPMixture(10_000), "num_components"),
        (lambda: om.MixturePrior.paper(-1), "scale"),
        (lambda: om.MixturePrior(scale_spread=np.nan), "scale_spread"),
        (lambda: om.MixturePrior(concentration=1.0), "shape, rate"),
    ],
)
def test_constructors_reject_invalid_hyperparameters(build, message):
    with pytest.raises(ValueError, match=message):
        build()
