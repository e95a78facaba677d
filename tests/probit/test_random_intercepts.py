"""Random intercepts in the parametric models."""

import arviz as az
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ordmix as om
from ordmix.data.groups import POPULATION
from ordmix.results import ParametricFit

pytestmark = pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")

FIT_OPTIONS = {"seed": 0, "progress": False}
FORMULA = "y ~ x + between + noise + (1 | site)"
MIXED = om.MixedProbit([0], [1, 2, 3])
MODELS = {
    "logit": om.CumulativeLogit(),
    "ordinal": om.OrdinalProbit(select=False, variance="unknown"),
    "multinomial": om.MultinomialProbit(select=False, variance="unknown"),
    "mixed": om.MixedProbit([0], [1, 2], select=False),
}


@pytest.fixture(scope="module")
def table():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(12), 40)
    table = pd.DataFrame(rng.normal(size=(480, 2)), columns=["x", "noise"])
    table = table.assign(site=site, between=rng.normal(size=12)[site])
    table["effect"] = 1.5 * rng.normal(size=12)[site]
    latent = table["x"] + table["effect"] + rng.logistic(size=480)
    return table.assign(y=np.digitize(latent, [-1.5, 0, 1.5]))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "name", ["logit", *(pytest.param(name, marks=pytest.mark.slow) for name in list(MODELS)[1:])]
)
def test_the_population_is_the_average_over_new_groups(name):
    model, group_count = MODELS[name].replace_fields(group_sizes=(3, 2)), 40_000
    rng, sites = np.random.default_rng(0), {}
    for part in model.parts(3):
        sites[part.site("coefficients")] = rng.normal(size=(part.width, 2))
        sites[part.site("gaps")] = np.ones(part.num_gaps)
        sites[part.site("covariance")] = 1.5 * np.eye(part.width) + 0.8
        for term, sd in zip(model.list_terms(part, 4), (1.2, 0.8), strict=True):
            sites[term.sd_site] = np.array(sd)
            sites[term.noise_site] = rng.normal(size=term.get_shape(0, part.width))
    codes = POPULATION - 1.0 - np.arange(group_count)
    new = np.column_stack([np.tile([1, 0.5], (group_count, 1)), codes, codes])
    row, counts = np.array([[1, 0.5, POPULATION, POPULATION]]), np.array([[3, 0, 1]])

    @jax.jit
    def evaluate_predictive(sites):
        new_groups = model.predictive(sites, new, 3, 4)
        average = model.for_rows(row).predictive(sites, row, 3, 4)
        simulated = average.sample(jax.random.key(0), (group_count,))[:, 0]
        probability = jax.numpy.exp(average.log_prob(counts))
        # The individuals of a row share their intercepts, in its density and in its draws.
        return [
            (new_groups.probs, average.probs[0]),
            (jax.numpy.exp(new_groups.log_prob(counts)), probability[0]),
            ((simulated == counts).all(1), probability[0]),
        ]

    for draws, expected in jax.device_get(evaluate_predictive(sites)):
        error = draws.std(0) / np.sqrt(group_count)
        np.testing.assert_array_less(abs(draws.mean(0) - expected), 4 * error)


def test_fit_rejects_plain_method(table):
    with pytest.raises(ValueError, match="method='plain' has no update for random intercepts"):
        om.fit(om.OrdinalProbit(), FORMULA, table, method="plain")


@pytest.mark.slow
def test_each_part_reports_its_own_intercepts(table):
    fit = om.fit(MIXED, FORMULA, table, method="prior", draws=50, **FIT_OPTIONS)
    assert {"nominal_site_sd", "ordinal_site_sd"} <= fit.identified().keys()
    effects, sites = fit.group_effects(), fit.draws.sites
    assert effects.index.names == ["factor", "part", "latent", "group"]
    expected = (sites["ordinal_group0_sd"][..., None] * sites["ordinal_group0_noise"]).mean((0, 1))
    assert_allclose(effects.xs("ordinal", level="part")["mean"], expected)


@pytest.mark.slow
def test_a_subclass_predicts_for_the_population_unless_it_reads_the_codes(table):
    class Unchanged(om.CumulativeLogit):
        pass

    class ReadsCodes(om.CumulativeLogit):
        def response(self, X, num_levels, total_count):
            return super().response(X.at[:, 1].add(X[:, -1]), num_levels, total_count)

    def predict_population(model):
        fit = om.fit(model, FORMULA, table, method="prior", draws=20, **FIT_OPTIONS)
        return fit.for_groups("population").predict_proba(table.head(2))

    assert_allclose(predict_population(Unchanged()), predict_population(om.CumulativeLogit()))
    with pytest.raises(ValueError, match="ReadsCodes reads the group codes"):
        predict_population(ReadsCodes())


@pytest.mark.slow
def test_a_selecting_fit_predicts_saves_and_extends(table, tmp_path):
    fit = om.fit(om.CumulativeLogit(select=True), FORMULA, table, chains=2, **FIT_OPTIONS)
    assert fit.convergence.converged
    assert "the sd of 'site'" in fit.monitored()
    assert "site_sd" in fit.summary().index
    assert "site_sd" in fit.idata.posterior
    assert list(fit.selected().index) == ["x"]
    # With the intercepts fixed, this column would rarely enter or leave the model.
    is_included = (fit.draws.sites["ordinal_columns"] == 2).any(-1)
    assert az.ess(is_included.astype(float)) > 0.05 * is_included.size
    effects = fit.group_effects().loc["site", "mean"]
    assert np.corrcoef(effects, table.groupby("site")["effect"].first())[0, 1] > 0.9
    observed = pd.get_dummies(table["y"]).groupby(table["site"]).mean()
    assert abs(fit.predict_proba().groupby(table["site"]).mean() - observed).max(axis=None) < 0.2

    unseen = table.head(3).assign(site=99)
    with pytest.raises(ValueError, match="no group 99"):
        fit.predict_proba(unseen)
    new_groups, average = (
        fit.for_groups(rule).probabilities(unseen) for rule in ("new", "population")
    )
    difference = (new_groups - average).values.reshape(-1, 3, 4)
    error = difference.std(0) / np.sqrt(len(difference))
    np.testing.assert_array_less(abs(difference.mean(0)), 4 * error)

    fit.save(tmp_path / "fit.nc")
    loaded = om.load(tmp_path / "fit.nc")
    assert_allclose(loaded.predict_proba(table), fit.predict_proba(table))
    assert om.extend(loaded, 50, progress=False).draws.shape[1] == fit.draws.shape[1] + 50


@pytest.mark.slow
def test_nuts_a_subclass_and_count_rows_agree(table):
    class WithoutCodes(om.OrdinalProbit):
        def covariates(self, X):
            assert X.shape[1] == 2
            return X

    table, model = table.assign(x=(table["x"] > 0) * 1.0), om.OrdinalProbit(select=False)
    counts = pd.crosstab([table["site"], table["x"]], table["y"]).add_prefix("n").reset_index()
    formula = "y ~ x + (1 | site)"
    fits = [
        om.fit(model, formula, table, method="nuts", **FIT_OPTIONS),
        om.fit(model, formula, table, **FIT_OPTIONS),
        om.fit(WithoutCodes(select=False), formula, table, **FIT_OPTIONS),
        om.fit(model, "n0 + n1 + n2 + n3 ~ x + (1 | site)", counts, **FIT_OPTIONS),
    ]
    assert all(isinstance(fit, ParametricFit) for fit in fits)
    expected, *others = (
        fit.summary().filter(regex="coefficient|cutpoint|_sd", axis=0) for fit in fits
    )
    assert len(expected) == 5
    for actual in others:
        for name in ("mean", "sd"):
            error = np.hypot(actual[f"mcse_{name}"], expected[f"mcse_{name}"])
            np.testing.assert_array_less(abs(actual[name] - expected[name]), 4 * error)
    assert om.kfold(fits[1], 2, groups="site", progress=False).elpd.elpd < fits[1].loo().elpd
