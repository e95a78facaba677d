"""The kernels under NumPyro's MCMC driver, in JAX's default float32."""

import os
import subprocess
import sys

import arviz as az
import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS

import ordmix as om
from tests.mixture.cases import build_design, build_mixtures, get_model_id

X = build_design(40)
CODES = np.digitize(X[:, 1] + np.random.default_rng(2).normal(size=40), [-0.5, 0.5])
COUNTS = np.eye(3, dtype=int)[CODES]
KEY = jax.random.key(0)
PLAIN = om.gibbs_kernel(om.ContinuationRatio(), plain=True)


def run_mcmc(kernel, *args, init_params=None, **options):
    mcmc = MCMC(kernel, **{"num_warmup": 20, "num_samples": 30, "progress_bar": False} | options)
    mcmc.run(KEY, *(args or (X, COUNTS)), init_params=init_params)
    return mcmc


@pytest.mark.slow
def test_vectorised_chains_of_the_default_kernel_resume_exactly():
    kernel = om.gibbs_kernel(om.LSBPMixture(5))
    options = {"num_chains": 2, "chain_method": "vectorized", "progress_bar": True}
    mcmc = run_mcmc(kernel, X, CODES, **options)
    first = mcmc.get_samples(group_by_chain=True)["atoms"]
    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(mcmc.last_state.rng_key, X, CODES)
    second = mcmc.get_samples(group_by_chain=True)["atoms"]
    mcmc.post_warmup_state, mcmc.num_samples = None, 60
    mcmc._set_collection_params()
    mcmc.run(KEY, X, CODES)
    uninterrupted = mcmc.get_samples(group_by_chain=True)["atoms"]
    assert np.isfinite(uninterrupted).all()
    assert (uninterrupted[0] != uninterrupted[1]).all()
    np.testing.assert_array_equal(np.concatenate([first, second], 1), uninterrupted)


def test_chain_methods_and_thinning_give_equal_draws():
    def sample_atoms(**options):
        return run_mcmc(PLAIN, num_chains=2, **options).get_samples(group_by_chain=True)["atoms"]

    sequential = sample_atoms(chain_method="sequential", progress_bar=True)
    thinned = sample_atoms(chain_method="vectorized", thinning=3)
    np.testing.assert_allclose(thinned, sequential[:, 2::3], atol=1e-2)


@pytest.mark.slow
def test_parallel_chains():
    script = """
import jax, numpy as np, ordmix as om
from numpyro.infer import MCMC
kernel = om.gibbs_kernel(om.DDPMixture(3))
mcmc = MCMC(kernel, num_warmup=100, num_samples=200, num_chains=2, progress_bar=False)
X, counts = np.ones((2, 1)), np.array([[300, 100], [300, 100]])
mcmc.run(jax.random.key(0), X, counts)
fit = jax.vmap(lambda z: kernel.model.predictive(z, X, 2, 400).log_prob(counts))(mcmc.get_samples())
assert jax.local_device_count() == 2 and fit.shape == (400, 2) and fit.mean() > -5
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-W", "error", "-c", script], env=environment, check=True)


def test_mcmc_supports_traced_arguments_init_params_and_arviz():
    extreme = {"atoms": np.full((1, 2, 2), 500.0)}
    assert (PLAIN.init(KEY, 0, extreme, (X, COUNTS), {}).z["atoms"] == 500).all()
    mcmc = run_mcmc(PLAIN, init_params=extreme, jit_model_args=True, num_warmup=0)
    assert az.from_numpyro(mcmc, log_likelihood=True).log_likelihood["y"].shape == (1, 30, 40)
    with pytest.raises(ValueError, match="init_params has 'atom'"):
        run_mcmc(PLAIN, init_params={"atom": 0.0})


@pytest.mark.slow
@pytest.mark.parametrize("model", build_mixtures(3), ids=get_model_id)
def test_nuts_runs_on_the_program(model):
    mcmc = run_mcmc(NUTS(model, max_tree_depth=5), X, COUNTS, np.arange(40) % 3, num_warmup=60)
    atoms = mcmc.get_samples()["atoms"]
    assert np.isfinite(atoms).all()
    assert (atoms.std(0) > 0).all()
