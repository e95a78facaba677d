"""Evaluate one expression of a formula, such as `bs(x, df=4)`, the same way on any rows."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_transform

from ordmix.data.covariates import as_factor, find_factor_levels
from ordmix.data.evaluation import AggregateError, evaluate_code
from ordmix.data.formula import find_variables
from ordmix.data.labels import is_categorical
from ordmix.data.messages import format_rows
from ordmix.data.outliers import exclude_outliers
from ordmix.data.splines import build_b_spline, build_cyclic_spline

MAX_REPEATED_ROWS = 1_000_000
# Hashed dummies have no levels against which to check new rows, and a lag reads other rows.
_UNSUPPORTED = {"hashed", "lag", "Q"}
_R_EQUIVALENTS = {"s": "cr(x, df=4)", "ns": "cr(x, df=4)", "factor": "C(x)", "sqrt": "np.sqrt(x)"}


class Categories(NamedTuple):
    """The value of a categorical expression. In formulas, this class is named `C`."""

    data: Any
    contrasts: Any = None
    levels: Any = None


def _bind_defaults(name: str, **defaults: Any) -> Any:
    return stateful_transform(partial(TRANSFORMS[name], **defaults))


_FUNCTIONS = {
    **{name: function for name, function in TRANSFORMS.items() if name not in _UNSUPPORTED},
    "C": Categories,
    # Formulaic's exp10 computes x**10.
    "exp10": partial(np.power, 10.0),
    "bs": build_b_spline,
    "cc": build_cyclic_spline,
    # Unconstrained, these bases sum to one and would be a second intercept.
    **{name: _bind_defaults(name, constraints="center") for name in ("cr", "cs")},
}
_FUNCTIONS |= {name: exclude_outliers(_FUNCTIONS[name]) for name in ("bs", "cr", "cs", "poly")}


def learn_state(expression: str, covariates: pd.DataFrame, weights: np.ndarray) -> dict[str, Any]:
    """Return the state that `expression` learns from the training rows, such as knots or levels."""
    frame = covariates[list(dict.fromkeys(find_variables(expression, covariates.columns)))]
    options = {} if expression in frame else _learn_options(frame)
    state = dict(options)
    value = _run_expression(expression, frame, state)
    if len(state) > len(options) and weights.max() > 1:
        # Transforms take no weights, so they learn again from a row per individual.
        state = dict(options)
        fraction = min(1.0, MAX_REPEATED_ROWS / weights.sum(dtype=float))
        row_indices = np.repeat(np.arange(len(frame)), np.ceil(weights * fraction).astype(int))
        _run_expression(expression, frame.iloc[row_indices], state)
        value = _run_expression(expression, frame, state)
    if getattr(value, "ndim", 1) == 2 and value.shape[1] >= len(frame.drop_duplicates()):
        # The excess columns of poly() would be rounding errors, scaled to unit variance.
        raise ValueError(
            f"The data has too few distinct values for {expression!r}. Lower its degree."
        )
    _validate_finite(expression, value, frame.index)
    if expression not in frame:
        _validate_rowwise(expression, frame, state, _as_matrix(value))
    if isinstance(value, Categories):
        state["levels"] = find_factor_levels(value.data, value.levels)
    return state


def evaluate_expression(expression: str, covariates: pd.DataFrame, state: dict[str, Any]) -> Any:
    """Compute an expression's value: `Categories`, a spline's dict of columns, or an array."""
    value = _run_expression(expression, covariates, state)
    _validate_finite(expression, value, covariates.index)
    if isinstance(value, Categories):
        return Categories(as_factor(value.data, state["levels"]), value.contrasts)
    return value


def _learn_options(frame: pd.DataFrame) -> dict[str, Any]:
    """Return the entries of a state that specify how code reads its operands.

    A fit saved without them adds booleans by OR, and knows only the observed categories.
    """
    categories = {
        name: (column.cat.categories.tolist(), bool(column.cat.ordered))
        for name, column in frame.items()
        if is_categorical(column)
    }
    return {"counts_booleans": True, "categories": categories}


def _run_expression(
    expression: str, frame: pd.DataFrame, state: dict[str, Any], rejects_aggregates: bool = False
) -> Any:
    if expression in frame:
        return _convert_result(frame[expression], expression, frame.index)
    columns = {
        name: _read_operand(frame[name], state.get("categories", {}).get(name))
        for name in find_variables(expression, frame.columns)
    }
    try:
        with np.errstate(all="ignore"):  # _validate_finite names the rows instead
            value = evaluate_code(
                expression, columns, _FUNCTIONS, state, rejects_aggregates=rejects_aggregates
            )
        return _convert_result(value, expression, frame.index)
    except AggregateError:
        raise
    except Exception as error:  # the expression is the user's code, and can raise anything
        hint = _R_EQUIVALENTS.get(expression.partition("(")[0])
        remedy = f". Write {hint} instead." if hint else ". A power is **." * (" ^ " in expression)
        raise ValueError(f"Cannot compute {expression!r} from the data: {error}{remedy}") from error


def _read_operand(column: pd.Series, declaration: tuple[list[Any], bool] | None) -> pd.Series:
    if is_categorical(column) and column.cat.categories.dtype == bool:
        column = column.astype(bool)
    elif declaration is not None:
        column = column.cat.set_categories(*declaration)
    return column.reset_index(drop=True)


def _convert_result(value: Any, expression: str, index: pd.Index) -> Any:
    if isinstance(value, dict):
        return value
    data = value.data if isinstance(value, Categories) else value
    if np.shape(data)[:1] != (len(index),):
        raise ValueError("it does not give one value per row.")
    if np.ndim(data) > 1:
        return value
    column = pd.Series(data, name=expression).set_axis(index)
    if isinstance(value, Categories):
        return value._replace(data=column)
    return column.to_numpy(dtype=float) if column.dtype.kind in "iuf" else Categories(column)


def _as_matrix(value: Any) -> np.ndarray:
    if isinstance(value, Categories):
        return value.data.to_numpy(dtype=object)[:, None]
    return np.column_stack(list(value.values()) if isinstance(value, dict) else [value])


def _validate_finite(expression: str, value: Any, index: pd.Index) -> None:
    matrix = _as_matrix(value)
    is_undefined = pd.isna(matrix) if isinstance(value, Categories) else ~np.isfinite(matrix)
    if is_undefined.any():
        raise ValueError(
            f"{expression!r} is undefined or infinite in "
            f"{format_rows(index[is_undefined.any(axis=1)])}. Use a transformation that is finite "
            "at those values, or drop the rows."
        )


def _validate_rowwise(
    expression: str, frame: pd.DataFrame, state: dict[str, Any], batch: np.ndarray
) -> None:
    """Raise ValueError if `expression` has an aggregate, or its value depends on the batch."""
    try:
        _run_expression(expression, frame, state, rejects_aggregates=True)
        is_rowwise = all(
            _are_equal(
                _as_matrix(_run_expression(expression, frame.iloc[indices], state)), batch, indices
            )
            for indices in _select_probe_batches(frame, batch)
        )
    except AggregateError:
        is_rowwise = False
    if not is_rowwise:
        raise ValueError(
            f"The value of {expression!r} in one row depends on the other rows, so it cannot be "
            "repeated for new data. Use center() or scale(), write any statistic as a constant, "
            "or add the result as a column."
        )


def _select_probe_batches(frame: pd.DataFrame, batch: np.ndarray) -> list[Any]:
    """Return the indices of batches in which ranks, lags and bins would change."""
    results = batch[:, 0].astype(str if batch.dtype == object else float)
    keys = [results, *(pd.factorize(column, sort=True)[0] for _, column in frame.items())]
    orders = [key.argsort() for key in keys]
    extremes = np.unique([order[[0, len(order) // 2, -1]] for order in orders])
    return [*extremes[:, None], extremes[::-1], orders[-1][len(frame) // 2 :]]


def _are_equal(probe: np.ndarray, batch: np.ndarray, indices: np.ndarray) -> bool:
    if batch.dtype == object or probe.dtype == object:
        return np.array_equal(probe, batch[indices])
    return np.allclose(probe, batch[indices], rtol=0, atol=1e-9 * np.abs(batch).max())
