"""Reported coefficients reproduce the predictions from the formula as written."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ordmix as om
from ordmix.data import prepare
from ordmix.inference.chains import Draws
from ordmix.inference.prior import PriorSampler
from ordmix.results.factory import create_fit
from ordmix.results.fit import Fit
from ordmix.workflow.preparation import prepare_dataset

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": np.arange(42) % 3,
        "week": np.arange(42) % 7,
        "trt": RNG.integers(0, 2, 42),
        "site": RNG.choice(["a", "b", "c"], 42),
        "age": RNG.normal(50, 10, 42),
        "litter": np.arange(42) % 5,
    }
)
FORMULA = "y ~ trt * week + site * age"
UNSTANDARDIZED_X = prepare(FORMULA, TABLE, standardize=False).X
DRAW_SHAPE = (2, 8)


def build_fit(model, formula=FORMULA, table=TABLE, **shapes):
    """Return a fit whose sites, of the given shapes, are positive random numbers."""
    dataset = prepare_dataset(model, formula, table)
    rng = np.random.default_rng(1)
    sites = {name: rng.uniform(0.1, 0.5, DRAW_SHAPE + shape) for name, shape in shapes.items()}
    sampler = PriorSampler(model.bind_dataset(dataset))
    parts = {"states": {}, "seed": 0, "warmup": 0, "thinning": 1}
    return create_fit(sampler=sampler, data=dataset, draws=Draws(sites, {}), **parts)


def build_probit_fit(model, **shapes):
    return build_fit(model, ordinal_coefficients=(1, 9), ordinal_gaps=(1,), **shapes)


def compute_lowest_probability(fit):
    variables = fit.identified()
    predictor = variables["ordinal_coefficient"].values @ UNSTANDARDIZED_X[:, 1:].T
    return special.ndtr(variables["cutpoint"].values[..., :1] - predictor)


def test_probit_coefficients_match_unstandardized_design():
    fit = build_probit_fit(om.OrdinalProbit(select=False))
    assert_allclose(compute_lowest_probability(fit), fit.probabilities()[..., 0], atol=1e-9)
    means = fit.coefficients().xs("slope", level="latent")["mean"]
    assert_allclose(means, fit.identified()["ordinal_coefficient"].mean(("chain", "draw")))
    assert fit.summary().index.name == "Positive slopes favour higher levels"


def test_selection_lists_unlikely_covariates_with_their_inclusion():
    fit = build_probit_fit(om.OrdinalProbit())
    columns = np.tile(np.arange(9), (*DRAW_SHAPE, 1))
    columns[:, 2:, 1] = -1
    sites = fit.draws.sites | {"ordinal_columns": columns}
    sites["ordinal_coefficients"] *= columns[:, :, None] >= 0
    fit = replace(fit, draws=Draws(sites, {}))
    assert_allclose(compute_lowest_probability(fit), fit.probabilities()[..., 0], atol=1e-9)
    inclusion = fit.summary()["inclusion"].dropna()
    assert inclusion.pop("ordinal_coefficient[trt]") == 0.25
    assert inclusion.tolist() == [1] * 7


@pytest.mark.parametrize(
    ("shared", "expected_labels"),
    [
        ([], []),
        (["trt", "week", "trt:week"], ["trt", "week", "trt:week"]),
        (["trt", "site:age"], ["trt (at the means)", "site[T.b]:age", "site[T.c]:age"]),
        (["age"], ["age"]),
        (["site[T.b]:age"], ["site[T.b]:age"]),
    ],
)
def test_continuation_ratio_coefficients_match_unstandardized_design(shared, expected_labels):
    count = len(expected_labels)
    shapes = {"atoms": (1, 2, 9 - count)} | ({"shared_noise": (count,)} if shared else {})
    fit = build_fit(om.ContinuationRatio(shared=shared), **shapes)
    variables = fit.identified()
    slopes = variables["coefficient"].sel(ratio=0).stack(sample=("chain", "draw")).to_pandas()
    if shared:
        assert variables["shared_slope"]["shared_feature"].values.tolist() == expected_labels
        slopes = pd.concat(
            [slopes, variables["shared_slope"].stack(sample=("chain", "draw")).to_pandas()]
        )
    expected = special.expit(
        UNSTANDARDIZED_X @ slopes.loc[list(fit.data.design.columns)].to_numpy()
    ).T
    assert_allclose(fit.probabilities()[..., 0].values.reshape(expected.shape), expected)
    assert fit.summary().index.name == "Positive slopes favour lower levels"


class Mislabelled(om.OrdinalProbit):
    def response(self, X, num_levels, total_count):
        clean = super().response(X, num_levels, total_count).probs
        return om.distributions.LevelLogits(jnp.log(0.9 * clean + 0.1 / num_levels), total_count)


class Saturating(om.OrdinalProbit):
    def latent_mean(self, part, X, root):
        return super().latent_mean(part, jnp.tanh(X), root)


def test_a_subclass_that_is_linear_in_the_design_reports_data_units():
    builtin, changed = (build_probit_fit(k(select=False)) for k in (om.OrdinalProbit, Mislabelled))
    pd.testing.assert_frame_equal(changed.coefficients(), builtin.coefficients())


def test_nonlinear_subclass_labels_its_units():
    fit = build_probit_fit(Saturating(select=False))
    labels = fit.coefficients().index.get_level_values("column")
    assert {"age (per sd)", "trt", "site[T.b] (standardised)"} <= set(labels)
    assert "ordinal_coefficient[age (per sd)]" in fit.summary().index


class ReadsDummy(om.ContinuationRatio):
    def offset(self, X):
        return numpyro.sample("coefficient", dist.Normal()) * X[:, 1]


@pytest.mark.parametrize(
    "model",
    [ReadsDummy(), om.ContinuationRatio(shared="site[T.b]"), om.OrdinalProbit(groups=[0, 1])],
    ids=["subclass", "shared", "groups"],
)
def test_a_model_that_addresses_single_columns_gets_dummies(model):
    dummies = pd.get_dummies(TABLE["site"], drop_first=True, dtype=float)
    X = prepare_dataset(model, "y ~ site", TABLE).X
    assert_allclose(X[:, 1:], dummies - dummies.mean())


def test_colliding_names_are_all_reported():
    shapes = {"atoms": (1, 2, 2), "litter_sd": (2,), "coefficient": ()}
    shapes |= {"group0_sd": (), "group0_noise": (5,)}
    fit = build_fit(ReadsDummy(likelihood="lnb"), "y ~ age + (1 | litter)", **shapes)
    variables, sites = fit.identified(), fit.draws.sites
    assert variables["coefficient"].dims[2:] == ("ratio", "feature")
    assert_allclose(variables["coefficient_"], sites["coefficient"])
    assert_allclose(variables["litter_sd"], sites["litter_sd"])
    assert_allclose(variables["litter_group_sd"], sites["group0_sd"])


def test_repr_includes_total_count():
    table = pd.DataFrame({"low": [1000, 700], "high": [300, 500], "x": [0, 1]})
    fit = build_fit(om.ContinuationRatio(), "low + high ~ x", table, atoms=(1, 1, 2))
    assert "2 rows with a total count of 2,500," in Fit.__repr__(fit)
