import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from ordmix.data import prepare

COUNTS = np.array([[8, 2, 0], [6, 3, 1], [9, 0, 2]])
LARGE_IDS = [9_100_000_000_000_000 + offset % 20 for offset in range(60)]
SCALE = ["Poor", "Fair", "Good"]


def read_response(y, **options):
    return prepare(X=np.arange(len(y)), y=y, **options)


@pytest.mark.parametrize(
    ("names", "levels"),
    [
        (["low", "medium", "high"], ["Low", "Medium", "High"]),
        (["1", "2", "10"], [1, 2, 10]),
        ([1.0, 2.0, 10.0], ["1", "2", "10"]),
        ([0, 1, 2], [0, 1, 2]),
        (["very_low", "low", "very-high"], ["Very low", "Low", "Very high"]),
        (["n_low", "n_mid", "n_high"], ["Low", "Mid", "High"]),
        (["a-", "a", "a+"], ["A-", "A", "A+"]),
    ],
)
def test_count_columns_match_levels_after_normalisation(names, levels):
    table = pd.DataFrame(COUNTS, columns=names).iloc[:, [2, 0, 1]]
    dataset = read_response(table, levels=levels)
    assert dataset.levels == tuple(levels)
    assert_array_equal(dataset.counts, COUNTS)


@pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2], ["1", "b", "c"]])
def test_count_columns_without_a_conflict_are_renamed(names):
    dataset = read_response(pd.DataFrame(COUNTS, columns=names), levels=[1, 2, 3])
    assert_array_equal(dataset.counts, COUNTS)


def test_prepare_rejects_partially_matching_count_columns():
    with pytest.raises(ValueError, match="columns of counts"):
        read_response(
            pd.DataFrame(COUNTS, columns=["high", "mid", "lo"]), levels=["Low", "Mid", "High"]
        )


def test_integer_column_names_are_matched_by_name(firms):
    X = pd.DataFrame(firms[["x", "z"]].to_numpy())
    dataset = prepare(X=X, y=firms.y.to_numpy())
    for new in X[[1, 0]], X.assign(extra=0)[["extra", 1, 0]], X.to_numpy():
        assert_allclose(dataset.encode(new)[0], dataset.X)
    assert_allclose(dataset.encode(X[[1, 0]].iloc[3])[0], dataset.X[[3]])
    reversed_dataset = prepare(X=X[[1, 0]], y=firms.y.to_numpy())
    assert_allclose(reversed_dataset.encode(X)[0], reversed_dataset.X)
    with pytest.raises(ValueError, match="no column 'x0'"):
        prepare(X=X.to_numpy(), y=firms.y).encode(X[[1, 0]])


@pytest.mark.parametrize(
    ("answers", "codes"),
    [
        (range(1, 6), [99]),
        (range(1, 6), [8, 9]),
        (range(1, 6), [7, 9]),
        (range(1, 8), [9]),
        (range(11), [77, 88, 99]),
        (range(1, 10), [98]),
        (range(1, 3), [9]),
        (range(1, 5), [-1]),
        (range(5), [-9, -8]),
        (range(-2, 3), [-99]),
        (range(0, 101, 25), [999]),
    ],
)
def test_non_answer_codes_are_rejected_unless_listed(answers, codes):
    levels = sorted([*answers, *codes])
    for y in levels * 6, pd.Categorical(levels * 6, ordered=True), [str(x) for x in levels * 6]:
        with pytest.raises(ValueError, match=f"has '?{codes[0]}.*non-answer.*levels="):
            read_response(y)
    with pytest.raises(ValueError, match="non-answer"):
        read_response(levels, weights=[6] * len(levels))
    assert read_response(levels * 6, levels=levels).levels == tuple(levels)


@pytest.mark.parametrize(
    "levels",
    [
        list(range(1, 10)),
        [1, 3, 5, 7, 9],
        [0, 1, 3, 9],
        [1, 2, 4, 8],
        [0, 33, 66, 99],
        [0, 25, 50, 75, 99],
        [-2, -1, 1, 2],
        [-1, 0, 1, 2, 3],
        [1, 2, 3, 4, 5, 7],
        [0, 1, 2, 3, 4, 5, 8],
        ["No", "Don't know", "Yes"],
        ["None", "Some", "Marked"],
        ["Refused", "Granted"],
        ["-", "+", "++"],
        ["*", "**", "***"],
    ],
)
def test_ordinary_scales_are_kept(levels):
    assert read_response(pd.Categorical(levels * 6, levels, ordered=True)).levels == tuple(levels)


@pytest.mark.parametrize(
    "label", ["Don’t know", "8. DK/NA", "REFUSED", "Prefer not to say", "Not applicable", "n/a", 99]
)
def test_non_answer_labels_are_rejected_or_dropped_if_unobserved(label):
    for levels in [*SCALE, label], [label, *SCALE]:
        with pytest.raises(ValueError, match="non-answer"):
            read_response(pd.Categorical(levels * 2, levels, ordered=True))
        assert read_response(pd.Categorical(SCALE * 2, levels, ordered=True)).levels == tuple(SCALE)


def test_prepare_rejects_stata_non_answers():
    names = {1: "Poor", 2: "Fair", 3: "Good", 8: "Don't know", 9: "Refused"}
    pd.DataFrame({"y": list(names)}).to_stata(buffer := io.BytesIO(), value_labels={"y": names})
    with pytest.raises(ValueError, match=r"Don't know.*Refused.*non-answer"):
        read_response(pd.read_stata(io.BytesIO(buffer.getvalue())).y)


@pytest.mark.parametrize(
    ("y", "upper"),
    [
        ([1, 2, 3, 2, -np.inf], [np.inf, np.inf, np.inf, np.nan, 2]),
        (
            pd.Categorical(["Poor", "Fair", "Good", "Fair", "Poor"], SCALE, ordered=True),
            [np.inf, "Inf", np.inf, None, "Fair"],
        ),
    ],
)
def test_an_infinite_bound_is_the_extreme_level(y, upper):
    expected = [[1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 1, 0]]
    assert read_response(y, upper=upper).outcomes.tolist() == expected


def test_prepare_rejects_an_upper_bound_of_minus_infinity():
    with pytest.raises(ValueError, match="below the response in row 1"):
        read_response([1, 2], upper=[2, -np.inf])


def test_an_ordered_arrow_dictionary_keeps_its_order():
    y = pa.DictionaryArray.from_arrays([2, 0, 1, 0], ["30", "20", "10"], ordered=True)
    table = pa.table({"y": y, "x": [1, 2, 3, 4]})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    for dataset in [
        *(prepare("y ~ x", data) for data in (table, frame)),
        *(read_response(values) for values in (y, table["y"], frame.y)),
    ]:
        assert dataset.levels == ("30", "20", "10")
        assert dataset.counts.argmax(1).tolist() == [2, 0, 1, 0]


@pytest.mark.parametrize(("first", "second"), [("1.1", "1.10"), ("7", "007"), ("1000", "1e3")])
def test_text_identifiers_are_compared_as_text(firms, first, second):
    with_both = firms.assign(g=[first, second] * 30)
    dataset = prepare("y ~ C(g) + (1 | g)", with_both)
    assert set(dataset.groups["g"]) == set(dataset.design.factors["g"]) == {first, second}
    with pytest.raises(ValueError, match="matches several groups"):
        prepare("y ~ (1 | g)", with_both).encode({"g": float(first)}, "new")

    with_first = firms.assign(g=[first, "other"] * 30)
    known, new, number = prepare("y ~ (1 | g)", with_first).encode(
        {"g": [first, second, float(first)]}, "new"
    )[0][:, -1]
    assert known == number == 0
    assert new < -1
    with pytest.raises(ValueError, match=f"has '{second}'"):
        prepare("y ~ C(g)", with_first).encode({"g": second})


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame, pa.table, dict])
@pytest.mark.parametrize("formula", ["y ~ C(id)", "y ~ (1 | id)"])
def test_large_integer_identifiers_stay_distinct(container, formula):
    data = container({"y": [0, 1, 2] * 20, "id": LARGE_IDS, "unused": [None, 1] * 30})
    dataset = prepare(formula, data)
    assert (dataset.groups or dataset.design.factors)["id"] == tuple(LARGE_IDS[:20])
    assert len(np.unique(dataset.X, axis=0)) == 20
    assert_array_equal(dataset.encode(data)[0], dataset.X)


@pytest.mark.filterwarnings("ignore:Dropped")
@pytest.mark.parametrize("formula", ["y ~ C(id)", "y ~ (1 | id)"])
def test_large_identifiers_with_a_null_stay_distinct_or_are_rejected(formula):
    columns = {"y": [0, 1, 2] * 20, "id": [None, *LARGE_IDS[1:]]}
    for data in columns, pl.DataFrame(columns):
        assert len(np.unique(prepare(formula, data, missing="drop").X, axis=0)) == 20
    with pytest.raises(ValueError, match=r"floats above 2\*\*53"):
        prepare(formula, pd.DataFrame(columns), missing="drop")


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        (pd.to_datetime(["2021-03-01", "2021-01-15"]), ("2021-01-15", "2021-03-01")),
        (
            pd.Index([datetime.date(2021, 3, 1), datetime.date(2021, 1, 15)]),
            ("2021-01-15", "2021-03-01"),
        ),
        (pd.to_timedelta([10, 2], "D"), ("2 days", "10 days")),
        (
            pd.to_datetime(["2021-03-01", "2021-01-15"]).tz_localize("Asia/Tokyo"),
            ("2021-01-15 00:00:00+09:00", "2021-03-01 00:00:00+09:00"),
        ),
    ],
)
def test_dates_in_a_factor_are_labels(firms, visits, expected):
    dataset = prepare("y ~ C(visit)", firms.assign(visit=visits[[0, 1] * 30]))
    assert dataset.design.factors == {"visit": expected}
    for values in visits, visits.to_numpy(), expected[::-1]:
        dataset.validate_values("visit", values)
        assert_array_equal(dataset.encode({"visit": values})[0], dataset.X[:2])


@pytest.mark.parametrize(
    "date_format",
    [
        "%d %B %Y",
        "%B %d, %Y",
        "%a, %d %b %Y %H:%M",
        "%d%b%Y",
        "%b-%y",
        "%B %Y",
        "%d. Mai %Y",
        "%Y年%m月%d日",
    ],
)
@pytest.mark.parametrize("date_count", [3, 30])
def test_prepare_rejects_dates_stored_as_text(firms, date_format, date_count):
    dates = pd.date_range("2024-05-01", periods=date_count, freq="40D").strftime(date_format)
    with pytest.raises(ValueError, match=r"holds text.*to_datetime"):
        prepare("y ~ x", firms.assign(x=np.resize(dates, 60)))


@pytest.mark.parametrize(
    "values",
    [
        ("April", "May"),
        ("Marker 1", "Marker 2"),
        ("1 week", "2 weeks"),
        ("+", "-"),
        ("EU", "NA"),
        ("None", "Unknown"),
        ("-/-", "WT"),
    ],
)
def test_ordinary_labels_are_factors(firms, values):
    assert prepare("y ~ x", firms.assign(x=values * 30)).design.factors == {"x": values}


@pytest.mark.parametrize("formula", ["y ~ sector", "y ~ C(sector)", "y ~ (1 | sector)"])
@pytest.mark.parametrize("cell", ["?", "-", "—", ".", "n.a.", "N/A", "NULL", "#N/A", "\u200b"])
def test_prepare_rejects_a_missing_value_marker(firms, formula, cell):
    firms.loc["r5", "sector"] = cell
    with pytest.raises(ValueError, match=r"'sector'.* in row 'r5'"):
        prepare(formula, firms)


def test_a_listed_marker_is_a_level(firms):
    dataset = prepare("y ~ C(x, levels=['a', '?'])", firms.assign(x=["a"] * 59 + ["?"]))
    assert dataset.design.factors == {"x": ("a", "?")}


@pytest.mark.parametrize("cell", ["a\u200b", "\ufeffa", "a\u00ad", "\x1b[31ma\x1b[0m"])
def test_an_invisible_character_makes_no_new_level(firms, cell):
    dataset = prepare("y ~ sector", firms)
    assert_array_equal(*dataset.encode({"sector": ["a", cell]})[0])
    firms.loc["r5", "sector"] = cell
    with pytest.raises(ValueError, match="differ only in"):
        prepare("y ~ sector", firms)


@pytest.mark.parametrize("term", ["C(dose)", "I(dose > 0.1)", "C(dose / 3)", "(1 | dose)"])
def test_float32_gives_the_results_of_float64(firms, term):
    float64_table = firms.assign(dose=[0, 0.1, 0.2] * 20)
    float32_table = float64_table.astype({"dose": "float32"})
    expected = prepare(f"y ~ {term}", float64_table)
    for fitted, new in (float64_table, float32_table), (float32_table, float64_table):
        dataset = prepare(f"y ~ {term}", fitted)
        assert dataset.design.columns == expected.design.columns
        assert_array_equal(dataset.encode(new)[0], expected.X)


def test_a_level_matches_after_a_round_trip_through_float32(firms):
    dataset = prepare("y ~ C(dose)", firms.assign(dose=[0.1, 1 / 3] * 30))
    assert_array_equal(
        dataset.encode({"dose": np.float32([0.1, 1 / 3]).tolist()})[0], dataset.X[:2]
    )


@pytest.mark.parametrize("convert", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_array_is_read_as_the_dense_one(firms, convert):
    genotypes = np.random.default_rng(0).binomial(2, 0.3, (60, 5))
    dataset = prepare(X=convert(genotypes), y=firms.y)
    assert_array_equal(dataset.X, prepare(X=genotypes, y=firms.y).X)
    assert_array_equal(dataset.encode(convert(genotypes))[0], dataset.X)


@pytest.mark.parametrize("text", ["a\0", "a\0b"])
def test_prepare_rejects_unstorable_text(firms, text):
    column = pd.Series([text, "a"] * 30, firms.index, dtype=object)
    for formula, data, options in [
        ("y ~ sector", firms.assign(sector=column), {}),
        ("y ~ (1 | sector)", firms.assign(sector=column), {}),
        ("y ~ x", firms.assign(y=column), {"ordered": False}),
        ("y ~ x", firms, {"levels": [1, 2, 3, text]}),
        ("y ~ x", firms.set_axis(pd.Index(column, dtype=object)), {}),
        ("y ~ .", firms.set_axis(pd.Index([*firms.columns[:-1], text], dtype=object), axis=1), {}),
    ]:
        with pytest.raises(ValueError, match="NUL or a lone surrogate"):
            prepare(formula, data, **options)


def test_fractional_weights_error_describes_frequency_weights(firms):
    with pytest.raises(ValueError, match=r"frequency weights.*not sampling weights.*Do not round"):
        prepare("y ~ x", firms, weights="z")
