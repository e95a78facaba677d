"""The proportional-odds model."""

from dataclasses import dataclass, field

from ordmix.distributions import OrderedLogit
from ordmix.models.parametric import ParametricModel
from ordmix.models.probit_prior import ProbitPrior

_PROBIT_TO_LOGIT = 1.7
"""Φ(x) is within 0.01 of the logistic distribution function at 1.7 x."""


@dataclass(frozen=True, kw_only=True)
class LogitPrior(ProbitPrior, storage_tag="logit_prior"):
    """`ProbitPrior` with defaults for the log-odds scale: each default sd is 1.7 times as large."""

    intercept_variance: float = _PROBIT_TO_LOGIT**2 * ProbitPrior.intercept_variance
    gap_mean: float = _PROBIT_TO_LOGIT * ProbitPrior.gap_mean
    group_sd: float = _PROBIT_TO_LOGIT * ProbitPrior.group_sd

    default_slab_factor = _PROBIT_TO_LOGIT**2


@dataclass(frozen=True, kw_only=True)
class CumulativeLogit(ParametricModel, storage_tag="cumulative_logit"):
    """logit P(Y <= j) = cutpoint_j − xᵀβ, so that exp(β) is an odds ratio for the higher levels.

    The parameters are `ParametricModel`'s. By default there is no selection, and the prior is
    `LogitPrior()`. Any prior's values are on the log-odds scale.
    """

    select: bool = False
    prior: ProbitPrior = field(default_factory=LogitPrior)

    ordered_distribution = OrderedLogit
