"""The exact Pólya-Gamma distribution function in NumPy, from which the table is built."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.special import binom, erfcx, ndtr

type Points = Float[np.ndarray, " point"]

# The alternating series loses precision as b grows, while the Fourier integral needs fewer terms.
_MAX_SERIES_SHAPE = 6.0
_SERIES_TERMS = 40
_FOURIER_TERMS = 320
_FOURIER_PERIOD_IN_SD = 30.0


def compute_inverse_gaussian_cdf(y: Points, level: float | np.ndarray, drift: float) -> np.ndarray:
    """Return the probability that a Brownian motion with `drift` reaches `level` by time `y`."""
    score = (drift * y - level) / np.sqrt(y)
    return ndtr(score) + np.exp(-(score**2) / 2) * erfcx((drift * y + level) / np.sqrt(2 * y)) / 2


def build_polya_gamma_cdf(b: float, c: float) -> Callable[[Points], Points]:
    """Return the distribution function of PG(b, 2c), for positive b and c."""
    build_cdf = _build_series_cdf if b <= _MAX_SERIES_SHAPE else _build_fourier_cdf
    cdf_of_quadruple = build_cdf(b, c)
    return lambda x: cdf_of_quadruple(4 * x)


def _build_series_cdf(b: float, c: float) -> Callable[[Points], Points]:
    """Expand the Laplace transform (cosh c / cosh √(c² + 2s))^b into inverse Gaussian ones."""
    n = np.arange(_SERIES_TERMS)
    decay = np.exp(-2 * c)
    weights = (1 + decay) ** b * binom(n + b - 1, n) * (-decay) ** n
    return lambda y: weights @ compute_inverse_gaussian_cdf(y, b + 2 * n[:, None], c)


def _build_fourier_cdf(b: float, c: float) -> Callable[[Points], Points]:
    """Apply the midpoint rule to the Gil-Pelaez integral of the characteristic function."""
    decay = np.exp(-2 * c)
    variance = b * (np.tanh(c) - 4 * c * decay / (1 + decay) ** 2) / c**3
    index = np.arange(_FOURIER_TERMS) + 0.5
    frequency = 2 * np.pi * index / (_FOURIER_PERIOD_IN_SD * np.sqrt(variance))
    shifted = np.sqrt(c**2 - 2j * frequency)
    log_cf = b * (2j * frequency / (c + shifted) + np.log((1 + decay) / (1 + np.exp(-2 * shifted))))
    weights = np.exp(log_cf.real) / (np.pi * index)
    return lambda y: 0.5 - np.sin(log_cf.imag - np.outer(y, frequency)) @ weights
