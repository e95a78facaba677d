"""Effects, simulation, labels and scores, on draws from the prior, which need no chain."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import ordmix as om
from ordmix.data import prepare
from ordmix.results.calibration import expand_count_rows

PRIOR_RUN = {"method": "prior", "chains": 1, "draws": 20, "seed": 0, "progress": False}
ROW_COUNT = 90
LEVELS = ["low", "mid", "high"]
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 2)), columns=["x", "z"])
DATA = DATA.assign(y=np.arange(ROW_COUNT) % 3, age=20 + np.arange(ROW_COUNT) % 71)


@pytest.fixture(scope="module")
def template():
    return om.fit(om.ContinuationRatio(), "y ~ x + z", DATA, **PRIOR_RUN)


@pytest.fixture(scope="module")
def build_fit(template):
    """Return a function that attaches the template's draws to a formula with two slopes."""
    return lambda formula, table, **options: replace(
        template, data=prepare(formula, table, **options)
    )


def differentiate_predictions(fit, table, name, steps):
    upper, lower = (
        fit.predict_proba(table | {name: table[name] + step}) for step in (steps, -steps)
    )
    return (upper - lower).div(2 * steps, axis=0).mean()


@pytest.mark.parametrize(
    ("term", "values", "origin"),
    [
        ("np.log(x)", np.geomspace(300, 4e9, ROW_COUNT), 0),
        ("np.log(x)", np.geomspace(1e-12, 1, ROW_COUNT), 0),
        ("np.log(x - 1000000)", 1e6 + np.geomspace(0.01, 1e5, ROW_COUNT), 1e6),
        ("np.sqrt(x)", np.geomspace(1e-6, 1e6, ROW_COUNT), 0),
        ("I((x > 5) * (x - 5))", np.linspace(1, 10, ROW_COUNT), 0),
    ],
)
def test_a_slope_does_not_depend_on_the_range(build_fit, term, values, origin):
    table = {"y": DATA["y"], "z": DATA["z"], "x": values}
    fit = build_fit(f"y ~ {term} + z", table)
    expected = differentiate_predictions(fit, table, "x", 1e-5 * (values - origin))
    np.testing.assert_allclose(fit.marginal_effects("x")["mean"], expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "variable", "change", "values"),
    [
        ("y ~ I(age >= 65) + z", "age", "jump at 65", (64, 65)),
        ("y ~ I(1.0 * (age > 20)) + z", "age", "jump at 20", (20, 21)),
        ("y ~ I(x > 0) + z", "x", "jump at 0", (-1, 1)),
        ("y ~ I(z * (age > 64.5)) + z", "age", "jump at 64.5", (64, 65)),
        ("y ~ treated + z", "treated", "1 - 0", (0, 1)),
        ("y ~ sex + z", "sex", "2 - 1", (1, 2)),
    ],
)
def test_a_discrete_change_equals_its_contrast(build_fit, formula, variable, change, values):
    fit = build_fit(formula, DATA.assign(treated=DATA.index % 2, sex=1 + DATA.index % 2))
    effects = fit.marginal_effects(variable).loc[variable]
    assert effects.index.unique("change").tolist() == [change]
    np.testing.assert_allclose(effects, fit.contrast(variable, *values), atol=1e-12)


def test_slope_excludes_adjacent_discontinuity(build_fit):
    fit = build_fit("y ~ age + I(age >= 65)", DATA)
    effects = fit.marginal_effects()["mean"].droplevel("variable")
    expected = differentiate_predictions(fit, {"age": DATA["age"] + 2e-5}, "age", 1e-5)
    np.testing.assert_allclose(effects["slope"], expected, rtol=1e-3)
    np.testing.assert_allclose(effects["jump at 65"], fit.contrast("age", 65 - 1e-9, 65)["mean"])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(age // 3)", "jumps at many"),
        ("I(age > 50 + z)", "depends on another variable"),
        ("np.sqrt(age - 20)", "infinite at 20"),
        ("np.sqrt(dose)", "infinite at 0"),
    ],
)
def test_marginal_effects_reject_nondifferentiable_variable(build_fit, term, message):
    fit = build_fit(f"y ~ {term} + z", DATA.assign(dose=DATA["age"] - 20))
    with pytest.raises(ValueError, match=message):
        fit.marginal_effects()


@pytest.mark.parametrize("average", [True, False])
def test_count_rows_give_the_effects_of_frequency_weights(template, average):
    totals = np.where(DATA["z"] > 0, 2000, 100)
    weighted = replace(template, data=replace(template.data, weights=totals))
    counts = template.data.counts * totals[:, None]
    counted = replace(template, data=replace(template.data, counts=counts))
    for compute in (
        lambda fit: fit.contrast("x", 0, 1, average=average),
        lambda fit: fit.marginal_effects(average=average),
    ):
        pd.testing.assert_frame_equal(compute(counted), compute(weighted))


def test_effects_reject_constant_covariate(build_fit):
    with pytest.warns(om.DataWarning):
        fit = build_fit("y ~ dose + z", DATA.assign(dose=50))
    for compute in (
        lambda: fit.contrast("dose", 0, 100),
        lambda: fit.curves("dose", grid=[0, 100]),
        lambda: fit.marginal_effects("dose"),
    ):
        with pytest.raises(ValueError, match="'dose' is constant"):
            compute()
    assert fit.marginal_effects().index.unique("variable").tolist() == ["z"]


@pytest.mark.parametrize(
    ("name", "other"), [("self", "z"), ("z", "self"), ("quantile", "obs"), ("level", "level_")]
)
def test_effects_accept_any_column_name(template, build_fit, name, other):
    fit = build_fit(f"y ~ {name} + {other}", DATA.rename(columns={"x": name, "z": other}))
    for compute in (
        lambda fit, a, b: fit.marginal_effects(a, at={b: 0.5}),
        lambda fit, a, b: fit.contrast(a, 0, 1, at={b: 0.5}),
        lambda fit, a, b: fit.curves([a, b], grid=2, average=True)["upper"],
    ):
        np.testing.assert_allclose(compute(fit, name, other), compute(template, "x", "z"))


def test_simulations_differ_unless_seeded(template):
    first = template.simulate()
    assert not first.equals(template.simulate())
    assert first.equals(template.simulate(seed=first.attrs["seed"]))


@pytest.mark.parametrize(
    ("levels", "is_categorical"), [(LEVELS, True), ([3, 2, 1], True), ([1, 2, 10], False)]
)
def test_predictions_keep_the_order_of_the_levels(build_fit, levels, is_categorical):
    fit = build_fit("y ~ x + z", DATA.assign(y=np.array(levels)[DATA["y"]]), levels=levels)
    predictions = fit.predict()
    assert predictions.tolist() == fit.predict_proba().idxmax(axis=1).tolist()
    assert predictions.dtype == (pd.CategoricalDtype(levels, True) if is_categorical else int)


def test_scores_do_not_depend_on_the_order_of_columns(build_fit):
    y = pd.Series(pd.Categorical.from_codes(DATA["y"], LEVELS, ordered=True))
    fitted = build_fit("y ~ x + z", DATA.assign(y=y)).predict_proba()
    expected, external = om.scores(fitted, y), pd.DataFrame(fitted.to_dict("list"))
    numbered = external.set_axis(["1", "2", "10"], axis=1)
    for probabilities, response in [
        (fitted.sort_index(axis=1), y.astype(str)),
        (external.sort_index(axis=1), y),
        (external.sort_index(axis=1), pd.get_dummies(y, dtype=int)),
        (numbered.sort_index(axis=1), np.array([1, 2, 10])[DATA["y"]]),
    ]:
        pd.testing.assert_frame_equal(om.scores(probabilities, response), expected)
    with pytest.raises(ValueError, match="ordered Categorical"):
        om.scores(external.sort_index(axis=1), y.astype(str))


def test_cumulative_probabilities_and_rank_scores_exclude_nominal_classes():
    table = DATA.assign(y=np.array(["other", *LEVELS])[DATA.index % 4])
    fit = om.fit(om.MixedProbit(["other"], LEVELS, select=False), "y ~ x", table, **PRIOR_RUN)
    block = fit.probabilities().sel(level=LEVELS)
    cumulative = fit.probabilities(kind="cumulative")
    assert cumulative["level"].values.tolist() == LEVELS
    np.testing.assert_allclose(cumulative, block.cumsum("level") / block.sum("level"), atol=1e-9)
    assert fit.contrast("x", 0, 1, kind="cumulative").index.tolist() == LEVELS
    assert not isinstance(fit.predict().dtype, pd.CategoricalDtype)

    probabilities, y = fit.predict_proba(), table["y"]
    within = probabilities.loc[y != "other", LEVELS]
    expected = om.scores(within.div(within.sum(axis=1), axis=0), y[y != "other"])
    pd.testing.assert_frame_equal(om.scores(probabilities, y)[1:], expected[1:])
    assert om.scores(probabilities[:1], ["other"])["mean"].isna().tolist() == [False, True, True]


def test_multinomial_probit_rejects_ordinal_quantities():
    fit = om.fit(om.MultinomialProbit(select=False), "y ~ x", DATA, **PRIOR_RUN)
    for kind in ("cumulative", "conditional"):
        with pytest.raises(ValueError, match="needs ordered levels"):
            fit.curves("x", kind=kind)
    probabilities = fit.predict_proba()
    assert om.scores(probabilities, DATA["y"])["mean"].isna().tolist() == [False, True, True]
    assert om.scores(probabilities, pd.Categorical(DATA["y"], ordered=True)).notna().all(axis=None)


@pytest.mark.slow
@pytest.mark.parametrize("response", ["rating", "a + b + c"])
def test_the_calibration_plot_names_the_levels(build_fit, response):
    fit = build_fit(f"{response} ~ x + z", DATA.assign(rating=DATA["y"] + 1, a=DATA["y"], b=2, c=1))
    figure = fit.plot_calibration()
    expected = [f"{response} ≤ {level}" for level in fit.levels[:-1]]
    assert [ax.get_title() for ax in figure.axes] == expected
    plt.close(figure)


def test_count_rows_expand_to_exchangeable_individuals():
    observed = np.array([[2, 1], [0, 2]])
    predicted = np.broadcast_to([[1, 2], [2, 0]], (2, 500, 2, 2))
    groups = {
        "observed_data": xr.Dataset({"y": (("obs", "level"), observed)}),
        "posterior_predictive": xr.Dataset({"y": (("chain", "draw", "obs", "level"), predicted)}),
    }
    tree = expand_count_rows(xr.DataTree.from_dict(groups))
    assert np.add.reduceat(tree["observed_data/y"].values, [0, 3]).tolist() == [1, 2]
    means = tree["posterior_predictive/y"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, [2 / 3, 2 / 3, 2 / 3, 0, 0], atol=0.06)


def test_named_counts_are_scored_by_name_in_any_table():
    probabilities = pd.DataFrame([[0.7, 0.2, 0.1]], columns=LEVELS)
    result = om.scores(probabilities, pl.DataFrame({"high": [0], "low": [1], "mid": [0]}))
    assert result.loc["log_score", "mean"] == pytest.approx(-np.log(0.7))
    with pytest.raises(TypeError, match="column for each level"):
        om.scores(probabilities.to_numpy(), ["low"])


@pytest.mark.parametrize("time_zone", [None, "Asia/Tokyo"])
def test_curves_over_dates_have_dates_as_coordinates(build_fit, time_zone):
    dates = pd.date_range("2021-03-01", periods=ROW_COUNT, tz=time_zone)
    fit = build_fit("y ~ x + z", DATA.assign(x=dates))
    curves = fit.curves("x", grid=ROW_COUNT)
    np.testing.assert_array_equal(
        curves["x"].values, pd.to_datetime(dates, utc=True).tz_convert(None)
    )
    expected = fit.predict_proba({"x": dates, "z": DATA["z"].mean()})
    np.testing.assert_allclose(curves["mean"], expected)
    for figure in (fit.plot_curves("x"), fit.plot_curves("x", grid=dates[::9])):
        assert figure.axes[0].get_xticklabels()[1].get_text().startswith("2021")
    assert fit.plot_surfaces("x", "z", grid=3).axes[0].get_xlabel() == "x"
    plt.close("all")


def test_a_grid_of_durations_is_drawn_in_days(build_fit):
    durations = pd.to_timedelta(np.arange(ROW_COUNT), "D")
    fit = build_fit("y ~ x + z", DATA.assign(x=durations))
    figure = fit.plot_curves("x", grid=durations[:3])
    np.testing.assert_array_equal(figure.axes[0].lines[0].get_xdata(), [0, 1, 2])
    plt.close("all")
