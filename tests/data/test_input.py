import io
import time
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ordmix.data import DataWarning, prepare


def test_every_container_gives_the_same_dataset(firms):
    order = ["c", "a", "b"]
    columns = firms.to_dict("list")
    firms["sector"] = pd.Categorical(firms.sector, order)
    polars = pl.DataFrame(columns, schema_overrides={"sector": pl.Enum(order)})
    expected = prepare("y ~ .", firms)
    assert expected.design.factors == {"sector": ("c", "a", "b"), "listed": (False, True)}
    for dataset in [
        prepare("y ~ .", polars),
        prepare("y ~ .", polars.to_dict()),
        prepare("y ~ .", firms.convert_dtypes()),
        prepare("y ~ .", firms.assign(x=firms.x.map(Decimal), z=firms.z.astype(object))),
        prepare(X=firms.drop(columns="y"), y=firms.y),
        prepare(X=polars.drop("y"), y=polars["y"]),
        prepare(X=polars.drop("y"), y=firms[["y"]].to_numpy()),
    ]:
        assert (dataset.response, dataset.levels) == ("y", (1, 2, 3))
        assert dataset.design.columns == expected.design.columns
        assert_allclose(dataset.X, expected.X, atol=1e-14)
        assert_array_equal(dataset.counts, expected.counts)
        assert_allclose(dataset.design.encode(polars)[0], expected.X, atol=1e-14)


def test_arrays_lists_and_vectors_are_named_by_position(firms):
    expected = prepare("y ~ x", firms).X
    for X in firms.x.to_numpy(), firms.x.tolist(), firms[["x"]].to_numpy().tolist():
        dataset = prepare(X=X, y=firms.y.tolist())
        assert dataset.design.columns == ("Intercept", "x0")
        assert_allclose(dataset.X, expected)
        assert_allclose(dataset.design.encode(X)[0], expected)


def test_prepare_does_not_mutate_its_arguments(firms):
    firms.loc["r2", "x"] = np.inf
    before, X = firms.copy(), firms[["x", "z"]].to_numpy(copy=True)
    for arguments in {"formula": "y ~ .", "data": firms}, {"X": X, "y": firms.y}:
        with pytest.warns(DataWarning, match="Dropped"):
            dataset = prepare(**arguments, missing="drop", standardize=False)
        dataset.X[:] = 0
        dataset.covariates.iloc[0, 0] = 0
    pd.testing.assert_frame_equal(firms, before)
    assert_array_equal(X, before[["x", "z"]])


@pytest.mark.parametrize(
    "index", [[7] * 60, pd.MultiIndex.from_product([list("ab"), range(30)]), np.arange(60)[::-1]]
)
def test_any_index_is_kept(firms, index):
    formula, frame = "y ~ bs(x, df=4) + C(size) * listed", firms.set_axis(index)
    dataset = prepare(formula, frame, weights=frame["size"])
    assert dataset.index.equals(frame.index)
    assert_array_equal(dataset.X, prepare(formula, firms, weights="size").X)


def test_formula_accepts_non_identifier_names(firms):
    names = {"y": "my.rating", "x": "net income (%)", "z": "C", "sector": 1, "size": "class"}
    renamed = firms.rename(columns=names)
    assert_array_equal(prepare("my.rating ~ .", renamed).X, prepare("y ~ .", firms).X)
    formula = "my.rating ~ bs(`net income (%)`, df=4) + np.log(C) + C(`1`) + class"
    reference_formula = "y ~ bs(x, df=4) + np.log(z) + C(sector) + size"
    assert_array_equal(prepare(formula, renamed).X, prepare(reference_formula, firms).X)


def test_wide_input_is_prepared_within_the_time_limit():
    X, y = np.random.default_rng(0).normal(size=(200, 20_000)), np.arange(200) % 3
    frame = pd.DataFrame(X[:104, :2314]).add_prefix("gene-").assign(y=y[:104])
    start = time.process_time()
    assert prepare(X=X, y=y).design.encode(X)[0].shape == (200, 20_001)
    assert prepare("y ~ .", frame).X.shape == (104, 2315)
    assert time.process_time() - start < 5  # formulaic would take minutes


@pytest.mark.parametrize(
    ("column", "missing_value"),
    [("x", np.nan), ("x", -np.inf), ("sector", None), ("sector", ""), ("n", None)],
)
def test_missing_values_are_rejected_or_dropped(firms, column, missing_value):
    firms = firms.assign(n=2.0, unused=np.nan)
    firms.loc[["r4", "r9"], column] = missing_value
    formula, message = "y ~ bs(x, df=4) + sector", f"Missing.*'{column}' in rows 'r4', 'r9'"
    with pytest.raises(ValueError, match=message):
        prepare(formula, firms, weights="n")
    with pytest.warns(DataWarning, match=f"Dropped 2 of 60 rows. {message}"):
        dataset = prepare(formula, firms, weights="n", missing="drop")
    assert_array_equal(dataset.X, prepare(formula, firms.drop(["r4", "r9"]), weights="n").X)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25", "3,0"], "'1,5'"),
        (["1.5", "2", "n/a"], "'n/a'"),
        ([1.5, 2, "?"], r"'\?'"),
        (["0", "0", "-"], "'-'"),
        (["0", "1", "NULL"], "'NULL'"),
        ([*"012" * 19, "1", "2", "oops"], "'oops' in row 'r59'"),
        (["1.5", "2", "3"], "'1.5'"),
        (["$1,200", "$90", "$5"], r"'\$1,200'"),
        (["5 %", "10 %", "−3 %"], "'5 %'"),
        (["2024-01-02", "2024-01-03"], "'2024-01-02'"),
        ([f"{mass} kg" for mass in range(30)], "'0 kg'"),
        (pd.Categorical([f"{value},5" for value in range(30)]), "'0,5'"),
    ],
)
def test_prepare_rejects_numbers_stored_as_text(firms, values, message):
    firms["x"] = pd.Series(values).take(np.arange(60) % len(values)).array
    for arguments in ({"formula": "y ~ x", "data": firms}, {"X": firms[["x"]], "y": firms.y}):
        with pytest.raises(ValueError, match=f"'x' holds text.*{message}"):
            prepare(**arguments)
    assert len(prepare("y ~ C(x)", firms).design.factors["x"]) == len(set(values))


@pytest.mark.parametrize("labels", [("18-24", "25-34"), ("1st", "2nd"), ("10 mg", "20 mg")])
def test_labels_with_digits_are_factors(firms, labels):
    assert prepare("y ~ x", firms.assign(x=labels * 30)).design.factors == {"x": labels}


def test_an_open_ended_scale_is_a_factor_with_a_warning(firms):
    with pytest.warns(DataWarning, match=r"'x' mixes numbers and words.*C\(x\)"):
        dataset = prepare("y ~ x", firms.assign(x=["10", "2", "more"] * 20))
    assert dataset.design.factors == {"x": ("2", "10", "more")}


def test_inconsistent_factor_spellings_require_levels(firms):
    inconsistent = firms.assign(sector=["Low", "low ", "LOW", "high"] * 15)
    for frame in inconsistent, inconsistent.astype({"sector": "category"}):
        with pytest.raises(ValueError, match=r"'sector' has labels.*'LOW'.*C\(sector, levels="):
            prepare("y ~ sector", frame)
    dataset = prepare("y ~ C(sector, levels=['low', 'high'])", inconsistent, standardize=False)
    assert dataset.X[:4, 1].tolist() == [0, 0, 0, 1]
    genotypes = prepare("y ~ C(g, levels=['aa', 'Aa'])", firms.assign(g=["Aa", "aa"] * 30))
    assert genotypes.design.factors == {"g": ("aa", "Aa")}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ Sector", "no column 'Sector'.*Did you mean 'sector'"),
        ("y ~ np.log(q)", "no column 'q'"),
        ("y ~ . - q", "no column 'q'"),
        ("q ~ x", "no column 'q'"),
        ("y ~ I(x * formula)", "no column 'formula'"),
        ("y ~ prepare(x)", "'prepare' is not defined"),
        ("y ~ x + y", "response 'y' is also a covariate"),
        ("y ~ np.log(y)", "response 'y' is also a covariate"),
        ("x + z", "needs a response"),
        ("~ x", "needs a response"),
        ("y ~ x | sector", r"no \|"),
        ("y ~ x + (x | sector)", "only .1 . column. is supported"),
        ("y ~ net income", "backquotes"),
        ("cbind(y, size) ~ x", "must be column names"),
        ("y ~ np.log(x)", "undefined or infinite in rows 'r1', .* in all"),
        ("y ~ x + x^2", r"write I\(x\*\*2\)"),
        ("y ~ poly(size, 3)", "too few distinct values"),
        ("y ~ hashed(sector, levels=2)", "not defined"),
        ("y ~ np.log(sector)", "Cannot compute"),
        ("y ~ np.mean(x)", "one value per row"),
        ("y ~ I(x - x.mean())", "depends on the other rows"),
        ("y ~ I(x > x.median())", "depends on the other rows"),
        ("y ~ name", "'name' looks like an identifier"),
        ("y ~ C(x):C(z):sector", "may have 10,000"),
    ],
)
def test_prepare_rejects_invalid_formulas(firms, formula, message):
    with pytest.raises(ValueError, match=message):
        prepare(formula, firms.assign(name=firms.index))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"y": d.y.to_numpy()[1:]}, "X has 60, y has 59"),
        (lambda d: {"X": d[["x", "z"]].to_numpy().T}, "X has 2, y has 60"),
        (lambda d: {"weights": [1, 2]}, "weights has 2"),
        (lambda d: {"y": d.y[::-1]}, r"different indexes.*y.loc\[X.index\]"),
        (lambda d: {"weights": d["size"].reset_index(drop=True)}, "different indexes"),
        (lambda d: {"X": d[["x", "z", "x"]]}, "several columns named 'x'"),
        (lambda d: {"X": d}, "response 'y' is also a covariate"),
        (lambda d: {"X": d[["x"]].assign(Intercept=d.z)}, "two columns named 'Intercept'"),
        (lambda d: {"X": [[1, 2], [3]], "y": [0, 1]}, "lists of one length"),
        (lambda d: {"X": d.x[:0], "y": d.y[:0]}, "no rows"),
        (lambda d: {"X": d.x * np.nan, "missing": "drop"}, "Missing.*'x'.*leave no rows"),
        (lambda d: {"weights": np.zeros(60)}, "no rows"),
        (lambda d: {"weights": d["size"] - 2}, "Weights must be integers.*-1"),
        (lambda d: {"weights": d.z}, "Weights must be integers.*rows 'r0'"),
        (lambda d: {"weights": "n"}, "no column 'n'"),
        (lambda d: {"missing": "omit"}, "'raise', 'drop'"),
    ],
)
def test_prepare_rejects_invalid_arrays(firms, change, message):
    with pytest.raises(ValueError, match=message):
        prepare(**{"X": firms[["x", "z"]], "y": firms.y} | change(firms))


def test_prepare_rejects_invalid_argument_types(firms):
    for arguments, keywords, message in [
        (["y ~ x"], {}, "either a formula"),
        (["y ~ x", firms], {"y": firms.y}, "either a formula"),
        ([firms[["x"]], firms.y], {}, "keywords X= and y="),
        (["y ~ x", "firms.csv"], {}, "not str"),
        (["y ~ x", pl.LazyFrame({"y": [1]})], {}, "not LazyFrame"),
        ([], {"X": np.ones((2, 2, 2)), "y": [0, 1]}, "3 dimensions"),
    ]:
        with pytest.raises(TypeError, match=message):
            prepare(*arguments, **keywords)


def test_prepare_rejects_a_factor_above_the_level_limit():
    with pytest.raises(ValueError, match="1,001 levels, and a factor may have 1,000"):
        prepare("y ~ C(site)", {"y": np.arange(1001) % 2, "site": np.arange(1001)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y;x\n1;2\n2;3\n", "wrong separator"),
        ("Survey,,\ny,x,z\n1,2,3\n2,3,4\n", "wrong header row"),
        (",y,x\n0,1,2\n1,2,3\n", "index_col=0"),
        ("y ,x\n1,2\n2,3\n", "Did you mean 'y '"),
    ],
)
def test_error_identifies_a_misparsed_file(text, message):
    with pytest.raises(ValueError, match=message):
        prepare("y ~ .", pd.read_csv(io.StringIO(text)))
