"""Outlier-robust centres and scales, and the coefficient map to the unstandardised design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordmix.data import DataWarning, prepare
from ordmix.data.coefficients import compute_coefficient_map

ROW_COUNT = 300
RNG = np.random.default_rng(0)
COLUMNS = {
    "normal": RNG.normal(size=ROW_COUNT),
    "log-normal": RNG.lognormal(size=ROW_COUNT),
    "zero-inflated": RNG.gamma(2, size=ROW_COUNT) * (RNG.random(ROW_COUNT) < 0.04),
    "geometric doses": np.resize([0, 0.001, 0.01, 0.1, 1, 10, 100], ROW_COUNT),
}
BINARY = (np.arange(ROW_COUNT) % 50 == 0).astype(float)


def build_table(x):
    index = np.arange(len(x))
    return pd.DataFrame(
        {"y": index % 3, "x": x, "z": np.sin(index), "site": np.array(list("abcd"))[index % 4]}
    )


@pytest.mark.parametrize("name", COLUMNS)
def test_ordinary_columns_keep_their_mean_and_sd(name):
    x = COLUMNS[name]
    design = prepare("y ~ x", build_table(x)).design
    assert_allclose([design.center[1], design.scale[1]], [x.mean(), x.std(ddof=1)])


def test_a_binary_column_is_scaled_by_its_range():
    assert prepare("y ~ x", build_table(3 * BINARY + 1)).design.scale[1] == 3


@pytest.mark.parametrize("x", [*COLUMNS.values(), BINARY], ids=[*COLUMNS, "binary"])
@pytest.mark.parametrize("outliers", [[9999], [-1e6, 1e6, 1e12]], ids=str)
def test_outliers_are_reported_and_do_not_change_the_scaling(x, outliers):
    if x is BINARY:
        x = np.resize([0.0, 0.0, 0.0, 1.0], ROW_COUNT)
    with pytest.warns(DataWarning, match=r"Extreme values of 'x' give rows? 300\b"):
        X = prepare("y ~ x", build_table(np.r_[x, outliers])).X
    assert_allclose(X[:ROW_COUNT], prepare("y ~ x", build_table(x)).X, atol=1e-12)


@pytest.mark.parametrize(
    "terms", ["x * z", "x + I(x**2)", "x * site", "poly(x, 3)", "bs(x, df=5)", "cr(x, df=4) * z"]
)
def test_an_outlier_leaves_derived_columns_nearly_unchanged(terms):
    x = COLUMNS["normal"]
    with pytest.warns(DataWarning, match="row 300 "):
        X = prepare(f"y ~ {terms}", build_table(np.r_[x, 1e6])).X
    assert_allclose(X[:ROW_COUNT], prepare(f"y ~ {terms}", build_table(x)).X, atol=0.02)


def test_spline_of_a_logarithm_covers_the_full_range():
    table = build_table(np.exp(4 * COLUMNS["normal"]))
    actual = prepare("y ~ bs(np.log(x), df=4)", table).X
    assert_allclose(actual, prepare("y ~ bs(x, df=4)", build_table(COLUMNS["normal"])).X, atol=1e-9)


def test_every_difference_of_levels_has_unit_length():
    X = prepare("y ~ site", build_table(COLUMNS["normal"]).iloc[:-1]).X[:4]
    assert_allclose(np.linalg.norm(X[:, None] - X, axis=-1), 1 - np.eye(4), atol=1e-12)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("levels", [("p", "q"), (0, 1)], ids=["text", "numbers"])
def test_an_empty_cell_is_not_determined_by_the_other_cells(levels, standardize):
    cells = pd.DataFrame([(a, b) for a in levels for b in levels], columns=["a", "b"])
    table = cells.loc[[0, 1, 2] * 10].assign(y=[0, 1] * 15)
    dataset = prepare("y ~ a * b", table, standardize=standardize)
    assert np.linalg.matrix_rank(dataset.design.encode(cells)[0]) == 4


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x + z",
        "x * z * site",
        "site / x",
        "x + x:site",
        "site:x + site:z + z",
        "site:listed + site:C(y)",
        "(x + I(x**2) + I(x**3)) * listed",
        "np.log(x) * z + I(np.log(x) ** 2)",
        "bs(x, 5, include_intercept=True) * z * listed",
        "poly(z, 2) * site + cr(x, df=3):listed",
        "C(site, contr.sum) * x + C(site, contr.poly):z + z",
    ],
)
def test_coefficient_map_reproduces_the_standardised_design(terms):
    table = build_table(50 + 5 * COLUMNS["normal"]).assign(listed=COLUMNS["log-normal"] > 1)
    table = table.assign(response=table["y"])
    # An empty cell makes the fitted rows rank-deficient.
    fitted = table[~(table["listed"] & (table["site"] == "b"))]
    dataset = prepare(f"response ~ {terms}", fitted)
    written = prepare(f"response ~ {terms}", fitted, standardize=False).design.encode(table)[0]
    coefficient_map = compute_coefficient_map(dataset.design, dataset.covariates)
    assert_allclose(written @ coefficient_map, dataset.design.encode(table)[0], atol=1e-8)
