"""The data sets and models that the benchmarks share. `directory` holds the real data."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import ordmix as om
from models.credit_ratings import analysis as credit_ratings
from models.kang_simulations import truths


class Problem(NamedTuple):
    """The first three arguments of `ordmix.fit`."""

    model: om.models.Model
    formula: str
    data: pd.DataFrame


def load_credit(directory: Path, model: om.models.Model) -> Problem:
    """Read the credit ratings."""
    return Problem(
        model, credit_ratings.FORMULA, credit_ratings.read_ratings(directory / "credit.csv")
    )


def load_orca(directory: Path, name: str, model: om.models.Model) -> Problem:
    """Read one of the sets of Gutiérrez et al. (2016)."""
    data = pd.read_csv(directory / "orca" / f"{name}.csv")
    return Problem(model, "y ~ .", data)


def simulate_three_components(row_count: int, model: om.models.Model) -> Problem:
    """Simulate the three components of Kang and Kottas's second experiment."""
    return Problem(
        model, "y ~ x", truths.simulate_data(truths.compute_mixture_probs, row_count, seed=0)
    )


def simulate_linear(
    row_count: int, column_count: int = 10, level_count: int = 5, seed: int = 0
) -> pd.DataFrame:
    """Simulate a response whose latent variable is linear except for one absolute value."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    latent = (
        X @ rng.normal(size=column_count) / column_count**0.5
        + abs(X[:, 0])
        + rng.logistic(size=row_count)
    )
    cuts = np.quantile(latent, np.arange(1, level_count) / level_count)
    return pd.DataFrame(X).add_prefix("x").assign(y=np.digitize(latent, cuts))


HARD: dict[str, Callable[[Path], Problem]] = {
    "toy": lambda directory: load_orca(directory, "toy", om.LSBPMixture()),
    "balance_scale": lambda directory: load_orca(directory, "balance_scale", om.LSBPMixture()),
    "second simulation": lambda _: simulate_three_components(800, om.LSBPMixture()),
    "credit, paper's prior": lambda directory: load_credit(
        directory, om.LSBPMixture(10, om.MixturePrior.paper())
    ),
}

SHAPES: dict[str, Callable[[Path], Problem]] = {
    "litters, DDP": lambda directory: Problem(
        om.DDPMixture(16),
        "dead + malformed + normal ~ dose",
        pd.read_csv(directory / "eg_litter.csv"),
    ),
    "esl, common atoms": lambda directory: load_orca(directory, "esl", om.CommonAtomsMixture(12)),
    "second simulation, common atoms": lambda _: simulate_three_components(
        800, om.CommonAtomsMixture(12)
    ),
    "second simulation, DDP": lambda _: simulate_three_components(800, om.DDPMixture(16)),
    "second simulation, LSBP": lambda _: simulate_three_components(800, om.LSBPMixture(12)),
    "newthyroid, DDP": lambda directory: load_orca(directory, "newthyroid", om.DDPMixture(16)),
    "newthyroid, LSBP": lambda directory: load_orca(directory, "newthyroid", om.LSBPMixture(12)),
    "swd, LSBP": lambda directory: load_orca(directory, "swd", om.LSBPMixture(12)),
    "toy, LSBP": lambda directory: load_orca(directory, "toy", om.LSBPMixture(12)),
}
