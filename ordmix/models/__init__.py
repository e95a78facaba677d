"""Models: immutable objects whose call is a NumPyro program."""

from ordmix.models.base import Model
from ordmix.models.logit import CumulativeLogit, LogitPrior
from ordmix.models.mixture import (
    CommonAtomsMixture,
    ContinuationRatio,
    DDPMixture,
    LSBPMixture,
    Mixture,
)
from ordmix.models.mixture_prior import MixturePrior
from ordmix.models.parametric import ParametricModel
from ordmix.models.probit import MixedProbit, MultinomialProbit, OrdinalProbit, Probit
from ordmix.models.probit_prior import ProbitPrior

__all__ = [
    "CommonAtomsMixture",
    "ContinuationRatio",
    "CumulativeLogit",
    "DDPMixture",
    "LSBPMixture",
    "LogitPrior",
    "MixedProbit",
    "Mixture",
    "MixturePrior",
    "Model",
    "MultinomialProbit",
    "OrdinalProbit",
    "ParametricModel",
    "Probit",
    "ProbitPrior",
]
