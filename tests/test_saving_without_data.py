"""A fit saved with include_data=False predicts as before, and its file holds no row."""

import pickle
import warnings
from dataclasses import dataclass, replace

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ordmix as om
from ordmix.data import prepare
from ordmix.data.redaction import redact_rows
from ordmix.results.convergence import Convergence
from tests.saved import samples

pytestmark = pytest.mark.filterwarnings("ignore:Loading will need trust_formula")
DATA = samples.build_data()
NEW_ROWS = DATA[:8]
ROW_CALLS = {
    **{
        name: lambda fit, name=name: getattr(fit, name)()
        for name in (
            *("predict_proba", "predict", "probabilities", "simulate", "marginal_effects"),
            *("plot_curves", "plot_effects", "plot_calibration", "coclustering"),
            *("loo", "log_likelihood", "monitored", "updates"),
        )
    },
    "idata": lambda fit: fit.idata,
    "curves": lambda fit: fit.curves("x", grid=[0, 1]),
    "contrast": lambda fit: fit.contrast("site", "a", "b"),
    "largest_weights": lambda fit: fit.largest_weights("x"),
    "kfold": lambda fit: om.kfold(fit, 2),
    "extend": lambda fit: om.extend(fit, 2, progress=False),
    "compare_fits": lambda fit: om.compare_fits({"first": fit, "second": fit}),
    "dose_response": lambda fit: om.toxicity.dose_response(fit, "x"),
    "correlation": lambda fit: om.toxicity.correlation(fit, "x"),
    "benchmark_dose": lambda fit: om.toxicity.benchmark_dose(fit, "x"),
    "predict_litter": lambda fit: om.toxicity.predict_litter(fit, 0.5, 10, variable="x"),
    "toxicity.compare": lambda fit: om.toxicity.compare({"first": fit, "second": fit}),
    "array": lambda fit: np.asarray(fit.data.X),
    "operator": lambda fit: fit.data.weights == 1,
}


@pytest.fixture(scope="module")
def scoring_fit():
    return samples.load_sample("format3_without_data")


def reload_without_data(fit, path, **options):
    fit.save(path, include_data=False, **options)
    return om.load(path, classes=[type(fit.model)], trust_formula=True)


def label_rows(fit):
    index = pd.Index([f"patient-{k}" for k in range(len(DATA))])
    covariates = fit.data.covariates.set_axis(index)
    return replace(fit, data=replace(fit.data, index=index, covariates=covariates))


def read_contents(path):
    """Return a file's arrays, and its text, which includes its bytes once decompressed."""
    arrays, texts = [], []

    def visit_node(name, node):
        texts.extend([name, *map(str, node.attrs.values())])
        if isinstance(node, h5py.Dataset):
            arrays.append(np.asarray(node[()]))

    with h5py.File(path) as file:
        file.visititems(visit_node)
    texts += [str(values.tolist()) for values in arrays] + [path.read_bytes().decode("latin-1")]
    return arrays, "\n".join(texts)


def find_leaks(path):
    arrays, text = read_contents(path)
    # A spline keeps the range of x.
    values = [*np.sort(DATA["x"])[1:-1], *DATA["outlier"].drop(7)]
    leaks = {
        "label": "patient-" in text,
        "value": any(repr(float(value)) in text for value in values),
        "row axis": any(len(DATA) in values.shape for values in arrays),
    }
    return [name for name, is_found in leaks.items() if is_found]


def assert_same_results(loaded, fit):
    assert type(loaded) is type(fit)
    pd.testing.assert_frame_equal(
        loaded.predict_proba(NEW_ROWS), fit.predict_proba(NEW_ROWS), check_exact=True
    )
    pd.testing.assert_series_equal(loaded.predict(NEW_ROWS), fit.predict(NEW_ROWS))
    xr.testing.assert_identical(loaded.probabilities(NEW_ROWS), fit.probabilities(NEW_ROWS))
    np.testing.assert_equal(
        [loaded.convergence.rhat, loaded.convergence.ess, loaded.convergence.converged],
        [fit.convergence.rhat, fit.convergence.ess, fit.convergence.converged],
    )
    assert repr(loaded).replace(" (not stored)", "").split("\n")[:2] == repr(fit).split("\n")[:2]
    assert loaded.remarks() == fit.remarks()


def assert_same_tables(loaded, fit):
    xr.testing.assert_identical(loaded.simulate(NEW_ROWS, 3, 0), fit.simulate(NEW_ROWS, 3, 0))
    for name in ("summary", "coefficients", "inclusion", "selected", "best_models"):
        if hasattr(fit, name):
            # ArviZ warns of draws that are few or constant.
            with warnings.catch_warnings(action="ignore"):
                tables = getattr(loaded, name)(), getattr(fit, name)()
            pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_the_file_holds_no_row_and_no_label(tmp_path):
    fit = label_rows(samples.load_sample("format2_parametric"))
    name = "the probability of 'low' in row "
    first, second = (
        name + label
        for label in fit.data.index[fit._monitored_probabilities["position"].values[:2]]
    )
    vars(fit)["convergence"] = Convergence(2.0, 5.0, first, (f"The draws of {second} drift.",))
    fit.save(tmp_path / "full.nc")
    assert find_leaks(tmp_path / "full.nc") == ["label", "value", "row axis"]
    loaded = reload_without_data(fit, tmp_path / "fit.nc")
    assert find_leaks(tmp_path / "fit.nc") == []
    assert loaded.convergence.problems == (
        "The draws of the probability of 'low' in a fitted row drift.",
    )
    assert_same_results(loaded, fit)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(samples.DIRECTORY.glob("*.json")), ids=lambda p: p.stem)
def test_every_family_and_method_keeps_its_results(path, tmp_path):
    fit = label_rows(samples.load_sample(path.stem))
    loaded = reload_without_data(fit, tmp_path / "fit.nc", include_groups=True)
    assert find_leaks(tmp_path / "fit.nc") == []
    assert_same_results(loaded, fit)
    assert_same_tables(loaded, fit)


@dataclass(frozen=True)
class Quadratic(om.ContinuationRatio):
    def atom_logits(self, X, num_levels):
        return super().atom_logits(X, num_levels) + X[:, 1, None, None] ** 2


@pytest.mark.slow
def test_a_subclass_keeps_its_results_and_its_units(tmp_path):
    fit = samples.load_sample("format2_parametric")
    model = Quadratic(prior=fit.model.prior, shared=fit.model.shared)
    fit = replace(fit, sampler=om.gibbs_kernel(model).sampler)
    loaded = reload_without_data(fit, tmp_path / "fit.nc")
    assert "The predictor is changed, so" in repr(loaded)
    assert_same_results(loaded, fit)
    assert_same_tables(loaded, fit)


@pytest.mark.slow
def test_groups_are_omitted_unless_requested(tmp_path):
    fit, path = samples.load_sample("format2late_map"), tmp_path / "fit.nc"
    fit = replace(fit, data=replace(fit.data, groups={"clinic": ("1.1", "1.2", "2", "ward-9")}))
    rows = NEW_ROWS.replace({"clinic": {"x": "unseen"}})
    private_texts = ["ward-9", *map(repr, fit.draws.sites["group0_noise"].ravel().tolist())]

    loaded = reload_without_data(fit, path, include_groups=True)
    assert all(text in read_contents(path)[1] for text in private_texts)
    pd.testing.assert_frame_equal(loaded.group_effects(), fit.group_effects())
    xr.testing.assert_identical(*(f.for_groups("new").probabilities(rows) for f in (loaded, fit)))

    loaded = reload_without_data(loaded, path)
    assert not any(text in read_contents(path)[1] for text in private_texts)
    assert_same_results(loaded.for_groups("population"), fit.for_groups("population"))
    assert_same_tables(loaded.for_groups("population"), fit.for_groups("population"))
    for rule in ("known", "new"):
        with pytest.raises(ValueError, match="include_groups=True"):
            loaded.for_groups(rule).predict_proba(rows)
    with pytest.raises(ValueError, match="include_groups=True"):
        loaded.group_effects()


@pytest.mark.parametrize("name", ROW_CALLS)
def test_a_call_that_needs_the_rows_names_include_data(name, scoring_fit):
    with pytest.raises(ValueError, match="saved with include_data=False"):
        ROW_CALLS[name](scoring_fit)


def test_a_fit_without_data_can_be_saved_again_and_pickled(scoring_fit, tmp_path):
    scoring_fit.save(tmp_path / "fit.nc")
    for copy in (om.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(scoring_fit))):
        assert repr(copy) == repr(scoring_fit)
        assert "48 rows (not stored)" in repr(copy)
        np.testing.assert_equal(copy.draws, scoring_fit.draws)
        xr.testing.assert_identical(copy._posterior, scoring_fit._posterior)


def test_extrapolation_is_reported_against_a_rounded_range():
    dataset = redact_rows(prepare("y ~ x", DATA))
    dataset.encode(DATA)
    with pytest.warns(om.DataWarning, match=r"fitted range of -2\.4 to 2\b"):
        dataset.encode({"x": 100.0})


def test_invalid_options_are_refused(scoring_fit, tmp_path):
    with pytest.raises(TypeError, match="include_data must be True or False"):
        scoring_fit.save(tmp_path / "fit.nc", include_data="no")
    with pytest.raises(ValueError, match="needs include_data=False"):
        scoring_fit.save(tmp_path / "fit.nc", include_groups=False)
