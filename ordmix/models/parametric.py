"""Latent regressions with cutpoints, random intercepts and spike-and-slab selection."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from ordmix.data import Dataset
from ordmix.distributions import CumulativeCounts, LevelCounts
from ordmix.distributions.latent import EffectAverage, LatentCounts, LocationCounts
from ordmix.distributions.probit import SpikeSlab
from ordmix.models.design import find_split_operands, mark_term_columns
from ordmix.models.grouped import GroupedModel
from ordmix.models.probit_prior import ProbitPrior
from ordmix.models.terms import GaussianTerm, sample_terms
from ordmix.validation import validate_choice

ALWAYS = -1
"""The group of a column that is included in every model."""

_PART_SITES = ("coefficients", "columns", "included", "rate", "gaps", "covariance")

ACTIVE_COLUMNS = "ordmix_active_columns"
"""The key of the coefficients' ``infer`` that holds their `ActiveMask`."""


@dataclass(frozen=True, eq=False)
class ActiveMask:
    """The result of `sample_active`. It compares by identity, since JAX may compare traces."""

    active: Bool[Array, " feature"]


class Part(NamedTuple):
    """One latent regression. `classes` holds each level's class in it, or −1 if it has none."""

    name: Literal["nominal", "ordinal"]
    classes: tuple[int, ...]
    prior: ProbitPrior

    @property
    def width(self) -> int:
        """The number of latent variables in a row."""
        return max(self.classes) if self.name == "nominal" else 1

    @property
    def num_gaps(self) -> int:
        """The number of free cutpoints. The first cutpoint is 0."""
        return max(self.classes) - self.width

    @property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of Σ's inverse-Wishart prior."""
        return self.prior.delta + self.width - 1.0

    def site(self, quantity: str) -> str:
        """Return the name of one of the part's sites."""
        return f"{self.name}_{quantity}"


@dataclass(frozen=True, kw_only=True)
class ParametricModel(GroupedModel, storage_tag="parametric_model"):
    """Latent regressions Z = B x + L (u + noise), with Σ = L Lᵀ and random intercepts u.

    A family sets `ordered_distribution`, which defines the noise. Its response is the
    interval between cutpoints that holds Z, unless it overrides `parts` and `response`.

    A part's sites are ``coefficients`` (latent, feature) and, where they apply, ``included``,
    ``rate``, ``gaps``, ``covariance``, and ``group0_noise``, ``group0_sd`` and so on, each prefixed
    with ``nominal_`` or ``ordinal_``.

    Parameters
    ----------
    variance
        "known" fixes Σ at the identity, and "unknown" gives it an inverse-Wishart prior.
    select
        Whether terms may be excluded. Without selection, NUTS can sample the model too.
    prior
        A `ProbitPrior` or a `LogitPrior`.
    forced
        Names of the terms that are in every model.
    groups
        For each column after the intercept, the index of the group with which it enters and
        leaves, or −1 if it is forced. `ordmix.fit` derives it from the terms and `forced`.
    """

    variance: Literal["known", "unknown"] = "known"
    select: bool = True
    prior: ProbitPrior = field(default_factory=ProbitPrior)
    forced: Sequence[str] = ()
    groups: Sequence[int] | None = field(default=None, repr=False)

    ordered_distribution: ClassVar[type[CumulativeCounts]]

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_choice("variance", self.variance, ("known", "unknown"))
        if not isinstance(self.select, bool | np.bool_):
            raise TypeError(f"select must be True or False, not {self.select!r}.")
        validate_prior("prior", self.prior)
        forced = (
            (self.forced,)
            if isinstance(self.forced, str)
            else convert_to_tuple("forced", self.forced)
        )
        object.__setattr__(self, "forced", forced)
        if self.groups is not None:
            groups = convert_to_tuple("groups", self.groups)
            if not all(isinstance(group, int) and group >= ALWAYS for group in groups):
                raise ValueError(
                    "groups must hold non-negative integers, or -1 for a forced column."
                )
            object.__setattr__(self, "groups", groups)

    def parts(self, num_levels: int) -> tuple[Part, ...]:
        """Return the latent regressions, which are independent given the data."""
        return (Part("ordinal", tuple(range(num_levels)), self.prior),)

    def response(self, X: Array, num_levels: int, total_count: ArrayLike) -> LevelCounts:
        return self.ordinal_response(self.parts(num_levels)[0], X, total_count)

    def list_terms(self, part: Part, num_columns: int) -> tuple[GaussianTerm, ...]:
        """Return a part's terms, for an X of `num_columns`. Their unit is Σ's Cholesky factor."""
        sd_prior = part.prior.get_group_sd_prior()
        return self.list_group_terms(num_columns, sd_prior, part.site(""), part.width == 1)

    def list_group_noise_sites(self) -> list[str]:
        names = super().list_group_noise_sites()
        return [part.site(name) for part in self.list_named_parts() for name in names]

    def list_named_parts(self) -> tuple[Part, ...]:
        """Return `parts` at some valid number of levels, for their names and priors alone."""
        return self.parts(len(self.levels or range(2)))

    def get_column_groups(self, num_columns: int) -> np.ndarray:
        """Return each column's group, numbered from 0 without gaps, or `ALWAYS`."""
        if not self.select:
            return np.full(num_columns, ALWAYS)
        if self.groups is None:
            if self.forced:
                raise ValueError("X has no names here: mark forced columns with -1 in groups=.")
            return np.arange(num_columns) - 1
        if len(self.groups) != num_columns - 1:
            raise ValueError(
                f"groups has {len(self.groups):,} entries, but the design has {num_columns - 1:,} "
                "columns after the intercept."
            )
        return np.unique([ALWAYS, *self.groups], return_inverse=True)[1] - 1

    def bind_dataset(self, dataset: Dataset) -> Self:
        model, design = super().bind_dataset(dataset), dataset.design
        is_named = mark_term_columns("forced", self.forced, design)
        if not self.select:
            return model
        if self.groups is None:
            numbers = {term: index for index, term in enumerate(dict.fromkeys(design.terms))}
            groups = np.array([numbers[term] for term in design.terms])
        else:
            groups = self.get_column_groups(len(design.columns))
        is_forced = np.isin(groups, groups[is_named])
        return model.replace_fields(groups=tuple(np.where(is_forced, ALWAYS, groups)[1:].tolist()))

    def find_indexed_operands(self, dataset: Dataset) -> set[str]:
        design = dataset.design
        return find_split_operands(design, self.get_column_groups(len(design.columns)))

    def is_family_site(self, name: str) -> bool:
        parts = self.list_named_parts()
        terms = [term for part in parts for term in self.list_terms(part, 0)]
        is_term_site = any(name in (term.noise_site, term.sd_site) for term in terms)
        return is_term_site or any(name in map(part.site, _PART_SITES) for part in parts)

    def count_nominal_levels(self, num_levels: int) -> int:
        classes = {part.name: part.classes for part in self.parts(num_levels)}
        return classes["ordinal"].count(-1) if "ordinal" in classes else num_levels

    def ordinal_response(self, part: Part, X: Array, total_count: ArrayLike) -> LatentCounts:
        """Sample an ordinal part."""
        root = self.sample_scale(part)
        mean, sd = self.latent_mean(part, self.remove_group_codes(X), root)[:, 0], root[0, 0]
        cutpoints = self.sample_cutpoints(part, sd) / sd
        return self.add_terms(part, X, self.ordered_distribution(mean / sd, cutpoints, total_count))

    def add_terms(self, part: Part, X: Array, response: LocationCounts) -> LatentCounts:
        """Sample the part's terms, and add them to the latent means of `response`."""
        if not (terms := self.list_terms(part, X.shape[1])):
            return response
        offset, variance = sample_terms(terms, X, part.width)
        response = response.add_effects(offset)
        return EffectAverage(response, jnp.sqrt(variance)) if self.averages_groups else response

    def latent_mean(self, part: Part, X: Array, root: Array) -> Float[Array, "obs latent"]:
        """Sample the coefficients, and return each row's latent means without the terms."""
        design = self.covariates(X)
        active = self.sample_active(part, design.shape[1])
        prior = self.coefficient_prior(part, active, root)
        # The metadata lets a sampler verify that the prior zeroes exactly the excluded columns.
        infer = {ACTIVE_COLUMNS: ActiveMask(active)}
        coefficients = jnp.asarray(numpyro.sample(part.site("coefficients"), prior, infer=infer))
        return (coefficients @ design.T + jnp.asarray(self.offset(part, X)).T).T

    def offset(self, part: Part, X: Array) -> ArrayLike:
        """Return the offset of a part's latent means: (obs,), or (obs, latent)."""
        return 0.0

    def slab(self, part: Part) -> dist.Distribution:
        """Return the prior of an included slope, in units of its sd in the part's prior."""
        return dist.Normal()

    def coefficient_prior(self, part: Part, active: Array, root: Array) -> dist.Distribution:
        """Return the prior of the coefficients, given the active columns and Σ's factor."""
        variances = jnp.full(len(active), part.prior.slab(self.select))
        sd = jnp.sqrt(variances.at[0].set(part.prior.intercept_variance))
        return SpikeSlab(active, sd, root, self.slab(part))

    def sample_active(self, part: Part, num_columns: int) -> Bool[Array, " feature"]:
        """Sample the groups' inclusion indicators, and return a mask of the active columns."""
        groups = self.get_column_groups(num_columns)
        if not (count := int(groups.max()) + 1):
            return jnp.ones(num_columns, bool)
        prior = self.inclusion_prior(part, count).expand([count]).to_event(1)
        included = jnp.asarray(numpyro.sample(part.site("included"), prior), bool)
        return jnp.append(included, True)[groups]

    def inclusion_prior(self, part: Part, num_groups: int) -> dist.Distribution:
        """Sample any inclusion rate, and return the Bernoulli prior of one group or of each."""
        if part.prior.inclusion_beta is None:
            return dist.Bernoulli(part.prior.mean_inclusion(num_groups))
        return dist.Bernoulli(
            numpyro.sample(part.site("rate"), dist.Beta(*part.prior.inclusion_beta))
        )

    def sample_scale(self, part: Part) -> Float[Array, "latent latent"]:
        """Sample Σ if it is unknown, and return its Cholesky factor."""
        identity = jnp.eye(part.width)
        if self.variance == "known":
            return identity
        prior = dist.InverseWishart(part.degrees_of_freedom, scale_tril=identity)
        return jnp.linalg.cholesky(numpyro.sample(part.site("covariance"), prior))

    def sample_cutpoints(self, part: Part, sd: Array) -> Float[Array, " cutpoint"]:
        """Sample the gaps, and return the cutpoints, the first of which is 0."""
        if not part.num_gaps:
            return jnp.zeros(1)
        prior = dist.Exponential(1 / (part.prior.gap_mean * sd)).expand([part.num_gaps])
        return jnp.pad(jnp.cumsum(numpyro.sample(part.site("gaps"), prior.to_event(1))), (1, 0))


def convert_to_tuple(name: str, values: Any) -> tuple[Any, ...]:
    """Return the argument `name` as a tuple. Raise TypeError for text, a set or a scalar."""
    if isinstance(values, str | bytes | set | frozenset) or not np.iterable(values):
        raise TypeError(f"{name} must be a list, not {values!r}.")
    return tuple(value.item() if isinstance(value, np.generic) else value for value in values)


def validate_prior(name: str, prior: Any) -> None:
    """Raise TypeError unless the argument `name` is a parametric model's prior."""
    if not isinstance(prior, ProbitPrior):
        raise TypeError(f"{name} must be a ProbitPrior or a LogitPrior, not {prior!r}.")
