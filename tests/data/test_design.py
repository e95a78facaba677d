import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ordmix.data import DataWarning, prepare

FORMULAS = [
    "y ~ 1",
    "y ~ .",
    "y ~ x * z + I(x**2)",
    "y ~ bs(x, df=5) * listed + cr(z, df=3)",
    "y ~ sector / x + np.log(z)",
    "y ~ poly(x, 2) + scale(z) + I(z > 2)",
    "y ~ C(size) + size:x + C(sector, contr.sum)",
]


def test_numbers_are_standardised_and_dummies_only_centred(firms):
    dataset = prepare("y ~ x + sector + bs(z, df=3)", firms)
    design = dataset.design
    assert design.columns[:4] == ("Intercept", "x", "sector[T.b]", "sector[T.c]")
    assert design.terms == ("Intercept", "x", "sector", "sector", *["bs(z, df=3)"] * 3)
    assert design.factors == {"sector": ("a", "b", "c")}
    assert_allclose(design.scale, [1, firms.x.std(), 1, 1, 1, 1, 1])
    assert_allclose(dataset.X.mean(axis=0), np.eye(7)[0], atol=1e-14)
    raw = prepare("y ~ x + sector + bs(z, df=3)", firms, standardize=False).X
    raw[:, 2:4] = design.expansion.codings["sector"][dataset.covariates.sector.cat.codes]
    assert_allclose(dataset.X, (raw - design.center) / design.scale)


def test_unstandardised_products_match_the_formula(firms):
    x, z = firms.x, firms.z
    X = prepare("y ~ x * z + I(x**2)", firms, standardize=False).X
    assert_array_equal(X[:, 1:], np.column_stack([x, z, x**2, x * z]))


def test_rare_level_has_bounded_design_values(firms):
    firms.loc["r7", "sector"] = "rare"
    X = prepare("y ~ sector * x", firms).X
    assert np.abs(X[:, 1:4]).max() < 1
    assert np.abs(X).max() < 3


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * z * sector",
        "y ~ x + I(x**2) + I(x**3) + {z**2} + z",
        "y ~ (x + I(x**2)) * listed",
        "y ~ sector / x",
        "y ~ bs(x, df=5) * z",
        "y ~ cr(x, df=4) + poly(z, 3) * sector",
    ],
)
@pytest.mark.parametrize(("unit", "origin"), [(1e-9, 0), (1.8, 32), (3600, 1.7e9)])
def test_design_is_invariant_to_units_and_origins(firms, formula, unit, origin):
    transformed = firms.assign(x=firms.x * unit + origin, z=firms.z * unit + origin)
    assert_allclose(prepare(formula, transformed).X, prepare(formula, firms).X, atol=1e-7)


def test_design_is_invariant_to_units_inside_a_logarithm(firms):
    formula = "y ~ np.log(z) * x + I(np.log(z) ** 2)"
    assert_allclose(prepare(formula, firms.assign(z=firms.z * 1e3)).X, prepare(formula, firms).X)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * z",
        "y ~ x + x:z",
        "y ~ x:sector",
        "y ~ I(z**2)",
        "y ~ z + I(z**3)",
        "y ~ x + x:z:size",
    ],
)
def test_standardisation_preserves_the_column_space(firms, formula):
    X, raw = prepare(formula, firms).X, prepare(formula, firms, standardize=False).X
    assert np.linalg.matrix_rank(np.hstack([X, raw])) == X.shape[1] == raw.shape[1]


@given(st.integers(-250, 250), st.integers(-(10**6), 10**6))
def test_standardisation_is_stable_for_extreme_units(exponent, origin):
    X = prepare(X=(np.array([0, 1, 2]) + origin) * 10.0**exponent, y=[0, 1, 0]).X
    assert_allclose(X[:, 1], [-1, 0, 1], atol=1e-8)


@pytest.mark.parametrize("convert", [lambda t: t, lambda t: t.dt.date, lambda t: t - t.min()])
def test_dates_and_durations_are_converted_to_days(firms, convert):
    days = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(firms["size"], unit="D")
    dated = firms.assign(size=convert(days))
    dataset, expected = prepare("y ~ size", dated), prepare("y ~ size", firms)
    assert_allclose(dataset.design.scale, expected.design.scale)
    assert_allclose(dataset.design.encode(dated)[0], expected.X)


@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ cc(x, df=3, period=6) + center(z):sector"])
def test_weighted_rows_equal_repeated_rows(firms, formula):
    table = firms.head(12).assign(n=[1, 99, 50, 0, 100, 50, 20, 80, 7, 93, 60, 40])
    individuals = table.loc[table.index.repeat(table.n)].drop(columns="n")
    weighted, expanded = prepare(formula, table, weights="n"), prepare(formula, individuals)
    assert len(expanded.X) == weighted.weights.sum() == 600
    assert "r3" not in weighted.index
    assert_allclose(weighted.X.repeat(weighted.weights, axis=0), expanded.X, atol=1e-10)


def test_large_weights_use_bounded_memory(firms):
    dataset = prepare("y ~ scale(x) + bs(z, df=3)", firms, weights=np.full(60, 10**12))
    assert_allclose(dataset.X[:, 1].std(), 1)


@pytest.mark.parametrize(
    "formula", ["y ~ sector", "y ~ 0 + sector", "y ~ sector - 1", "y ~ 1 + sector"]
)
def test_a_formula_has_one_intercept(firms, formula):
    dataset = prepare(formula, firms)
    assert dataset.design.columns == ("Intercept", "sector[T.b]", "sector[T.c]")
    assert_array_equal(dataset.X[:, 0], 1)


@pytest.mark.parametrize(
    "basis", ["cr(x, df=4)", "cc(x, df=4, period=6)", "bs(x, 5, include_intercept=True)"]
)
def test_a_spline_adds_no_second_intercept(firms, basis):
    X = prepare(f"y ~ {basis}", firms, standardize=False).X
    assert np.linalg.matrix_rank(X) == X.shape[1] == 5


@pytest.mark.parametrize(("index", "names"), [(0, ("x1", "x2")), (2, ("x0", "x1"))])
def test_a_column_of_ones_is_the_intercept(firms, index, names):
    X = firms[["x", "z"]].to_numpy()
    with_ones = np.insert(X, index, 1, axis=1)
    dataset = prepare(X=with_ones, y=firms.y)
    assert dataset.design.columns == ("Intercept", *names)
    assert_allclose(dataset.X, prepare(X=X, y=firms.y).X)
    assert_allclose(dataset.design.encode(with_ones)[0], dataset.X)


@pytest.mark.parametrize("standardize", [True, False])
def test_constant_columns_are_kept_as_zeros(standardize):
    X = np.random.default_rng(0).normal(size=(40, 200))
    new = X.copy()
    X[:, 3], X[:, 50], X[:, 70] = 0, 1, [0.1 + 0.2, 0.3] * 20
    with pytest.warns(DataWarning, match="Constant.*'x3', 'x50', 'x70'") as caught:
        dataset = prepare(X=X, y=np.arange(40) % 2, standardize=standardize)
    assert len(caught) == 1
    assert dataset.design.columns[1:] == tuple(f"x{column}" for column in range(200))
    for matrix in dataset.X, dataset.design.encode(new)[0]:
        assert np.isfinite(matrix).all()
        assert np.flatnonzero(~matrix.any(axis=0)).tolist() == [4, 51, 71]


def test_a_factor_with_one_level_is_a_constant_column(firms):
    with pytest.warns(DataWarning, match="'sector', 'sector:x'"):
        dataset = prepare("y ~ sector * x", firms.assign(sector="a"))
    assert dataset.X.any(axis=0).tolist() == [True, False, True, False]


@pytest.mark.parametrize("formula", FORMULAS)
def test_one_row_equals_that_row_in_a_batch(firms, formula):
    dataset = prepare(formula, firms)
    design = pickle.loads(pickle.dumps(dataset.design))
    before = copy.deepcopy(design.expansion)
    for batch in firms, dataset.covariates:
        X, index = design.encode(batch)
        assert_array_equal(X, dataset.X)
        assert index.equals(firms.index)
    for row in firms.iloc[[5]], firms.iloc[5].to_dict():
        assert_allclose(design.encode(row)[0], dataset.X[[5]], atol=1e-12)
    assert design.encode(firms.head(0))[0].shape == (0, dataset.X.shape[1])
    np.testing.assert_equal(design.expansion.states, before.states)


@pytest.mark.parametrize("term", ["sector", "C(sector)", "sector:x"])
def test_encode_rejects_an_unseen_factor_level(firms, term):
    firms["sector"] = pd.Categorical(["a", "b"] * 30, ["z", "a", "b"])
    dataset = prepare(f"y ~ {term}", firms)
    with pytest.raises(ValueError, match=r"'sector' has 'z' in row 1.*'a', 'b'"):
        dataset.design.encode({"sector": ["a", "z", "b"], "x": 0})
    single_row, _ = dataset.design.encode({"sector": " B", "x": firms.x.iloc[1]})
    assert_allclose(single_row, dataset.X[[1]])


def test_splines_extrapolate_outside_the_training_range(firms):
    maximum = firms.x.max()
    new = {"x": [maximum, maximum + 1, maximum + 2]}
    constant_basis, _ = prepare("y ~ bs(x, df=4)", firms).design.encode(new)
    assert_allclose(constant_basis, constant_basis[[0, 0, 0]])
    linear_basis, _ = prepare("y ~ cr(x, df=4)", firms).design.encode(new)
    assert_allclose(np.diff(linear_basis, 2, axis=0), 0, atol=1e-12)
    assert not np.allclose(linear_basis[0], linear_basis[1])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": 1}, "no column 'z'"),
        ({"x": [1, np.nan], "z": 1}, "Missing.*'x' in row 1"),
        ({"x": "1,5", "z": 1}, "'x' holds text.*'1,5'"),
        ({"x": 1, "z": [1, 0]}, r"'np.log\(z\)' is undefined or infinite in row 1"),
    ],
)
def test_encode_rejects_invalid_rows(firms, new, message):
    with pytest.raises(ValueError, match=message):
        prepare("y ~ x + np.log(z)", firms).design.encode(new)


def test_design_from_arrays_encodes_arrays(firms):
    X = firms[["x", "sector"]]
    dataset = prepare(X=X, y=firms.y)
    for new in X.to_numpy(), X.to_numpy().tolist(), X[["sector", "x"]], pd.DataFrame(X.values):
        assert_allclose(dataset.design.encode(new)[0], dataset.X)
    for row in X.iloc[4], X.iloc[4].tolist():
        assert_allclose(dataset.design.encode(row)[0], dataset.X[[4]])
    with pytest.raises(ValueError, match=r"shape \(60, 3\), but X had 2 columns"):
        dataset.design.encode(np.ones((60, 3)))
    with pytest.raises(TypeError, match="DataFrame or a dict"):
        prepare("y ~ x", firms).design.encode(np.ones((3, 1)))


@pytest.mark.parametrize(("base", "suffix"), [(np.e, ""), (2, "2"), (10, "10")])
def test_exp_and_log_functions_use_the_named_base(base, suffix):
    x = np.array([1, 2, 3])
    X = prepare(f"y ~ exp{suffix}(x) + log{suffix}(x)", {"y": x, "x": x}, standardize=False).X
    assert_allclose(X[:, 1:], np.c_[base**x, np.log(x) / np.log(base)])
