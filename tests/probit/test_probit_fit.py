"""A probit's public interface: results, degenerate data and errors."""

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC, NUTS

import ordmix as om
from ordmix.results.selection import InclusionDraws, compute_false_discovery_rates

pytestmark = pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")

CLASSES = {"nominal": ["healthy", "other"], "ordinal": ["I", "II", "III"]}
FORMULA = "stage ~ marker + dose + site + bs(age, df=4) + noise + sex"
FIT_OPTIONS = {"seed": 0, "progress": False}


@pytest.fixture(scope="module")
def patients():
    rng, row_count = np.random.default_rng(0), 300
    frame = pd.DataFrame(
        rng.normal(size=(row_count, 4)), columns=["marker", "dose", "age", "noise"]
    )
    frame = frame.assign(
        site=rng.choice(list("abc"), row_count), sex=rng.choice(list("fm"), row_count)
    )
    utilities = (
        np.outer(frame["marker"], [-1, 1]) + np.array([0, 0.7]) + rng.normal(size=(row_count, 2))
    )
    choice = np.pad(utilities, ((0, 0), (1, 0))).argmax(1)
    grade = np.digitize(
        frame["dose"] + 1.5 * (frame["site"] == "c") + rng.normal(size=row_count), [0, 1]
    )
    frame["stage"] = np.concatenate([*CLASSES.values()])[choice + (choice == 2) * grade]
    return frame.assign(dose=500 + 100 * frame["dose"])


@pytest.fixture(scope="module")
def fit(patients):
    model = om.MixedProbit(**CLASSES, forced=["sex"])
    return om.fit(model, FORMULA, patients, **FIT_OPTIONS)


def test_parts_select_terms_independently(fit):
    table = fit.inclusion()
    assert list(table.index) == ["marker", "dose", "site", "bs(age, df=4)", "noise", "sex"]
    assert list(table.index[table["nominal"] > 0.95]) == ["marker", "sex"]
    assert list(table.index[table["ordinal"] > 0.95]) == ["dose", "site", "sex"]
    assert (table.loc["sex", ["nominal", "ordinal"]] == 1).all()
    assert (table["either"] >= table[["nominal", "ordinal"]].max(axis=1)).all()
    assert set(fit.selected(fdr=0.01).index) == {"marker", "dose", "site"}
    assert fit.best_models().loc[("nominal", 1), "covariates"] == ("marker", "sex")
    assert fit.convergence.converged
    assert "'dose', 'site'" in repr(fit)


def test_coefficients_are_in_data_units(fit):
    table = fit.coefficients().sort_index()
    truth = {
        ("ordinal", "slope", "dose"): 0.01,
        ("ordinal", "slope", "site[T.c]"): 1.5,
        ("ordinal", "cutpoint", "I|II"): 5.0,
        ("nominal", "other", "marker"): -1.0,
        ("nominal", "(ordinal)", "Intercept"): 0.7,
    }
    for row, value in truth.items():
        assert abs(table.loc[row, "mean"] - value) < 3 * table.loc[row, "sd"]
    spline = table.loc["ordinal", "slope"].filter(like="bs(", axis=0)
    assert spline["inclusion"].nunique() == 1


def test_predictions_match_frequencies_and_rules(fit, patients):
    probs = fit.predict_proba(patients)
    assert list(probs.columns) == ["healthy", "other", "I", "II", "III"]
    np.testing.assert_allclose(probs.sum(axis=1), 1)
    np.testing.assert_allclose(probs.mean(), fit.data.counts.mean(0), atol=0.02)
    with pytest.warns(om.DataWarning, match="fitted range"):
        extremes = fit.predict_proba(patients.head(2).assign(marker=[-12, 12]))
    assert (extremes > 0).all(axis=None)
    two_step = fit.predict(patients, rule="best_model")
    assert (two_step == fit.predict(patients)).mean() > 0.7
    with pytest.raises(ValueError, match="'mode', 'best_model', not 'median'"):
        fit.predict(patients, rule="median")


def test_log_likelihood_agrees_with_the_probabilities(fit):
    observed = (fit.probabilities().values * fit.data.counts).sum(-1)
    np.testing.assert_allclose(fit.log_likelihood(), np.log(observed), atol=1e-5)


def test_fit_supports_arviz_and_selection_plot(fit):
    assert 3 < az.loo(fit.idata).p < 25
    assert fit.summary()["r_hat"].max() < 1.1
    figure = fit.plot_selection()
    assert [ax.get_xscale() for ax in figure.axes] == ["linear", "linear", "log", "log"]
    plt.close(figure)


@pytest.mark.slow
def test_twins_share_inclusion_in_every_chain(seed):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2000))
    X[:, 1500] = X[:, 10]
    y = np.digitize(1.5 * X[:, 10] + rng.normal(size=60), [-0.8, 0.8])
    fit = om.fit(om.OrdinalProbit(forced="x77"), X=X, y=y, draws=1000, seed=seed, progress=False)
    columns = fit.draws.sites["ordinal_columns"]
    first, second, forced = ((columns == 1 + index).any(-1) for index in (10, 1500, 77))
    assert forced.all()
    assert (first | second).mean() > 0.95
    for difference in first.astype(float) - second:
        assert abs(difference.mean()) < min(4 * az.mcse(difference[None]), 0.15)


@pytest.mark.slow
def test_constant_columns_empty_levels_and_separation():
    X = np.random.default_rng(0).normal(size=(40, 200))
    X[:, 3] = 0
    y = np.where(X[:, 9] > 0, 4, 2)
    with pytest.warns(om.DataWarning) as records:
        fit = om.fit(om.OrdinalProbit(), X=X, y=y, levels=[1, 2, 3, 4, 5], draws=250, **FIT_OPTIONS)
    assert any("'x3'" in str(warning.message) for warning in records)
    assert list(fit.selected().index) == ["x9"]
    assert np.isfinite(fit.coefficients()).all(axis=None)
    assert fit.predict_proba().mean()[[1, 3, 5]].between(1e-4, 0.05).all()


@pytest.mark.slow
def test_the_capacity_grows_or_is_reported():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 40))
    y = np.digitize(0.6 * X[:, :20].sum(1) + rng.normal(size=400), [-2, 0, 2])
    run = {"X": X, "y": y, "chains": 2, "draws": 200, **FIT_OPTIONS}
    with pytest.warns(om.ConvergenceWarning, match="The limit of 8 columns"):
        om.fit(om.OrdinalProbit(), kernel_options={"capacity": 8}, **run)
    fit = om.fit(om.OrdinalProbit(), **run)
    assert fit.share_full == 0
    assert (fit.inclusion()["ordinal"][:20] > 0.95).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["gibbs", "plain"])
def test_individuals_weights_and_count_rows_agree(method):
    counts = pd.DataFrame({"x": [0, 1, 2], "a": [20, 9, 4], "b": [8, 15, 9], "c": [2, 6, 17]})
    cells = counts.melt("x", var_name="y", value_name="n")
    model, run = om.MultinomialProbit(select=False), {"method": method, **FIT_OPTIONS}
    fits = [
        om.fit(model, "y ~ x", cells.loc[cells.index.repeat(cells["n"])], **run),
        om.fit(model, "y ~ x", cells, weights="n", **run),
        om.fit(model, "a + b + c ~ x", counts, **run),
    ]
    first, *others = (fit.coefficients() for fit in fits)
    error = 4 * np.sqrt(2 / min(fit.convergence.ess for fit in fits)) * first["sd"]
    for other in others:
        np.testing.assert_array_less(abs(other["mean"] - first["mean"]), error)
        np.testing.assert_array_less(abs(other["sd"] - first["sd"]), error)
    assert az.loo(fits[0].idata).elpd == pytest.approx(az.loo(fits[1].idata).elpd, abs=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("variance", ["known", "unknown"])
def test_numpyro_drives_the_kernel_and_nuts_agrees(patients, variance):
    """Both run in float32, NumPyro's default."""
    model = om.MixedProbit(**CLASSES, select=False, variance=variance)
    rows = patients.head(80)
    X = np.column_stack([np.ones(80), rows["marker"]])
    codes = pd.Index(model.levels).get_indexer(rows["stage"])
    draws = []
    for kernel, chain_method in ((om.gibbs_kernel(model), "vectorized"), (NUTS(model), jax.vmap)):
        options = {"num_chains": 2, "chain_method": chain_method, "progress_bar": False}
        mcmc = MCMC(kernel, num_warmup=300, num_samples=1000, **options)
        draws.append(_run_mcmc(mcmc, X, codes))
    for name, gibbs_draws in draws[0].items():
        for entry in np.ndindex(gibbs_draws.shape[2:]):
            pair = np.stack([sites[name][:, :, *entry] for sites in draws])
            for quantile in np.quantile(pair, [0.2, 0.5, 0.8]):
                indicators = (pair < quantile).astype(float)
                error = np.hypot(az.mcse(indicators[0]), az.mcse(indicators[1]))
                assert abs(indicators[0].mean() - indicators[1].mean()) < 4.5 * error, (name, entry)


def _run_mcmc(mcmc, X, codes):
    def run_chains(key):
        mcmc.run(key, X, codes)
        return mcmc.get_samples(group_by_chain=True)

    return jax.device_get(jax.jit(run_chains)(jax.random.key(0)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nominal": ["healthy"]}, "'other'.*declared neither nominal nor ordinal"),
        ({"nominal": ["healthy", "other", "I"]}, "declared both nominal and ordinal"),
        ({"nominal": []}, "use OrdinalProbit"),
        ({"ordinal": ["I", "I", "II"]}, "lists a class twice"),
        ({"variance": "free"}, "variance must be one of"),
        ({"forced": ["height"]}, "forced has 'height', but the terms are"),
        ({"groups": [0, 1]}, "groups has 2 entries"),
    ],
)
def test_mixed_probit_rejects_invalid_arguments(patients, options, message):
    with pytest.raises(ValueError, match=message):
        om.fit(om.MixedProbit(**CLASSES | options), FORMULA, patients)


@pytest.mark.parametrize(
    "options",
    [
        {"inclusion": 1.0},
        {"slab_variance": 0},
        {"inclusion_beta": (1, -1)},
        {"inclusion": 0.1, "expected_size": 2},
    ],
)
def test_probit_prior_rejects_invalid_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        om.ProbitPrior(**options)


def test_inclusion_draws_deduplicate_covariates():
    inclusion_draws = InclusionDraws.from_indices(
        np.array([[[-1, 2, 2, 0], [-1, 0, 2, 2], [-1, -1, -1, -1], [1, -1, -1, 0]]]), 4
    )
    assert inclusion_draws.probability.tolist() == [0.75, 0.25, 0.5, 0]
    assert inclusion_draws.rank_models()[0] == ((0, 2), 0.5)
    assert inclusion_draws.get_best_model_mask().tolist() == [[True, True, False, False]]


def test_false_discovery_rates_are_equal_for_ties():
    rates = compute_false_discovery_rates(np.array([0.8, 1.0, 0.8, 0.2]))
    np.testing.assert_allclose(rates, [0.4 / 3, 0, 0.4 / 3, 0.3])
