import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ordmix.data import DataWarning, prepare

DATES = pd.date_range("2020-01-01", periods=60)
TYPED_COLUMNS = {
    "numbers": np.arange(60.0),
    "dates": DATES,
    "dates with a time zone": DATES.tz_localize("Asia/Tokyo"),
    "durations": DATES - DATES[0],
}


@pytest.mark.parametrize("fitted_type", TYPED_COLUMNS)
def test_new_values_must_have_the_fitted_type(firms, fitted_type):
    dataset = prepare("y ~ x", firms.assign(x=TYPED_COLUMNS[fitted_type]))
    for new_type, values in TYPED_COLUMNS.items():
        if new_type == fitted_type:
            assert_allclose(dataset.encode({"x": values[3]})[0], dataset.X[[3]])
            continue
        with pytest.raises(ValueError, match=f"'x' was fitted as {fitted_type}, but"):
            dataset.encode({"x": values[3]})
        with pytest.raises(ValueError, match=f"'x' was fitted as {fitted_type}, but"):
            dataset.validate_values("x", values[:2])
    assert_allclose(dataset.encode(dataset.covariates, validate=False)[0], dataset.X)


@pytest.mark.parametrize(
    ("fitted", "new", "message"),
    [
        (np.linspace(-0.1, 0.38, 60), 3.4, "3.4 in row 0, .* range of -0.1 to 0.38"),
        (np.linspace(100, 200, 60), 1.5, "1.5 in row 0, .* range of 100 to 200"),
        (np.geomspace(1, 1e3, 60), 1e5, "100000 in row 0, .* range of 1 to 1000"),
        (DATES, pd.Timestamp("2030-01-01"), "2030-01-01 .* range of 2020-01-01 to 2020-02-29"),
    ],
)
def test_a_value_far_outside_the_fitted_range_warns(firms, fitted, new, message):
    dataset = prepare("y ~ x + z", firms.assign(x=fitted))
    with pytest.warns(DataWarning, match=f"^'x' reaches {message}"):
        dataset.encode({"x": new, "z": 1})
    with pytest.warns(DataWarning, match=f"^'x' reaches {message}"):
        dataset.validate_values("x", [new])
    dataset.encode({"x": new, "z": 1}, validate=False)


@pytest.mark.parametrize(
    ("distribution", "column_count"),
    [("normal", 5), ("normal", 2000), ("exponential", 5), ("lognormal", 5), ("poisson", 5)],
)
def test_held_out_rows_rarely_warn(distribution, column_count):
    draw = getattr(np.random.default_rng(0), distribution)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(10):
            X = draw(size=(250, column_count))
            prepare(X=X[:200], y=np.arange(200) % 3).encode(X[200:])
    assert len(caught) <= 1
