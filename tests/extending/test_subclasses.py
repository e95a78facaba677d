"""Subclasses: supported `Fit` methods, the assignment of sites to moves, and validation."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from scipy import special

import ordmix as om
from benchmarks.extensions import Predictor, Tail, Tempered
from ordmix.inference.chains import Chains
from ordmix.inference.program import Program
from ordmix.inference.program_sampler import ProgramSampler
from ordmix.models.observations import as_observations
from tests.mixture.cases import build_design, build_mixtures

pytestmark = pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")
X = build_design(40, 2)
CODES = np.digitize(X[:, 1] + np.random.default_rng(2).normal(size=40), [-0.5, 0.5])
DATA = pd.DataFrame({"x": X[:, 1], "z": X[:, 2], "y": CODES})
OPTIONS = {"seed": 0, "progress": False, "chains": 2}


def get_update_sites(model):
    return {update.name: set(update.sites) for update in om.gibbs_kernel(model).updates(X, CODES)}


class CustomPrior(om.MixturePrior):
    def relative_sd(self, num_features):
        return np.ones(num_features)


def test_only_builtin_models_use_uncorrected_samplers():
    for model in (*build_mixtures(3), om.OrdinalProbit()):
        assert not isinstance(om.gibbs_kernel(model).sampler, ProgramSampler)
        assert len(get_update_sites(model)) > 1
    for model in (
        Tail(),
        om.LSBPMixture(prior=CustomPrior()),
        handlers.scale(om.DDPMixture(), 0.5),
    ):
        assert isinstance(om.gibbs_kernel(model).sampler, ProgramSampler)
        with pytest.raises(ValueError, match="may have another posterior"):
            om.gibbs_kernel(model, plain=True)


def test_subclass_with_ordmix_module_name_is_not_builtin():
    members = {"__module__": "ordmix.models.mixture", "atom_prior": lambda *_: None}
    model = type("Narrow", (om.ContinuationRatio,), members)()
    assert model.overrides("atom_prior")
    assert isinstance(om.gibbs_kernel(model).sampler, ProgramSampler)


def test_prior_subclass_does_not_share_compiled_code():
    model = om.ContinuationRatio(prior=CustomPrior())
    assert om.gibbs_kernel(model) != om.gibbs_kernel(model)


def test_nested_handlers_are_all_applied():
    fixed = om.gibbs_kernel(handlers.condition(om.LSBPMixture(3), {"atom_scale": 1.0})).model
    trace = Program.from_function(
        om.gibbs_kernel(handlers.scale(fixed, 0.5)).model, X, CODES
    ).prototype
    assert (trace["y"]["scale"], trace["atom_scale"]["is_observed"]) == (0.5, True)


class LogDose(om.ContinuationRatio):
    def covariates(self, X):
        return X.at[:, 1].set(jnp.log(X[:, 1]))

    def offset(self, X):
        assert X.shape[1] == 2, "X must not include the group codes"
        with handlers.scope(prefix="own"):
            return numpyro.sample("shift", dist.Normal(0, 0.1))

    def observe(self, response, counts):
        with handlers.mask(mask=jnp.array(True)):
            super().observe(response, counts)


def test_transformed_columns_are_sampled_and_not_rescaled():
    data = DATA.assign(dose=np.exp(DATA["x"]), litter=np.arange(40) % 4)
    fit = om.fit(
        LogDose(), "y ~ dose + (1 | litter)", data, standardize=False, draws=200, **OPTIONS
    )
    assert fit.updates().loc["trajectory", "acceptance"] > 0.5
    assert "atoms" in fit.identified()
    assert "raw site values" in repr(fit)


def test_each_site_is_assigned_to_most_efficient_update():
    assert get_update_sites(Predictor(3))["trajectory"] == {
        "sticks",
        "atoms",
        "bend",
        "atom_trend",
        "atom_mean",
    }
    fixed = get_update_sites(handlers.condition(om.LSBPMixture(3), {"atom_scale": 1.0}))
    assert "atom hyperparameters" not in fixed
    assert fixed["NUTS"] == {"stick_scale", "atom_mean", "atom_covariance", "atom_trend"}
    assert list(get_update_sites(om.LSBPMixture(3).noncentered())) == ["NUTS", "tempering"]


class Unchanged(om.ContinuationRatio):
    def __init__(self, shift, power=1.0):
        super().__init__(om.MixturePrior.paper(5))
        self.shift, self.power = np.array(shift), power

    def offset(self, X):
        return self.shift

    def observe(self, response, counts):
        with handlers.scale(scale=self.power):
            super().observe(response, counts)


def test_fit_snapshots_subclass_attributes_and_supports_all_methods(tmp_path):
    model = Unchanged(0.0)
    model.shift, model.power = np.array(3.0), 0.5
    table = pd.DataFrame({"y": [0, 1], "copies": [30, 10]})
    fit = om.fit(model, "y ~ 1", table, weights="copies", draws=20_000, **OPTIONS)
    model.shift = np.array(-50.0)

    # The intercept's prior is a Student t, so quadrature gives the posterior and exact LOO.
    grid = np.linspace(-10, 6, 4001)
    level = special.expit(np.c_[grid + 3, -grid - 3])
    density = (1 + grid**2 / (25 * 4 / 3)) ** -2 * (level ** [15, 5]).prod(1)
    assert fit.predict_proba().iloc[0].tolist() == pytest.approx(
        density @ level / density.sum(), abs=0.01
    )
    held_out = np.log(density @ level**0.5 / (density @ level**-0.5))
    # The penalty is about 1.5 and is estimated from a variance, with a Monte Carlo error near 0.02.
    assert fit.loo().elpd == pytest.approx(held_out @ [30, 10], abs=0.1)
    assert fit.updates().loc["atom hyperparameters", "acceptance"] == pytest.approx(1)
    assert "coefficient" in fit.identified()
    assert "atom hyperparameters 100%" in repr(fit)

    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="needs the class Unchanged"):
        om.load(tmp_path / "fit.nc")
    loaded = om.load(tmp_path / "fit.nc", classes=[Unchanged])
    pd.testing.assert_frame_equal(loaded.predict_proba(), fit.predict_proba())


@dataclass(frozen=True)
class Mislabelled(om.OrdinalProbit):
    confusion: np.ndarray

    def response(self, X, num_levels, total_count):
        error = numpyro.sample("error", dist.Beta(1, 9))
        numpyro.factor("doubt", -error)
        clean = super().response(X, num_levels, total_count).probs
        noisy = (1 - error) * clean + error * clean @ self.confusion
        return om.distributions.LevelLogits(jnp.log(noisy), total_count)


@pytest.mark.slow
def test_another_likelihood_keeps_every_method():
    fit = om.fit(Mislabelled(np.full((3, 3), 1 / 3)), "y ~ x + z", DATA, draws=300, **OPTIONS)
    assert fit.inclusion()["ordinal"].idxmax() == "x"
    assert 0 < fit.summary().loc["error", "mean"] < 0.3
    assert fit.updates().loc["NUTS", "sites"] == "error"
    assert len(fit.plot_curves().axes) == 2
    assert "prior_predictive" not in fit.idata
    with pytest.raises(ValueError, match="only built-in models"):
        fit.predict(rule="best_model")


class Centred(om.ContinuationRatio):
    def covariates(self, X):
        return X.at[:, 1:].add(-X[:, 1:].mean(0))


class PerRow(om.ContinuationRatio):
    def offset(self, X):
        return np.arange(40.0)


class Narrow(om.ContinuationRatio):
    def __call__(self, X, counts):
        super().__call__(X, counts)


class Backward(om.ContinuationRatio):
    def observe(self, response, counts):
        super().observe(response, None if counts is None else counts[:, ::-1])


class Coin(om.ContinuationRatio):
    def offset(self, X):
        return numpyro.sample("coin", dist.Bernoulli(0.5))


class Dense(om.OrdinalProbit):
    def coefficient_prior(self, part, active, root):
        return dist.Normal().expand([1, len(active)]).to_event(2)


class AlwaysActive(om.OrdinalProbit):
    def coefficient_prior(self, part, active, root):
        return super().coefficient_prior(part, active.at[1].set(True), root)


class Impossible(om.ContinuationRatio):
    def offset(self, X):
        numpyro.factor("never", -jnp.inf)
        return 0.0


@pytest.mark.parametrize(
    ("model", "method", "reason"),
    [
        (Centred(), "gibbs", "a row depends on the others"),
        (PerRow(), "gibbs", "Put a row's own values in a column"),
        (Narrow(), "gibbs", r"must pass on \*args"),
        (Backward(), "gibbs", "fits other counts than it predicts"),
        (handlers.substitute(om.DDPMixture(2), {"atom_scale": 0.5}), "gibbs", "handlers.condition"),
        (
            handlers.condition(om.OrdinalProbit(), {"ordinal_included": np.ones(2)}),
            "gibbs",
            "select",
        ),
        (Coin(), "gibbs", r"discrete sites \['coin'\]"),
        (Dense(), "gibbs", "not a SpikeSlab"),
        (AlwaysActive(), "gibbs", "active columns"),
        (Impossible(), "gibbs", "zero or undefined"),
        (Tail(2), "prior", "has a factor"),
        *((om.OrdinalProbit(), method, "select=False") for method in ("nuts", "svi", "map")),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_fit_rejects_unsupported_model_before_sampling(model, method, reason, monkeypatch):
    monkeypatch.delattr(Chains, "run")
    with pytest.raises(ValueError, match=reason):
        om.fit(model, "y ~ x + z", DATA, method=method, **OPTIONS)


@pytest.mark.parametrize("model", [Tail(2), Tempered(2)], ids=["factor", "scale"])
@pytest.mark.parametrize("test", [om.testing.geweke, om.testing.calibration])
def test_simulation_tests_reject_non_generative_program(test, model):
    with pytest.raises(ValueError, match="runs the program forwards"):
        test(model, X, 3)


def test_gibbs_block_requires_model_in_scope():
    def program():
        om.ContinuationRatio()(X, CODES)

    trace = handlers.trace(handlers.seed(program, jax.random.key(0))).get_trace()
    assert "atoms" in om.gibbs_block(program)[1](trace)
    with pytest.raises(ValueError, match="no ordmix model in the scope 'grade'"):
        om.gibbs_block(program, "grade")[1](trace)


@pytest.mark.parametrize(
    ("size", "row_count", "rung_count"), [(4, 50, 2), (1, 50, 1), (4, 30_000, 1)]
)
def test_subclass_uses_builtin_rung_count(size, row_count, rung_count):
    data = as_observations(build_design(row_count), np.arange(row_count) % 3)
    for model in (om.LSBPMixture(size), Tail(size)):
        assert om.gibbs_kernel(model).sampler.count_rungs(data) == rung_count


def test_subclass_memory_limit_counts_all_logits():
    data = as_observations(build_design(200_000), np.arange(200_000) % 11)
    om.gibbs_kernel(om.LSBPMixture(80)).sampler.check_memory_limit(data)
    with pytest.raises(MemoryError, match="200,000 rows"):
        om.gibbs_kernel(Tail(80)).sampler.check_memory_limit(data)
