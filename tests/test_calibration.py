"""Simulation-based calibration of each built-in model, with its default prior and sampler."""

import jax
import pytest

import ordmix as om
from ordmix.inference import metropolis, tempering
from ordmix.inference.mixture import hamiltonian
from ordmix.inference.parametric import space
from ordmix.testing import calibration
from tests.mixture.cases import build_design, get_model_id

SIGNIFICANCE_LEVEL, X, slow = 1e-3, build_design(24, 2), pytest.mark.slow
MIXED = om.MixedProbit(["a", "b"], [1, 2, 3])
SLOW = [om.LSBPMixture(), om.DDPMixture(), om.CommonAtomsMixture(), om.ContinuationRatio()]
SLOW += [om.MultinomialProbit(), MIXED]


@pytest.mark.parametrize(
    "model",
    [om.OrdinalProbit(), *(pytest.param(each, marks=slow) for each in SLOW)],
    ids=get_model_id,
)
def test_a_stock_model(model, seed):
    result = calibration(model, X, 5 if model is MIXED else 3, simulations=200, seed=seed)
    assert result.p_value > SIGNIFICANCE_LEVEL, result


def move_with_cubed_likelihood(
    key, model, point, rows, inverse_temperature, *rest, move=hamiltonian.move_window
):
    return move(key, model, point, rows, 3 * inverse_temperature, *rest)


def compute_biased_odds(self, size, odds=space.Space.compute_log_prior_odds):
    return odds(self, size) + 1.5


def always_swap(
    key, log_likelihoods, inverse_temperatures, sweep_index, exchange=tempering.draw_swaps
):
    return exchange(key, 0 * log_likelihoods, inverse_temperatures, sweep_index)


def always_accept(uniform, log_ratio, proposal, current):
    return metropolis.accept_proposal(uniform, 0.0, proposal, current)


BUGS = {
    "prior odds": (om.OrdinalProbit(), space.Space, "compute_log_prior_odds", compute_biased_odds),
    "likelihood cubed": (
        om.ContinuationRatio(),
        hamiltonian,
        "move_window",
        move_with_cubed_likelihood,
    ),
    "unconditional swaps": (om.LSBPMixture(3), tempering, "draw_swaps", always_swap),
    "untested trajectories": (
        om.ContinuationRatio(),
        hamiltonian,
        "accept_proposal",
        always_accept,
    ),
}


@slow
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, seed, monkeypatch):
    model, *patch = BUGS[bug]
    monkeypatch.setattr(*patch)
    result = calibration(model, X, 3, simulations=200, seed=seed)
    jax.clear_caches()
    assert result.p_value < SIGNIFICANCE_LEVEL, result
