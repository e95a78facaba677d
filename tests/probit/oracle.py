"""Tiny probit posteriors by quasi-Monte Carlo. They use SciPy alone, and none of the program."""

from itertools import product

import numpy as np
from scipy import special, stats

import ordmix as om

SLAB, INTERCEPT, GAP, RATE, COLUMNS = 1.5, 1.0, 1.0, 0.35, 6
PRIOR = om.ProbitPrior(
    slab_variance=SLAB, intercept_variance=INTERCEPT, gap_mean=GAP, inclusion=RATE
)


def simulate_problem():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(16, COLUMNS))
    X[:, 1] = 0.8 * X[:, 0] + 0.6 * X[:, 1]
    latent = X[:, 0] - 0.6 * X[:, 3] + 0.4 + rng.normal(size=16)
    return X, np.where(X[:, 2] + rng.normal(size=16) < -0.7, 0, 1 + np.digitize(latent, [0, 1]))


def enumerate_models(X, y, num_gaps):
    """Return inclusion probabilities, and the mean and sd of each slope."""
    points = stats.qmc.Sobol(COLUMNS + 2, seed=0).random_base2(15)
    normals, gap = special.ndtri(points), -GAP * np.log(points[:, -1:])
    intercept, slab = np.sqrt(INTERCEPT) * normals[:, :1], np.sqrt(SLAB) * normals[:, 1:-1]
    edges = np.hstack([gap - np.inf, 0 * gap, *[gap] * num_gaps, gap + np.inf]) - intercept
    total, moments = 0, np.zeros((3, COLUMNS))
    for model in np.array(list(product([0, 1], repeat=COLUMNS))):
        slopes = slab * model
        mean = slopes @ X.T
        mass = special.ndtr(edges[:, y + 1] - mean) - special.ndtr(edges[:, y] - mean)
        weights = mass.prod(1) * np.where(model, RATE, 1 - RATE).prod()
        total += weights.sum()
        moments += [weights.sum() * model, weights @ slopes, weights @ slopes**2]
    inclusion, mean, square = moments / total
    return inclusion, mean, np.sqrt(square - mean**2)


def compute_choice_moments(x, y):
    """Return the posterior mean and variance of the probabilities (row, class) of 3 classes."""
    normals = special.ndtri(stats.qmc.Sobol(4, seed=0).random_base2(16)).T[..., None]
    first, second = np.sqrt(INTERCEPT) * normals[:2] + np.sqrt(SLAB) * normals[2:] * x
    neither = special.ndtr(-first) * special.ndtr(-second)
    nodes, weights = special.roots_legendre(40)
    first_is_largest = sum(
        6 * weight * stats.norm.pdf(t - first) * special.ndtr(t - second)
        for t, weight in zip(6 * (nodes + 1), weights, strict=True)
    )
    probabilities = np.stack([neither, first_is_largest, 1 - neither - first_is_largest], -1)
    likelihood = probabilities[:, np.arange(len(y)), y].prod(1)
    mean = np.average(probabilities, 0, likelihood)
    return mean, np.average((probabilities - mean) ** 2, 0, likelihood)
