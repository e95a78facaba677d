"""The toxicity functions on unusual responses, formulas and dose ranges, without any chain."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special

import ordmix as om
from ordmix import toxicity
from ordmix.data import prepare
from ordmix.inference.chains import Draws
from ordmix.inference.variational import ModeSampler, VariationalSampler
from ordmix.toxicity.endpoints import get_endpoint_masks
from ordmix.toxicity.response import validate_response

pytestmark = pytest.mark.filterwarnings("ignore::ordmix.toxicity.BenchmarkDoseWarning")

PRIOR_OPTIONS = {"method": "prior", "chains": 1, "draws": 100, "seed": 0, "progress": False}
DOSES = np.array([0, 125, 250, 500, 1000])
AFFECTED = np.array([8, 11, 15, 27, 62])
TOTALS = pd.DataFrame({"dose": DOSES, "affected": AFFECTED, "normal": 100 - AFFECTED})
ANIMALS = pd.DataFrame({"dose": DOSES.repeat(100)})
ANIMALS["y"] = (np.arange(100) < AFFECTED[:, None]).ravel().astype(int)


@pytest.fixture(scope="module")
def build_fit():
    """Return a function that builds a fit with given logit coefficients in raw design units."""

    @cache
    def fit_prior(column_count):
        X = np.eye(4)[:, : column_count - 1]
        return om.fit(om.ContinuationRatio(), X=X, y=[0, 1, 0, 1], **PRIOR_OPTIONS)

    def build_with_coefficients(formula, table, coefficients):
        data = prepare(formula, table, standardize=False)
        template = fit_prior(data.X.shape[1])
        atoms = np.broadcast_to(coefficients, (100, data.X.shape[1])).reshape(1, 100, 1, 1, -1)
        return replace(
            template, data=data, draws=Draws(template.draws.sites | {"atoms": atoms}, {})
        )

    return build_with_coefficients


def validate_formula(formula, table, **options):
    data = prepare(formula, table, **options)
    validate_response(data, data.covariates["dose"].to_numpy())


@pytest.mark.parametrize(
    ("labels", "levels"), [([0, 1], None), ([False, True], None), (["no", "yes"], ["no", "yes"])]
)
def test_binary_response_requires_the_adverse_level_first(labels, levels):
    table = ANIMALS.assign(y=np.array(labels)[ANIMALS["y"]])
    with pytest.raises(ValueError, match="Which level of 'y' is adverse"):
        validate_formula("y ~ dose", table, levels=levels)
    validate_formula("y ~ dose", table, levels=labels[::-1])
    validate_formula("y ~ dose", table.assign(y=np.array(labels)[1 - ANIMALS["y"]]), levels=levels)


def test_declared_adverse_level_may_be_common_in_the_control_group():
    is_adverse = (np.arange(100) < 60 + AFFECTED[:, None] // 2).ravel().astype(int)
    validate_formula("y ~ dose", ANIMALS.assign(y=is_adverse), levels=[1, 0])


def test_rare_last_level_is_rejected_without_a_trend():
    with pytest.raises(ValueError, match="rarer at low doses"):
        validate_formula("y ~ dose", ANIMALS.assign(y=np.arange(500) % 10 == 0))


@pytest.mark.parametrize(
    "function",
    [
        toxicity.benchmark_dose,
        toxicity.dose_response,
        toxicity.correlation,
        toxicity.plot_dose_response,
        lambda fit: toxicity.predict_litter(fit, 100, 10),
        lambda fit: toxicity.compare({"only": fit}),
    ],
)
def test_every_function_validates_the_response(build_fit, function):
    fit = build_fit("affected + n ~ dose", TOTALS.assign(n=100), [-2.5, 0.003])
    with pytest.raises(ValueError, match="'n' looks like a total"):
        function(fit)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["incidence", "Total"], "looks like a total"),
        (["dead", "malformed", "litter_size"], "looks like a total"),
        (["dead", "malformed", "live"], "'live' looks like a total"),
        (["malformed", "dead", "normal"], r"'dead \+ malformed \+ normal ~"),
        (["nMalformed", "nResorptions", "ok"], r"'nResorptions \+ nMalformed \+ ok ~"),
        (["normal", "tumors"], r"'tumors \+ normal ~"),
        (["dead", "normal", "malformed"], r"'dead \+ malformed \+ normal ~"),
        (["dead", "malformed"], "the unaffected animals too"),
        (["resorbed", "dead", "malformed", "normal"], "Merge them"),
        (["affected", "at_risk"], "looks like a total"),
        (["affected", "Ntotal"], "looks like a total"),
        (["dead", "malformed", "fetuses"], "looks like a total"),
        (["nmalf", "ndead", "nnormal"], r"'ndead \+ nmalf \+ nnormal ~"),
        (["no_malf", "no_dead", "no_normal"], r"'no_dead \+ no_malf \+ no_normal ~"),
        (["no_defect", "defect"], r"'defect \+ no_defect ~"),
        (["none", "mild", "severe"], r"'severe \+ mild \+ none ~"),
        (["defect", "defect_free"], None),
        (["resorptions", "fetuses"], None),
        (["dead", "live"], None),
        (["dead", "not_dead"], None),
        (["n_dead", "n_live_malformed", "n_normal"], None),
        (["no_dead", "no_malformed", "no_normal"], None),
        (["malformed", "minor", "none"], None),
        (["a", "b", "c"], None),
    ],
)
def test_count_columns_are_validated_by_name(names, message):
    table = TOTALS[["dose"]].assign(**dict.fromkeys(names[:-1], AFFECTED), **{names[-1]: 200})
    formula = f"{' + '.join(names)} ~ dose"
    if message is None:
        validate_formula(formula, table)
    else:
        with pytest.raises(ValueError, match=message):
            validate_formula(formula, table)


@pytest.mark.parametrize("scale", [0.01, 1])
def test_proportions_and_percentages_are_rejected(scale):
    table = TOTALS.assign(share=scale * AFFECTED, n=100)
    with pytest.raises(ValueError, match="holds proportions or counts"):
        validate_formula("share ~ dose", table, weights="n", levels=table["share"])


def test_a_study_of_live_fetuses_has_no_death_endpoint():
    assert list(get_endpoint_masks(["malformed", "minor", "none"])) == ["combined"]


@pytest.mark.parametrize("name", ["implants", "size", "self"])
def test_a_predicted_litter_sets_its_size_covariate(build_fit, name):
    sizes = np.tile([4, 10, 16], 10)
    values = np.log(sizes) if name == "self" else sizes
    table = pd.DataFrame(
        {"dose": DOSES.repeat(6), "affected": 1, "normal": sizes - 1, name: values}
    )
    slope = -60 / (values[1] - values[0])
    fit = build_fit(f"affected + normal ~ dose + {name}", table, [30 - slope * values[0], 0, slope])
    assert (toxicity.predict_litter(fit, 250, 4).sel(level="affected") == 4).all()
    assert (toxicity.predict_litter(fit, 250, 16).sel(level="affected") == 0).all()
    options = {"implants": 5} if name == "self" else {"implants": 4, "at": {name: 10}}
    with pytest.raises(ValueError, match="at="):
        toxicity.predict_litter(fit, 250, **options)


def test_predicted_litters_are_random_unless_seeded(build_fit):
    fit = build_fit("affected + normal ~ dose", TOTALS, [0, 0])
    first, second = (toxicity.predict_litter(fit, 250, 12) for _ in range(2))
    assert not first.equals(second)
    assert first.equals(toxicity.predict_litter(fit, 250, 12, seed=first.attrs["seed"]))


@pytest.mark.parametrize("max_dose", [None, 1, 1000, 1e9])
@pytest.mark.parametrize("offset", [1e-4, 1e-12])
def test_benchmark_doses_are_exact_over_many_decades(build_fit, offset, max_dose):
    table = pd.DataFrame({"dose": np.r_[0, np.logspace(-3, 3, 7)], "affected": 5, "normal": 9})
    intercepts = np.linspace(0.5, 1.5, 100)
    formula = f"affected + normal ~ np.log(dose + {offset})"
    fit = build_fit(formula, table, np.column_stack([intercepts, np.full(100, 0.4)]))
    target = 0.1 + 0.9 * special.expit(intercepts + 0.4 * np.log(offset))
    doses = np.exp((special.logit(target) - intercepts) / 0.4) - offset
    expected = np.quantile(doses, [0.5, 1 - 0.95, 0.95], method="inverted_cdf")
    result = toxicity.benchmark_dose(fit, max_dose=max_dose)
    np.testing.assert_allclose(
        result.loc["combined", ["bmd", "bmdl", "bmdu"]].tolist(), expected, 1e-6
    )


@pytest.mark.parametrize(
    "term",
    [
        "bs(dose, degree=1)",
        "np.log(dose)",
        "np.log(dose + 1)",
        "np.maximum(dose, 200)",
        "I(dose > 300)",
    ],
)
def test_benchmark_dose_rejects_an_unidentified_background(build_fit, term):
    fit = build_fit(f"affected + normal ~ {term}", TOTALS[1:], [-2.5, 0.003])
    with pytest.raises(ValueError, match="background risk is not identified"):
        toxicity.benchmark_dose(fit)


@pytest.mark.parametrize("table", [TOTALS[1:], TOTALS.assign(dose=DOSES + 2000)])
def test_a_parametric_term_needs_no_control_group(build_fit, table):
    fit = build_fit("affected + normal ~ dose", table, [-2.5, 0.003])
    assert toxicity.benchmark_dose(fit).loc["combined", "bmd"] == pytest.approx(300.693, abs=1e-3)


@pytest.mark.parametrize("sampler", [ModeSampler, VariationalSampler])
def test_an_approximate_fit_has_no_benchmark_bounds(build_fit, sampler):
    fit = build_fit("affected + normal ~ dose", TOTALS, [-2.5, 0.003])
    with pytest.raises(ValueError, match="Refit with the default method"):
        toxicity.benchmark_dose(replace(fit, sampler=sampler(fit.model)))


@pytest.mark.parametrize(("ratio", "expected"), [(2.9, ""), (3.9, "exceeds 3"), (21, "exceeds 20")])
def test_the_ratio_thresholds_are_those_of_pybmds(build_fit, ratio, expected):
    slopes = 0.001 * np.where(np.arange(100) < 20, ratio, 1)
    fit = build_fit("affected + normal ~ dose", TOTALS, np.c_[np.full(100, -2.5), slopes])
    checks = toxicity.benchmark_dose(fit).loc["combined", "checks"]
    assert checks.removeprefix("BMD / BMDL ") == expected


def test_litters_keeps_a_column_named_self():
    table = pd.DataFrame(
        {"dose": 0, "implants": 9, "dead": 1, "malformed": 2, "self": [3, 4]}, [7, 7]
    )
    assert toxicity.litters(table)["self"].tolist() == [3, 4]
