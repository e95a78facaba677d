import os
from pathlib import Path

import jax
import matplotlib as mpl
import numpyro  # noqa: F401  (before ArviZ can make it a lazy module)
import pandas as pd
import pytest
from hypothesis import settings

# Most of the tests' time is compilation, and ordmix's own runs already use this option.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=1"
mpl.use("agg")
settings.register_profile("ordmix", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("ordmix")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="seed of the statistical tests")
    parser.addoption(
        "--data-dir",
        type=Path,
        default=Path(__file__).parents[2] / "shared" / "data",
        help="directory of the real data sets that ordmix cannot ship",
    )


@pytest.fixture(scope="session")
def seed(request):
    return request.config.getoption("--seed")


@pytest.fixture(scope="session")
def data_directory(request):
    """The directory of the real data sets, without which the test is skipped."""
    if not (directory := request.config.getoption("--data-dir")).is_dir():
        pytest.skip("--data-dir does not exist")
    return directory


@pytest.fixture(scope="session")
def real_data(request):
    """Read a real data set by name, or skip the test where it is absent."""

    def read_dataset(name, **options):
        path = request.config.getoption("--data-dir") / f"{name}.csv"
        if not path.exists():
            pytest.skip(f"{path.name} is not in --data-dir")
        return pd.read_csv(path, **options)

    return read_dataset


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
