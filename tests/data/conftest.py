import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def firms():
    """Sixty rows whose labels differ from their integer indices."""
    rng = np.random.default_rng(0)
    columns = {
        "y": np.arange(60) % 3 + 1,
        "x": rng.normal(size=60),
        "z": rng.gamma(2.0, size=60),
        "sector": rng.choice(["a", "b", "c"], 60),
        "listed": rng.random(60) < 0.4,
        "size": rng.integers(1, 4, 60),
    }
    return pd.DataFrame(columns, index=[f"r{row}" for row in range(60)])
