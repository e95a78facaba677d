"""Custom programs against oracles. The tests also reject the built-in model's posterior."""

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS, Gibbs
from scipy import special, stats

import ordmix as om
from benchmarks.extensions import CHANGES, POWER, Everything
from ordmix.inference import metropolis_move
from ordmix.inference.mixture.surrogate import Surrogate
from tests.mixture.cases import build_design
from tests.mixture.oracle import COUNTS, ERROR_SD, X, compute_p_value

SIGNIFICANCE_LEVEL, BUILTIN, slow = 1e-3, om.LSBPMixture(3), pytest.mark.slow
RUN = {"standardize": False, "progress": False}


def sample_probabilities(model, seed, draws=2500, thinning=1, **options):
    fit = om.fit(
        model, X=X[:, 1], y=COUNTS, draws=draws, thinning=thinning, seed=seed, **RUN, **options
    )
    return fit.probabilities().values


@pytest.mark.slow
def test_five_changes_at_once(seed):
    probabilities = sample_probabilities(Everything(3), seed)
    assert compute_p_value(BUILTIN, probabilities, tuple(CHANGES)) > SIGNIFICANCE_LEVEL
    assert compute_p_value(BUILTIN, probabilities) < 1e-9


@slow
@pytest.mark.parametrize("change", CHANGES)
def test_each_change(change, seed):
    probabilities = sample_probabilities(CHANGES[change](3), seed, draws=10_000, thinning=2)
    assert compute_p_value(BUILTIN, probabilities, (change,)) > SIGNIFICANCE_LEVEL
    assert compute_p_value(BUILTIN, probabilities) < SIGNIFICANCE_LEVEL


@slow
def test_nuts_on_the_hyperparameters_is_exact_and_does_not_diverge(seed, monkeypatch):
    monkeypatch.setattr(metropolis_move, "_FALLBACK_THRESHOLD", np.inf)
    fit = om.fit(
        CHANGES["student"](3), X=X[:, 1], y=COUNTS, draws=5000, thinning=1, seed=seed, **RUN
    )
    assert fit.draws.stats["n_steps"].min() >= 1
    assert fit.draws.stats["diverging"].mean() < 1e-3
    assert compute_p_value(BUILTIN, fit.probabilities().values, ("student",)) > SIGNIFICANCE_LEVEL


@slow
@pytest.mark.parametrize("method", ["gibbs", "nuts"])
def test_a_handler_around_the_model(method, seed):
    class OnlyTheResponse(numpyro.primitives.Messenger):
        def process_message(self, site):
            if site["name"] == "y":
                site["scale"] = POWER

    probabilities = sample_probabilities(OnlyTheResponse(BUILTIN), seed, method=method)
    assert compute_p_value(BUILTIN, probabilities, ("tempered",)) > SIGNIFICANCE_LEVEL


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("driver", ["block", "kernel"])
def test_a_covariate_measured_with_error(driver, seed):
    def program(measured, counts):
        true = numpyro.sample("true", dist.Normal().expand([4]).to_event(1))
        numpyro.sample("measured", dist.Normal(true, ERROR_SD).to_event(1), obs=measured)
        with numpyro.handlers.scope(prefix="grade"):
            BUILTIN(jnp.stack([jnp.ones(4), true], 1), counts)

    kernel = om.gibbs_kernel(program)
    if driver == "block":
        kernel = Gibbs([om.gibbs_block(program, "grade"), (NUTS(program), None)])
    mcmc = MCMC(kernel, num_warmup=500, num_samples=10_000, progress_bar=False)
    mcmc.run(jax.random.key(seed), X[:, 1], COUNTS)
    sites = {name.removeprefix("grade/"): draws for name, draws in mcmc.get_samples().items()}
    probabilities = np.asarray(jax.vmap(lambda z: BUILTIN.predictive(z, X, 3).probs)(sites))[None]
    assert compute_p_value(BUILTIN, probabilities, ("measurement error",)) > SIGNIFICANCE_LEVEL
    assert compute_p_value(BUILTIN, probabilities) < SIGNIFICANCE_LEVEL


PRIOR = om.ProbitPrior(slab_variance=1.5, intercept_variance=0.7, gap_mean=0.8, inclusion=0.3)


class ChangedProbit(om.OrdinalProbit):
    def slab(self, part):
        return dist.Laplace()

    def inclusion_prior(self, part, num_groups):
        return dist.Bernoulli(jnp.array([0.6, 0.2, 0.4]))

    def offset(self, part, X):
        return numpyro.sample("bend", dist.Normal()) * X[:, 1] ** 2


class TemperedProbit(ChangedProbit):
    def observe(self, response, counts):
        with numpyro.handlers.scale(scale=POWER):
            super().observe(response, counts)


@pytest.mark.slow
def test_selection_in_a_changed_probit(seed):
    rows, rng, size = build_design(12, 3), np.random.default_rng(0), 1_000_000
    y = np.digitize(rows[:, 2], [-0.4, 0.4])
    included = rng.random((size, 4)) < [1, 0.6, 0.2, 0.4]
    slopes = (
        included
        * np.c_[rng.normal(size=size), rng.laplace(size=(size, 3))]
        * np.sqrt([0.7, 1.5, 1.5, 1.5])
    )
    quadratic_slope, gap = rng.normal(size=(size, 1)), rng.exponential(0.8, (size, 1))
    mean, edges = (
        slopes @ rows.T + quadratic_slope * rows[:, 1] ** 2,
        np.c_[-1e9 + gap, 0 * gap, gap, 1e9 + gap],
    )
    masses = special.ndtr(edges[:, y + 1] - mean) - special.ndtr(edges[:, y] - mean)
    importance_weights = masses.prod(1)[:, None] ** POWER
    importance_weights /= importance_weights.sum()

    model = TemperedProbit(prior=PRIOR)
    fit = om.fit(model, X=rows[:, 1:], y=y, draws=4000, seed=seed, **RUN)
    sites = fit.draws.sites
    samples = (
        sites["ordinal_coefficients"][:, :, 0],
        sites["bend"][..., None],
        sites["ordinal_gaps"],
    )
    z = []
    for feature in (np.positive, np.square, lambda values: 1.0 * (values > 0)):
        exact, draws = (
            feature(np.c_[slopes, quadratic_slope, gap]),
            feature(np.concatenate(samples, -1)),
        )
        expected = (importance_weights * exact).sum(0)
        errors = np.sqrt((importance_weights**2 * (exact - expected) ** 2).sum(0)) + 1e-9
        errors = np.hypot(errors, np.nan_to_num(az.mcse(draws, chain_axis=0, draw_axis=1)))
        z += list((draws.mean((0, 1)) - expected) / errors)
    assert 2 * stats.norm.sf(np.abs(z).max()) * len(z) > SIGNIFICANCE_LEVEL
    assert fit.inclusion()["ordinal"].tolist() == pytest.approx(
        (importance_weights * included).sum(0)[1:], abs=4 * fit.inclusion()["ordinal_mcse"].max()
    )


class MixedChange(om.MixedProbit):
    def slab(self, part):
        return dist.StudentT(3)


class CustomAtoms(om.DDPMixture):
    def sample_atoms(self, num_levels, width):
        bound = numpyro.sample("bound", dist.Uniform(1, 3))
        spread = numpyro.sample("spread", dist.Uniform(0.3, bound))
        distribution = dist.Laplace(0, spread).expand([self.truncation, num_levels - 1, width])
        return numpyro.sample("atoms", distribution.to_event(3))


class Generative(*(CHANGES[name] for name in ("student", "predictor", "probit sticks"))):
    pass


BETA = om.ProbitPrior(slab_variance=1.5, intercept_variance=0.7, inclusion_beta=(2, 3))
GENERATIVE = {
    "mixture": (Generative(3), build_design(6), 3),
    "own atoms": (CustomAtoms(3, likelihood="lnb", shared=[2]), build_design(6, 2), 3),
    "probit": (
        MixedChange(["a", "b"], [1, 2, 3], variance="unknown", prior=BETA),
        build_design(10, 4),
        5,
    ),
}


@slow
@pytest.mark.parametrize("case", GENERATIVE)
def test_gewekes_test_of_a_subclass(case, seed):
    result = om.testing.geweke(*GENERATIVE[case], total_count=2, chains=1500, sweeps=10, seed=seed)
    assert result.p_value > SIGNIFICANCE_LEVEL, result


@slow
@pytest.mark.parametrize("move", ["rescale", "rearrange", "conjugate"])
def test_a_dropped_hastings_ratio_is_caught(move, seed, monkeypatch):
    name = "propose_permutation" if move == "rearrange" else f"propose_{move}"
    original = getattr(Surrogate, name)
    monkeypatch.setattr(Surrogate, name, lambda *args: (original(*args)[0], 0.0))
    result = om.testing.geweke(Generative(3), build_design(6), 3, chains=1000, sweeps=10, seed=seed)
    assert result.p_value < SIGNIFICANCE_LEVEL, result
