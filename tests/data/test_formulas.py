import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import BSpline

from ordmix.data import prepare
from ordmix.data.safety import find_unsafe_expressions


def build_columns(term, data):
    return prepare(f"y ~ {term}", data, standardize=False).X[:, 1:]


@pytest.mark.parametrize(
    ("term", "coefficients"),
    [
        ("I(a + b + c)", [1, 1, 1]),
        ("I((x > 0) + (z > 2) + c)", [1, 1, 1]),
        ("{a - b}", [1, -1, 0]),
        ("I(-a + 2 * c)", [-1, 0, 2]),
        ("np.add(a, b)", [1, 1, 0]),
    ],
)
@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_arithmetic_counts_booleans(firms, term, coefficients, dtype):
    flags = pd.DataFrame({"a": firms.x > 0, "b": firms.z > 2, "c": firms.listed})
    data = firms.join(flags.astype(dtype))
    dataset = prepare(f"y ~ {term}", data, standardize=False)
    assert_array_equal(dataset.X[:, 1], flags.to_numpy(int) @ coefficients)
    assert_array_equal(dataset.encode(data.iloc[7].to_dict())[0], dataset.X[[7]])


def test_logical_operators_return_booleans(firms):
    assert_array_equal(
        build_columns("I(listed | (x > 0))", firms)[:, 0], firms.listed | (firms.x > 0)
    )


@pytest.mark.parametrize("arguments", ["knots=[0.5, -0.5, 0]", "None, (0, 0.5, -0.5)"])
def test_knots_may_be_in_any_order(firms, arguments):
    knots = np.pad([firms.x.min(), -0.5, 0, 0.5, firms.x.max()], 3, mode="edge")
    expected = BSpline.design_matrix(firms.x, knots, 3).toarray()[:, 1:]
    assert_allclose(build_columns(f"bs(x, {arguments})", firms), expected, atol=1e-12)


@pytest.mark.parametrize("period", ["period=12", "lower_bound=0.5, upper_bound=12.5"])
def test_a_cyclic_spline_has_the_given_period(firms, period):
    design = prepare(f"y ~ cc(x, df=4, {period})", firms.assign(x=np.arange(60) % 12 + 1)).design
    january, december, next_january = design.encode({"x": [1, 12, 13]})[0]
    assert_allclose(january, next_january, atol=1e-12)
    assert np.abs(january - december).max() > 0.1


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(stage.cat.codes)", [0, 1, 2, 3, 4]),
        ("I(stage.cat.codes ** 4)", [0, 1, 16, 81, 256]),
        ("I(stage.cat.codes / len(stage.cat.categories))", [0, 0.2, 0.4, 0.6, 0.8]),
        ("I(stage >= 'III')", [0, 0, 1, 1, 1]),
    ],
)
def test_expressions_use_the_declared_categories(firms, term, expected):
    stages, codes = ["I", "II", "III", "IV", "V"], [0, 1, 4] * 20
    firms["stage"] = pd.Categorical.from_codes(codes, stages, ordered=True)
    dataset = prepare(f"y ~ {term}", firms, standardize=False)
    assert_allclose(dataset.X[:, 1], np.take(expected, codes))
    assert_allclose(dataset.encode({"stage": stages})[0][:, 1], expected)
    with_dummies = prepare(f"y ~ {term} + stage:x", firms, standardize=False)
    assert_allclose(with_dummies.encode(firms)[0][:, 1], np.take(expected, codes))


@pytest.mark.parametrize(
    "term",
    [
        "I(size.clip(upper=size.quantile(0.85)))",
        "np.minimum(size, np.max(size))",
        "I(size > size.iloc[0])",
        "I(size / len(size))",
        "I(size.groupby(sector).transform('max') - size)",
        "bs(x - x.min(), df=3)",
        "I(size.rank())",
        "I(size.cummax())",
        "C(size.duplicated())",
    ],
)
def test_prepare_rejects_a_row_dependent_term_despite_ties(firms, term):
    with pytest.raises(ValueError, match="depends on the other rows"):
        prepare(f"y ~ {term}", firms)


@pytest.mark.parametrize(
    "term",
    [
        "I(center(x) * center(x))",
        "I(`a b` * center(`a b`) + center(a_b))",
        "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
        "cr(x, df=3, upper_bound=x.max())",
        "np.maximum.reduce([x, z])",
        "I(sector.isin(['a', 'b']))",
        "I(sector.map({'a': 1.0, 'b': 2.0, 'c': 2.0}).astype(float))",
        "I(x.clip(upper=np.sqrt(2)))",
    ],
)
def test_rowwise_term_is_reproduced_for_one_row(firms, term):
    data = firms.assign(**{"a b": firms.x, "a_b": firms.z})
    dataset = prepare(f"y ~ {term}", data)
    assert_allclose(dataset.encode(data.iloc[[9]])[0], dataset.X[[9]], atol=1e-12)


def test_repeated_stateful_call_has_the_expected_value(firms):
    expected = (firms.x - firms.x.mean()) ** 2
    assert_allclose(build_columns("I(center(x) * center(x))", firms)[:, 0], expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ 2:x", r"I\(2 \* x\)"),
        ("y ~ x:z:0.5", "multiplies a term by 0.5"),
        ("y ~ 0:x", "multiplies a term by 0"),
        ("y ~ (2):x", "scales a term"),
        ("y ~ np.maximum(x, z, size)", "takes 2 argument"),
        ("y ~ cc(size, df=2)", "needs its period"),
        ("y ~ bs(x, knots=[0, 50])", r"knots \[50.0\] are outside the range"),
        ("y ~ x:(1 | sector)", "separate term"),
        ("y ~ (1 | sector) * x", "separate term"),
        ("y ~ x - (1 | sector)", "separate term"),
        ("y ~ x:(z + (1 | sector))", "separate term"),
        ("y + (1 | sector) ~ x", "separate term"),
        ("y ~ (1 || sector)", "only .1 . column. is supported"),
        ("y ~ (1 | sector:size)", "only .1 . column. is supported"),
    ],
)
def test_prepare_rejects_an_ambiguous_term(firms, formula, message):
    with pytest.raises(ValueError, match=message):
        prepare(formula, firms)


def test_a_label_in_a_formula_may_hold_brackets(firms):
    firms["band"] = pd.cut(firms.z, [0, 2, 50])
    actual = build_columns("C(band, levels=['(2, 50]', '(0, 2]'])", firms)
    assert_array_equal(actual[:, 0], firms.z <= 2)


SPECIAL_NAMES = ["yield", "m²", "wt kg", "C", "np", "a`b"]
MORE_SPECIAL_NAMES = [
    *("µg", "wt_", "I", "log", "bs", "Sum", "self", "None", ".", "1", "a.b", "it's", 'say "a"'),
    *("a\\", "(1 | g)", "x)", "a~b", " x", "ﬁ", "%"),
]


@pytest.mark.parametrize(
    "name",
    [*SPECIAL_NAMES, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_SPECIAL_NAMES)],
)
def test_any_column_name_works_in_any_position(firms, name):
    firms = firms.assign(wt=firms.x)
    for column, template in [
        ("z", "y ~ np.log({0}) + I(`wt` + {0}) + log({0}):x + bs({0}, df=3) + C(sector, Sum)"),
        ("z", "y ~ {0} * x + I({0} ** 2)"),
        ("sector", "y ~ C({0}) + I({0} == 'a'):x + (1 | {0})"),
        ("y", "{0} ~ x"),
        ("z", "y ~ . - {0}"),
    ]:
        renamed = firms.rename(columns={column: name})
        dataset = prepare(template.format(f"`{name.replace('`', '``')}`"), renamed)
        assert_allclose(dataset.X, prepare(template.format(column), firms).X, atol=1e-12)
        assert_allclose(dataset.encode(renamed)[0], dataset.X, atol=1e-12)
        assert not find_unsafe_expressions(dataset.design)


@pytest.mark.parametrize("name", ["Sepal.Length", "m²", "µg"])
def test_a_name_of_word_characters_needs_no_backquotes(firms, name):
    actual = build_columns(f"{name} + np.log({name})", firms.rename(columns={"z": name}))
    assert_allclose(actual, np.column_stack([firms.z, np.log(firms.z)]))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_characters="\0", codec="utf-8"), min_size=1, max_size=4))
@example("\n")
def test_expressions_accept_any_quoted_name(name):
    quoted, x = f"`{name.replace('`', '``')}`", np.arange(1.0, 7)
    data = {"response": [0, 1] * 3, name: x}
    X = prepare(f"response ~ {quoted} + log({quoted})", data, standardize=False).X
    assert_allclose(X[:, 1:], np.column_stack([x, np.log(x)]))


@pytest.mark.parametrize(
    "term", ["bs(x, df=5)", "cr(x, df=4)", "poly(x, 2)", "cc(x, df=3, period=3)"]
)
def test_learned_bases_are_weighted_by_individual_counts(firms, term):
    table = firms.assign(low=np.where(firms.x > 0.5, 20, 1), high=firms["size"])
    totals = table.low + table.high
    expected = prepare(f"y ~ {term}", table.loc[table.index.repeat(totals)]).encode(firms)[0]
    assert_allclose(prepare(f"low + high ~ {term}", table).X, expected, atol=1e-10)
    assert_allclose(prepare(f"y ~ {term}", table, weights=totals).X, expected, atol=1e-10)
