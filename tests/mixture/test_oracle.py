"""Small posteriors of the built-in models, against importance sampling."""

import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS

import ordmix as om
from benchmarks.problems import simulate_linear
from ordmix.inference import tempering
from tests.mixture.cases import build_mixtures, get_model_id
from tests.mixture.oracle import COUNTS, X, compute_p_value

MODELS = build_mixtures(3)


def sample_probabilities(model, seed, **options):
    settings = {"standardize": False, "draws": 2500, "thinning": 1, "progress": False, "seed": seed}
    return om.fit(model, X=X[:, 1], y=COUNTS, **settings | options).probabilities().values


@pytest.mark.parametrize(
    "model",
    [MODELS[0], *(pytest.param(model, marks=pytest.mark.slow) for model in MODELS[1:])],
    ids=get_model_id,
)
def test_the_default_fit(model, seed):
    assert compute_p_value(model, sample_probabilities(model, seed)) > 1e-3


@pytest.mark.slow
@pytest.mark.device
@pytest.mark.parametrize("model", MODELS, ids=get_model_id)
def test_many_short_chains(model, seed):
    probabilities = sample_probabilities(model, seed, chains=256, draws=None, thinning=None)
    assert compute_p_value(model, probabilities) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("prior", [om.MixturePrior.separate(), om.MixturePrior.paper(2)])
def test_what_a_model_does_not_learn_does_not_lengthen_its_trajectory(prior, seed):
    table = simulate_linear(500, 2, 3)
    model = om.ContinuationRatio(prior=prior)
    fit = om.fit(model, "y ~ x0 + x1", table, chains=64, seed=seed, progress=False)
    assert fit.draws.stats["n_steps"].mean() < 48


def test_plain_sampler_matches_oracle(seed):
    assert (
        compute_p_value(
            MODELS[0], sample_probabilities(MODELS[0], seed, method="plain", thinning=10)
        )
        > 1e-3
    )


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("model", MODELS, ids=get_model_id)
def test_nuts_on_the_program(model, seed):
    mcmc = MCMC(
        NUTS(model.noncentered(), target_accept_prob=0.9),
        num_warmup=500,
        num_samples=6000,
        progress_bar=False,
    )
    mcmc.run(jax.random.key(seed), X, COUNTS)
    probabilities = jax.vmap(lambda sites: model.predictive(sites, X, 3).probs)(mcmc.get_samples())
    assert compute_p_value(model, np.asarray(probabilities)[None]) > 1e-3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")
def test_a_wrong_swap_rule_is_caught(seed, monkeypatch):
    def draw_biased_swaps(key, log_likelihoods, *args, exchange=tempering.draw_swaps):
        return exchange(key, 0.4 * log_likelihoods, *args)

    monkeypatch.setattr(tempering, "draw_swaps", draw_biased_swaps)
    # No other test compiles a kernel with these options, so the injected bug cannot leak.
    probabilities = sample_probabilities(
        MODELS[0], seed, kernel_options={"num_rungs": 3, "num_steps": 7}
    )
    assert compute_p_value(MODELS[0], probabilities) < 1e-3
