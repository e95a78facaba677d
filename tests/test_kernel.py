"""The kernel's contract with its moves, and a term's contract with the samplers."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import subjaxprs

import ordmix as om
from ordmix.inference import Kernel
from ordmix.inference.mixture import mass
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.mixture.samplers import PolyaGammaSampler
from ordmix.inference.moves import Move, Parametrization, Sweep, Update
from ordmix.inference.sampler import Sampler
from ordmix.models.observations import as_observations
from ordmix.models.terms import GroupIntercepts, LitterNoise, ScalePrior, SharedSlopes
from tests.mixture.cases import build_design

KEY = jax.random.key(0)
X, CODES = build_design(12, 2), np.arange(12) % 3


class NoiseMove(Move, Parametrization):
    """Adds its tuning to the state. Its adaptation replaces the tuning by a uniform draw."""

    updates = (Update("noise", ("total",), "tuning"),)

    def create_state(self, key, given, moves):
        return {"total": jnp.zeros(())}

    def init_tuning(self, state):
        return jnp.zeros(())

    def update_state(self, key, state, tuning, context):
        return {"total": state["total"] + tuning}, {"tuning": tuning}

    def update_tuning(self, key, tuning, state, info, context):
        return jax.random.uniform(key)


class UnpooledNoiseMove(NoiseMove):
    is_pooled = False


@dataclass(frozen=True)
class OneMoveSampler(Sampler):
    move: Move

    def build_sweep(self, arguments, layout):
        return Sweep(self.move, [self.move], None)

    def build_schedule(self, data):
        raise NotImplementedError


@pytest.mark.parametrize("move", [NoiseMove(), UnpooledNoiseMove()], ids=["pooled", "unpooled"])
def test_tuning_is_pooled_and_changes_only_in_warmup(move):
    kernel = Kernel(OneMoveSampler(None, move))
    state = kernel.init(jax.random.split(KEY, 3), 2, None, (), {})

    def run_sweep(state, _):
        state = kernel.sample(state, (), {})
        return state, (state.stats["tuning"], state.tunings[0][:, 0])

    state, (used, adapted) = jax.lax.scan(run_sweep, state, length=5)
    expected = adapted.mean(1, keepdims=True) + 0 * adapted if move.is_pooled else adapted
    np.testing.assert_allclose(used[1:], expected[:-1], rtol=1e-6)
    np.testing.assert_allclose(used[3:], used[2:-1], rtol=1e-6)
    np.testing.assert_allclose(state.z["total"], used.sum(0), rtol=1e-6)
    assert (used[1] != used[2]).all()


def count_branches(jaxpr):
    count = sum(equation.primitive.name == "cond" for equation in jaxpr.eqns)
    return count + sum(map(count_branches, subjaxprs(jaxpr)))


def test_vectorised_chains_keep_the_branches_of_one_chain(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    kernel, counts = om.gibbs_kernel(om.LSBPMixture(3), num_rungs=1), []
    for key in (KEY, jax.random.split(KEY)):
        state = jax.eval_shape(lambda key=key: kernel.init(key, 5, None, (X, CODES), {}))
        sweep = jax.make_jaxpr(lambda state: kernel.sample(state, (X, CODES), {}))(state)
        counts.append(count_branches(sweep.jaxpr))
    assert counts[0] == counts[1] >= 3


def test_unknown_option_error_lists_valid_options():
    with pytest.raises(ValueError, match=r"capacity=64.*LSBPMixture.*num_rungs, num_steps"):
        om.gibbs_kernel(om.LSBPMixture(), capacity=64)


@dataclass(frozen=True)
class GroupSlopes(GroupIntercepts):
    """A term whose coefficient is a covariate, and not 1."""

    def compute_offset(self, values, X):
        return super().compute_offset(values, X) * 2 * X[:, 1:2]


@pytest.mark.parametrize(
    "term",
    [
        LitterNoise("litter", ScalePrior(1.0)),
        SharedSlopes("shared", ScalePrior(1.0), (1, 2)),
        GroupIntercepts("group", ScalePrior(1.0), 3, 3),
        GroupSlopes("group", ScalePrior(1.0), 3, 3),
    ],
    ids=lambda term: type(term).__name__,
)
def test_term_information_equals_hessian(term):
    rows = jnp.asarray(np.c_[X, CODES])
    precision, shape = jax.random.uniform(KEY, (12, 2)), term.get_shape(12, 2)

    def compute_energy(flat):
        return (precision * term.compute_offset(flat.reshape(shape), rows) ** 2).sum() / 2

    expected = jax.jit(jax.hessian(compute_energy))(jnp.zeros(np.prod(shape)))
    blocks = jax.jit(term.compute_information)(precision, rows)
    np.testing.assert_allclose(jax.scipy.linalg.block_diag(*blocks), expected, atol=1e-4)


class RandomSlopes(om.ContinuationRatio):
    def list_terms(self, *args):
        terms = super().list_terms(*args)
        return tuple(
            GroupSlopes(term.name, term.sd_prior, term.column, term.size) for term in terms
        )


@pytest.mark.slow
def test_a_new_term_needs_no_sampler_code(seed):
    model = RandomSlopes(prior=replace(om.MixturePrior(), slope_sd=0.5), group_sizes=[3])
    kernel = Kernel(PolyaGammaSampler(model))
    result = om.testing.geweke(kernel, np.c_[X, CODES], 3, total_count=4, sweeps=10, seed=seed)
    assert result.p_value > 1e-3, result


def test_initial_information_is_that_of_zero_logits():
    model = om.LSBPMixture(3, group_sizes=[3])

    def compute_both():
        rows = Rows.from_observations(model, as_observations(np.c_[X, CODES], CODES))
        zeros = jax.tree.map(jnp.zeros_like, Parameters.create_initial(KEY, model, rows))
        return mass.compute_initial_information(3, rows), mass.compute_fisher_information(
            zeros, rows
        )

    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), *jax.jit(compute_both)())


def test_tempered_replicas_start_independently_of_init_params():
    given = {"atoms": np.ones((3, 2, 3))}
    state = om.gibbs_kernel(om.LSBPMixture(3)).init(KEY, 5, given, (X, CODES), {})
    assert (state.z["atoms"] == 1).all()
    assert (state.replicas.parameters.atoms[1] != 1).all()
