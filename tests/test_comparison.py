"""`compare_fits` and the errors, flags and periods of `kfold`."""

from dataclasses import replace

import arviz as az
import numpy as np
import pandas as pd
import pytest

import ordmix as om
from ordmix.data import prepare
from ordmix.inference.chains import Draws
from ordmix.workflow.cross_validation import _rank_times, _read_column

pytestmark = [
    pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:LOO is unreliable"),
]

OPTIONS = {"seed": 0, "progress": False}
MONTHS = ["January", "February", "March", "April"]
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["x", "z", "noise"])
DATA["site"] = DATA.index % 6
DATA["y"] = np.digitize(DATA["x"] + DATA["noise"] + (DATA["site"] < 2), [-0.5, 0.5])


@pytest.fixture(scope="module")
def fit():
    """Concentrated draws instead of a posterior, since pairing rows needs no MCMC run."""
    prior = om.fit(
        om.ContinuationRatio(), "y ~ x", DATA, method="prior", chains=2, draws=100, **OPTIONS
    )
    atoms = np.random.default_rng(0).normal(-0.5, 0.1, prior.draws.sites["atoms"].shape)
    draws = Draws(prior.draws.sites | {"atoms": atoms}, {})
    return replace(prior, sampler=om.gibbs_kernel(prior.model).sampler, draws=draws, warmup=50)


def attach_data(fit, formula, table, **options):
    return replace(fit, data=prepare(formula, table, **options))


def test_loo_standard_error_matches_arviz(fit):
    loo = fit.loo()
    assert loo.se == pytest.approx(np.sqrt(len(DATA)) * loo.elpd_i.std(ddof=1).item())


@pytest.mark.parametrize(
    "index",
    [DATA.index, DATA.index.astype(str), pd.MultiIndex.from_arrays([DATA["site"], DATA.index])],
    ids=["numbers", "text", "tuples"],
)
def test_rows_are_paired_by_index(fit, index):
    table = DATA.set_axis(index.set_names([None] * index.nlevels))
    first, second = (attach_data(fit, formula, table) for formula in ("y ~ x", "y ~ z"))
    expected = az.compare({"x": first.loo(), "z": second.loo()}, round_to="none")
    result = om.compare_fits({"x": first, "z": attach_data(fit, "y ~ z", table.sort_values("z"))})
    pd.testing.assert_frame_equal(result, expected, atol=0.02)


def test_weights_pair_with_repeated_rows(fit):
    table = DATA.assign(n=1 + DATA.index % 3)
    repeated = table.loc[table.index.repeat(table["n"])][::-1]
    fits = {
        "weighted": attach_data(fit, "y ~ x", table, weights="n"),
        "repeated": attach_data(fit, "y ~ x", repeated),
    }
    assert om.compare_fits(fits)["dse"].max() < 0.01


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (DATA[1:], "not of the same rows"),
        (DATA.set_axis(DATA.index + 1), "not of the same rows"),
        (DATA.assign(y=DATA["y"].clip(0, 1)), "different responses"),
        (DATA.assign(y=2 - DATA["y"]), "different responses"),
        (DATA.sort_values("x", ignore_index=True), "different responses in rows"),
    ],
)
def test_compare_rejects_different_rows_or_responses(fit, table, message):
    with pytest.raises(ValueError, match=message):
        om.compare_fits({"first": fit, "second": attach_data(fit, "y ~ x", table)})


def test_compare_rejects_rows_permuted_within_levels(fit):
    tables = {name: DATA.sort_values(["y", name], ignore_index=True) for name in ("x", "z")}
    with pytest.raises(ValueError, match="under different index labels"):
        om.compare_fits({name: attach_data(fit, "y ~ x", table) for name, table in tables.items()})


def test_compare_rejects_labels_shifted_by_dropped_rows(fit):
    table = DATA.sort_values("y", ignore_index=True)
    tables = {str(row): table.drop(index=row).reset_index(drop=True) for row in (2, 20)}
    with pytest.raises(ValueError, match="under different index labels"):
        om.compare_fits({name: attach_data(fit, "y ~ x", rows) for name, rows in tables.items()})


@pytest.mark.slow
def test_grouped_folds_take_errors_from_group_totals_and_keep_their_flag(fit):
    results = {
        name: om.kfold(
            attach_data(fit, f"y ~ {name}", DATA), 2, groups=DATA["site"], draws=10, **OPTIONS
        )
        for name in ("x", "z")
    }
    result = results["x"]
    totals = pd.DataFrame(
        {name: r.elpd_i.groupby(DATA["site"]).sum() for name, r in results.items()}
    )
    assert result.elpd.se == pytest.approx(np.sqrt(6) * totals["x"].std())
    assert result.scores.loc["log_score", "se"] == pytest.approx(result.elpd.se / len(DATA))
    table = om.compare_fits(results)
    assert table["dse"].max() == pytest.approx(np.sqrt(6) * (totals["x"] - totals["z"]).std())
    assert result.elpd.warning
    assert not result.converged
    assert "did not converge" in repr(result)
    assert "did not converge" in table.loc["x", "diag_elpd"]
    with pytest.raises(ValueError, match="hold out different groups"):
        om.compare_fits({"grouped": result, "rows": fit})


@pytest.mark.slow
def test_folds_are_fresh_unless_seeded(fit):
    first, second = (om.kfold(fit, 2, draws=10, progress=False) for _ in range(2))
    assert not first.fold.equals(second.fold)
    assert first.elpd_i.equals(om.kfold(fit, 2, draws=10, seed=first.seed, progress=False).elpd_i)


@pytest.mark.parametrize(
    ("term", "values", "has_order"),
    [
        ("month", pd.Categorical(MONTHS, MONTHS, ordered=True), True),
        ("(1 | month)", pd.date_range("2020-11-01", periods=4, freq="MS"), True),
        ("(1 | month)", pd.Categorical(["m1", "m2", "m3", "m4"], ordered=True), True),
        ("month", pd.period_range("2020Q3", periods=4, freq="Q"), True),
        ("C(month)", pd.to_timedelta([36, 48, 240, 720], "h"), True),
        ("(1 | month)", pd.Index([9, 10, 11, 12]), True),
        ("(1 | month)", pd.Categorical(MONTHS, MONTHS, ordered=True), True),
        ("(1 | month)", pd.Categorical(MONTHS, MONTHS[::-1]), False),
        ("month", pd.Index(MONTHS), False),
        ("month", pd.Categorical(MONTHS), False),
    ],
)
def test_rank_times_sorts_ordered_values_and_rejects_others(term, values, has_order):
    codes = DATA.index.to_numpy() % 4
    column = _read_column(prepare(f"y ~ {term}", DATA.assign(month=values[codes])), "month", "time")
    if has_order:
        np.testing.assert_array_equal(_rank_times(column), codes)
    else:
        with pytest.raises(ValueError, match="no known order"):
            _rank_times(column)
