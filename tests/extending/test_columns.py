"""A subclass reads design columns by name, and group codes only where they are defined."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ordmix as om
from ordmix.data.coefficients import compute_coefficient_map
from ordmix.inference.program import Program
from ordmix.models.design import bind_model
from ordmix.numerics.backend import use_float64
from ordmix.results import quantities
from ordmix.results.predictor import Predictor
from ordmix.sklearn import OrdinalClassifier
from ordmix.workflow.preparation import prepare_dataset

pytestmark = pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "trt": np.arange(60) % 2,
        "time": RNG.normal(50, 10, 60),
        "off": RNG.normal(2, 0.5, 60),
        "site": RNG.choice(list("abc"), 60),
        "subject": np.arange(60) % 4,
        "y": np.arange(60) % 3,
    }
)
PRIOR_RUN = {"method": "prior", "chains": 1, "draws": 8, "seed": 0, "progress": False}


class Exposure(om.ContinuationRatio):
    def covariates(self, X):
        return self.drop_columns(X, "off")

    def offset(self, X):
        return self.get_column(X, "off")


class Unchanged(om.LSBPMixture):
    pass


def bind_formula(model, formula, data=DATA, **options):
    dataset = prepare_dataset(model, formula, data, **options)
    return bind_model(model, dataset), dataset


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("model", [Unchanged(), Exposure()], ids=["by degree", "as written"])
def test_get_column_returns_unscaled_values(model, standardize):
    formula = "y ~ site * time + I(time**2) + bs(off, df=3) + np.log(off) + (1 | subject)"
    bound, dataset = bind_formula(model, formula, standardize=standardize)
    expected = om.data.prepare(formula, DATA, standardize=False)
    for name, column in zip(expected.design.columns, expected.X.T, strict=False):
        for X in (dataset.X, dataset.X[:, :-1]):
            assert_allclose(bound.get_column(X, name), column, atol=1e-9)


def test_drop_columns_preserves_column_names():
    model, dataset = bind_formula(Unchanged(), "y ~ off + time + site + (1 | subject)")
    # This has as many columns as X without its group codes.
    reduced = model.drop_columns(dataset.X, "off")
    assert_allclose(model.get_column(reduced, "time"), DATA["time"])
    assert_allclose(model.drop_columns(reduced, "site"), dataset.X[:, [0, 2, 5]])
    with pytest.raises(ValueError, match="no longer has the column 'off'"):
        model.get_column(reduced, "off")


def test_drop_columns_supports_shared_slopes_and_group_codes():
    model, dataset = bind_formula(Unchanged(shared="time"), "y ~ off + time + trt + (1 | subject)")
    X = dataset.X
    for method, expected in ((model.atom_design, [0, 3]), (model.stick_design, [0, 2, 3])):
        assert_allclose(method(model.drop_columns(X, "off")), X[:, expected])
        assert_allclose(model.drop_columns(method(X), "off"), X[:, expected])
    assert_allclose(model.get_column(model.atom_design(X), "trt"), DATA["trt"], atol=1e-12)


class DirectDrop(om.ContinuationRatio):
    def atom_design(self, X):
        return self.drop_columns(X, "off")


@pytest.mark.parametrize(
    ("model", "formula", "reason"),
    [
        (DirectDrop(), "y ~ off + (1 | subject)", "returns the group codes as a covariate"),
        (
            Exposure(),
            "y ~ trt + time",
            "no column 'off'. Its columns are 'Intercept', 'trt', 'time'",
        ),
        (Exposure(), "y ~ time * off", "mixed into 'time:off'"),
    ],
)
def test_fit_rejects_invalid_drop_before_sampling(model, formula, reason):
    with pytest.raises(ValueError, match=reason):
        om.fit(model, formula, DATA, **PRIOR_RUN)


def test_get_column_rejects_constant_column():
    with pytest.warns(om.DataWarning, match="Constant"):
        model, dataset = bind_formula(Exposure(), "y ~ time + off", DATA.assign(off=2.0))
    assert_allclose(model.get_column(dataset.X, "time"), DATA["time"])
    with pytest.raises(ValueError, match="constant in the fitted rows"):
        model.offset(dataset.X)


def test_direct_call_uses_names_from_bind_columns():
    X = np.column_stack([np.ones(60), DATA[["off", "time"]]])
    with pytest.raises(ValueError, match=r"bind_columns\(\['Intercept'"):
        Exposure().offset(X)
    assert_allclose(Exposure().bind_columns(["1", "off", "time"]).offset(X), DATA["off"])
    with pytest.raises(ValueError, match="X has 3 columns, but the model has names for 2"):
        Exposure().bind_columns(["off", "time"]).offset(X)
    with pytest.raises(ValueError, match="distinct strings"):
        Exposure().bind_columns(["1", "off", "off"])


def test_builtin_model_has_no_column_layout():
    assert bind_formula(om.ContinuationRatio(), "y ~ time")[0].column_layout is None


def test_trailing_terms_keep_their_order_if_subclass_selects_columns():
    formula = "y ~ site * time + trt:time + np.log(off) + off"
    dataset, by_degree = (prepare_dataset(m, formula, DATA) for m in (Exposure(), Unchanged()))
    assert dataset.design.columns[-2:] == ("np.log(off)", "off")
    assert by_degree.design.terms[-1] == "trt:time"
    written = om.data.prepare(formula, DATA, standardize=False)
    order = [written.design.columns.index(name) for name in dataset.design.columns]
    coefficient_map = compute_coefficient_map(dataset.design, dataset.covariates)
    assert_allclose(written.X[:, order] @ coefficient_map, dataset.X, atol=1e-9)


def test_loaded_offset_and_coefficients_use_original_units(tmp_path):
    fit = om.fit(Exposure(), "y ~ off + trt * time", DATA, **PRIOR_RUN)
    fit.save(tmp_path / "fit.nc")
    fit = om.load(tmp_path / "fit.nc", classes=[Exposure])
    coefficients = fit.identified()["coefficient"].isel(ratio=0)
    assert coefficients["feature"].values.tolist() == ["Intercept", "trt", "time", "trt:time"]
    first_level = fit.probabilities({"trt": 1, "time": 45.0, "off": 1.5}).values[..., 0, 0]
    assert_allclose(first_level, special.expit(coefficients.values @ [1, 1, 45, 45] + 1.5))


def test_probit_subclass_reads_column_by_name():
    class ProbitExposure(om.OrdinalProbit):
        def covariates(self, X):
            return self.drop_columns(X, "off")

        def offset(self, part, X):
            return self.get_column(X, "off")

    model, dataset = bind_formula(ProbitExposure(select=False), "y ~ off + time")
    sites = {"ordinal_coefficients": np.array([[0.0, 1.0]])}
    with use_float64():
        probabilities = jax.jit(lambda X: model.predictive(sites, X, 2).probs)(dataset.X)
    assert_allclose(probabilities[:, 1], special.ndtr(dataset.X[:, 2] + DATA["off"]))


def test_classifier_passes_column_names_to_subclass(monkeypatch):
    def fit_prior(model, *, X, y, levels, **_):
        return om.fit(model, X=X, y=y, levels=levels, **PRIOR_RUN)

    monkeypatch.setattr("ordmix.sklearn.fit", fit_prior)
    X = DATA[["off", "time"]]
    classifier = OrdinalClassifier(Exposure()).fit(X, DATA["y"])
    assert_allclose(classifier.fit_.model.offset(classifier.fit_.data.X), DATA["off"])
    assert_allclose(classifier.predict_proba(X), classifier.fit_.predict_proba())


class CustomEffect(om.ContinuationRatio):
    """Adds `effect` of four values and the last factor's codes, times the first covariate."""

    def __init__(self, effect):
        super().__init__()
        self.effect = effect

    def atom_logits(self, X, num_levels):
        values = numpyro.sample("values", dist.Normal().expand([4]).to_event(1))
        shift = self.effect(values, X[:, -1].astype(int)) * X[:, 1]
        return super().atom_logits(X, num_levels) + shift[:, None, None]


def index_by_code(values, codes):
    return values[codes]


def build_predictor(model):
    model, dataset = bind_formula(model, "y ~ time + (1 | site) + (1 | subject)")
    with use_float64():
        shapes = jax.eval_shape(
            lambda: Program.from_function(model, dataset.X, dataset.counts).latents
        )
    rng = np.random.default_rng(1)
    sites = {name: rng.uniform(0.1, 1, (1, 8, *each.shape)) for name, each in shapes.items()}
    return Predictor(model, sites, 3, max_tile_draws=8), dataset


@pytest.mark.parametrize(
    "effect",
    [index_by_code, lambda values, codes: jax.nn.one_hot(codes, 4) @ values],
    ids=["index", "one-hot"],
)
def test_subclass_that_reads_group_codes_rejects_unseen_groups(effect):
    predictor, dataset = build_predictor(CustomEffect(effect))
    for rule in ("population", "new"):
        X = dataset.encode(DATA[:1].assign(subject=9), rule)[0]
        with pytest.raises(ValueError, match=r"X\[:, -1\].*handles_unseen_groups = True"):
            predictor.mean(quantities.compute_category_probs, X)
    new_site = dataset.encode(DATA.assign(site="z"), "new")[0]
    assert_allclose(predictor.mean(quantities.compute_category_probs, new_site).sum(1), 1)


@pytest.mark.parametrize("is_declared", [False, True], ids=["same length", "declared"])
def test_subclass_that_ignores_or_handles_group_codes_predicts_for_new_groups(is_declared):
    def compute_effect(values, codes):
        return (
            jnp.where(codes < 0, values.mean(), values[codes]) if is_declared else values @ values
        )

    model = CustomEffect(compute_effect)
    model.handles_unseen_groups = is_declared
    predictor, dataset = build_predictor(model)
    X = dataset.encode(DATA.assign(subject=9), "new")[0]
    assert_allclose(predictor.mean(quantities.compute_category_probs, X).sum(1), 1)


@pytest.mark.slow
def test_kfold_predicts_a_held_out_group_from_the_prior_of_its_own_slope():
    """The slopes are ±3, so a held-out group that took any fitted one would be overconfident."""
    x = np.tile([-1.0, 1.0], 80)
    subject = np.arange(160) // 40
    data = pd.DataFrame({"x": x, "subject": subject})
    data["y"] = np.random.default_rng(2).random(160) < special.expit(3 * x * (-1.0) ** subject)

    class RandomSlopes(CustomEffect):
        def offset(self, X):
            return 0.1 * self.get_column(X, "x")

    model = RandomSlopes(lambda values, codes: 4 * values[codes])
    run = {"draws": 500, "seed": 0, "progress": False}
    fit = om.fit(model, "y ~ x + (1 | subject)", data, chains=2, **run)
    assert abs(fit.predict_proba()[True] - 0.5).min() > 0.3
    with pytest.raises(ValueError, match="reads the group codes"):
        fit.curves("x")
    held_out = om.kfold(fit, 2, groups="subject", **run).probabilities[True]
    assert abs(held_out - 0.5).max() < 0.25
