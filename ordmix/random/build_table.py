"""Rebuild the Pólya-Gamma correction table: ``python -m ordmix.random.build_table``."""

from collections.abc import Callable
from itertools import product

import numpy as np
from jaxtyping import Float

from ordmix.random import _pg_layout as layout
from ordmix.random._pg_exact import build_polya_gamma_cdf, compute_inverse_gaussian_cdf

# Where each cell is sampled along an axis, as offsets from its centre in cell widths.
_NODES = np.polynomial.chebyshev.chebpts1(layout.DEGREE + 1) / 2
# Below this the correction is almost at its limit, and the upper tail is lost to rounding.
_MIN_CONCENTRATION = 1e-4


def build_table() -> Float[np.ndarray, "concentration tilt score power"]:
    """Fit every cell's polynomial."""
    columns = [build_column(*cell) for cell in np.ndindex(layout.CELLS[:2])]
    return np.reshape(columns, (*layout.CELLS, -1)).astype(np.float32)


def build_column(concentration_cell: int, tilt_cell: int) -> Float[np.ndarray, "score power"]:
    """Fit, by least squares, the polynomials of all the cells that differ only in their score."""
    concentrations = _compute_node_coordinates(concentration_cell, axis=0)
    tilts = _compute_node_coordinates(tilt_cell, axis=1)
    scores = np.concatenate(
        [_compute_node_coordinates(cell, axis=2) for cell in range(layout.CELLS[2])]
    )
    points = [invert_coordinates(*pair, scores) for pair in product(concentrations, tilts)]
    exact = np.array([_compute_exact_corrections(*point) for point in points])
    by_cell = exact.reshape(len(exact), -1, len(_NODES)).swapaxes(1, 2).reshape(-1, layout.CELLS[2])
    offsets = np.array(list(product(_NODES, repeat=3)))
    design = np.prod(offsets[:, None, :] ** np.array(layout.POWERS), axis=-1)
    return np.linalg.lstsq(design, by_cell)[0].T


def _compute_node_coordinates(cell: int, axis: int) -> Float[np.ndarray, " node"]:
    return (cell + 0.5 + _NODES) / layout.CELLS[axis]


def invert_coordinates(
    concentration_coordinate: float,
    tilt_coordinate: float,
    score_coordinate: Float[np.ndarray, " node"],
) -> tuple[np.ndarray, np.ndarray, Float[np.ndarray, " node"]]:
    """Return the b, c and scores that lie at these coordinates of the table."""
    one = np.ones(())
    c = _solve_by_bisection(
        lambda c: layout.compute_coordinates(one, c, one)[1], tilt_coordinate, 0, 1e4
    )
    concentration = _solve_by_bisection(
        lambda v: layout.compute_coordinates(v, c, one)[0], concentration_coordinate, 0, 1e9
    )
    concentration = np.maximum(concentration, _MIN_CONCENTRATION)
    b = _solve_by_bisection(
        lambda b: b * layout.compute_drift(b, c), concentration, 0, 2 * concentration
    )
    limit = layout.SCORE_LIMIT
    score = _solve_by_bisection(
        lambda s: layout.compute_coordinates(concentration, c, s)[2],
        score_coordinate,
        -limit,
        limit,
    )
    return b, c, score


def _compute_exact_corrections(
    b: np.ndarray, c: np.ndarray, score: Float[np.ndarray, " node"]
) -> Float[np.ndarray, " node"]:
    """Find the corrections that equate the two distribution functions."""
    kappa = layout.compute_drift(b, c)
    concentration = b * kappa
    root = layout.compute_root(score, concentration)
    probability = compute_inverse_gaussian_cdf((root / kappa) ** 2, b, kappa)
    cdf = build_polya_gamma_cdf(float(b), float(c))
    return _solve_by_bisection(
        lambda correction: cdf(layout.apply_correction(b, kappa, concentration, root, correction)),
        probability,
        # Below this bound, the corrected root could change sign.
        -np.minimum(root + 1 / root, 4),
        2,
        iteration_count=30,
    )


def _solve_by_bisection(
    increasing: Callable[[np.ndarray], layout.Values],
    target: float | np.ndarray,
    low: float | np.ndarray,
    high: float | np.ndarray,
    iteration_count: int = 80,
) -> np.ndarray:
    """Solve increasing(x) = target by bisection, element by element."""
    x, step = np.full(np.shape(target), (low + high) / 2), (high - low) / 4
    for _ in range(iteration_count):
        x = x + np.where(increasing(x) < target, step, -step)
        step = step / 2
    return x


if __name__ == "__main__":
    np.save(layout.TABLE_PATH, build_table())
    print(f"wrote {layout.TABLE_PATH}")
