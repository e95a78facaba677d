"""Probits with spike-and-slab selection (Kotti, Manolopoulou and Fearn)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.typing import ArrayLike
from jaxtyping import Array

from ordmix.distributions import LevelCounts, NestedProbit, NominalProbit, OrderedProbit
from ordmix.distributions.latent import LatentCounts
from ordmix.models.parametric import ParametricModel, Part, convert_to_tuple, validate_prior
from ordmix.models.probit_prior import ProbitPrior


@dataclass(frozen=True, kw_only=True)
class Probit(ParametricModel, storage_tag="probit"):
    """A `ParametricModel` with standard normal noise."""

    ordered_distribution = OrderedProbit

    def nominal_response(self, part: Part, X: Array, total_count: ArrayLike) -> LatentCounts:
        """Sample a nominal part."""
        root = self.sample_scale(part)
        utilities = self.latent_mean(part, self.remove_group_codes(X), root)
        scale_tril = root if self.variance == "unknown" else None
        return self.add_terms(part, X, NominalProbit(utilities, scale_tril, total_count))


@dataclass(frozen=True, kw_only=True)
class OrdinalProbit(Probit, storage_tag="ordinal_probit"):
    """P(Y <= j) = Φ(cutpoint_j − xᵀβ). The parameters are `ParametricModel`'s."""


@dataclass(frozen=True, kw_only=True)
class MultinomialProbit(Probit, storage_tag="multinomial_probit"):
    """Y is the level with the largest utility, where the first level's is 0.

    The parameters are `ParametricModel`'s.
    """

    is_ordered = False

    def parts(self, num_levels: int) -> tuple[Part, ...]:
        return (Part("nominal", tuple(range(num_levels)), self.prior),)

    def response(self, X: Array, num_levels: int, total_count: ArrayLike) -> LevelCounts:
        return self.nominal_response(self.parts(num_levels)[0], X, total_count)


@dataclass(frozen=True)
class MixedProbit(Probit, storage_tag="mixed_probit"):
    """A multinomial probit in which one class is split further by an ordinal probit.

    P(level g) = P_nominal(the ordinal class) · P_ordinal(g). The other keywords are
    `ParametricModel`'s.

    Parameters
    ----------
    nominal
        The labels of the unordered classes. The first is the baseline, with utility 0.
    ordinal
        The labels of the ordered classes, lowest first. In counts, they follow the nominal ones.
    ordinal_prior
        The ordinal part's prior, if it differs from `prior`.
    """

    nominal: Sequence[Any]
    ordinal: Sequence[Any]
    ordinal_prior: ProbitPrior | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ordinal_prior is not None:
            validate_prior("ordinal_prior", self.ordinal_prior)
        for name in ("nominal", "ordinal"):
            labels = convert_to_tuple(name, getattr(self, name))
            if len(set(labels)) < len(labels):
                raise ValueError(f"{name} lists a class twice: {list(labels)}.")
            object.__setattr__(self, name, labels)
        if duplicates := [label for label in self.nominal if label in self.ordinal]:
            raise ValueError(
                f"{duplicates} is declared both nominal and ordinal. Keep it in one list."
            )
        if not self.nominal or len(self.ordinal) < 2:
            raise ValueError(
                "MixedProbit needs a nominal class and two ordinal ones, at least. "
                "For classes of one kind, use OrdinalProbit or MultinomialProbit."
            )

    @property
    def levels(self) -> tuple[Any, ...]:
        return (*self.nominal, *self.ordinal)

    def parts(self, num_levels: int) -> tuple[Part, ...]:
        if num_levels != len(self.levels):
            raise ValueError(
                f"The response has {num_levels} levels, but the model declares {list(self.levels)}."
                " Give a column of counts for each, in that order, or pass num_levels=."
            )
        first, levels = len(self.nominal), range(num_levels)
        ordinal_classes = tuple(max(level - first, -1) for level in levels)
        return (
            Part("nominal", tuple(min(level, first) for level in levels), self.prior),
            Part("ordinal", ordinal_classes, self.ordinal_prior or self.prior),
        )

    def response(self, X: Array, num_levels: int, total_count: ArrayLike) -> LevelCounts:
        nominal, ordinal = self.parts(num_levels)
        choice = self.nominal_response(nominal, X, 1)
        return NestedProbit(choice, self.ordinal_response(ordinal, X, 1), total_count)
