"""ArviZ's calls work on `Fit.idata`, with default arguments or as the manual shows."""

from dataclasses import replace

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import ordmix as om
from ordmix.inference.chains import Draws
from ordmix.results.arrays import assign_variable_names

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 5)), columns=list("abcde"))
Y = np.digitize(X["a"] + RNG.normal(size=60), [-1, -0.3, 0.3, 1])
OPTIONS = {"chains": 2, "warmup": 50, "draws": 100, "seed": 0, "progress": False}
slow = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings(
    "ignore::ordmix.ConvergenceWarning",
    "ignore:At least one parameter has an ESS",
    "ignore:DataTree.ds is deprecated",
)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def fit_probit(**options):
    return om.fit(om.OrdinalProbit(select=False), X=X, **OPTIONS | {"y": Y} | options)


@slow
def test_the_groups_suit_bare_calls():
    fit = fit_probit()
    diverging = np.zeros(fit.draws.shape)
    diverging[0, 3] = 1
    tree = replace(fit, draws=Draws(fit.draws.sites, {"diverging": diverging})).idata
    assert next(iter(tree.posterior.data_vars)) == "ordinal_coefficient"
    assert sum(draws[0, 0].size for draws in tree.posterior.values()) == 5 + 5 + 4 + 1
    assert tree.monitored["probability"].shape == (2, 100, 16, 5)
    assert list(tree.prior.data_vars) == list(tree.posterior.data_vars)
    slopes = tree.prior["ordinal_coefficient"]
    assert (slopes.std("draw") > 3 * tree.posterior["ordinal_coefficient"].std("draw")[0]).all()
    az.plot_trace(tree, var_names="total_log_likelihood")


@slow
@pytest.mark.parametrize(
    "model",
    [om.ContinuationRatio(), om.OrdinalProbit()],
    ids=lambda model: type(model).__name__,
)
def test_bare_plots(model):
    tree = om.fit(model, X=X, y=Y, **OPTIONS).idata
    for plot in (az.plot_trace, az.plot_rank, az.plot_prior_posterior):
        plot(tree)


@slow
def test_the_prior_has_the_columns_that_selection_reports():
    wide = np.c_[RNG.normal(size=(60, 40)), X["a"]]
    tree = om.fit(om.OrdinalProbit(), X=wide, y=Y, **OPTIONS).idata
    assert tree.prior["ordinal_column"].values.tolist() == (
        tree.posterior["ordinal_column"].values.tolist()
    )


@slow
def test_loo_pit_of_the_exact_responses():
    tree = fit_probit(upper=np.where((np.arange(60) < 20) & (Y < 4), 4, np.nan)).idata
    values = az.loo_pit(tree.sel(obs=tree.observed_data["obs"]))["y"]
    assert values.shape == tree.observed_data["y"].shape < (60,)
    assert ((values >= 0) & (values <= 1)).all()


@slow
def test_predictive_checks_of_count_rows():
    tree = fit_probit(y=RNG.multinomial(10, [0.3, 0.3, 0.4], 60)).idata
    az.plot_ppc_rootogram(tree.sel(level=0))


def test_scoped_sites_get_distinct_variable_names():
    names = assign_variable_names(["a/b", "a_b", "draw"])
    assert names == {"a_b": "a_b", "a/b": "a_b_", "draw": "draw_"}


class ScopedProbit(om.OrdinalProbit):
    def offset(self, part, X):
        with numpyro.handlers.scope(prefix="extra"):
            return numpyro.sample("bend", dist.Normal()) * X[:, 1] ** 2


@slow
def test_a_subclass_with_scoped_sites_has_a_tree_and_saves(tmp_path):
    fit = om.fit(ScopedProbit(select=False), X=X, y=Y, **OPTIONS)
    for group in ("posterior", "prior", "log_prior"):
        assert "extra_bend" in fit.idata[group]
    fit.save(tmp_path / "fit.nc")
    loaded = om.load(tmp_path / "fit.nc", classes=[ScopedProbit])
    pd.testing.assert_frame_equal(loaded.predict_proba(), fit.predict_proba())


@slow
def test_arviz_refuses_loo_of_a_tempered_likelihood():
    class TemperedProbit(om.OrdinalProbit):
        def observe(self, response, counts):
            with numpyro.handlers.scale(scale=0.5):
                super().observe(response, counts)

    fit = om.fit(TemperedProbit(select=False), X=X, y=Y, **OPTIONS)
    np.testing.assert_array_equal(fit.idata.untempered_log_likelihood["y"], fit.log_likelihood())
    with pytest.raises(TypeError, match="log likelihood not found"):
        az.loo(fit.idata)
