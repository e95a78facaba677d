"""Effects, groups, ranges, checking and saving, each through one fit of a small survey."""

import gc
import subprocess
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import arviz as az
import h5py
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ordmix as om
from ordmix.data import prepare
from ordmix.data.safety import find_unsafe_expressions
from ordmix.results import predictor
from ordmix.storage import codec
from ordmix.storage.checksum import compute_checksum

FIT_OPTIONS = {"seed": 0, "progress": False}
FORMULA = "y ~ bs(x, df=4) + z * arm + (1 | clinic)"
LEVELS = ["poor", "fair", "good"]
SAMPLES = Path(__file__).with_name("saved")


def simulate_survey(row_count=240):
    rng = np.random.default_rng(0)
    x, z, arm, clinic = (
        *rng.normal(size=(2, row_count)),
        rng.choice(["a", "b"], row_count),
        np.arange(row_count) % 12,
    )
    latent = x + (arm == "b") + 1.5 * rng.normal(size=12)[clinic] + rng.logistic(size=row_count)
    y = pd.Categorical.from_codes(np.digitize(latent, [-0.5, 1.5]), LEVELS, ordered=True)
    table = {"y": y, "x": x, "z": 10 * z, "arm": arm, "clinic": [f"c{k}" for k in clinic]}
    return pd.DataFrame(
        table, pd.date_range("2020-01-01", periods=row_count, tz="Europe/Paris", name="day")
    )


DATA = simulate_survey()


@pytest.fixture(scope="module")
def grouped():
    return om.fit(om.ContinuationRatio(shared=["z", "arm"]), FORMULA, DATA, **FIT_OPTIONS)


@pytest.fixture(scope="module")
def simple():
    return om.fit(om.ContinuationRatio(), "y ~ x + arm", DATA, **FIT_OPTIONS)


@pytest.fixture(scope="module")
def probit():
    return om.fit(om.OrdinalProbit(), "y ~ x + z + arm", DATA, **FIT_OPTIONS)


@pytest.fixture(scope="module")
def clusters():
    """Litters from two separated components, the first of which is more frequent at high x."""
    rng = np.random.default_rng(0)
    x = np.linspace(-2, 2, 40)
    component = rng.random(40) < special.expit(2 * x)
    events = rng.binomial(30, np.where(component, 0.1, 0.9))
    table = pd.DataFrame({"x": x, "a": events, "b": 30 - events})
    return om.fit(om.CommonAtomsMixture(4), "a + b ~ x", table, **FIT_OPTIONS), component


def test_a_marginal_effect_is_the_average_derivative(simple):
    slope = simple.idata.posterior["coefficient"].sel(ratio="poor", feature="x")
    p = simple.probabilities().sel(level="poor")
    expected = (slope * p * (1 - p)).mean("obs")
    row = simple.marginal_effects().loc["x", "slope", "poor"]
    np.testing.assert_allclose(
        row, [expected.mean(), *expected.quantile([0.025, 0.975])], rtol=1e-4
    )


@pytest.mark.parametrize("name", ["simple", "grouped", "probit"])
def test_a_contrast_is_the_difference_of_two_predictions(name, request):
    fit = request.getfixturevalue(name)
    after, before = (
        fit.for_groups("population").predict_proba(DATA.assign(arm=arm)) for arm in "ba"
    )
    contrast = fit.contrast("arm", "a", "b")
    np.testing.assert_allclose(contrast["mean"], (after - before).mean())
    np.testing.assert_allclose(fit.marginal_effects("arm").loc["arm", "b - a"], contrast)
    assert contrast.loc["good", "lower"] > -0.05


def test_shared_slopes_shift_all_ratios_equally(grouped):
    rows = pd.DataFrame({"x": 0.3, "z": [0.0, 7.0], "arm": "a", "clinic": "c1"})
    change = np.diff(
        special.logit(grouped.probabilities(rows, "conditional").values[..., :2]), axis=2
    )
    slope = grouped.idata.posterior["shared_slope"].sel(shared_feature="z").values
    np.testing.assert_allclose(change[:, :, 0], 7 * np.stack([slope] * 2, -1), atol=1e-8)


def test_group_rules_match_analytic_probabilities(grouped):
    row = {"x": 0.3, "z": 1.0, "arm": "a"}
    sites = grouped.draws.sites
    known = grouped.probabilities(row | {"clinic": "c0"}).values[:, :, 0, 0]
    typical = special.logit(known) - sites["group0_sd"] * sites["group0_noise"][..., 0]
    nodes = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    expected = special.expit(typical[..., None] + sites["group0_sd"][..., None] * nodes).mean(-1)
    population = grouped.for_groups("population").probabilities(row).values[:, :, 0, 0]
    np.testing.assert_allclose(population, expected, atol=5e-4)

    new = pd.DataFrame(row | {"clinic": ["n1", "n2", "n1", "c0"]})
    first, second, repeated, fitted = np.moveaxis(
        grouped.for_groups("new").probabilities(new).values[..., 0], 2, 0
    )
    np.testing.assert_allclose([repeated, fitted], [first, known])
    noise = (special.logit([first, second]) - typical) / sites["group0_sd"]
    assert stats.kstest((noise[0] - noise[1]).ravel() / np.sqrt(2), "norm").pvalue > 1e-3
    with pytest.raises(ValueError, match="no group 'n1', 'n2' in 'clinic'"):
        grouped.predict(new)
    assert grouped.group_effects().loc["clinic"].shape == (12, 3)


@pytest.mark.slow
def test_weights_and_coclustering_find_the_two_kinds(clusters):
    fit, component = clusters
    probabilities, is_same_component = (
        fit.coclustering().to_numpy(),
        component[:, None] == component,
    )
    assert probabilities[is_same_component].mean() > 0.7
    assert probabilities[~is_same_component].max() < 0.01
    largest = fit.largest_weights("x", 2, grid=[-2.0, 0.0]).median(("chain", "draw"))
    assert largest.sel(x=-2, rank=1) > 0.75 > largest.sel(x=0, rank=1)
    assert fit.coclustering([5, 3]).index.tolist() == [5, 3]


def test_plots_match_source_tables(clusters, simple):
    fit, _ = clusters
    points = simple.plot_effects().axes[0].collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(points, simple.marginal_effects("x")["mean"])
    assert len(fit.plot_weights("x").axes[0].patches) == 7 * 3
    assert fit.plot_coclustering().axes[0].images[0].get_array().sum() == pytest.approx(
        fit.coclustering().sum(axis=None)
    )
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [om.LSBPMixture(3), om.OrdinalProbit(select=False)], ids=["mixture", "probit"]
)
def test_ranges_give_the_posterior_of_their_likelihood(model):
    """Against importance sampling from the prior, on a table small enough for it."""
    table = pd.DataFrame(
        {"low": [1, 1, 2, 3, 2, 4], "high": [2, 1, 3, 4, None, 4], "n": [4, 2, 3, 2, 1, 1]}
    )
    options = {"upper": "high", "weights": "n", **FIT_OPTIONS}
    fit = om.fit(model, "low ~ 1", table, draws=2000, **options)
    prior = om.fit(model, "low ~ 1", table, method="prior", draws=25_000, **options)
    p = prior.probabilities(table[:1]).values.reshape(-1, 4)
    outcomes = np.array(
        [[1, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 1]]
    )
    weights = ((p @ outcomes.T) ** table["n"].to_numpy()).prod(1)
    weights /= weights.sum()
    draws = fit.probabilities(table[:1]).values[:, :, 0]
    for power in (1, 2):
        expected = weights @ p**power
        errors = (
            np.sqrt(weights**2 @ (p**power - expected) ** 2),
            az.mcse(draws**power, chain_axis=0, draw_axis=1),
        )
        assert (abs((draws**power).mean((0, 1)) - expected) < 4 * np.hypot(*errors)).all()
    np.testing.assert_allclose(np.exp(fit.log_likelihood()), draws @ outcomes.T)
    assert fit.idata.observed_data["y"].values.tolist() == [0, 0, 1, 3]
    with pytest.raises(ValueError, match="'high' is below the response in row 2"):
        om.fit(model, "low ~ 1", table.assign(high=[2, 1, 1, 4, 2, 4]), **options)


@pytest.mark.parametrize("name", ["simple", "probit"])
def test_idata_supports_arviz_checks(name, request):
    fit = request.getfixturevalue(name)
    replicates = fit.idata.posterior_predictive["y"]
    frequency, mean = (
        (replicates == 0).mean(("chain", "draw")),
        fit.predict_proba()["poor"].to_numpy(),
    )
    assert abs(frequency - mean).max() < 4.5 * 0.5 / np.sqrt(np.prod(fit.draws.shape))
    assert fit.idata.prior_predictive["y"].sizes["obs"] == len(DATA)
    assert "probability" not in fit.idata.posterior
    assert list(fit.idata.prior.data_vars) == list(fit.idata.posterior.data_vars)
    with warnings.catch_warnings(action="ignore"):
        az.plot_ppc_pava(fit.idata, data_type="ordinal")
        actual, expected = fit.loo(), az.loo(fit.idata, pointwise=True)
    np.testing.assert_allclose(actual.elpd_i, expected.elpd_i, atol=2e-3)
    plt.close("all")


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
def test_idata_supports_prior_sensitivity_and_comparison(simple, probit):
    atoms = simple.draws.sites["atoms"]
    center, sd = simple.model.prior.compute_independent_moments(len(simple.levels), atoms.shape[-1])
    expected = stats.norm.logpdf(atoms, center, sd).sum((2, 3, 4))
    np.testing.assert_allclose(simple.idata.log_prior["atoms"], expected)
    table = az.psense_summary(simple.idata, var_names="average_probability")
    assert (table["likelihood"] > table["prior"]).all()
    assert len(az.compare({"logit": simple.loo(), "probit": probit.loo()})) == 2


def test_prior_draws_match_prior_inclusion_probability():
    model = om.OrdinalProbit(prior=om.ProbitPrior(inclusion=0.2))
    fit = om.fit(model, "y ~ x + arm", DATA, method="prior", **FIT_OPTIONS)
    np.testing.assert_allclose(fit.inclusion()["ordinal"], 0.2, atol=4 * 0.4 / np.sqrt(4000))
    assert "draws from the prior" in repr(fit)


@pytest.mark.parametrize("name", ["mean", "upper", "level", "draw"])
def test_curves_accept_reserved_covariate_names(simple, name):
    fit = om.fit(
        om.ContinuationRatio(), f"y ~ {name} + arm", DATA.rename(columns={"x": name}), **FIT_OPTIONS
    )
    np.testing.assert_array_equal(fit.curves(name)["mean"], simple.curves("x")["mean"])
    labels = [(ax.get_xlabel(), ax.get_title()) for ax in fit.plot_curves(by="arm").axes]
    assert labels == [(name, "arm = a"), (name, "arm = b")]
    plt.close("all")


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ({"arm": ["a"] * 50}, "one value"),
        ({"arm": "c"}, "cannot be 'c'"),
        ({"arn": "a"}, "'arn' is not"),
    ],
)
def test_at_rejects_invalid_values(simple, at, message):
    for method in (simple.curves, simple.marginal_effects):
        with pytest.raises(ValueError, match=message):
            method("x", at=at)


def test_scores_match_analytic_values():
    probabilities = pd.DataFrame([[0.2, 0.2, 0.6], [0.5, 0.25, 0.25]], columns=LEVELS)
    table = om.scores(probabilities, ["poor", "fair"])
    expected = [-np.log(0.05) / 2, (0.64 + 0.36 + 0.25 + 0.0625) / 2, 1.5]
    np.testing.assert_allclose(table["mean"], expected)
    weighted = om.scores(probabilities, ["poor", "fair"], weights=[2, 1])
    pd.testing.assert_frame_equal(
        weighted, om.scores(probabilities.iloc[[0, 0, 1]], ["poor", "poor", "fair"])
    )
    with pytest.raises(ValueError, match="'awful'"):
        om.scores(probabilities, ["poor", "awful"])


def test_kfold_agrees_with_loo_and_respects_its_splits(simple):
    options = {"draws": 500, **FIT_OPTIONS}
    result = om.kfold(simple, 6, **options)
    assert result.probabilities.index.equals(DATA.index)
    assert np.ptp(pd.crosstab(result.fold, DATA["y"]).to_numpy(), axis=0).max() <= 1
    assert result.elpd_i.sum() == pytest.approx(simple.loo().elpd, abs=5)
    assert result.elpd_i.sum() < np.log(np.exp(simple.log_likelihood()).mean((0, 1))).sum()
    pd.testing.assert_frame_equal(result.scores, om.scores(result.probabilities, DATA["y"]))

    by_clinic = om.kfold(simple, 6, groups=DATA["clinic"][::-1], **options)
    assert (by_clinic.fold.groupby(DATA["clinic"]).nunique() == 1).all()
    totals = by_clinic.elpd_i.groupby(DATA["clinic"]).sum()
    assert by_clinic.elpd.se == pytest.approx(np.sqrt(12) * totals.std())
    assert len(az.compare({"rows": result.elpd, "clinics": by_clinic.elpd})) == 2
    forward = om.kfold(simple, 5, time=DATA.index, **options)
    assert forward.fold.index.equals(DATA.index[40:])
    assert forward.fold.is_monotonic_increasing


@pytest.mark.slow
def test_a_fold_may_lack_a_level_and_hold_a_constant_column():
    is_rare = DATA["clinic"] == "c0"
    table = DATA.assign(
        y=DATA["y"].mask((DATA["y"] == "good") & ~is_rare, "fair"), x=DATA["x"].clip(0) * is_rare
    )
    fit = om.fit(om.ContinuationRatio(), "y ~ x + arm", table, **FIT_OPTIONS)
    held_out = om.kfold(fit, 6, groups=table["clinic"], **FIT_OPTIONS).probabilities[is_rare]
    assert held_out.columns.tolist() == LEVELS
    assert np.isfinite(held_out).all(axis=None)
    # At other values of x than the fold's constant, the slope's prior allows the level.
    at_training_value = held_out["good"][table["x"][is_rare] == 0]
    assert len(at_training_value) > 3
    assert at_training_value.between(0, 0.05, inclusive="neither").all()


def test_probabilities_are_independent_of_tile_size(simple, monkeypatch):
    original = simple.probabilities()
    monkeypatch.setattr(predictor, "TILE_ROWS", 7)
    monkeypatch.setattr(predictor, "_CPU_TILE_DRAWS", 1500)
    xr.testing.assert_allclose(simple.probabilities(), original, rtol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")
def test_repeated_fits_leave_no_arrays_behind(simple):
    def count_arrays_after_fit(seed):
        om.fit(simple.model, "y ~ x + arm", DATA, draws=20, warmup=10, seed=seed, progress=False)
        gc.collect()
        return len(jax.live_arrays())

    counts = [count_arrays_after_fit(seed) for seed in range(20)]
    assert counts[-1] <= counts[1]


def test_extending_equals_one_longer_run(simple):
    longer = om.fit(om.ContinuationRatio(), "y ~ x + arm", DATA, draws=1200, **FIT_OPTIONS)
    extended = om.extend(simple, 200, progress=False)
    np.testing.assert_array_equal(extended.draws.sites["atoms"], longer.draws.sites["atoms"])


@pytest.mark.parametrize("name", ["grouped", "probit"])
def test_save_and_load_round_trip(name, request, tmp_path):
    fit, path = request.getfixturevalue(name), tmp_path / "fit.nc"
    fit.save(path)
    loaded = om.load(path)
    assert (type(loaded), loaded.sampler, repr(loaded)) == (type(fit), fit.sampler, repr(fit))
    pd.testing.assert_frame_equal(loaded.predict_proba(), fit.predict_proba(), check_freq=False)
    xr.testing.assert_identical(loaded.curves("x", grid=3), fit.curves("x", grid=3))
    assert az.summary(az.from_netcdf(path)).shape == az.summary(fit.idata).shape
    assert om.extend(loaded, 100, progress=False).draws.shape[1] == fit.draws.shape[1] + 100
    assert [file.name for file in tmp_path.iterdir()] == ["fit.nc"]


def test_a_new_process_predicts_without_the_data(grouped, tmp_path):
    grouped.save(tmp_path / "fit.nc")
    row = {"x": 0.2, "z": 1, "arm": "b", "clinic": "c3"}
    script = f"import ordmix; print(*ordmix.load('fit.nc').predict_proba({row}).iloc[0])"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    np.testing.assert_allclose(np.array(output.split(), float), grouped.predict_proba(row).iloc[0])


@dataclass(frozen=True)
class Shifted(om.ContinuationRatio):
    """The subclass of the samples."""

    shift: float = 0.0

    def atom_logits(self, X, num_levels):
        return super().atom_logits(X, num_levels) + self.shift


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.csv")), ids=lambda path: path.stem)
def test_load_reads_every_format(path):
    fit, expected = om.load(path.with_suffix(".nc"), classes=[Shifted]), pd.read_csv(path)
    np.testing.assert_allclose(fit.predict_proba(DATA[:5]), expected, atol=1e-9)
    assert fit.data.index.equals(DATA.index[:60])
    assert len(fit.updates()) > 0


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.csv")), ids=lambda path: path.stem)
def test_files_of_every_format_still_extend(path):
    fit = om.load(path.with_suffix(".nc"), classes=[Shifted])
    with warnings.catch_warnings(action="ignore", category=om.ConvergenceWarning):
        assert om.extend(fit, 3, progress=False).draws.shape[1] == fit.draws.shape[1] + 3


def test_load_rejects_corrupt_newer_and_unrelated_files(simple, tmp_path, monkeypatch):
    path = tmp_path / "fit.nc"
    simple.save(path)
    original = path.read_bytes()
    for content in (original[: len(original) // 2], original[:-10], b"", b"y,x\n"):
        (tmp_path / "bad.nc").write_bytes(content)
        with pytest.raises(ValueError, match="is damaged, or is not a saved fit"):
            om.load(tmp_path / "bad.nc")

    def raise_disk_full(descriptor):
        raise OSError("disk full")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        simple.save(path)
    assert path.read_bytes() == original
    with h5py.File(path, "r+") as file:
        file["ordmix"].attrs["format"] = 99
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        om.load(path)


def test_loading_runs_no_code_from_the_file(grouped, tmp_path):
    path, marker = tmp_path / "fit.nc", tmp_path / "marker"
    grouped.save(path)
    with h5py.File(path, "r+") as file:
        attrs = file["ordmix"].attrs
        attrs["contents"] = attrs["contents"].replace("bs(x, df=4)", f"np.save('{marker}', x)")
    path.write_bytes(path.read_bytes() + compute_checksum(path.read_bytes()))
    with pytest.raises(ValueError, match="trust_formula"):
        om.load(path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("code", "safe"),
    [
        ("np.log(x + 1)", True),
        ("C(`a b`, contr.sum, levels=['u', 'v'])", True),
        ("I((x > 0) * x ** 2)", True),
        ("eval('1')", False),
        ("x.to_csv('f')", False),
        ("np.load(x)", False),
        ("np.log.reduce(x)", False),
        ("I([c for c in x])", False),
        ("I(x + 9 ** 9 ** 9)", False),
        ("I(lambda: x)", False),
        ("I(x[0])", False),
    ],
)
def test_expression_allowlist_classifies_code(code, safe):
    design = prepare("y ~ x", DATA).design
    expansion = replace(design.expansion, states={code: {}})
    design = replace(design, variables=("x", "a b", "eval"), expansion=expansion)
    assert find_unsafe_expressions(design) == ([] if safe else [code])


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.dictionaries(st.integers() | st.text(), inner)
        ),
        max_leaves=8,
    )
)
def test_codec_round_trips_values(value):
    assert codec.decode_value(codec.encode_value(value, []), [], None) == value


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.Index(["a", "a", "$"], name="id"),
        pd.Index([1, "b", 2.5]),
        pd.MultiIndex.from_arrays([["a", "b"], [1, 2]], names=["u", "v"]),
        pd.period_range("2020-01", periods=2, freq="M"),
    ],
)
def test_codec_round_trips_row_labels(index):
    arrays = []
    restored = codec.decode_value(codec.encode_value(index, arrays), arrays, None)
    assert restored.equals(index)
    assert restored.names == index.names
