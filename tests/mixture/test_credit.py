import jax
import numpy as np
import pytest

import ordmix as om
from benchmarks import credit, efficiency, problems
from ordmix.inference.mixture import jumps

pytestmark = pytest.mark.slow


def fit_and_compare(data_directory, **options):
    """Return a fit, its worst error in reference sds and its worst log ratio of sds."""
    problem = problems.load_credit(data_directory, credit.MODEL)
    fit = om.fit(*problem, progress=False, **options)
    draws = fit.probabilities(efficiency.select_monitored_rows(problem))
    mean, sd = map(credit.read_reference, ("mean", "sd"))
    errors = abs(draws.mean(("chain", "draw")).values - mean) / sd
    # A probability near zero has an sd that a few draws dominate.
    ratios = (draws.std(("chain", "draw")).values / sd)[mean > 0.02]
    print(
        f"{fit}\nworst error {errors.max():.3f} sd; sd ratios {ratios.min():.2f}-{ratios.max():.2f}"
    )
    return fit, errors.max(), abs(np.log(ratios)).max()


@pytest.mark.parametrize("offset", range(5))
def test_a_default_run_matches_the_reference_posterior(data_directory, seed, offset):
    _, error, log_sd_ratio = fit_and_compare(data_directory, seed=seed + offset)
    assert error < 0.2
    assert log_sd_ratio < 0.2


def test_many_short_chains_match_the_reference_posterior(data_directory, seed):
    fit, error, log_sd_ratio = fit_and_compare(data_directory, chains=128, seed=seed + 1)
    assert fit.convergence.converged
    assert error < 0.2
    assert log_sd_ratio < 0.2


def test_short_chains_with_wrong_mode_weights_are_not_converged(data_directory, seed, monkeypatch):
    def skip_rearrangement(key, model, point, rows, inverse_temperature):
        return point.state, point.log_likelihood

    monkeypatch.setattr(jumps, "rearrange_components", skip_rearrangement)
    options = {"chains": 256, "draws": 8, "kernel_options": {"num_rungs": 1, "num_steps": 24}}
    with pytest.warns(om.ConvergenceWarning, match="wrong weights"):
        fit, error, _ = fit_and_compare(data_directory, seed=seed, **options)
    jax.clear_caches()
    assert error > 0.25
    assert fit.convergence.ess > 400
