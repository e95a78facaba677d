"""Mixtures of continuation-ratio logits (Kang and Kottas, 2022)."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from ordmix.data import Dataset
from ordmix.data import Design as DataDesign
from ordmix.distributions import (
    BetaBinomialMixture,
    ContinuationRatioMixture,
    LevelCounts,
    LogisticNormalMixture,
    PopulationAverage,
)
from ordmix.models import design as designs
from ordmix.models.grouped import GroupedModel
from ordmix.models.mixture_prior import DEFAULT_SLOPE_SD, MixturePrior, spread_trend
from ordmix.models.parts import (
    ConstantAtoms,
    Design,
    DirichletWeights,
    LinearAtoms,
    LogitWeights,
    Weights,
    sample_or_fix,
)
from ordmix.models.terms import (
    GaussianTerm,
    LitterNoise,
    ScalePrior,
    SharedSlopes,
    sample_terms,
)
from ordmix.models.whitening import HIERARCHICAL_SITES, Whitened
from ordmix.validation import validate_choice, validate_integer

_LIKELIHOODS = {
    "binomial": None,
    "lnb": LogisticNormalMixture,
    "beta-binomial": BetaBinomialMixture,
}
_SITES = (*HIERARCHICAL_SITES, "atom_scale", "atom_trend", "stick_scale", "concentration")
_DEFAULT_PRIOR = MixturePrior().mark_default()
MAX_COMPONENTS = 256


@dataclass(frozen=True)
class Mixture(GroupedModel, storage_tag="mixture"):
    """p(Y | x) = Σ_ℓ ω_ℓ(x) K(Y | θ_ℓ(x)), where K is a continuation-ratio likelihood.

    The named models only set the parts `weights` and `atoms`.

    Parameters
    ----------
    num_components
        The truncation L. By default it is 12, or 16 for the DDP, and `ordmix.fit` doubles it while
        the last stick holds more than 0.5% of the posterior mass.
    prior
        By default `MixturePrior()`, or `MixturePrior.separate()` for an overdispersed likelihood,
        whose ratios are different endpoints. With one component or `shared`, it has
        ``slope_sd=1.5``, so that no reported slope's prior depends on the other columns.
    likelihood
        "binomial"; "lnb", which adds normal noise to each row's logits; or "beta-binomial". The
        last two are for rows of counts, such as litters.
    shared
        The terms whose slope is the same for every ratio and component, or True for all terms.
        In a direct call of the program they are column indices of X.
    """

    num_components: int | None = None
    prior: MixturePrior = _DEFAULT_PRIOR
    _: KW_ONLY
    likelihood: str = "binomial"
    shared: tuple[str | int, ...] | bool = ()

    row_sites = ("litter_noise",)
    weights: ClassVar[Weights]
    atoms: ClassVar[LinearAtoms]

    def __post_init__(self) -> None:
        if self.num_components is not None:
            validate_integer("num_components", self.num_components, maximum=MAX_COMPONENTS)
        if not isinstance(self.prior, MixturePrior):
            raise TypeError(f"prior must be a MixturePrior, not {self.prior!r}.")
        validate_choice("likelihood", self.likelihood, _LIKELIHOODS)
        if self.shared is not True:
            terms = [self.shared] if isinstance(self.shared, str) else self.shared or ()
            object.__setattr__(self, "shared", tuple(terms))
        if self.shared and self.overrides("covariates"):
            raise ValueError(
                "shared indexes the columns of X, so it cannot be combined with covariates()."
            )
        super().__post_init__()
        if self.prior.is_default:
            object.__setattr__(self, "prior", self._select_default_prior())
        if not self.is_hierarchical:
            object.__setattr__(self, "prior", self.prior.remove_hierarchy())

    def _select_default_prior(self) -> MixturePrior:
        prior = MixturePrior() if self.likelihood == "binomial" else MixturePrior.separate()
        if self.truncation == 1 or self.shared:
            prior = replace(prior, slope_sd=DEFAULT_SLOPE_SD)
        return prior.mark_default()

    @property
    def is_hierarchical(self) -> bool:
        """Whether the atoms have a learned mean and covariance, and not a fixed normal prior."""
        return self.truncation > 1 or self.prior.slope_sd is None

    @property
    def truncation(self) -> int:
        """The number of components in the program."""
        return int(self.num_components or self.weights.default_truncation)

    @property
    def needs_intercept(self) -> bool:
        return self.prior.pool_slopes or self.prior.equal_levels or not self.is_hierarchical

    @property
    def augments(self) -> bool:
        # A changed likelihood term should mean the same with and without the litters' noise.
        return (self.likelihood == "lnb" and not self.overrides("observe")) or super().augments

    def response(self, X: Design, num_levels: int, total_count: ArrayLike) -> LevelCounts:
        sticks, logits = self.stick_logits(X), self.atom_logits(X, num_levels)
        offset, variance = sample_terms(self.list_terms(X.shape[1], False), X, num_levels - 1)
        logits += jnp.atleast_2d(jnp.asarray(self.offset(self.remove_group_codes(X))).T).T[:, None]
        overdispersed = _LIKELIHOODS[self.likelihood]
        sd = self._litter_noise.sample_sd(num_levels - 1) if overdispersed else None

        def build_conditional(noise: ArrayLike) -> LevelCounts:
            shifted = logits + (offset + noise * jnp.sqrt(variance)[:, None])[:, None]
            if overdispersed:
                return overdispersed(sticks, shifted, sd, total_count)  # type: ignore[arg-type]
            return ContinuationRatioMixture(sticks, shifted, total_count)

        return (
            PopulationAverage(build_conditional) if self.averages_groups else build_conditional(0.0)
        )

    def augment(self, response: LevelCounts) -> LevelCounts:
        if not isinstance(response, LogisticNormalMixture):
            return response
        noise = self._litter_noise.sample_noise(*response.logits.shape[::2])
        logits = response.logits + (response.sd * noise)[:, None]
        return ContinuationRatioMixture(response.stick_logits, logits, response.total_count)

    def noncentered(self) -> Callable[..., None]:
        """Return the same program in a form that suits NUTS, which diverges on the centred one.

        The sticks and atoms and their mean and covariance become deterministic sites.
        """
        return numpyro.handlers.reparam(self, dict.fromkeys(HIERARCHICAL_SITES, Whitened()))

    def list_terms(self, num_columns: int, with_noise: bool = True) -> tuple[GaussianTerm, ...]:
        """Return the terms that all components share, and last any noise of the rows."""
        shared = self.list_shared_columns(num_columns)
        terms: list[GaussianTerm] = []
        if shared:
            terms.append(
                SharedSlopes("shared", self.prior.get_shared_slope_prior(len(shared)), shared)
            )
        sd_prior = ScalePrior(self.prior.group_sd, self.prior.noise_spread)
        terms += self.list_group_terms(num_columns, sd_prior)
        return (*terms, *[self._litter_noise] * (with_noise and self.likelihood == "lnb"))

    @property
    def _litter_noise(self) -> LitterNoise:
        return LitterNoise("litter", ScalePrior(self.prior.litter_sd, self.prior.noise_spread))

    def bind_dataset(self, dataset: Dataset) -> Self:
        model = super().bind_dataset(dataset)
        if isinstance(self.shared, bool) or not any(isinstance(term, str) for term in self.shared):
            return model
        is_shared = designs.mark_term_columns("shared", self.shared, dataset.design)
        return model.replace_fields(shared=tuple(np.flatnonzero(is_shared).tolist()))

    def find_indexed_operands(self, dataset: Dataset) -> set[str]:
        design = dataset.design
        is_specific = np.isin(range(len(design.columns)), self.atom_columns(dataset.X.shape[1]))
        moderators = designs.find_moderators(design, is_specific)
        return designs.find_split_operands(design, is_specific) | moderators

    def rescale_design(self, design: DataDesign, dataset: Dataset, standardize: bool) -> DataDesign:
        columns = self.atom_columns(dataset.X.shape[1])
        if self.prior.slope_sd is not None and standardize:
            design = designs.rescale_splines(
                design, dataset, columns if self.is_hierarchical else []
            )
        if self.prior.dose_scaling is not None:
            design = designs.apply_dose_scaling(
                design, dataset, columns[1:], self.prior.dose_scaling
            )
        return design

    def is_family_site(self, name: str) -> bool:
        terms = ("shared", "litter", *(f"group{index}" for index in range(len(self.group_sizes))))
        return name in _SITES or any(name in (f"{term}_sd", f"{term}_noise") for term in terms)

    @property
    def label_dependent_sites(self) -> tuple[str, ...]:
        """The sites that change when the components are relabelled."""
        return ("sticks", "atoms") if self.truncation > 1 else ()

    @property
    def noncentered_sites(self) -> tuple[str, ...]:
        return HIERARCHICAL_SITES if self.truncation > 1 else ()

    @property
    def has_level_specific_slopes(self) -> bool:
        return not self.shared

    def stick_design(self, X: Design) -> Design:
        """Return the columns on which the sticks depend."""
        return self.weights.build_design(self.covariates(self.remove_group_codes(X)))

    def atom_columns(self, num_columns: int) -> list[int]:
        """Return the columns that are neither shared nor a group's code."""
        shared = self.list_shared_columns(num_columns)
        return [k for k in range(self.count_design_columns(num_columns)) if k not in shared]

    def atom_design(self, X: Design) -> Design:
        """Return the columns on which the atoms depend."""
        if self.shared and (layout := self.column_layout) and layout.is_recognized(X):
            # `shared` holds indices of the full X, from which a subclass may have dropped columns.
            columns = self.atom_columns(layout.width)
            X = layout.select_columns(X, np.isin(layout.get_indices(X), columns))
        elif len(columns := self.atom_columns(X.shape[1])) < X.shape[1]:
            X = X[:, columns]
        return self.atoms.build_design(self.covariates(X))

    def _compute_design(self, method: str, X: Design) -> Design:
        design = getattr(self, method)(X)
        if layout := self.column_layout:
            layout.validate_covariates(design, method)
        return design

    def offset(self, X: Design) -> ArrayLike:
        """Return the offset of every component's logits: (obs,), or (obs, ratio)."""
        return 0.0

    def list_shared_columns(self, num_columns: int) -> tuple[int, ...]:
        """Return the columns whose slopes all ratios and components share."""
        slopes = range(1, self.count_design_columns(num_columns))
        columns = tuple(slopes) if self.shared is True else self.shared or ()
        if any(column not in slopes for column in columns) or len(set(columns)) < len(columns):
            raise ValueError(
                f"In a direct call, shared must hold distinct column indices of X from 1 to "
                f"{slopes.stop - 1}, not {self.shared}. Only ordmix.fit takes the terms' names."
            )
        return columns  # type: ignore[return-value]

    def stick_logits(self, X: Design) -> Float[Array, "obs component-1"]:
        """Sample the sticks, and return the logit of each stick's break fraction in each row."""
        if self.truncation == 1:
            return jnp.zeros((len(X), 0))
        design = self._compute_design("stick_design", X)
        return (self.sample_sticks(design.shape[1]) @ design.T).T

    def sample_sticks(self, width: int) -> Float[Array, "component-1 stick_feature"]:
        """Sample the sticks' coefficients, and their scale or concentration."""
        hyperparameter = sample_or_fix(
            self.weights.hyper_site, self.weights.build_hyperprior(self.prior)
        )
        stick_prior = self.weights.stick_prior(self.prior, hyperparameter, width)
        distribution = stick_prior.expand([self.truncation - 1]).to_event(1)
        return jnp.asarray(numpyro.sample("sticks", distribution))

    def atom_logits(self, X: Design, num_levels: int) -> Float[Array, "obs component ratio"]:
        """Sample the atoms, and return each component's logits of P(Y = j | Y >= j)."""
        design = self._compute_design("atom_design", X)
        atoms = self.sample_atoms(num_levels, design.shape[1])
        return (atoms.swapaxes(0, 1) @ design.T).T

    def sample_atoms(self, num_levels: int, width: int) -> Float[Array, "component ratio feature"]:
        """Sample the atoms' coefficients, and any mean and covariance that they share."""
        if self.is_hierarchical:
            mean, root = self._sample_atom_moments(num_levels, width)
        else:
            mean, sd = map(jnp.asarray, self.prior.compute_independent_moments(num_levels, width))
            root = jnp.broadcast_to(jnp.diag(sd), (num_levels - 1, width, width))
        component_prior = self.atom_prior(mean, root).expand([self.truncation, num_levels - 1])
        return jnp.asarray(numpyro.sample("atoms", component_prior.to_event(2)))

    def _sample_atom_moments(self, num_levels: int, width: int) -> tuple[Array, Array]:
        """Sample μ and Σ, and return μ and Σ's Cholesky factor."""
        prior = self.prior
        scale = sample_or_fix("atom_scale", prior.scale_prior(prior.atom_scale))
        wishart = dist.InverseWishart(
            float(prior.degrees_of_freedom(width)),
            scale_tril=scale * jnp.diag(jnp.asarray(prior.relative_sd(width))),
        )
        covariance = numpyro.sample("atom_covariance", wishart.expand([num_levels - 1]).to_event(1))
        root = jnp.linalg.cholesky(covariance)
        center = jnp.asarray(prior.center(num_levels, width))
        if prior.trend_scale:
            distribution = dist.Normal(0.0, jnp.asarray(prior.trend_sd(num_levels, width)))
            trend = jnp.asarray(numpyro.sample("atom_trend", distribution.to_event(1)))
            center += spread_trend(trend, num_levels - 1)
        mean_root = root * prior.mean_weight(width) ** -0.5
        mean_prior = dist.MultivariateNormal(center, scale_tril=mean_root)
        return jnp.asarray(numpyro.sample("atom_mean", mean_prior.to_event(1))), root

    def atom_prior(
        self, mean: Float[Array, "ratio feature"], root: Float[Array, "ratio feature feature"]
    ) -> dist.Distribution:
        """Return one component's prior, given μ and Σ's factor. Its event is (feature,)."""
        return dist.MultivariateNormal(mean, scale_tril=root)


@dataclass(frozen=True)
class LSBPMixture(Mixture, storage_tag="lsbp_mixture"):
    """The general model: logit stick-breaking weights, and atoms linear in the covariates."""

    weights = LogitWeights()
    atoms = LinearAtoms()


@dataclass(frozen=True)
class DDPMixture(Mixture, storage_tag="ddp_mixture"):
    """The linear DDP: Dirichlet-process weights with α learned, and linear atoms."""

    weights = DirichletWeights()
    atoms = LinearAtoms()


@dataclass(frozen=True)
class CommonAtomsMixture(Mixture, storage_tag="common_atoms_mixture"):
    """Logit stick-breaking weights, and atoms that do not depend on the covariates."""

    weights = LogitWeights()
    atoms = ConstantAtoms()


@dataclass(frozen=True)
class ContinuationRatio(Mixture, storage_tag="continuation_ratio"):
    """The parametric model, logit P(Y = j | Y >= j) = xᵀβ_j: a mixture of one component."""

    num_components: int | None = field(default=1, init=False, repr=False)

    weights = DirichletWeights()
    atoms = LinearAtoms()
