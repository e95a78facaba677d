"""Finite differences of the design matrix along one variable, through any formula."""

import numpy as np
import pandas as pd

from ordmix.data import Dataset
from ordmix.data.formula import find_variables
from ordmix.results.curves import assign_columns, encode_rows

# Changes are in units of the interquartile range of each column's distinct values.
_MAX_CHANGE, _MIN_JUMP, _ROUNDING_ERROR = 1e-3, 1e-3, 1e-11
_FIRST_STEP_FRACTION, _STEP_RATIO, _MAX_STEP_REDUCTIONS = 1e-5, 16, 24
_SLOPE_TOLERANCE = 1e-4
# A difference quotient that grows by this factor at every reduction of the step diverges.
_DIVERGENT_GROWTH = 1.5
_PROBE_ROW_COUNT, _INTERVAL_COUNT = 8, 64
_SPLIT_COUNT, _MAX_SPLIT_ROUNDS = 8, 20
_MAX_JUMP_COUNT = 10


class DesignPath:
    """The design matrix as a function of one variable."""

    def __init__(self, data: Dataset, variable: str) -> None:
        self.data, self.variable = data, variable
        spreads = np.array(
            [np.ptp(np.quantile(np.unique(column), [0.25, 0.75])) for column in data.X.T]
        )
        self.scales = np.where(spreads > 0, spreads, 1.0)

    def encode(self, rows: pd.DataFrame, values: np.ndarray) -> np.ndarray:
        """Encode each row at its `values`, of shape (row, point): (row, point, column)."""
        repeated = rows.iloc[np.arange(len(rows)).repeat(values.shape[1])]
        X = encode_rows(self.data, assign_columns(repeated, {self.variable: values.ravel()}))
        return X.reshape(*values.shape, X.shape[1])

    def measure_changes(self, X: np.ndarray) -> np.ndarray:
        """Return the largest change of any column between consecutive points."""
        return (abs(np.diff(X, axis=1)) / self.scales).max(-1)

    def build_error(self, reason: str) -> ValueError:
        """Return the error for a variable that has no marginal effect."""
        return ValueError(
            f"{self.variable!r} has no marginal effect, as {reason}. Use "
            f"contrast({self.variable!r}, reference, value), and name only other variables here."
        )


def find_jumps(path: DesignPath) -> np.ndarray:
    """Return the bounds of each discontinuity of the formula in the fitted range: (jump, 2)."""
    data, variable = path.data, path.variable
    if not _is_transformed(data, variable):
        return np.empty((0, 2))
    observed = np.unique(data.covariates[variable])
    fractions = np.linspace(0, 1, _INTERVAL_COUNT + 1)
    uniform_nodes = np.linspace(observed[0], observed[-1], len(fractions))
    nodes = np.union1d(np.quantile(observed, fractions, method="lower"), uniform_nodes)
    # A jump within an interaction shows only in rows where the other variables are not 0.
    endpoints = path.encode(data.covariates, np.tile(nodes[[0, -1]], (len(data.X), 1)))
    spans = abs(endpoints[:, 1] - endpoints[:, 0])
    spaced_indices = np.linspace(0, len(data.X) - 1, _PROBE_ROW_COUNT).astype(int)
    probes = np.union1d(spans.argmax(0)[:_INTERVAL_COUNT], spaced_indices)
    rows = data.covariates.iloc[probes.repeat(len(nodes) - 1)]
    brackets = np.tile(np.column_stack([nodes[:-1], nodes[1:]]), (len(probes), 1))
    for _ in range(_MAX_SPLIT_ROUNDS):
        points = np.linspace(brackets[:, 0], brackets[:, 1], _SPLIT_COUNT + 1, axis=1)
        changes = path.measure_changes(path.encode(rows, points))
        # Where the formula is continuous, the change vanishes with the bracket's width.
        is_jump = changes.max(1) > _MIN_JUMP
        brackets = np.take_along_axis(points, changes.argmax(1)[:, None] + [0, 1], 1)
        rows, brackets = rows[is_jump], brackets[is_jump]
        if not is_jump.any():
            break
    jumps = np.unique(brackets, axis=0)
    if len(jumps) > _MAX_JUMP_COUNT:
        raise path.build_error("the formula jumps at many of its values")
    if len(jumps) and _has_moving_threshold(path, rows, brackets):
        raise path.build_error("the formula jumps at a value that depends on another variable")
    return jumps


def build_differences(
    path: DesignPath, rows: pd.DataFrame, jumps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the design just above and just below each row's value, and the distance between.

    Each row's step shrinks until the design is linear and changes little across it, whatever the
    column's range or origin. No step crosses a jump.
    """
    data, variable = path.data, path.variable
    observed = data.covariates[variable].to_numpy()
    values = data.design.read_variables(rows, check_types=False)[variable].to_numpy()
    segments = jumps[:, 0].searchsorted(values)
    values = np.maximum(values, np.r_[-np.inf, jumps[:, 1]][segments])
    # A spline or a logarithm may end at the edge of the data, so the difference stays inside.
    minimum = np.minimum(np.r_[observed.min(), jumps[:, 1]][segments], values)
    maximum = np.maximum(np.r_[jumps[:, 0], observed.max()][segments], values)

    def evaluate_steps(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        points = np.clip(values + np.outer([-1, 0, 1], steps), minimum, maximum).T
        X, widths = path.encode(rows, points), points[:, 2] - points[:, 0]
        # Between a jump and the edge of the data the width, and so the change, can be 0.
        return X, np.where(widths > 0, widths, 1.0), path.measure_changes(X).sum(1)

    min_steps = 4 * _STEP_RATIO * np.spacing(abs(values))
    steps = np.maximum(_FIRST_STEP_FRACTION * np.ptp(observed), min_steps)
    _, widths, changes = evaluate_steps(steps)
    best_steps, best_errors = steps, np.full(len(rows), np.inf)
    is_active, has_always_grown = np.ones(len(rows), bool), np.ones(len(rows), bool)
    for _ in range(_MAX_STEP_REDUCTIONS):
        _, fine_widths, fine_changes = evaluate_steps(steps / _STEP_RATIO)
        is_active &= (fine_changes > _ROUNDING_ERROR) & (steps >= min_steps)
        growth = fine_changes / fine_widths * widths / np.maximum(changes, _ROUNDING_ERROR)
        # The error falls with the step until rounding dominates it, so the best step is kept.
        errors = np.maximum(abs(growth - 1), changes * _SLOPE_TOLERANCE / _MAX_CHANGE)
        is_improved = is_active & (errors < best_errors)
        best_steps = np.where(is_improved, steps, best_steps)
        best_errors = np.where(is_improved, errors, best_errors)
        has_always_grown &= ~is_active | (growth > _DIVERGENT_GROWTH)
        is_active &= errors > _SLOPE_TOLERANCE
        if not is_active.any():
            break
        steps, widths, changes = steps / _STEP_RATIO, fine_widths, fine_changes
    if (is_divergent := has_always_grown & np.isfinite(best_errors)).any():
        raise path.build_error(f"its slope is infinite at {values[is_divergent][0]:g}")
    X, widths, _ = evaluate_steps(best_steps)
    return X[:, 2], X[:, 0], widths


def _has_moving_threshold(path: DesignPath, rows: pd.DataFrame, brackets: np.ndarray) -> bool:
    """Return whether a design column jumps at different values in different rows."""
    changes = abs(np.diff(path.encode(rows, brackets), axis=1))[:, 0] / path.scales
    row_ids = pd.util.hash_pandas_object(rows, index=False).to_numpy()
    return any(
        pd.Series(brackets[jumps, 0]).groupby(row_ids[jumps]).agg(frozenset).nunique() > 1
        for jumps in (changes > _MIN_JUMP).T
    )


def _is_transformed(data: Dataset, variable: str) -> bool:
    design = data.design
    expressions = {part for term in design.expansion.terms for part in term} - set(design.variables)
    return any(variable in find_variables(code, design.variables) for code in expressions)
