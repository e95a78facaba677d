"""A released fit of every kernel and method keeps its predictions, its prior and its scaling."""

import json
import shutil
import warnings
from dataclasses import dataclass, fields

import h5py
import numpy as np
import pytest

import ordmix as om
from ordmix.results.convergence import Convergence
from ordmix.storage.codec import list_fields
from ordmix.storage.schema import CLASSES
from tests.saved import samples

PATHS = sorted(samples.DIRECTORY.glob("*.json"))
QUICK_SAMPLES = ("format2_parametric", "format2_map", "format2_mixed_probit")
MIXTURE_FIELDS = "prior likelihood shared group_sizes averages_groups"
PARAMETRIC_FIELDS = "variance select prior forced groups group_sizes averages_groups"
PARAMETRIC_PRIOR_FIELDS = (
    "slab_variance intercept_variance inclusion expected_size inclusion_beta gap_mean delta"
    " group_sd noise_spread"
)
# Keys may be added. To rename or remove one, raise FORMAT and add a migration.
FORMAT_3_FIELDS = {
    "dataset": "X counts weights levels response index covariates design ranges groups group_rule"
    " ordered_groups rounded_ranges",
    "design": "columns terms center scale constant variables numeric factors array_columns"
    " expansion time_types",
    "expansion": "terms states origins codings",
    "omitted_rows": "shape",
    "omitted_labels": "shape",
    "model": "",
    "grouped_model": "group_sizes averages_groups",
    "mixture": f"num_components {MIXTURE_FIELDS}",
    "lsbp_mixture": f"num_components {MIXTURE_FIELDS}",
    "ddp_mixture": f"num_components {MIXTURE_FIELDS}",
    "common_atoms_mixture": f"num_components {MIXTURE_FIELDS}",
    "continuation_ratio": MIXTURE_FIELDS,
    "mixture_prior": "stick_scale atom_scale trend_scale scale_spread mean_precision pool_slopes"
    " equal_levels concentration atom_center litter_sd group_sd noise_spread slope_sd dose_scaling",
    "parametric_model": PARAMETRIC_FIELDS,
    "cumulative_logit": PARAMETRIC_FIELDS,
    "probit": PARAMETRIC_FIELDS,
    "ordinal_probit": PARAMETRIC_FIELDS,
    "multinomial_probit": PARAMETRIC_FIELDS,
    "mixed_probit": f"{PARAMETRIC_FIELDS} nominal ordinal ordinal_prior",
    "probit_prior": PARAMETRIC_PRIOR_FIELDS,
    "logit_prior": PARAMETRIC_PRIOR_FIELDS,
}
# For each kernel class of formats 1 and 2: a sample, its method, and options other than defaults.
LEGACY_KERNELS = [
    ("TemperedGibbs", "format1_mixture", "gibbs", {"num_rungs": 3, "num_steps": 7}),
    ("TemperedGibbs", "format2_many_chains", "gibbs", {"num_rungs": 1, "joint_trajectory": True}),
    ("BlockedGibbs", "format2_plain_mixture", "plain", {}),
    ("InformedProbitKernel", "format1_probit", "gibbs", {"capacity": 5, "num_jumps": 3}),
    ("InformedProbitKernel", "format2_probit", "gibbs", {"capacity": 5, "num_candidates": 8}),
    ("PlainProbitKernel", "format2_plain_probit", "plain", {"capacity": 5}),
    ("ExtendedKernel", "format2_subclass", "gibbs", {"num_rungs": 1, "num_steps": 7}),
    ("NutsKernel", "format1_subclass", "nuts", {}),
    ("NutsKernel", "format2_nuts", "nuts", {}),
    ("VariationalKernel", "format2_svi", "svi", {"batch_size": 16, "learning_rate": 0.01}),
    ("ModeKernel", "format2late_map", "map", {"batch_size": 16, "learning_rate": 0.01}),
    ("PriorKernel", "format2_prior", "prior", {}),
]


@dataclass(frozen=True)
class Shifted(om.ContinuationRatio):
    shift: float = 0.0

    def __post_init__(self):
        super().__post_init__()
        object.__setattr__(self, "is_initialized", True)


class ProbitSubclass(om.OrdinalProbit):
    pass


def build_case(path):
    marks = () if path.stem in QUICK_SAMPLES else pytest.mark.slow
    return pytest.param(path, id=path.stem, marks=marks)


def load_sample(path):
    return om.load(path.with_suffix(".nc"), trust_formula=True)


def load_with_kernel(name, edit_kernel, directory):
    """Load a copy of a sample of format 1 or 2, after `edit_kernel` changes its kernel's JSON."""
    path = shutil.copy(samples.DIRECTORY / f"{name}.nc", directory)
    with h5py.File(path, "r+") as file:
        contents = json.loads(file["ordmix"].attrs["contents"])
        edit_kernel(dict(contents["mapping"])["kernel"]["object"])
        file["ordmix"].attrs["contents"] = json.dumps(contents)
    return om.load(path, classes=[Shifted, ProbitSubclass], trust_formula=True)


def test_the_keys_of_format_3_are_unchanged():
    expected = {tag: set(names.split()) for tag, names in FORMAT_3_FIELDS.items()}
    assert {tag: set(list_fields(value)) for tag, value in CLASSES.items()} == expected
    names = " ".join(field.name for field in fields(Convergence))
    assert names == "rhat ess worst problems approximation max_rhat persistence"


def test_format_3_names_no_class():
    class_names = {value.__name__ for value in CLASSES.values()} | {"Sampler", "Convergence"}
    for name in (*samples.DEFAULT_NAMES, "without_data"):
        with h5py.File(samples.DIRECTORY / f"format3_{name}.nc") as file:
            contents = file["ordmix"].attrs["contents"]
        assert not [class_name for class_name in class_names if class_name in contents]


@pytest.mark.parametrize(("kernel_name", "name", "method", "options"), LEGACY_KERNELS)
def test_legacy_kernel_migrates_to_method_and_options(kernel_name, name, method, options, tmp_path):
    def set_options(kernel):
        assert kernel[0] == kernel_name
        kernel[1]["mapping"] = list((dict(kernel[1]["mapping"]) | options).items())

    sampler = load_with_kernel(name, set_options, tmp_path).sampler
    assert (sampler.method, sampler.options) == (method, options)


def test_probit_subclass_migration_drops_only_unused_options(tmp_path):
    def make_subclass(kernel):
        model = {"instance": ["ProbitSubclass", dict(kernel[1]["mapping"])["model"]["object"][1]]}
        options = {"model": model, "num_rungs": 1, "num_steps": None, "capacity": 5}
        kernel[:] = ["ExtendedKernel", {"mapping": list(options.items())}]

    fit = load_with_kernel("format2_probit", make_subclass, tmp_path)
    assert (type(fit.model), fit.sampler.options) == (ProbitSubclass, {"capacity": 5})


def test_a_subclass_of_format_1_is_constructed():
    assert samples.load_sample("format1_subclass", classes=[Shifted]).model.is_initialized
    with pytest.raises(ValueError, match=r"nc needs the class Shifted"):
        samples.load_sample("format1_subclass")


@pytest.mark.slow
def test_the_sample_without_data_has_the_results_of_the_full_one():
    fit, expected = map(samples.load_sample, ["format3_without_data", "format3_shared_mixture"])
    rows = samples.build_data()[:8]
    np.testing.assert_array_equal(fit.predict_proba(rows), expected.predict_proba(rows))
    np.testing.assert_allclose(fit.summary(), expected.summary(), atol=1e-9)
    assert fit.last_stick_mass == pytest.approx(expected.last_stick_mass)


def test_every_call_has_a_sample():
    assert {path.stem.partition("_")[2] for path in PATHS} == set(samples.CALLS)


@pytest.mark.parametrize("path", [build_case(path) for path in PATHS])
def test_predictions_and_log_density_are_unchanged(path):
    fit, expected = load_sample(path), json.loads(path.read_text())
    probabilities = fit.predict_proba(samples.build_data()[:8])
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-9)
    assert samples.compute_log_density(fit) == pytest.approx(expected["log_density"], rel=1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Loading will need trust_formula")
@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_extension_keeps_the_model_and_the_draws(path, tmp_path):
    fit = load_sample(path)
    with warnings.catch_warnings(action="ignore", category=om.ConvergenceWarning):
        om.extend(fit, 3, progress=False).save(tmp_path / "extended.nc")
    extended = load_sample(tmp_path / "extended.nc")
    assert extended.model == fit.model
    np.testing.assert_array_equal(extended.data.X, fit.data.X)
    for name, values in fit.draws.sites.items():
        np.testing.assert_array_equal(extended.draws.sites[name][:, :-3], values)
        assert np.isfinite(extended.draws.sites[name]).all()
