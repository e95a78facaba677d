import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ordmix.data import DataWarning, prepare

RATINGS = ["BBB", "A", "AA", "AAA"]
CODES = np.array([3, 2, 1, 0, 1, 3])
TEXT = [RATINGS[code] for code in CODES]


def prepare_response(y, **options):
    return prepare(X=np.arange(len(y)), y=y, **options)


@pytest.fixture
def litters():
    columns = {"normal": [12, 12, 0, 5], "dead": [0, 0, 12, 2], "malformed": [0, 0, 0, 3]}
    return pd.DataFrame({"dose": [0, 0, 50, 100], **columns}, index=list("pqrs"))


@pytest.mark.parametrize(
    "y", [TEXT, np.array(TEXT), pd.Categorical(TEXT), pl.Series(TEXT, dtype=pl.Categorical)]
)
def test_text_response_requires_an_order(y):
    with pytest.raises(ValueError, match=r"no order.*ordered Categorical.*levels="):
        prepare_response(y)


@pytest.mark.parametrize(
    ("y", "levels"),
    [
        (TEXT, RATINGS),
        (TEXT, np.array(RATINGS)),
        (pd.Categorical(TEXT, RATINGS, ordered=True), None),
        (pd.Categorical(TEXT, RATINGS[::-1], ordered=True), RATINGS),
        (pl.Series(TEXT, dtype=pl.Enum(RATINGS)), None),
    ],
)
def test_declared_order_is_preserved(y, levels):
    dataset = prepare_response(y, levels=levels)
    assert dataset.levels == tuple(RATINGS)
    assert {type(level) for level in dataset.levels} == {str}
    assert_array_equal(dataset.counts, np.eye(4)[CODES])


@pytest.mark.parametrize(
    "levels",
    [(0, 1, 2), (1, 2, 3), (1.0, 2.0, 3.0), (-5, 2, 10), (0.5, 1.0, 1.5), ("1", "2", "10")],
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_every_numeric_coding_gives_the_same_counts(levels, container):
    codes = [2, 0, 1, 1, 0, 2]
    dataset = prepare_response(container([levels[code] for code in codes]))
    assert dataset.levels == levels
    assert {type(level) for level in dataset.levels} <= {int, float, str}
    assert dataset.counts.dtype == np.int64
    assert_array_equal(dataset.counts, np.eye(3)[codes])


def test_booleans_and_intervals_are_levels():
    assert repr(prepare_response(np.array([True, False, True])).levels) == "(False, True)"
    assert prepare_response(pd.cut([1, 7, 3], [0, 5, 10])).levels == ("(0, 5]", "(5, 10]")


@given(st.lists(st.integers(-999, 999), min_size=2, max_size=9, unique=True))
def test_counts_decode_to_the_labels(levels):
    levels = [1000 * level + 123 for level in levels]  # none is a code for a non-answer
    dataset = prepare_response(levels * 2)
    assert dataset.levels == tuple(sorted(levels))
    assert [dataset.levels[code] for code in dataset.counts.argmax(axis=1)] == levels * 2


@pytest.mark.parametrize("empty", [1, 3, 4])
@pytest.mark.parametrize("by_keyword", [True, False])
def test_an_unseen_level_is_kept_with_one_warning(empty, by_keyword):
    levels = [1, 2, 3, 4]
    y = np.repeat([level for level in levels if level != empty], 100)
    with pytest.warns(DataWarning, match=f"no observations at level {empty}") as caught:
        dataset = (
            prepare_response(y, levels=levels)
            if by_keyword
            else prepare_response(pd.Categorical(y, levels, True))
        )
    assert [warning.filename for warning in caught] == [__file__]
    assert dataset.counts.sum(axis=0).tolist() == [100 * (level != empty) for level in levels]


@pytest.mark.parametrize(
    "y",
    [
        [1, 2, np.nan, 1, 2],
        [1, 2, None, 1, 2],
        [1, 2, pd.NA, 1, 2],
        [1, 2, np.inf, 1, 2],
        ["1", "2", " ", "1", "2"],
        ["1", "2", np.nan, "1", "2"],
        pd.array([1, 2, None, 1, 2], dtype="Int64"),
        pd.array([False, True, None, False, True], dtype="boolean"),
        pd.Categorical.from_codes([0, 1, -1, 0, 1], ["low", "high"], ordered=True),
        pl.Series([1, 2, None, 1, 2]),
        np.ma.masked_equal([1, 2, 9, 1, 2], 9),
    ],
)
def test_a_missing_response_is_never_a_level(y):
    with pytest.raises(ValueError, match=r"Missing.*'y' in row 2\..*missing='drop'"):
        prepare_response(y)
    with pytest.warns(DataWarning, match="Dropped 1 of 5 rows.*row 2"):
        dataset = prepare_response(y, missing="drop")
    assert dataset.index.tolist() == [0, 1, 3, 4]
    assert_array_equal(dataset.counts, np.eye(2)[[0, 1, 0, 1]])


def test_levels_resolve_inconsistent_spellings():
    y = ["Low", "low ", "LOW", "very\u00a0 high"]
    assert prepare_response(y, levels=["low", "very high"]).counts[:, 0].tolist() == [1, 1, 1, 0]
    assert prepare_response(["1", 1.0, " 2.0"], levels=[1, 2]).counts[:, 0].tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("y", "levels", "message"),
    [
        (["Low", "low ", "LOW", "high"], None, "differ only in case.*'Low', 'low ', 'LOW'"),
        (["low", "high", "hihg"], ["low", "high"], "'hihg' in row 2"),
        (["aa", "AA", "Aa"], ["aa", "AA"], "'Aa' in row 2"),
        ([1, 2, 9], [1, 2], "9 in row 2"),
        (["1", "2", "n/a"], None, "among numbers.*'n/a'"),
        ([1, 1, 1], None, "at least two levels"),
        ([None, None], None, "missing in every row"),
        ([1, 2], [1, 2, 2], "distinct"),
        ([1, 2], [1, 2, np.nan], "not missing"),
        ([1, 2], range(201), "at most 200"),
        (np.linspace(0, 1, 12), None, "continuous"),
        (np.arange(5000), None, "5,000 distinct values.*continuous"),
        (np.arange(100) * 17, None, "continuous"),
        (np.tile(np.arange(30) / 10, 10), None, "continuous"),
    ],
)
def test_prepare_rejects_invalid_labels(y, levels, message):
    with pytest.raises(ValueError, match=message):
        prepare_response(y, levels=levels)


@pytest.mark.parametrize("levels", ["abc", {1, 2}, 3])
def test_levels_must_have_an_order(levels):
    with pytest.raises(TypeError, match="list of labels in order"):
        prepare_response([1, 2], levels=levels)


def test_count_columns_keep_the_formula_order(litters):
    order = ["dead", "malformed", "normal"]
    dataset = prepare("dead + malformed + normal ~ .", litters)
    assert (dataset.levels, dataset.response) == (tuple(order), "dead + malformed + normal")
    assert dataset.design.columns == ("Intercept", "dose")
    assert dataset.counts.tolist() == [[0, 0, 12], [0, 0, 12], [12, 0, 0], [2, 3, 5]]

    for y, levels, expected in [
        (litters[order], None, order),
        (litters[order[::-1]], order, order),
        (litters[order].to_numpy(), None, [0, 1, 2]),
        (litters[order].to_numpy(float), [2, 1, 0], [2, 1, 0]),
    ]:
        arrays = prepare(X=litters.dose, y=y, levels=levels)
        assert arrays.levels == tuple(expected)
        assert_array_equal(arrays.counts, dataset.counts)


def test_zero_count_row_is_dropped_with_a_warning(litters):
    litters.loc["q", "normal"] = 0
    with pytest.warns(DataWarning, match="row 'q', where every count is zero"):
        assert prepare("dead + malformed + normal ~ dose", litters).index.tolist() == list("prs")


@pytest.mark.parametrize("count", [-1, 0.5, np.nan, np.inf, 1e30, "two"])
def test_invalid_counts_error_names_the_row(litters, count):
    with pytest.raises(ValueError, match=r"dead.*row 'q'"):
        prepare("dead + malformed + normal ~ dose", litters.assign(dead=[0, count, 12, 2]))


@pytest.mark.parametrize("levels", [["dead", "normal"], ["normal", "dead", "other"]])
def test_levels_must_match_the_count_columns(litters, levels):
    with pytest.raises(ValueError, match="columns of counts"):
        prepare("dead + malformed + normal ~ dose", litters, levels=levels)
