"""Flexible Bayesian ordinal regression on NumPyro and JAX."""

from importlib.metadata import version

# ArviZ registers these two as lazy modules, of which a submodule that came first would load twice.
from jax import __version__ as _jax_version  # noqa: F401
from numpyro import __version__ as _numpyro_version  # noqa: F401

from ordmix import distributions, random, testing, toxicity
from ordmix.data import DataWarning
from ordmix.inference import gibbs_block, gibbs_kernel
from ordmix.models import (
    CommonAtomsMixture,
    ContinuationRatio,
    CumulativeLogit,
    DDPMixture,
    LogitPrior,
    LSBPMixture,
    MixedProbit,
    MixturePrior,
    MultinomialProbit,
    OrdinalProbit,
    ProbitPrior,
)
from ordmix.results import ConvergenceWarning, Fit
from ordmix.workflow.comparison import compare_fits
from ordmix.workflow.cross_validation import kfold
from ordmix.workflow.fitting import extend, fit, load
from ordmix.workflow.scoring import scores

__version__ = version("ordmix")

__all__ = [
    "CommonAtomsMixture",
    "ContinuationRatio",
    "ConvergenceWarning",
    "CumulativeLogit",
    "DDPMixture",
    "DataWarning",
    "Fit",
    "LSBPMixture",
    "LogitPrior",
    "MixedProbit",
    "MixturePrior",
    "MultinomialProbit",
    "OrdinalProbit",
    "ProbitPrior",
    "compare_fits",
    "distributions",
    "extend",
    "fit",
    "gibbs_block",
    "gibbs_kernel",
    "kfold",
    "load",
    "random",
    "scores",
    "testing",
    "toxicity",
]
