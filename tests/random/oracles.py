"""Exact distributions in mpmath, sharing no code with the samplers or the table's builder."""

import mpmath as mp
import numpy as np
from scipy import stats

# The probability that one statistical comparison fails although the sampler is correct.
FALSE_POSITIVE_RATE = 1e-6


def assert_mean(values, expected, variance=None, tolerance=0.0):
    """Compare a sample mean with its expectation, in Monte Carlo standard errors."""
    values = np.asarray(values, np.float64)
    standard_error = np.sqrt((values.var() if variance is None else variance) / values.size)
    assert (
        abs(values.mean() - expected)
        <= stats.norm.isf(FALSE_POSITIVE_RATE / 2) * standard_error + tolerance
    )


def assert_distribution(draws, cdf, tolerance=0.0):
    """Assert that the empirical CDF is within the Dvoretzky-Kiefer-Wolfowitz band of `cdf`."""
    draws = np.sort(np.asarray(draws, np.float64))
    points = np.quantile(draws, np.linspace(0.001, 0.999, 21), method="nearest")
    empirical = np.searchsorted(draws, points, side="right") / draws.size
    band = np.sqrt(np.log(2 / FALSE_POSITIVE_RATE) / (2 * draws.size))
    assert np.abs(empirical - cdf(points)).max() <= band + tolerance


@mp.workdps(60)
def compute_pg_moments(b, z):
    b, z = mp.mpf(b), max(abs(mp.mpf(z)), mp.mpf("1e-12"))
    variance = b * (mp.sinh(z) - z) / (4 * z**3 * mp.cosh(z / 2) ** 2)
    return float(b * mp.tanh(z / 2) / (2 * z)), float(variance)


def compute_pg_log_laplace(t, b, z):
    def compute_log_2cosh(x):
        return x + mp.log(1 + mp.exp(-2 * x))

    c = abs(mp.mpf(z)) / 2
    return b * (compute_log_2cosh(c) - compute_log_2cosh(mp.sqrt(c**2 + t / 2)))


def compute_pg_cdf(points, b, z):
    return (compute_pg_cdf_by_series if b < 20 else compute_pg_cdf_by_laplace_inversion)(
        points, b, z
    )


@mp.workdps(40)
def compute_pg_cdf_by_series(points, b, z):
    """Integrate the density's alternating series term by term."""
    b, c = mp.mpf(b), abs(mp.mpf(z)) / 2

    def compute_cdf(x):
        total, n, weight, sd = 0, 0, (2 * mp.cosh(c)) ** b, 2 * mp.sqrt(x)
        while True:
            level = b + 2 * n
            term = weight * sum(
                mp.exp(sign * level * c) * mp.ncdf(-level / sd - sign * c * sd) for sign in (-1, 1)
            )
            total += term
            if abs(term) < 1e-15:
                return float(total)
            weight *= -(n + b) / (n + 1)
            n += 1

    return np.array([compute_cdf(mp.mpf(float(x))) for x in points])


@mp.workdps(40)
def compute_pg_cdf_by_laplace_inversion(points, b, z):
    """Apply the trapezoid rule to the Bromwich integral, with an aliasing error of exp(-25)."""
    sd = mp.sqrt(compute_pg_moments(b, z)[1])
    step = 2 * mp.pi / (25 * sd)
    nodes = [mp.mpc(1 / sd, k * step) for k in range(100)]
    transform = [compute_pg_log_laplace(t, b, z) - mp.log(t) for t in nodes]

    def compute_cdf(x):
        terms = [mp.exp(t * x + log).real for t, log in zip(nodes, transform, strict=True)]
        return float(step / mp.pi * (mp.fsum(terms) - terms[0] / 2))

    return np.array([compute_cdf(float(x)) for x in points])


@mp.workdps(40)
def compute_score_cdf(scores, concentration):
    """Return P(score <= s) for the sampler's standardised inverse Gaussian base variate."""
    phi = mp.mpf(float(concentration))
    return np.array(
        [
            float(mp.ncdf(s) + mp.exp(2 * phi) * mp.ncdf(-mp.sqrt(s**2 + 4 * phi)))
            for s in map(mp.mpf, map(float, scores))
        ]
    )


@mp.workdps(80)
def compute_truncated_normal_cdf(points, lower, upper):
    sign = -1 if lower > 0 else 1
    start, stop, *values = (mp.ncdf(sign * float(x)) for x in (lower, upper, *points))
    return np.array([float((value - start) / (stop - start)) for value in values])
