"""Blockwise and unblocked passes over the rows give equal results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ordmix as om
from ordmix.inference.mixture import hamiltonian, jumps, marginal, mass, rows
from ordmix.inference.mixture.parameters import Parameters
from ordmix.models.observations import as_observations
from tests.mixture.cases import build_design

RNG = np.random.default_rng(0)
X = np.c_[build_design(70, 2), np.arange(70) % 3]
CASES = {
    "single": (om.LSBPMixture(3), X[:, :3], RNG.integers(3, size=70)),
    "effects": (
        om.DDPMixture(3, likelihood="lnb", shared=[2], group_sizes=[3]),
        X,
        RNG.integers(4, size=(70, 3)),
    ),
}


def use_small_blocks(monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_ROWS", 16)
    monkeypatch.setattr(rows, "_MAX_UNBLOCKED_ROWS", 16)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("case", CASES)
def test_blocking_preserves_likelihood_gradient_information_and_jumps(case, monkeypatch):
    model, *arguments = CASES[case]

    def compute_results(data):
        arranged, key = rows.Rows.from_observations(model, data), jax.random.key(0)
        state = Parameters.create_initial(key, model, arranged)
        state = state._replace(effects=tuple(jnp.cos(jnp.cumsum(u + 1, 0)) for u in state.effects))
        point = hamiltonian.Point.from_parameters(state, arranged)
        complement = marginal.build_empty_complement(point.mixture)
        return (
            point[1:],
            hamiltonian.compute_gradient(
                state.coefficients, marginal.build_last_mask(3), complement, arranged
            ),
            mass.compute_fisher_information(state, arranged),
            jumps.rearrange_components(key, model, point, arranged, 0.1),
        )

    unblocked = jax.jit(lambda data: compute_results(data))(as_observations(*arguments))
    use_small_blocks(monkeypatch)
    blocked = jax.jit(lambda data: compute_results(data))(as_observations(*arguments))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-10), blocked, unblocked)


@pytest.mark.slow
def test_each_block_gets_fresh_latent_variables(seed, monkeypatch):
    # Equal blocks would repeat one another's labels if they shared a key.
    use_small_blocks(monkeypatch)
    kernel = om.gibbs_kernel(om.LSBPMixture(2, om.MixturePrior.paper(1.5)), plain=True)
    X = np.tile(build_design(16), (4, 1))
    result = om.testing.geweke(kernel, X, 2, chains=1500, sweeps=20, seed=seed)
    assert result.p_value > 1e-3, result
