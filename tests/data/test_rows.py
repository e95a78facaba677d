import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ordmix.data import prepare
from ordmix.data.rows import Padding

TABLE = pd.DataFrame({"x": [1, 2, 3, 4], "a": [5, 0, 7, 2], "b": [1, 9, 3, 3], "g": list("pqpr")})


def test_prepare_rejects_a_row_of_totals():
    table = pd.concat([TABLE, TABLE[["x", "a", "b"]].sum().to_frame("Total").T])
    with pytest.raises(ValueError, match="row 'Total' are the sums"):
        prepare("a + b ~ x", table)
    assert len(prepare("a + b ~ x", table[::-1]).X) == 5


@pytest.mark.parametrize("formula", ["a + b ~ x + (1 | g)", "a+b~(1|`g`)+x", "a + b ~ . + (1|g)"])
def test_groups_become_a_column_of_codes(formula):
    data = prepare(formula, TABLE)
    assert (data.design.columns, data.groups) == (("Intercept", "x"), {"g": ("p", "q", "r")})
    assert data.X[:, -1].tolist() == [0, 1, 0, 2]
    assert data.encode({"x": 1, "g": " Q"})[0][0, -1] == 1


def test_a_missing_group_is_a_missing_value():
    with pytest.raises(ValueError, match="'g' in row 2"):
        prepare("a + b ~ x + (1 | g)", TABLE.assign(g=["p", "q", None, "r"]))


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3, st.integers(1, 4)), min_size=2, max_size=12))
def test_rearranging_rows_keeps_every_individual(records):
    table = pd.DataFrame([*records, (0, 0, 0, 1), (1, 1, 1, 1), (2, 2, 2, 1)], columns=[*"xyun"])
    table["u"] = table[["y", "u"]].max(axis=1)
    rows = prepare("y ~ x", table, weights="n", upper="u").rows

    def count_individuals(rows):
        ranges = 0 * rows.counts if rows.ranges is None else rows.ranges
        keys = map(tuple, np.column_stack([rows.X, rows.counts, ranges]))
        totals = pd.Series(rows.weights * rows.counts.sum(1)).groupby(list(map(str, keys))).sum()
        return totals[totals > 0].to_dict()

    assert (
        count_individuals(rows.merge_duplicates())
        == count_individuals(rows.repeat_copies())
        == count_individuals(rows.pad_rows(Padding(40)))
        == count_individuals(rows)
    )
    assert len(rows.pad_rows(Padding(40)).X) == 48
