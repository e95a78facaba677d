"""Approximations of the two simulations of Kang and Kottas, whose slides give no parameters."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special


def compute_probit_probs(x: np.ndarray) -> np.ndarray:
    """Return the probabilities of a latent N(x, 3.2²) that is cut at −3 and 1.5."""
    cumulative = special.ndtr((np.array([-3.0, 1.5]) - x[:, None]) / 3.2)
    return np.diff(cumulative, prepend=0, append=1)


def compute_mixture_probs(x: np.ndarray) -> np.ndarray:
    """Return the probabilities of three regressions with covariate-dependent weights."""
    x = x[:, None]
    first, second = special.ndtr(-(x + 6.5) / 0.8), special.ndtr(-(x - 2.5) / 1.2)
    weights = np.hstack([first, (1 - first) * second, (1 - first) * (1 - second)])
    stop = special.expit(np.array([-13.0, 0.9, -0.5]) + np.array([-1.3, 0.9, -0.3]) * x)
    middle = special.expit(np.array([-2.0, 1.0, 4.0]) + np.array([0.0, -0.3, -0.6]) * x)
    levels = [stop, (1 - stop) * middle, (1 - stop) * (1 - middle)]
    return np.column_stack([(weights * level).sum(1) for level in levels])


def simulate_data(
    truth: Callable[[np.ndarray], np.ndarray], row_count: int, seed: int
) -> pd.DataFrame:
    """Draw x evenly from −10 to 10, and a level for each."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-10, 10, row_count)
    return pd.DataFrame({"x": x, "y": 1 + rng.multinomial(1, truth(x)).argmax(1)})
