"""Changes of representation that must not affect any family's design, prior or likelihood."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ordmix as om
from ordmix.inference.program import Program
from ordmix.workflow.preparation import prepare_dataset

pytestmark = pytest.mark.filterwarnings("ignore:Extreme values:ordmix.DataWarning")

MODELS = {
    "LSBPMixture": om.LSBPMixture(3),
    "DDPMixture": om.DDPMixture(3),
    "CommonAtomsMixture": om.CommonAtomsMixture(3),
    "ContinuationRatio": om.ContinuationRatio(),
    "shared": om.ContinuationRatio(shared=True),
    "OrdinalProbit": om.OrdinalProbit(),
    "MultinomialProbit": om.MultinomialProbit(select=False),
    "MixedProbit": om.MixedProbit(nominal=[0], ordinal=[1, 2]),
    "CumulativeLogit": om.CumulativeLogit(),
}
FORMULAS = (
    "y ~ x + z + site + arm",
    "y ~ x * z * arm + I(x**2) + I(x**3) + site",
    "y ~ site * arm + site:x + x",
    "y ~ site / x + site:arm",
    "y ~ bs(x, df=4) * site + poly(z, 2) + cr(z, df=3):arm + arm",
)
ROW_COUNT = 60
SITES = ("east", "north", "south", "west")

models = st.sampled_from(list(MODELS.values()))
formulas = st.sampled_from(FORMULAS)
seeds = st.integers(0, 2**16)
units, origins = st.integers(-6, 6).map(lambda k: 1.7 * 10.0**k), st.integers(-3000, 3000)
site_orders = st.permutations(SITES)
limit_examples = settings(max_examples=15)


def simulate_table(seed, has_outlier=False):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=ROW_COUNT)
    x[0] = 300 if has_outlier else x[0]
    columns = {
        "y": np.arange(ROW_COUNT) % 3,
        "x": x,
        "z": rng.lognormal(size=ROW_COUNT),
        "site": rng.permutation(np.repeat(SITES, [10, 25, 15, 10])),
        "arm": rng.permutation(np.repeat(["control", "treated"], [38, 22])),
    }
    return pd.DataFrame(columns)


tables = st.builds(simulate_table, seeds, st.booleans())


def reorder_levels(table, site_order):
    return table.assign(
        site=pd.Categorical(table["site"], site_order),
        arm=pd.Categorical(table["arm"], ["treated", "control"]),
    )


def compute_term_grams(dataset):
    """Return each term's X Xᵀ: the rows' prior covariance under i.i.d. coefficients."""
    terms = np.array([":".join(sorted(term.split(":"))) for term in dataset.design.terms])
    blocks = [dataset.X[:, terms == term] for term in np.unique(terms)]
    return np.stack([block @ block.T for block in blocks])


def assert_same_design(actual, expected):
    assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


@limit_examples
@given(models, formulas, tables, units, origins)
def test_design_ignores_units_and_origins(model, formula, table, unit, origin):
    transformed = table.assign(x=(table["x"] + origin) * unit, z=(table["z"] - origin) / unit)
    actual, expected = (
        prepare_dataset(model, formula, variant) for variant in (transformed, table)
    )
    assert_same_design(actual.X, expected.X)


@limit_examples
@given(models, formulas, tables, st.sampled_from(["net income", "m²", "class", "level", "a"]))
def test_design_ignores_column_names(model, formula, table, name):
    renamed = table.rename(columns={"x": name})
    actual = prepare_dataset(model, formula.replace("x", f"`{name}`"), renamed)
    assert_same_design(actual.X, prepare_dataset(model, formula, table).X)


@limit_examples
@given(models, formulas, tables, seeds)
def test_design_ignores_row_and_column_order(model, formula, table, seed):
    shuffled = table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    actual, expected = (prepare_dataset(model, formula, variant) for variant in (shuffled, table))
    assert_same_design(actual.X, expected.X[shuffled.index])
    assert (actual.counts == expected.counts[shuffled.index]).all()


@given(models, formulas, tables, site_orders)
def test_prior_covariance_ignores_reference_levels(model, formula, table, site_order):
    actual = prepare_dataset(model, formula, reorder_levels(table, site_order))
    expected = prepare_dataset(model, formula, table)
    assert_same_design(compute_term_grams(actual), compute_term_grams(expected))


@limit_examples
@given(models, st.sampled_from(FORMULAS[:3]), tables, units, origins)
def test_two_numbers_are_coded_as_two_labels(model, formula, table, unit, origin):
    numbers = table.assign(arm=((table["arm"] == "treated") + origin) * unit)
    actual, expected = (prepare_dataset(model, formula, variant) for variant in (numbers, table))
    assert_same_design(actual.X, expected.X)


@limit_examples
@given(models, formulas, tables, seeds)
def test_counts_weights_and_repeated_rows_agree(model, formula, table, seed):
    counts = np.random.default_rng(seed).integers(1, 6, (ROW_COUNT, 3)) ** 2
    wide = table.assign(**{str(level): counts[:, level] for level in range(3)})
    long = table.loc[table.index.repeat(3)].assign(y=[0, 1, 2] * ROW_COUNT, n=counts.ravel())
    long = long.reset_index(drop=True)
    repeated = prepare_dataset(model, formula, long.loc[long.index.repeat(long["n"])])
    weighted = prepare_dataset(model, formula, long, weights="n")
    counted = prepare_dataset(model, formula.replace("y", "`0` + `1` + `2`", 1), wide)
    for dataset in (weighted, counted):
        assert_same_design(dataset.X.repeat(dataset.individual_counts, axis=0), repeated.X)
        assert (dataset.weights @ dataset.counts == repeated.counts.sum(0)).all()


@limit_examples
@given(models, formulas, tables)
def test_polars_equals_pandas(model, formula, table):
    frame = pl.from_pandas(table)
    actual, expected = (prepare_dataset(model, formula, variant) for variant in (frame, table))
    assert_same_design(actual.X, expected.X)
    assert_same_design(expected.encode(frame)[0], expected.X)


@limit_examples
@given(models, formulas, tables, st.integers(0, ROW_COUNT - 1))
def test_one_row_equals_that_row_in_a_batch(model, formula, table, index):
    dataset = prepare_dataset(model, formula, table)
    assert_same_design(dataset.encode(table.iloc[index].to_dict())[0], dataset.X[[index]])


def draw_sites(model, dataset, seed):
    """Return random values on the supports of a model's sites, with every term included."""
    shapes = jax.eval_shape(lambda: Program.from_function(model, dataset.X, dataset.counts).latents)
    rng = np.random.default_rng(seed)
    sites = {name: rng.uniform(0.1, 0.5, site.shape) for name, site in shapes.items()}
    for name, values in sites.items():
        if name.endswith("covariance"):
            sites[name] = values @ values.mT + np.eye(values.shape[-1])
        elif name.endswith("included"):
            sites[name] = np.ones(values.shape, int)
    return sites


def rotate_sites(sites, rotation):
    """Return the sites that give X @ rotation the same predictors as `sites` give X."""
    rotated, slope_count = dict(sites), len(rotation) - 1
    for name, values in sites.items():
        if name in ("atom_trend", "shared_noise") and len(values) >= slope_count:
            rotated[name] = np.r_[values[:-slope_count], values[-slope_count:] @ rotation[1:, 1:]]
        elif values.ndim > 1 and values.shape[-1] == len(rotation):
            rotated[name] = (rotation.T @ values if "covariance" in name else values) @ rotation
    return rotated


@partial(jax.jit, static_argnums=0)
def evaluate_sites(model, X, counts, sites):
    """Return the log prior density, the log-likelihood and the predictive probabilities."""
    density = Program.from_function(model, X, counts).compute_density(sites)
    return density.other_terms, density.likelihood, model.predictive(sites, X, 3).probs


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=5)
@given(seeds, site_orders, units, origins)
def test_log_density_and_prior_predictive_are_invariant(name, seed, site_order, unit, origin):
    table, formula = simulate_table(seed), "y ~ x * site + arm"
    changed = reorder_levels(table, site_order).assign(x=(table["x"] + origin) * unit)
    changed = changed.sample(frac=1, random_state=seed)
    first, second = (
        prepare_dataset(MODELS[name], formula, variant) for variant in (table, changed)
    )
    rotation = np.linalg.lstsq(first.X[changed.index], second.X)[0]
    model = MODELS[name].bind_dataset(first)
    assert MODELS[name].bind_dataset(second) == model
    with jax.enable_x64(True):
        sites = draw_sites(model, first, seed)
        *expected_densities, expected = evaluate_sites(model, first.X, first.counts > 0, sites)
        rotated = rotate_sites(sites, rotation)
        *actual_densities, actual = evaluate_sites(model, second.X, second.counts > 0, rotated)
    assert_allclose(actual_densities, expected_densities, rtol=1e-6)
    assert_allclose(actual, np.asarray(expected)[changed.index], atol=1e-6)


@pytest.mark.parametrize("name", ["OrdinalProbit", "MultinomialProbit", "CumulativeLogit"])
def test_log_density_ignores_group_labels(name):
    table, formula = simulate_table(0), "y ~ x + arm + (1 | site)"
    changed = table.assign(site=table["site"].map(dict(zip(SITES, SITES[::-1], strict=True))))
    first, second = (
        prepare_dataset(MODELS[name], formula, variant) for variant in (table, changed)
    )
    model = MODELS[name].bind_dataset(first)
    with jax.enable_x64(True):
        sites = draw_sites(model, first, 0)
        reversed_sites = {k: v[::-1] if k.endswith("_noise") else v for k, v in sites.items()}
        expected = evaluate_sites(model, first.X, first.counts > 0, sites)
        actual = evaluate_sites(model, second.X, second.counts > 0, reversed_sites)
        unreversed = evaluate_sites(model, second.X, second.counts > 0, sites)
    jax.tree.map(assert_allclose, actual, expected)
    assert not np.allclose(unreversed[2], expected[2])
