"""Tiny posteriors by importance sampling from the prior, written in NumPy alone."""

from functools import cache

import arviz as az
import numpy as np
from scipy import special, stats

import ordmix as om
from benchmarks.extensions import DEGREES, POWER, TAIL

X = np.c_[np.ones(4), [-1.5, -0.5, 0.5, 1.5]]
COUNTS = np.array([[3, 0, 0], [0, 2, 1], [2, 0, 0], [0, 1, 3]])
PRIOR_DRAWS = 600_000
ERROR_SD = 0.8


def break_sticks(fractions):
    ones = np.ones((*fractions.shape[:-1], 1))
    remaining = np.concatenate([ones, np.cumprod(1 - fractions, -1)], -1)
    return np.concatenate([fractions, ones], -1) * remaining


def sample_prior(model, changes, rng):
    """Return prior draws of the sticks, the atoms and any quadratic slope."""
    size, draws = model.truncation, PRIOR_DRAWS
    if isinstance(model, om.DDPMixture):
        sticks = rng.beta(1, rng.gamma(2, 1 / 2, (draws, 1, 1)), (draws, 1, size - 1))
    else:
        sticks = rng.lognormal(np.log(3), 0.75, (draws, 1, 1))
        sticks = sticks * rng.normal(size=(draws, 2, size - 1))
    width = 1 if isinstance(model, om.CommonAtomsMixture) else 2
    wishart = rng.normal(size=(draws, 2, width, width + 2))
    scale_tril = np.linalg.cholesky(np.linalg.inv(wishart @ wishart.mT))
    scale_tril *= rng.lognormal(np.log(model.prior.atom_scale), 0.75, (draws, 1, 1, 1))
    noise = rng.normal(size=(draws, 2, width, size))
    if "student" in changes:
        noise /= np.sqrt(rng.chisquare(DEGREES, (draws, 2, 1, size)) / DEGREES)
    noise += rng.normal(size=(draws, 2, width, 1))
    quadratic_slope = rng.normal(size=(draws, 1, 1, 1)) * ("predictor" in changes)
    trend = model.prior.trend_scale * rng.normal(size=(draws, 2, width))
    trend[:, 1, 1:] = trend[:, 0, 1:]
    return (
        sticks,
        (model.prior.center(3, width) + trend)[..., None] + scale_tril @ noise,
        quadratic_slope,
    )


def compute_weights_and_levels(model, changes, design, sticks, atoms, quadratic_slope):
    """Return the weights (draw, row, component) and levels (draw, row, component, level)."""
    term = special.ndtr if "probit sticks" in changes else special.expit
    fractions = sticks if isinstance(model, om.DDPMixture) else term(design @ sticks)
    logits = np.moveaxis(design[:, None, :, : atoms.shape[2]] @ atoms, 1, -1)
    if "predictor" in changes:
        logits = 3 * np.tanh(logits / 3) + quadratic_slope * design[:, :, 1, None, None] ** 2
    return break_sticks(fractions), break_sticks(special.expit(logits))


@cache
def compute_reference_moments(model, changes=()):
    """Return each probability's mean and variance, with their standard errors."""
    rng = np.random.default_rng(0)
    draws, design = sample_prior(model, changes, rng), X[None]
    weights, levels = compute_weights_and_levels(model, changes, design, *draws)
    probabilities = (weights[..., None] * levels).sum(2)
    if "measurement error" in changes:
        # The true covariate is standard normal, so this is its distribution given the observed one.
        shrink, noise = 1 / (1 + ERROR_SD**2), rng.normal(size=(PRIOR_DRAWS, 4))
        true = shrink * X[:, 1] + ERROR_SD * shrink**0.5 * noise
        design = np.stack([np.ones_like(true), true], -1)
        weights, levels = compute_weights_and_levels(model, changes, design, *draws)
    importance_weights = (weights * (levels ** COUNTS[:, None]).prod(-1)).sum(-1).prod(-1)
    importance_weights **= POWER if "tempered" in changes else 1
    if "tail" in changes:
        importance_weights *= np.exp(-(np.maximum(-draws[1][:, :, 1] - TAIL, 0) ** 2).sum((1, 2)))
    importance_weights = (importance_weights / importance_weights.sum())[:, None, None]
    mean = (importance_weights * probabilities).sum(0)
    moments = []
    for values in (probabilities, (probabilities - mean) ** 2):
        estimate = (importance_weights * values).sum(0)
        moments.append(
            (estimate, np.sqrt((importance_weights**2 * (values - estimate) ** 2).sum(0)))
        )
    return moments


def compute_p_value(model, probabilities, changes=()):
    """Compare draws (chain, draw, row, level) with the oracle, in mean and variance."""
    moments, z = compute_reference_moments(model, changes), []
    traces = (probabilities, (probabilities - moments[0][0]) ** 2)
    for values, (exact, error) in zip(traces, moments, strict=True):
        mcse = az.mcse(values, chain_axis=0, draw_axis=1)
        z.append((values.mean((0, 1)) - exact) / np.hypot(error, mcse))
    return 2 * stats.norm.sf(np.abs(z).max()) * np.size(z)
