"""Under `MCMC` and `Gibbs`, ordmix's kernels behave like NumPyro's kernels."""

import pickle
import re

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Gibbs

import ordmix as om

RNG = np.random.default_rng(0)
X = np.c_[np.ones(200), RNG.normal(size=200)]
CODES = np.digitize(1.2 * X[:, 1] + RNG.normal(size=200), [-0.5, 0.7])
COUNTS = np.eye(3, dtype=int)[CODES]
KEY = jax.random.key(0)
PROBIT = om.OrdinalProbit(select=False)
VAGUE_PROBIT = om.OrdinalProbit(select=False, prior=om.ProbitPrior.paper())
slow = pytest.mark.slow


class ShiftedProbit(om.OrdinalProbit):
    def offset(self, part, X):
        with numpyro.handlers.scope(prefix="extra"):
            shift = numpyro.sample("shift", dist.Normal())
        return numpyro.deterministic("doubled", 2 * shift) * X[:, 1] ** 2


def shifted_program(X, counts):
    shift = numpyro.sample("shift", dist.Normal())
    PROBIT(jnp.asarray(X).at[:, 1].add(numpyro.deterministic("doubled", 2 * shift)), counts)


def vague_program(X, codes):
    VAGUE_PROBIT(X, codes, num_levels=3)


def run_mcmc(kernel, *args, options=None, **kwargs):
    defaults = {"num_warmup": 20, "num_samples": 20, "progress_bar": False}
    mcmc = MCMC(kernel, **defaults | (options or {}))
    mcmc.run(KEY, *args, **kwargs)
    return mcmc


def trace_sweep(kernel, args, kwargs):
    """Initialise on values and advance on tracers, as under jit_model_args, without compiling."""
    state = jax.eval_shape(lambda: kernel.init(KEY, 5, None, args, kwargs))

    def advance_state(state, args, kwargs):
        state = kernel.sample(state, args, kwargs)
        return state, kernel.postprocess_fn(args, kwargs)(state.z)

    return state, jax.jit(advance_state).trace(state, args, kwargs)


@pytest.mark.parametrize(
    ("program", "args", "kwargs"),
    [
        (PROBIT, (X, CODES), {}),
        (PROBIT, (X, COUNTS), {}),
        (PROBIT, (X,), {"counts": CODES, "num_levels": 4}),
        (PROBIT, (X, COUNTS), {"ranges": COUNTS.cumsum(1) > 0}),
        pytest.param(om.LSBPMixture(3), (X, CODES), {}, marks=slow),
        (ShiftedProbit(select=False), (X, CODES), {}),
        (shifted_program, (X, COUNTS), {}),
    ],
)
def test_traced_arguments_are_compatible_with_concrete_initial_state(program, args, kwargs):
    state, traced = trace_sweep(om.gibbs_kernel(program), args, kwargs)
    new_state, sites = traced.out_info
    assert jax.tree.map(np.shape, new_state) == jax.tree.map(np.shape, state)
    assert jax.eval_shape(lambda each: each.diverging, state).dtype == bool
    assert ("doubled" in sites) == (not getattr(program, "is_builtin", False))


@pytest.mark.parametrize(
    "program",
    [
        PROBIT,
        *(
            pytest.param(each, marks=slow)
            for each in (om.LSBPMixture(3), om.MultinomialProbit(select=False), shifted_program)
        ),
    ],
)
def test_matrix_products_have_full_precision_on_cuda(program, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    kernel, args = om.gibbs_kernel(program), (X[:33], COUNTS[:33])
    start = jax.jit(lambda: kernel.init(KEY, 5, None, args, {})).trace()
    for traced in (start, trace_sweep(kernel, args, {})[1]):
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products
        assert not [line for line in products if "[HIGHEST, HIGHEST]" not in line]


@slow
def test_statistics_reach_arviz():
    fields = ["diverging", "accept_prob", "ordinal_jump_rate"]
    options = {"jit_model_args": True}
    mcmc = run_mcmc(om.gibbs_kernel(PROBIT), X, COUNTS, options=options, extra_fields=fields)
    stats = az.from_numpyro(pickle.loads(pickle.dumps(mcmc))).sample_stats
    assert set(stats.data_vars) == {"diverging", "acceptance_rate", "ordinal_jump_rate"}
    assert stats["diverging"].dtype == bool
    assert 0.3 < stats["acceptance_rate"].mean() < 1
    with pytest.raises(AttributeError, match=r"no statistic 'energy'.*ordinal_acceptance"):
        _ = mcmc.last_state.energy

    mcmc.post_warmup_state = mcmc.last_state
    mcmc.run(KEY, X, 2 * COUNTS, extra_fields=fields)
    assert not mcmc.get_extra_fields()["acceptance_rate"].any()


@slow
@pytest.mark.parametrize("driver", ["kernel", "vectorized", "block"])
def test_deterministic_sites_are_sampled(driver):
    kernel, options = om.gibbs_kernel(shifted_program), {"jit_model_args": True}
    if driver == "block":
        kernel = Gibbs([om.gibbs_block(shifted_program), (NUTS(shifted_program), None)])
    if driver == "vectorized":
        options = {"num_chains": 2, "chain_method": driver, "progress_bar": True}
    mcmc = run_mcmc(kernel, X, COUNTS, options=options)
    samples = pickle.loads(pickle.dumps(mcmc)).get_samples()
    np.testing.assert_array_equal(samples["doubled"], 2 * samples["shift"])
    assert "doubled" in az.from_numpyro(mcmc).posterior


def test_blocks_and_wrapped_models_can_be_pickled():
    kernel = Gibbs([om.gibbs_block(shifted_program), (NUTS(shifted_program), None)])
    assert len(pickle.loads(pickle.dumps(kernel)).blocks) == 2
    scaled = om.gibbs_kernel(numpyro.handlers.scale(PROBIT, 0.5))
    restored = pickle.loads(pickle.dumps(scaled))
    assert (restored.model.wrappers[0].scale, restored.model.select) == (0.5, False)


def test_gibbs_block_selects_scoped_sites_of_subclass():
    model = ShiftedProbit(select=False)
    seeded, names = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)), []
    jax.eval_shape(lambda: names.extend(om.gibbs_block(model)[1](seeded.get_trace(X, CODES))))
    assert sorted(names) == ["extra/shift", "ordinal_coefficients", "ordinal_gaps"]


@slow
@pytest.mark.parametrize("program", [VAGUE_PROBIT, vague_program])
def test_only_an_unusable_start_is_replaced(program):
    given = {"ordinal_coefficients": np.array([[[1.0, -3.0]], [[900.0, 2.0]]])}
    state = om.gibbs_kernel(program).init(jax.random.split(KEY), 5, given, (X, CODES), {})
    near, far = state.z["ordinal_coefficients"]
    np.testing.assert_array_equal(near, [[1, -3]])
    assert abs(far).max() < 2


def test_raw_rbg_key_initializes_single_chain():
    kernel = om.gibbs_kernel(PROBIT)
    with jax.default_prng_impl("rbg"):
        state = jax.eval_shape(lambda: kernel.init(jax.random.PRNGKey(0), 5, None, (X, CODES), {}))
    assert state.iteration.i.shape == ()


@slow
def test_a_block_recovers_from_draws_of_a_vague_prior():
    options = {"num_warmup": 200, "num_samples": 100, "num_chains": 12, "chain_method": jax.vmap}
    mcmc = run_mcmc(Gibbs([om.gibbs_block(vague_program)]), X, CODES, options=options)
    slopes = mcmc.get_samples(group_by_chain=True)["ordinal_coefficients"][:, :, 0, 1]
    np.testing.assert_allclose(slopes.mean(1), 1.16, atol=0.1)
