"""The prior of the continuation-ratio models."""

import copy
import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float
from scipy import optimize, special

from ordmix.models.ownership import Extensible
from ordmix.models.terms import ScalePrior
from ordmix.validation import validate_positive

_EQUALIZATION_DRAW_COUNT = 20_000
DEFAULT_SLOPE_SD = 1.5
_INTERCEPT_SD_FACTOR = 3.0


@dataclass(frozen=True, kw_only=True)
class MixturePrior(Extensible, storage_tag="mixture_prior"):
    """Hyperparameters of the sticks and atoms, for a design of p standardised columns.

    With D a diagonal matrix of relative variances::

        sticks          γ_ℓ ~ N(0, stick_scale² D),  or Beta(1, α) with α ~ Gamma(*concentration)
        atoms           β_ℓj ~ N(μ_j, Σ_j)
        atom_mean       μ_j ~ N(m_j + (a_j, b), Σ_j / mean_precision)
        atom_trend      the intercepts a and the slopes b ~ N(0, trend_scale² D)
        atom_covariance Σ_j ~ InverseWishart(p + 2, scale matrix atom_scale² D)

    so that E Σ_j = atom_scale² D. The default learns `stick_scale` and `atom_scale`.

    Parameters
    ----------
    stick_scale, atom_scale
        The prior medians of the two scales.
    trend_scale
        The scale of the trend, whose slopes all ratios share. At 0 there is none.
    scale_spread
        The prior sd of each scale's logarithm. At 0 the scales are fixed.
    mean_precision
        κ₀. None means p + 2.
    pool_slopes
        Whether the slopes together get the variance of the intercept, D = diag(1, 1/(p−1), ...),
        so that adding covariates does not inflate the logits. Otherwise D = I.
    equal_levels
        Whether the intercepts of m are set so that every level has the same expected probability
        at a typical row. Otherwise m = 0, and level j expects 2^−j.
    concentration
        The shape and rate of the gamma prior on α.
    atom_center
        m itself, of shape (level − 1, feature), in place of what `equal_levels` gives.
    litter_sd, group_sd
        The prior medians of the sds of the litter noise and of the random intercepts.
    noise_spread
        The prior sd of those sds' logarithms.
    slope_sd
        If given, shared slopes are independent N(0, slope_sd²). A model of one component then has
        no hierarchy: its slopes are independent N(m, slope_sd²), and its intercepts have three
        times that sd. `atom_scale`, `trend_scale`, `scale_spread`, `mean_precision` and
        `pool_slopes` do not apply to it.
    dose_scaling
        (centre, scale, minimum, maximum) of the one covariate for which `atom_center` was computed.
        `ordmix.fit` scales that covariate so, and rejects another range.
    """

    stick_scale: float = 3.0
    atom_scale: float = 1.0
    trend_scale: float = 1.5
    scale_spread: float = 0.75
    mean_precision: float | None = 1.0
    pool_slopes: bool = True
    equal_levels: bool = True
    concentration: tuple[float, float] = (2.0, 2.0)
    atom_center: tuple[tuple[float, ...], ...] | None = None
    litter_sd: float = 0.6
    group_sd: float = 1.0
    noise_spread: float = 1.0
    slope_sd: float | None = None
    dose_scaling: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        if np.shape(self.concentration) != (2,):
            raise ValueError(f"concentration must be (shape, rate), not {self.concentration!r}.")
        object.__setattr__(self, "concentration", tuple(self.concentration))
        if self.atom_center is not None:
            center = np.asarray(self.atom_center, float)
            if center.ndim != 2 or not np.isfinite(center).all():
                raise ValueError("atom_center must be a finite matrix (level - 1, feature).")
            object.__setattr__(self, "atom_center", tuple(map(tuple, center.tolist())))
        for name in ("stick_scale", "atom_scale", "litter_sd", "group_sd", "noise_spread"):
            validate_positive(name, getattr(self, name))
        validate_positive("concentration", *self.concentration)
        for name in ("scale_spread", "trend_scale"):
            if getattr(self, name) != 0:
                validate_positive(name, getattr(self, name))
        for name in ("mean_precision", "slope_sd"):
            if getattr(self, name) is not None:
                validate_positive(name, getattr(self, name))
        if self.dose_scaling is not None:
            if np.shape(self.dose_scaling) != (4,):
                raise ValueError("dose_scaling must be (centre, scale, minimum, maximum).")
            validate_positive("The scale in dose_scaling", self.dose_scaling[1])
            object.__setattr__(self, "dose_scaling", tuple(map(float, self.dose_scaling)))

    @classmethod
    def paper(cls, scale: float = 10.0) -> Self:
        """Return the baseline of Kang and Kottas: Γ₀ = Λ₀ = scale² I, κ₀ = ν₀ = p + 2, means 0."""
        validate_positive("scale", scale)
        return cls(
            stick_scale=scale,
            atom_scale=scale,
            trend_scale=0.0,
            scale_spread=0.0,
            mean_precision=None,
            pool_slopes=False,
            equal_levels=False,
        )

    @classmethod
    def separate(cls) -> Self:
        """Return a prior with no trend, under which no ratio's slopes shrink towards another's."""
        return cls(atom_scale=1.5, trend_scale=0.0)

    @property
    def is_default(self) -> bool:
        """Whether this is a model's default prior, which is reselected when its options change."""
        return vars(self).get("_is_default", False)

    def mark_default(self) -> Self:
        """Return a copy with `is_default` set. It is not a field, so `replace` resets it."""
        return self._copy_with(_is_default=True)

    def remove_hierarchy(self) -> Self:
        """Return a copy with no trend and no learned scale."""
        return self._copy_with(trend_scale=0.0, scale_spread=0.0)

    def _copy_with(self, **values: Any) -> Self:
        # A subclass may have an __init__ and additional attributes.
        prior = copy.copy(self)
        vars(prior).update(values)
        return prior

    def compute_independent_moments(
        self, num_levels: int, num_features: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the means (level − 1, feature) and sds (feature,) that `slope_sd` implies."""
        assert self.slope_sd is not None
        sd = self.slope_sd * np.r_[_INTERCEPT_SD_FACTOR, np.ones(num_features - 1)]
        if self.atom_center is not None or not self.equal_levels:
            return self.center(num_levels, num_features), sd
        center = np.zeros((num_levels - 1, num_features))
        center[:, 0] = _equalize_normal_intercepts(float(sd[0]), num_levels)
        return center, sd

    def scale_prior(self, median: float) -> dist.Distribution | float:
        """Return a scale's prior, or its value if it is fixed."""
        return ScalePrior(median, self.scale_spread).build_distribution()

    def get_shared_slope_prior(self, slope_count: int) -> ScalePrior:
        """Return the prior of the shared slopes' sd."""
        if self.slope_sd is not None:
            return ScalePrior(self.slope_sd)
        median = float(self.atom_scale * self.relative_sd(slope_count + 1)[-1])
        return ScalePrior(median, self.scale_spread)

    def relative_sd(self, num_features: int) -> np.ndarray:
        """Return the square roots of D's diagonal."""
        slope_count = num_features - 1
        return np.r_[
            1.0, np.full(slope_count, max(slope_count, 1) ** -0.5 if self.pool_slopes else 1.0)
        ]

    def trend_sd(self, num_levels: int, num_features: int) -> np.ndarray:
        """Return the sd of each of the trend's intercepts, and then of each slope."""
        relative = self.relative_sd(num_features)
        return self.trend_scale * np.r_[np.full(num_levels - 1, relative[0]), relative[1:]]

    def degrees_of_freedom(self, num_features: int) -> int:
        """Return ν₀."""
        return num_features + 2

    def mean_weight(self, num_features: int) -> float:
        """Return κ₀."""
        return num_features + 2.0 if self.mean_precision is None else self.mean_precision

    def logit_sd(self, x: np.ndarray) -> float:
        """Return the prior sd of a logit about the trend at a row, given the median scale."""
        inflation = 1 + 1 / self.mean_weight(len(x))
        return self.atom_scale * math.sqrt(inflation * ((self.relative_sd(len(x)) * x) ** 2).sum())

    def center(self, num_levels: int, num_features: int) -> np.ndarray:
        """Return m, of shape (level − 1, feature)."""
        center = np.zeros((num_levels - 1, num_features))
        if self.atom_center is not None:
            if np.shape(self.atom_center) != center.shape:
                raise ValueError(
                    f"atom_center has shape {np.shape(self.atom_center)}, but this model's atoms "
                    f"have {center.shape[0]} ratios and {num_features} features."
                )
            center[:] = self.atom_center
        elif self.equal_levels:
            center[:, 0] = _equalize_student_intercepts(self, num_levels, num_features)
        return center


def spread_trend(trend: Float[Array, " trend"], num_ratios: int) -> Float[Array, "ratio feature"]:
    """Expand `trend` to one intercept per ratio and slopes that all ratios share."""
    intercepts, slopes = trend[:num_ratios], trend[num_ratios:]
    return jnp.column_stack([intercepts, jnp.tile(slopes, (num_ratios, 1))])


@cache
def _equalize_student_intercepts(
    prior: MixturePrior, num_levels: int, width: int
) -> tuple[float, ...]:
    """Solve E P(Y = j) = 1 / num_levels, level by level, on a fixed sample of the logits.

    Given the scale, the atoms' logits about the trend are Student t with 3 degrees of freedom.
    """
    rng, size = np.random.default_rng(0), _EQUALIZATION_DRAW_COUNT
    sd = prior.logit_sd(np.ones(width)) * rng.lognormal(0, prior.scale_spread, size)
    trend_sd = prior.trend_sd(2, width)
    shared = rng.normal(0, np.linalg.norm(trend_sd[1:]), size)
    survival, intercepts = np.ones((2, size)), []
    for _ in range(num_levels - 1):
        deviations = sd * rng.standard_t(3, size) / math.sqrt(3)
        logits = np.array([[1], [-1]]) * (deviations + shared + rng.normal(0, trend_sd[0], size))
        intercepts.append(_solve_intercept(logits, survival, 1 / num_levels, 1e3))
        survival = survival * special.expit(-intercepts[-1] - logits)
    return tuple(intercepts)


@cache
def _equalize_normal_intercepts(sd: float, num_levels: int) -> tuple[float, ...]:
    """Solve E P(Y = j) = 1 / num_levels at the mean row, for independent normal intercepts."""
    deviations = sd * special.ndtri(
        (np.arange(_EQUALIZATION_DRAW_COUNT) + 0.5) / _EQUALIZATION_DRAW_COUNT
    )
    bound, remaining_counts = 10 * (sd + 1), range(num_levels, 1, -1)
    return tuple(_solve_intercept(deviations, 1.0, 1 / count, bound) for count in remaining_counts)


def _solve_intercept(
    logits: np.ndarray, weights: np.ndarray | float, probability: float, bound: float
) -> float:
    """Return the a in (−bound, bound) with mean(weights · expit(a + logits)) = probability."""

    def compute_excess(intercept: float) -> float:
        return (weights * special.expit(intercept + logits)).mean() - probability

    return optimize.brentq(compute_excess, -bound, bound, xtol=1e-6)
