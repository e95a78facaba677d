import warnings
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ordmix as om
from benchmarks import bmdl_coverage
from ordmix import toxicity
from ordmix.inference.chains import Draws
from ordmix.toxicity.comparison import compute_interval_score
from ordmix.toxicity.crossing import find_crossing_quantiles

FIT_OPTIONS = {"seed": 0, "progress": False}
STUDY = bmdl_coverage.simulate("logistic", np.random.default_rng(0)).assign(
    dose=lambda d: 100 * d.dose
)
TABLE = pd.DataFrame(
    {"dose": [0, 5, 9], "implants": 10, "dead": [1, 2, 10], "malformed": [0, 8, 0]}, ["a", "b", "c"]
)

pytestmark = pytest.mark.filterwarnings("ignore::ordmix.toxicity.BenchmarkDoseWarning")


@pytest.fixture(scope="module")
def lnb():
    return om.fit(om.ContinuationRatio(likelihood="lnb"), toxicity.FORMULA, STUDY, **FIT_OPTIONS)


@pytest.fixture(scope="module")
def binomial():
    return om.fit(om.ContinuationRatio(), toxicity.FORMULA, STUDY, **FIT_OPTIONS)


def replace_coefficients(fit, intercepts, slopes, **other_sites):
    """Return the fit with one draw for each slope of death, and no malformation."""
    design = fit.data.design
    atoms = np.zeros((1, len(slopes), 1, 2, 2))
    atoms[0, :, 0, 0] = np.c_[
        intercepts + design.center[1] * np.array(slopes), design.scale[1] * np.array(slopes)
    ]
    atoms[..., 1, 0] = -40
    sites = {name: draws[:1, : len(slopes)] for name, draws in fit.draws.sites.items()}
    return replace(fit, draws=Draws(sites | {"atoms": atoms} | other_sites, {}))


@pytest.mark.parametrize(("kind", "exact"), [("extra", 32.931), ("added", 36.484)])
def test_benchmark_dose_matches_a_known_curve(binomial, kind, exact):
    table = toxicity.benchmark_dose(
        replace_coefficients(binomial, -2, [0.02]), "dose", risk=0.1, kind=kind
    )
    assert table.index.tolist() == ["death", "malformation", "combined"]
    np.testing.assert_allclose(
        table.loc[["death", "combined"], ["bmd", "bmdl", "bmdu"]], exact, atol=1e-3
    )
    assert table.loc["malformation", "never"] == 1


def test_draws_that_never_cross_stay_in_the_quantiles(binomial):
    fit = replace_coefficients(binomial, -2, [0.4] * 10 + [0.04] * 30 + [0.02] * 20 + [-0.01] * 40)
    with pytest.warns(toxicity.BenchmarkDoseWarning, match="death: BMD / BMDL exceeds"):
        row = toxicity.benchmark_dose(fit).loc["death"]
    assert (row["bmd"], row["bmdl"]) == pytest.approx((32.931, 32.931 / 20), abs=1e-3)
    assert (row["bmdu"], row["never"]) == (np.inf, 0.4)
    assert "BMDL is over 3 times below" in row["checks"]


@given(st.floats(0.02, 0.3), st.floats(0.05, 0.3), st.floats(0.05, 0.3))
def test_crossing_search_returns_the_first_crossing(first, gap, next_gap):
    def compute_cubic(x):
        return ((x - first) * (x - first - gap) * (x - first - gap - next_gap))[None, None]

    quantiles, _ = find_crossing_quantiles(compute_cubic, np.linspace(0, 1, 128), [0.5], 1e-5)
    assert quantiles.item() == pytest.approx(first, abs=1e-8)


def test_curves_and_correlations_are_population_averages(lnb):
    fit = replace_coefficients(lnb, -2, [0.0], litter_sd=np.full((1, 1, 2), 1.5))
    curve = toxicity.dose_response(fit, grid=3)["mean"].sel(endpoint="death")
    np.testing.assert_allclose(curve, 0.1901, atol=5e-5)
    second_moment = stats.norm(-2, 1.5).expect(lambda logit: special.expit(logit) ** 2)
    exact = (second_moment - 0.1901**2) / (0.1901 * 0.8099)
    np.testing.assert_allclose(
        toxicity.correlation(fit)["mean"].unstack()["death"], exact, atol=1e-3
    )


def test_fit_recovers_the_simulated_benchmark_doses(lnb, binomial):
    table, truth = (
        toxicity.benchmark_dose(lnb, level=0.999),
        100 * bmdl_coverage.compute_true_doses("logistic"),
    )
    assert ((table["bmdl"] < truth) & (truth < table["bmdu"])).all()
    death, malformation, combined = toxicity.dose_response(replace_coefficients(lnb, -1, [0.01]))[
        "mean"
    ].values.T
    np.testing.assert_allclose(combined, 1 - (1 - death) * (1 - malformation))
    np.testing.assert_allclose(toxicity.correlation(binomial)["mean"], 0, atol=1e-9)


def test_a_new_litter_has_the_fitted_mean_and_correlation(lnb):
    dead = toxicity.predict_litter(lnb, 100, 14, seed=0).sel(level="dead").values
    risk = toxicity.dose_response(lnb, grid=[100.0])["mean"].sel(endpoint="death").item()
    rho = toxicity.correlation(lnb).loc[(100, "death"), "mean"]
    assert abs(dead.mean() - 14 * risk) < 4 * dead.std() / np.sqrt(dead.size)
    assert dead.var() == pytest.approx(14 * risk * (1 - risk) * (1 + 13 * rho), rel=0.15)


@pytest.mark.slow
def test_overdispersed_models_win_the_comparison(lnb, binomial):
    beta = om.fit(
        om.ContinuationRatio(likelihood="beta-binomial"), toxicity.FORMULA, STUDY, **FIT_OPTIONS
    )
    table = toxicity.compare({"binomial": binomial, "lnb": lnb, "beta": beta}, seed=0)
    assert table.index[-1] == "binomial"
    assert table["elpd_diff"].iloc[-1] < -2 * table["dse"].iloc[-1]
    mean, variance = (
        getattr(np, moment)(lnb.simulate(seed=0).values[..., 0] / lnb.data.counts.sum(1), (0, 1))
        for moment in ("mean", "var")
    )
    loss = ((mean - STUDY["dead"] / STUDY["implants"]) ** 2 + variance).sum()
    assert table.loc["lnb", "loss_death"] == pytest.approx(loss)
    np.testing.assert_allclose(compute_interval_score(1, 3, np.array([0, 2, 5]), 0.9), [22, 2, 42])


def test_the_figure_sizes_litters_by_their_implants(lnb, binomial):
    figure = toxicity.plot_dose_response({"lnb": lnb, "binomial": binomial})
    circles = figure.axes[0].collections[0]
    np.testing.assert_allclose(circles.get_sizes() / 90 * 16, STUDY["implants"].astype(float))
    np.testing.assert_allclose(
        circles.get_offsets()[:, 1], (STUDY["dead"] / STUDY["implants"]).astype(float)
    )
    plt.close(figure)


def test_increasing_prior_has_increasing_expected_curves():
    prior = toxicity.increasing_prior(STUDY["dose"], background=(0.1, 0.05), top=(0.3, 0.6))
    fit = om.fit(
        om.LSBPMixture(2, prior), toxicity.FORMULA, STUDY, method="prior", draws=5000, **FIT_OPTIONS
    )
    curve = toxicity.dose_response(fit, grid=6)["mean"].sel(endpoint="death")
    assert (np.diff(curve) > 0).all()
    np.testing.assert_allclose(curve[[0, -1]], [0.1, 0.3], atol=4 * 0.3 / np.sqrt(20_000))
    with pytest.raises(ValueError, match="must exceed its background"):
        toxicity.increasing_prior([0, 1], background=(0.1, 0.2), top=(0.3, 0.2))


def test_fit_accepts_all_normal_all_dead_and_empty_litters():
    edge_cases = STUDY.copy()
    edge_cases.loc[edge_cases["dose"] == 0, ["dead", "malformed", "normal"]] = [0, 0, 12]
    edge_cases.loc[[98, 99], ["dead", "malformed", "normal"]] = [[12, 0, 0], [0, 0, 0]]
    with pytest.warns(om.DataWarning, match="row 99"):
        fit = om.fit(
            om.ContinuationRatio(likelihood="lnb"), toxicity.FORMULA, edge_cases, **FIT_OPTIONS
        )
    assert np.isfinite(toxicity.benchmark_dose(fit)[["bmd", "bmdl", "bmdu"]]).all(axis=None)
    with warnings.catch_warnings(action="ignore"):
        assert np.isfinite(toxicity.compare({"only": fit})).all(axis=None)


def test_litters_normalises_column_names_and_missing_counts():
    raw_table = TABLE.assign(malformed=[0, 8, None], dam=["x", "y", "z"])
    raw_table.columns = ["Dose ", "IMPLANTS", "resorbed", "Malformed", "dam"]
    table = toxicity.litters(raw_table, dead="resorbed")
    pd.testing.assert_frame_equal(table.drop(columns="dam"), toxicity.litters(TABLE))
    assert table["normal"].tolist() == [9, 0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"malformed": [0, 9, 0]}, "more than 'implants' in row 'b'"),
        ({"dead": [-1, 2, 3]}, "row 'a'"),
        ({"dead": [1, 2, 2.5]}, "row 'c'"),
        ({"normal": [9, 1, 0]}, "'normal' is not implants.*row 'b'"),
    ],
)
def test_litters_rejects_invalid_counts(change, message):
    with pytest.raises(ValueError, match=message):
        toxicity.litters(TABLE.assign(**change))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("eg_litter", toxicity.FORMULA),
        ("dehp_litter", toxicity.FORMULA),
        ("dyme_dose", toxicity.FORMULA),
        ("dyme_litter_live", "malformed + minor + none ~ dose"),
    ],
)
def test_real_studies_converge_and_fit_their_doses(real_data, name, formula):
    data = real_data(name)
    # Totals by dose have no litters, so they do not identify the litter noise.
    model = om.LSBPMixture(likelihood="binomial" if name == "dyme_dose" else "lnb")
    fit = om.fit(model, formula, data, **FIT_OPTIONS)
    print(fit)
    doses, counts = fit.data.covariates["dose"].to_numpy(), fit.data.counts
    replicates = fit.simulate(seed=0).values.reshape(-1, *counts.shape)
    for dose in np.unique(doses):
        low, high = np.quantile(replicates[:, doses == dose].sum(1), [0.002, 0.998], axis=0)
        observed = counts[doses == dose].sum(0)
        assert ((low <= observed) & (observed <= high)).all()
