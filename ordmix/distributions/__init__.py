"""NumPyro distributions over counts on a response's levels, with stable log-probabilities."""

from ordmix.distributions.coarsened import Coarsened
from ordmix.distributions.continuation_ratio import (
    ContinuationRatioLogits,
    ContinuationRatioMixture,
)
from ordmix.distributions.latent import CumulativeCounts
from ordmix.distributions.level_counts import LevelCounts, LevelLogits
from ordmix.distributions.logit import OrderedLogit
from ordmix.distributions.logit_stick import LogitStick
from ordmix.distributions.overdispersed import BetaBinomialMixture, LogisticNormalMixture
from ordmix.distributions.population import PopulationAverage
from ordmix.distributions.probit import NestedProbit, NominalProbit, OrderedProbit, SpikeSlab

__all__ = [
    "BetaBinomialMixture",
    "Coarsened",
    "ContinuationRatioLogits",
    "ContinuationRatioMixture",
    "CumulativeCounts",
    "LevelCounts",
    "LevelLogits",
    "LogisticNormalMixture",
    "LogitStick",
    "NestedProbit",
    "NominalProbit",
    "OrderedLogit",
    "OrderedProbit",
    "PopulationAverage",
    "SpikeSlab",
]
