from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ordmix as om
from ordmix.inference import Kernel
from ordmix.inference.mixture import blocked_gibbs, hamiltonian, joint, jumps
from ordmix.inference.mixture.samplers import TemperedMixtureSampler
from ordmix.inference.moves import Move
from ordmix.testing import geweke
from tests.mixture.cases import PAPER, build_design, build_mixtures, get_model_id

SIGNIFICANCE_LEVEL = 1e-3
X = build_design(6)
FORMS = {
    "single": {},
    "litters": {"total_count": np.array([1, 2, 3, 4, 6, 8])},
    "weights": {"copies": 3},
}
LSBP, DDP, COMMON, PARAMETRIC = build_mixtures(5)
CASES = [(LSBP, "single"), (DDP, "litters"), (COMMON, "weights"), (PARAMETRIC, "litters")]


def run_geweke(kernel, form, seed, chains=1000):
    return geweke(kernel, X, 3, chains=chains, sweeps=10, seed=seed, **FORMS[form])


@pytest.mark.parametrize(
    ("model", "form"),
    [CASES[0], *(pytest.param(*case, marks=pytest.mark.slow) for case in CASES[1:])],
    ids=get_model_id,
)
def test_the_default_kernel(model, form, seed):
    result = run_geweke(om.gibbs_kernel(model, num_rungs=1, num_steps=6), form, seed)
    assert result.p_value > SIGNIFICANCE_LEVEL, result


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", build_mixtures(5) + build_mixtures(3, PAPER)[:1], ids=get_model_id
)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{"plain": True}, {"num_rungs": 1, "num_steps": 6}], ids=str)
def test_every_combination(model, form, options, seed):
    result = run_geweke(om.gibbs_kernel(model, **options), form, seed, chains=2000)
    assert result.p_value > SIGNIFICANCE_LEVEL / 10, result


@pytest.mark.parametrize(
    ("model", "form"),
    [
        CASES[0],
        *(pytest.param(*case, marks=pytest.mark.slow) for case in CASES[1:]),
        pytest.param(LSBP, "litters", marks=pytest.mark.slow),
        pytest.param(om.LSBPMixture(3, PAPER), "single", marks=pytest.mark.slow),
    ],
    ids=get_model_id,
)
def test_the_joint_trajectory(model, form, seed):
    result = run_geweke(
        om.gibbs_kernel(model, num_steps=12, joint_trajectory=True), form, seed, 2000
    )
    assert result.p_value > SIGNIFICANCE_LEVEL, result


@pytest.mark.slow
def test_the_joint_trajectory_with_shared_slopes_and_groups(seed):
    model = om.LSBPMixture(3, shared=[2], group_sizes=[3])
    grouped = np.c_[build_design(6, 2), [0, 1, 2, 0, 1, 1]]
    kernel = om.gibbs_kernel(model, num_steps=12, joint_trajectory=True)
    result = geweke(kernel, grouped, 3, chains=2000, sweeps=10, seed=seed, **FORMS["litters"])
    assert result.p_value > SIGNIFICANCE_LEVEL, result


@pytest.mark.slow
def test_a_joint_trajectory_without_its_kinetic_energy_is_caught(seed, monkeypatch):
    def drop_kinetic_energy(*args, trajectory=joint.simulate_trajectory):
        return trajectory(*args)._replace(kinetic_loss=0.0)

    monkeypatch.setattr(joint, "simulate_trajectory", drop_kinetic_energy)
    kernel = om.gibbs_kernel(LSBP, num_steps=12, joint_trajectory=True)
    result = geweke(kernel, X, 3, chains=4000, sweeps=30, seed=seed, **FORMS["litters"])
    assert result.p_value < SIGNIFICANCE_LEVEL, result


@pytest.mark.slow
def test_more_columns_than_components(seed):
    kernel = om.gibbs_kernel(om.LSBPMixture(3), num_steps=6)
    result = geweke(kernel, build_design(6, 12), 2, chains=1000, sweeps=10, seed=seed)
    assert result.p_value > SIGNIFICANCE_LEVEL, result


@pytest.mark.slow
def test_litter_noise_shared_slopes_and_groups_together(seed):
    model = om.LSBPMixture(
        3, om.MixturePrior.separate(), likelihood="lnb", shared=[2], group_sizes=[3]
    )
    grouped = np.c_[build_design(6, 2), [0, 1, 2, 0, 1, 1]]
    kernel = om.gibbs_kernel(model, num_rungs=1, num_steps=6)
    result = geweke(kernel, grouped, 3, chains=1000, sweeps=10, seed=seed, **FORMS["litters"])
    assert result.p_value > SIGNIFICANCE_LEVEL, result


@pytest.mark.slow
@pytest.mark.parametrize("model", build_mixtures(3), ids=get_model_id)
@pytest.mark.parametrize("options", [{"plain": True}, {"num_rungs": 1, "num_steps": 6}], ids=str)
def test_every_model_with_litter_noise(model, options, seed):
    result = run_geweke(
        om.gibbs_kernel(replace(model, likelihood="lnb"), **options), "litters", seed, 2000
    )
    assert result.p_value > SIGNIFICANCE_LEVEL / 10, result


@pytest.mark.slow
def test_the_beta_binomial(seed):
    result = run_geweke(
        om.gibbs_kernel(om.ContinuationRatio(likelihood="beta-binomial")), "litters", seed
    )
    assert result.p_value > SIGNIFICANCE_LEVEL, result


@dataclass(frozen=True)
class HalfPowerMove(Move):
    """Doubled weights at inverse temperature one half have the untempered posterior as target."""

    move: Move

    updates = ()

    def init_tuning(self, state):
        return self.move.init_tuning(state)

    def update_state(self, key, state, tuning, context):
        return self.move.update_state(key, state, tuning, context._replace(inverse_temperature=0.5))

    def update_tuning(self, *args):
        return self.move.update_tuning(*args)


class HalfPowerSampler(TemperedMixtureSampler):
    def build_data_sweep(self, data):
        sweep = super().build_data_sweep(data)
        gibbs, *others = sweep.moves
        rows = gibbs.posterior.rows
        doubled = replace(gibbs.posterior, rows=replace(rows, weights=2 * rows.weights))
        tempered = [HalfPowerMove(replace(move, posterior=doubled)) for move in others]
        return sweep._replace(moves=[gibbs, *tempered])


@pytest.mark.slow
def test_a_hot_rungs_moves(seed):
    result = run_geweke(Kernel(HalfPowerSampler(LSBP, 1, 6)), "litters", seed)
    assert result.p_value > SIGNIFICANCE_LEVEL, result


def compute_polya_gamma_mean(key, b, z):
    return b * jnp.where(abs(z) < 1e-6, 0.25, jnp.tanh(z / 2) / (2 * z))


def always_accept(uniform, log_ratio, proposal, current, accept_proposal=jumps.accept_proposal):
    return accept_proposal(uniform, 0.0, proposal, current)


@pytest.mark.parametrize(
    ("module", "attribute", "bug", "options"),
    [
        (blocked_gibbs, "polya_gamma", compute_polya_gamma_mean, {"plain": True}),
        pytest.param(
            hamiltonian,
            "accept_proposal",
            always_accept,
            {"num_rungs": 1},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            jumps, "accept_proposal", always_accept, {"num_rungs": 1}, marks=pytest.mark.slow
        ),
    ],
    ids=["mean for a draw", "untested trajectories", "untested jumps"],
)
def test_a_planted_bug_is_caught(module, attribute, bug, options, seed, monkeypatch):
    monkeypatch.setattr(module, attribute, bug)
    result = run_geweke(om.gibbs_kernel(LSBP, **options), "litters", seed, chains=2000)
    jax.clear_caches()
    assert result.p_value < SIGNIFICANCE_LEVEL, result


@pytest.mark.slow
@pytest.mark.parametrize("planted", [False, True])
def test_a_long_run_resolves_the_trajectories_energy(planted, seed, monkeypatch):
    """Adaptation masks this bug with very small step sizes, so detecting it needs more draws."""

    def drop_kinetic_energy(*args, trajectory=hamiltonian.simulate_trajectory):
        return trajectory(*args)._replace(kinetic_loss=0.0)

    if planted:
        monkeypatch.setattr(hamiltonian, "simulate_trajectory", drop_kinetic_energy)
    kernel = om.gibbs_kernel(LSBP, num_rungs=1)
    result = geweke(kernel, X, 3, chains=4000, sweeps=30, seed=seed, **FORMS["litters"])
    assert (result.p_value < SIGNIFICANCE_LEVEL) == planted, result
