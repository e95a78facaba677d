"""The table layout and parametrisation that the Pólya-Gamma sampler and table builder share.

With c = |z| / 2, four times a PG(b, z) variate is close to an inverse Gaussian Y of mean b / κ and
shape b², for a drift κ near c. The distribution of the `root` κ √Y depends only on `concentration`,
φ = b κ, and the `score` root - φ / root has a half-normal magnitude. The table holds the
`correction` that takes each quantile of Y to the same quantile of 4 PG(b, z). It is a quartic in
each cell of a grid on the unit cube, whose axes represent φ, c and the score.

The functions take NumPy or JAX arrays. After changing anything here, rebuild the table.
"""

from pathlib import Path
from typing import Any

from jaxtyping import Float

type Values = Float[Any, "..."]

TABLE_PATH = Path(__file__).with_name("polya_gamma_table.npy")
CELLS = (16, 10, 22)
DEGREE = 4
POWERS: tuple[tuple[int, ...], ...] = tuple(
    (i, j, k)
    for i in range(DEGREE + 1)
    for j in range(DEGREE + 1 - i)
    for k in range(DEGREE + 1 - i - j)
)
SCORE_LIMIT = 5.5


def compute_mean_matching_drift(c: Values) -> Values:
    """Return c coth c, the drift at which the two means agree."""
    xp = c.__array_namespace__()
    c = xp.maximum(c, 1e-10)
    return c / xp.tanh(c)


def compute_drift(b: Values, c: Values) -> Values:
    """Return κ, which matches the lower tail at small b and the mean at large b."""
    xp = c.__array_namespace__()
    mean_drift = compute_mean_matching_drift(c)
    # This is log(2 cosh c), reusing the tanh.
    tail_drift = c - xp.log((1 + c / mean_drift) / 2)
    return mean_drift + (tail_drift - mean_drift) / (1 + b)


def compute_root(score: Values, concentration: Values) -> Values:
    """Solve root - concentration / root = score, without cancellation."""
    xp = concentration.__array_namespace__()
    larger_root = (xp.abs(score) + xp.sqrt(score * score + 4 * concentration)) / 2
    return xp.where(score < 0, concentration / larger_root, larger_root)


def compute_coordinates(
    concentration: Values, c: Values, score: Values
) -> tuple[Values, Values, Values]:
    """Map to the unit cube; coordinate i increases with argument i."""
    xp = concentration.__array_namespace__()
    limit = xp.asarray(SCORE_LIMIT, dtype=score.dtype)
    root = compute_root(score, concentration)
    highest = compute_root(limit, concentration)
    lowest = concentration / highest
    # The root's position between its limits, on a square-root scale. It uses quotients of sums, as
    # differences would cancel at large concentrations.
    linear = (score + limit) / limit * (root + lowest) / (2 * root - score + highest + lowest)
    score_coordinate = (
        linear * (xp.sqrt(highest) + xp.sqrt(lowest)) / (xp.sqrt(root) + xp.sqrt(lowest))
    )
    return (
        xp.sqrt(xp.sqrt(lowest / highest)),
        1 - 1 / compute_mean_matching_drift(c),
        score_coordinate,
    )


def apply_correction(
    b: Values, kappa: Values, concentration: Values, root: Values, correction: Values
) -> Values:
    """Return the Pólya-Gamma variate that corresponds to the inverse Gaussian's root."""
    # The correction's weight keeps it of order one at every magnitude of `root`.
    corrected = root + correction * (root * root / (1 + root * root))
    return (b / 4 / kappa) * (corrected * corrected / concentration)
