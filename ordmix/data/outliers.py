"""Find the few values that would dominate a column's mean, sd or knots."""

from collections.abc import Callable
from typing import Any

import numpy as np
from formulaic.utils.stateful_transforms import stateful_transform

from ordmix.data.numeric import compute_moments

# The 1e-9 margin prevents rounding from breaking ties, which are common in integer data.
_DISTANCE_FACTOR = 10 * (1 + 1e-9)
_QUANTILE, _MIN_QUANTILE, _MIN_TAIL_COUNT = 0.9, 0.75, 3
_TIE_TOLERANCE = 1e-12
_MIN_CLIPPED_RANGE = 20.0
_CHUNK_SIZE = 2**22


def find_outliers(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mark the outliers in each column of `values`, of shape (obs,) or (obs, column).

    An outlier's distance from the median exceeds 10 times the 90th percentile of the nonzero
    distances. Excluding zero distances keeps binary and zero-inflated columns free of outliers.
    """
    columns, weights = values.reshape(len(values), -1).T, weights.astype(float)
    chunks = np.array_split(columns, max(min(columns.size // _CHUNK_SIZE, len(columns)), 1))
    masks = [_mark_outliers(np.ascontiguousarray(chunk), weights) for chunk in chunks]
    return np.vstack(masks).T.reshape(values.shape)


def compute_inlier_moments(
    values: np.ndarray, weights: np.ndarray, is_outlier: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sd of each column of a matrix, excluding that column's outliers."""
    mean, sd = compute_moments(values, weights)
    for column in np.flatnonzero(is_outlier.any(axis=0)):
        is_inlier = ~is_outlier[:, column]
        mean[column], sd[column] = compute_moments(values[is_inlier, column], weights[is_inlier])
    return mean, sd


def compute_inlier_bounds(X: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Return bounds (2, column) that clip the extreme outliers of a design, or None without any."""
    bounds = np.array([[-np.inf], [np.inf]]).repeat(X.shape[1], axis=1)
    for column in np.flatnonzero(np.ptp(X, axis=0) > _MIN_CLIPPED_RANGE):
        inliers = X[~find_outliers(X[:, column], weights), column]
        if np.ptp(X[:, column]) > _MIN_CLIPPED_RANGE * np.ptp(inliers):
            bounds[:, column] = inliers.min(), inliers.max()
    return bounds if np.isfinite(bounds).any() else None


def exclude_outliers(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a stateful basis so that it learns its knots or norms from the inliers alone."""

    def apply_transform(values: Any, *args: Any, _state: dict[str, Any], **kwargs: Any) -> Any:
        # Another extrapolation rule could reject or zero the rows outside the learned range.
        if not _state and len(values) and len(args) < 2 and "extrapolation" not in kwargs:
            numbers, knots = np.asarray(values, float), kwargs.get("knots")
            knots = () if knots is None else knots
            inliers = numbers[~find_outliers(numbers, np.ones(len(numbers)))]
            # A basis over a few distinct values, such as doses, may need all of them.
            keeps_support = len(np.unique(inliers)) > _MIN_QUANTILE * len(np.unique(numbers))
            if keeps_support and all(inliers.min() < knot < inliers.max() for knot in knots):
                transform(inliers, *args, _state=_state, **kwargs)
        return transform(values, *args, _state=_state, **kwargs)

    return stateful_transform(apply_transform)


def _mark_outliers(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mark the outliers of an array of shape (column, obs)."""
    half = weights.sum() / 2
    lower, upper = _select_by_rank(columns, weights, np.array([[half, np.nextafter(half, np.inf)]]))
    median = lower / 2 + upper / 2
    distances = np.abs(columns - median)
    is_nonzero = distances > _TIE_TOLERANCE * np.abs(median)
    count = (is_nonzero @ weights)[:, None]
    rank = np.maximum(np.minimum(_QUANTILE * count, count - _MIN_TAIL_COUNT), _MIN_QUANTILE * count)
    (reference_distance,) = _select_by_rank(distances, weights, weights.sum() - count + rank)
    return is_nonzero & (distances / _DISTANCE_FACTOR > reference_distance)


def _select_by_rank(columns: np.ndarray, weights: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Return the smallest values whose cumulative weights reach `ranks`: (rank, column, 1)."""
    if np.ptp(weights):
        order = columns.argsort(axis=1)
        ordered, cumulative = np.take_along_axis(columns, order, 1), weights[order].cumsum(axis=1)
    else:
        # sort is several times faster than argsort.
        ordered, cumulative = np.sort(columns, axis=1), weights.cumsum()[None]
    indices = np.column_stack([(cumulative[:, :-1] < rank[:, None]).sum(1) for rank in ranks.T])
    return np.take_along_axis(ordered, indices, 1).T[..., None]
