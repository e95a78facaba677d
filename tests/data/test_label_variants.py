"""Labels, column names and operands that resemble the ones that are rejected or reinterpreted."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from ordmix.data import DataWarning, prepare
from ordmix.data.numeric import widen_floats

pytestmark = pytest.mark.filterwarnings("error")

TABLE = pd.DataFrame({"y": np.arange(60) % 3, "x": np.arange(60.0)})


def prepare_response(levels):
    y = pd.Categorical.from_codes(np.arange(60) % len(levels), levels, ordered=True)
    return prepare("y ~ x", TABLE.assign(y=y))


@pytest.mark.parametrize(
    "levels",
    [
        ("Declined", "Stable", "Improved"),
        ("No response", "Partial response", "Complete response"),
        ("Non-response", "Partial", "Full"),
        ("Not sure", "Somewhat sure", "Very sure"),
        ("Widely available", "Limited", "Not available"),
        ("Low", "High", "Other"),
    ],
)
def test_the_opposite_of_an_answer_is_a_level(levels):
    assert prepare_response(levels).levels == levels


@pytest.mark.parametrize(
    "levels",
    [
        ("Low", "High", "I don't know"),
        ("Low", "High", "I\N{RIGHT SINGLE QUOTATION MARK}d rather not say"),
        ("Low", "High", "Not answered", "No answer given"),
        ("Low", "High", "Can't say", "Other"),
        ("Low", "High", "Declined"),
        ("Poor", "Good", "No response"),
        (-2, -1, 1, 2, 3, 4),
    ],
)
def test_prepare_rejects_a_non_answer(levels):
    with pytest.raises(ValueError, match="non-answer"):
        prepare_response(levels)


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ (1 | g)"])
@pytest.mark.parametrize("values", [["EMEA", "LATAM", "NA"], ["Cl", "K", "Na"], ["nat", "syn"]])
def test_a_word_that_resembles_a_marker_is_a_label(formula, values):
    dataset = prepare(formula, TABLE.assign(g=np.resize(values, 60)))
    assert (dataset.groups or dataset.design.factors) == {"g": tuple(values)}


def test_frequent_marker_is_reported_and_fitted():
    with pytest.warns(DataWarning, match="'null' in rows"):
        dataset = prepare("y ~ g", TABLE.assign(g=["het", "null", "wt"] * 20))
    assert dataset.design.factors == {"g": ("het", "null", "wt")}


def test_count_columns_are_matched_without_their_common_prefix():
    counts, levels = np.tile([1, 2, 3], (60, 1)), ["low", "mid", "high"]
    y = pd.DataFrame(counts, columns=["nHigh", "nMid", "nLow"])
    assert prepare(X=TABLE["x"], y=y, levels=levels).counts[0].tolist() == [3, 2, 1]
    y.columns = ["n_high", "n_med", "n_low"]
    with pytest.raises(ValueError, match="List those columns in order"):
        prepare(X=TABLE["x"], y=y, levels=levels)
    y.columns = y.columns[::-1]
    assert prepare(X=TABLE["x"], y=y, levels=levels).counts[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(a.add(b))", [2, 1, 0]),
        ("I(s.map({'u': 1, 'v': 2, 'w': 5}))", [1, 2, 5]),
        ("I(a * s.map({'u': 1, 'v': 2, 'w': 5}))", [1, 2, 0]),
    ],
)
def test_series_methods_return_numeric_scores(term, expected):
    table = TABLE.assign(a=TABLE["y"] < 2, b=TABLE["y"] < 1, s=["u", "v", "w"] * 20)
    dataset = prepare(f"y ~ {term}", table, standardize=False)
    assert_array_equal(dataset.encode(table[:3])[0][:, 1:], np.c_[expected])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_narrow_float_is_widened_to_its_shortest_decimal(dtype):
    rng = np.random.default_rng(0)
    values = rng.normal(size=1000) * 10.0 ** rng.integers(-3, 4, 1000)
    values = np.r_[values, values.round(2), 0, np.nan, np.inf].astype(dtype)
    values[abs(values) < np.finfo(dtype).tiny] = 0  # subnormal values have fewer digits
    assert_array_equal(widen_floats(values), values.astype(str).astype(float))
