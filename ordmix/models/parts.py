"""The parts from which a mixture is composed: its weights and its atoms."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ordmix.distributions import LogitStick
from ordmix.models.mixture_prior import MixturePrior

Design = Float[Array, "obs feature"]


@dataclass(frozen=True)
class Weights(ABC):
    """Stick-breaking weights whose logits are a design times i.i.d. coefficients, ``"sticks"``.

    The coefficients' prior depends on one positive hyperparameter, the site `hyper_site`.
    """

    hyper_site: ClassVar[str]
    default_truncation: ClassVar[int]
    is_gaussian: ClassVar[bool] = False
    """Whether the coefficients are normal, with the hyperparameter as their scale."""

    @abstractmethod
    def build_design(self, X: Design) -> Design:
        """Return the columns on which the sticks depend."""

    @abstractmethod
    def build_hyperprior(self, prior: MixturePrior) -> dist.Distribution | float:
        """Return the hyperparameter's prior, or its value if it is fixed."""

    @abstractmethod
    def stick_prior(
        self, prior: MixturePrior, hyperparameter: ArrayLike, width: int
    ) -> dist.Distribution:
        """Return the prior of one stick's coefficients, with event shape (width,)."""

    @abstractmethod
    def compute_stick_information(
        self, prior: MixturePrior, hyperparameter: ArrayLike, width: int
    ) -> Array:
        """Return the mean curvature of that prior's log density, which sets the step size."""


@dataclass(frozen=True)
class LogitWeights(Weights):
    """Covariate-dependent weights: stick ℓ has the break fraction φ(xᵀγ_ℓ)."""

    hyper_site = "stick_scale"
    default_truncation = 12
    is_gaussian = True

    def build_design(self, X: Design) -> Design:
        return X

    def build_hyperprior(self, prior: MixturePrior) -> dist.Distribution | float:
        return prior.scale_prior(prior.stick_scale)

    def stick_prior(
        self, prior: MixturePrior, hyperparameter: ArrayLike, width: int
    ) -> dist.Distribution:
        return dist.Normal(0.0, hyperparameter * jnp.asarray(prior.relative_sd(width))).to_event(1)

    def compute_stick_information(
        self, prior: MixturePrior, hyperparameter: ArrayLike, width: int
    ) -> Array:
        return 1 / jnp.asarray(self.stick_prior(prior, hyperparameter, width).variance)


@dataclass(frozen=True)
class DirichletWeights(Weights):
    """Dirichlet-process weights: each break fraction is Beta(1, α), stored as a logit."""

    hyper_site = "concentration"
    default_truncation = 16

    def build_design(self, X: Design) -> Design:
        return jnp.ones_like(X[:, :1])

    def build_hyperprior(self, prior: MixturePrior) -> dist.Distribution | float:
        return dist.Gamma(*prior.concentration)

    def stick_prior(
        self, prior: MixturePrior, hyperparameter: ArrayLike, width: int
    ) -> dist.Distribution:
        return LogitStick(jnp.full(width, hyperparameter)).to_event(1)

    def compute_stick_information(
        self, prior: MixturePrior, hyperparameter: ArrayLike, width: int
    ) -> Array:
        return jnp.full(width, hyperparameter / (hyperparameter + 2))


@dataclass(frozen=True)
class LinearAtoms:
    """Each component has its own regression for each ratio: θ_ℓj = xᵀβ_ℓj."""

    is_constant: ClassVar[bool] = False

    def build_design(self, X: Design) -> Design:
        """Return the columns on which the atoms depend."""
        return X


@dataclass(frozen=True)
class ConstantAtoms(LinearAtoms):
    """Each component has fixed logits: linear atoms on the intercept alone."""

    is_constant = True

    def build_design(self, X: Design) -> Design:
        return jnp.ones_like(X[:, :1])


def sample_or_fix(name: str, prior: dist.Distribution | float) -> ArrayLike:
    """Sample a hyperparameter as a site, unless it is fixed."""
    return prior if isinstance(prior, float) else numpyro.sample(name, prior)
