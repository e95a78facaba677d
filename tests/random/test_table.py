import numpy as np
import pytest

from ordmix.random import _pg_layout as layout
from ordmix.random._pg_exact import build_polya_gamma_cdf
from ordmix.random.build_table import build_column, build_table
from tests.random import oracles


def assert_same_corrections(shipped, rebuilt):
    # Far-tail cells invert probabilities within 1e-12 of one, so they vary with the maths library.
    largest_monomial = 0.5 ** np.sum(layout.POWERS, axis=1)
    difference = np.abs(shipped - rebuilt) @ largest_monomial
    assert np.median(difference) < 1e-6
    assert difference.max() < 1e-2


@pytest.mark.parametrize("cell", [(3, 0), (6, 4), (10, 1), (14, 7)])
def test_shipped_cells_match_a_rebuild(cell):
    assert_same_corrections(np.load(layout.TABLE_PATH)[cell], build_column(*cell))


@pytest.mark.slow
def test_whole_table_matches_a_rebuild():
    assert_same_corrections(np.load(layout.TABLE_PATH), build_table())


@pytest.mark.parametrize(
    ("b", "z"), [(0.01, 0.1), (1, 3), (5.9, 0.1), (6.1, 0.1), (7, 40), (5e3, 2)]
)
def test_builders_distribution_function_matches_mpmath(b, z):
    mean, variance = oracles.compute_pg_moments(b, z)
    points = mean * np.exp(np.linspace(-3, 3, 5) * min(variance**0.5 / mean, 1))
    np.testing.assert_allclose(
        build_polya_gamma_cdf(b, z / 2)(points), oracles.compute_pg_cdf(points, b, z), atol=1e-9
    )
