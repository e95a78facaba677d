"""The prior of one part of a parametric model, with defaults for the probit scale."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ordmix.models.ownership import Extensible
from ordmix.models.terms import ScalePrior
from ordmix.validation import validate_fraction, validate_positive

_DEFAULT_EXPECTED_SIZE = 3.0
_SELECTION_SLAB_VARIANCE, _DENSE_SLAB_VARIANCE = 1.0, 6.25


@dataclass(frozen=True, kw_only=True)
class ProbitPrior(Extensible, storage_tag="probit_prior"):
    """Hyperparameters of a probit, for standardised columns and latent covariance Σ (s × s)::

        intercepts      N(0, intercept_variance Σ)
        slopes          N(0, slab_variance Σ) if their term is included, and 0 if not
        included        Bernoulli(w) for each term
        gaps            Exponential, with mean gap_mean √Σ, between neighbouring cutpoints
        Σ               the identity, or InverseWishart(delta + s − 1, I)
        group effects   N(0, sd² Σ) for each group, with log sd ~ N(log group_sd, noise_spread²)

    Give at most one of `inclusion`, `expected_size` and `inclusion_beta`.

    Parameters
    ----------
    slab_variance
        By default 1 under selection, where a wide slab lowers inclusion, and 6.25 without it.
    intercept_variance
        The paper's h.
    inclusion
        w itself.
    expected_size
        The prior mean number of included terms, excluding forced ones. It sets w, up to 1/2. The
        default is 3.
    inclusion_beta
        (a, b), to learn w under a Beta(a, b) prior.
    gap_mean
        The prior mean distance between cutpoints, in latent standard deviations.
    delta
        The inverse Wishart's shape in Brown's notation. For s = 1, Σ ~ InverseGamma(delta/2, 1/2).
    group_sd, noise_spread
        The prior median of the random intercepts' sd, and the prior sd of its logarithm.
    """

    slab_variance: float | None = None
    intercept_variance: float = 25.0
    inclusion: float | None = None
    expected_size: float | None = None
    inclusion_beta: tuple[float, float] | None = None
    gap_mean: float = 2.0
    delta: float = 3.0
    group_sd: float = 0.6
    noise_spread: float = 1.0

    default_slab_factor: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        for name in ("intercept_variance", "gap_mean", "delta", "group_sd", "noise_spread"):
            validate_positive(name, getattr(self, name))
        for name in ("slab_variance", "expected_size"):
            if getattr(self, name) is not None:
                validate_positive(name, getattr(self, name))
        if self.inclusion is not None:
            validate_fraction("inclusion", self.inclusion)
        if self.inclusion_beta is not None:
            if np.shape(self.inclusion_beta) != (2,):
                raise ValueError(f"inclusion_beta must be (a, b), not {self.inclusion_beta!r}.")
            object.__setattr__(self, "inclusion_beta", tuple(self.inclusion_beta))
            validate_positive("inclusion_beta", *self.inclusion_beta)
        if [self.inclusion, self.expected_size, self.inclusion_beta].count(None) < 2:
            raise ValueError("Give only one of inclusion, expected_size and inclusion_beta.")

    @classmethod
    def paper(cls, inclusion: float = 0.01) -> Self:
        """Return the settings of Kotti, Manolopoulou and Fearn (section 4), with proper gaps."""
        return cls(slab_variance=5.0, intercept_variance=1e6, inclusion=inclusion, gap_mean=10.0)

    def slab(self, select: bool) -> float:
        """Return the variance of an included slope."""
        default = self.default_slab_factor * (
            _SELECTION_SLAB_VARIANCE if select else _DENSE_SLAB_VARIANCE
        )
        return float(self.slab_variance or default)

    def get_group_sd_prior(self) -> ScalePrior:
        """Return the prior of the random intercepts' sd."""
        return ScalePrior(self.group_sd, self.noise_spread)

    def mean_inclusion(self, num_groups: int) -> float:
        """Return the prior probability that one of `num_groups` terms is included."""
        if self.inclusion_beta is not None:
            return self.inclusion_beta[0] / sum(self.inclusion_beta)
        size = self.expected_size or _DEFAULT_EXPECTED_SIZE
        return float(self.inclusion or min(size / max(num_groups, 1), 0.5))
