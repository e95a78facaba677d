"""Quantiles of the dose at which each draw's curve first exceeds a threshold."""

from collections.abc import Callable, Sequence

import numpy as np

from ordmix.results.predictor import TILE_ROWS

_MAX_REFINEMENTS = 8
# A bracket that starts at 0 is subdivided from this fraction of its upper end.
_MIN_FRACTION = 1e-6


def build_search_grid(tested_doses: np.ndarray, max_dose: float) -> np.ndarray:
    """Return doses from 0 to `max_dose`. Those in the tested range do not depend on `max_dose`."""
    lowest, highest = tested_doses[tested_doses > 0].min(), tested_doses.max()
    parts = [
        np.linspace(0, highest, 64),
        np.geomspace(lowest / 100, highest, 48),
        np.geomspace(highest, max_dose, 17) if max_dose > highest else [max_dose],
    ]
    grid = np.unique(np.concatenate(parts))
    return grid[grid <= max_dose]


def find_crossing_quantiles(
    compute_excess: Callable[[np.ndarray], np.ndarray],
    grid: np.ndarray,
    probabilities: Sequence[float],
    tolerance: float = 1e-3,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first crossings' quantiles, (probability, curve), and the fraction without one.

    `compute_excess` maps doses to values of shape (draw, curve, dose), which are negative at
    ``grid[0]``. Only the brackets that hold a quantile are subdivided, down to the relative width
    `tolerance`, so the accuracy depends on neither the grid nor the scale of the doses.
    """
    excess = compute_excess(grid)
    for refinement_count in range(_MAX_REFINEMENTS + 1):
        crossings = _interpolate_first_crossings(grid, excess)
        quantiles = np.quantile(crossings, probabilities, axis=0, method="inverted_cdf")
        ends = np.unique(grid[:-1].searchsorted(quantiles[np.isfinite(quantiles)], "right"))
        ends = ends[grid[ends - 1] < (1 - tolerance) * grid[ends]]
        if not len(ends) or refinement_count == _MAX_REFINEMENTS:
            break
        starts = np.maximum(grid[ends - 1], _MIN_FRACTION * grid[ends])
        added = np.geomspace(starts, grid[ends], TILE_ROWS // len(ends) + 2)[1:-1].ravel()
        grid, order = np.unique(np.concatenate([grid, added]), return_index=True)
        excess = np.concatenate([excess, compute_excess(added)], axis=-1)[..., order]
    return quantiles, np.isinf(crossings).mean(0)


def _interpolate_first_crossings(grid: np.ndarray, excess: np.ndarray) -> np.ndarray:
    is_above = excess > 0
    has_crossing, ends = is_above.any(-1), is_above.argmax(-1)
    before, after = np.moveaxis(np.take_along_axis(excess, ends[..., None] + [-1, 0], -1), -1, 0)
    fractions = before / np.where(has_crossing, before - after, 1)
    return np.where(
        has_crossing, grid[ends - 1] + fractions * (grid[ends] - grid[ends - 1]), np.inf
    )
