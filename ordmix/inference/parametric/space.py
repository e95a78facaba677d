"""The sampler's representation of one part's parameters, and its map to the program's sites."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ordmix.models.base import Sites
from ordmix.models.parametric import ALWAYS, ParametricModel, Part
from ordmix.models.terms import GaussianTerm
from ordmix.numerics.linalg import find_true_indices

_MIN_DEFAULT_CAPACITY = 16


class Point(NamedTuple):
    """A part's parameters in coordinates that are independent a priori.

    With Σ = L Lᵀ, `coefficients` is L⁻¹ B. `shape` holds the logs of the gaps over √Σ and then,
    if Σ is unknown, the Bartlett factor L⁻¹: the logs of its diagonal, and its lower triangle.
    """

    included: Bool[Array, " group"]
    coefficients: Float[Array, "latent feature"]
    shape: Float[Array, " shape"]


class ActiveColumns(NamedTuple):
    """A model's columns in an array of fixed length. The first `count` are in use."""

    columns: Int[Array, " slot"]
    count: Int[Array, ""]  # type: ignore[assignment]

    @property
    def is_used(self) -> Bool[Array, " slot"]:
        """The mask of the slots that contain a column."""
        return jnp.arange(len(self.columns)) < self.count

    def gather_design(self, X: Float[Array, "obs feature"]) -> Float[Array, "slot obs"]:
        """Gather the columns, with zeros in the empty slots."""
        return jnp.where(self.is_used[:, None], X[:, self.columns].T, 0)

    def gather(self, coefficients: Float[Array, "latent feature"]) -> Float[Array, "latent slot"]:
        """Gather the columns' `coefficients`, with zeros in the empty slots."""
        return jnp.where(self.is_used, coefficients[:, self.columns], 0)

    def scatter(self, values: Float[Array, "latent slot"], num_columns: int) -> Array:
        """Invert `gather`."""
        dense = jnp.zeros((len(values), num_columns), values.dtype)
        return dense.at[:, self.columns].add(jnp.where(self.is_used, values, 0))


@dataclass(frozen=True)
class Space:
    """The parameters of one part, for a design of `num_columns` columns."""

    model: ParametricModel
    part: Part
    num_columns: int
    requested_capacity: int | None

    @cached_property
    def groups(self) -> np.ndarray:
        """Each column's group."""
        return self.model.get_column_groups(self.num_columns)

    @property
    def terms(self) -> tuple[GaussianTerm, ...]:
        """The part's terms, whose columns follow the design's."""
        return self.model.list_terms(self.part, self.num_columns + len(self.model.group_sizes))

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of columns in each group."""
        return np.bincount(self.groups[self.groups != ALWAYS])

    @property
    def num_groups(self) -> int:
        """The number of groups that are subject to selection."""
        return len(self.widths)

    @property
    def learns_scale(self) -> bool:
        """Whether Σ is a parameter."""
        return self.model.variance == "unknown"

    @cached_property
    def capacity(self) -> int:
        """The number of slots. The default far exceeds the prior's expected model size."""
        if not self.num_groups:
            return self.num_columns
        minimum = int((self.groups == ALWAYS).sum() + self.widths.max())
        if self.requested_capacity is not None:
            return min(max(self.requested_capacity, minimum), self.num_columns)
        size = self.num_groups * self.part.prior.mean_inclusion(self.num_groups)
        estimate = minimum + self.widths.mean() * (size + 3 * math.sqrt(size) + 4)
        return min(max(4 * math.ceil(estimate / 4), _MIN_DEFAULT_CAPACITY), self.num_columns)

    def compute_prior_precision(self) -> Float[Array, " slot"]:
        """Return the precision of each slot's coefficients. The intercept is in slot 0."""
        precision = jnp.full(self.capacity, 1 / self.part.prior.slab(self.model.select))
        return precision.at[0].set(1 / self.part.prior.intercept_variance)

    def find_slots(self, included: Bool[Array, " group"]) -> ActiveColumns:
        """Return the column indices of the model with the `included` groups, in ascending order."""
        if not self.num_groups:
            return ActiveColumns(jnp.arange(self.num_columns), jnp.asarray(self.num_columns))
        active = jnp.append(included, True)[self.groups]
        return ActiveColumns(find_true_indices(active, self.capacity), active.sum())

    def append_group(self, slots: ActiveColumns, group: Int[Array, ""]) -> ActiveColumns:
        """Append the columns of `group` to `slots`. The index `num_groups` means no group."""
        members = np.argsort(self.groups, kind="stable")[(self.groups == ALWAYS).sum() :]
        first = jnp.asarray(np.append(0, self.widths.cumsum()))[group]
        indices = jnp.clip(first + jnp.arange(self.capacity) - slots.count, 0, len(members) - 1)
        columns = jnp.where(slots.is_used, slots.columns, jnp.asarray(members)[indices])
        return ActiveColumns(columns, slots.count + jnp.asarray(np.append(self.widths, 0))[group])

    def is_full(self, included: Bool[Array, " group"]) -> Bool[Array, ""]:
        """Return whether `capacity` prevents adding some group to `included`."""
        free = self.capacity - (self.groups == ALWAYS).sum() - (included * self.widths).sum()
        return (~included & (self.widths > free)).any()

    def compute_log_prior_odds(self, size: Int[Array, ""]) -> Float[Array, ""]:
        """Return the log prior odds of adding one given group to `size` others."""
        if self.part.prior.inclusion_beta is None:
            rate = self.part.prior.mean_inclusion(self.num_groups)
            return jnp.asarray(math.log(rate / (1 - rate)))
        a, b = self.part.prior.inclusion_beta
        return jnp.log((a + size) / (b + jnp.maximum(self.num_groups - size - 1, 0)))

    def compute_gaps(self, shape: Array) -> Float[Array, " gap"]:
        """Return the gaps between cutpoints, in latent standard deviations."""
        return jnp.exp(shape[: self.part.num_gaps])

    def compute_scale_tril(self, shape: Array) -> Float[Array, "latent latent"]:
        """Return the Cholesky factor of Σ."""
        width = self.part.width
        if not self.learns_scale:
            return jnp.eye(width)
        log_diagonal, off_diagonal = jnp.split(shape[self.part.num_gaps :], [width])
        factor = jnp.diag(jnp.exp(log_diagonal)).at[np.tril_indices(width, -1)].set(off_diagonal)
        return solve_triangular(factor, jnp.eye(width), lower=True)

    def build_shape(self, gaps: Array, scale_tril: Array) -> Float[Array, " shape"]:
        """Invert `compute_gaps` and `compute_scale_tril`."""
        if not self.learns_scale:
            return jnp.log(gaps)
        factor = solve_triangular(scale_tril, jnp.eye(len(scale_tril)), lower=True)
        off_diagonal = factor[np.tril_indices(len(scale_tril), -1)]
        return jnp.concatenate([jnp.log(gaps), jnp.log(jnp.diag(factor)), off_diagonal])

    def compute_shape_log_prior(self, shape: Array) -> Float[Array, ""]:
        """Return the log prior density of `shape`, up to a constant."""
        log_gaps, log_diagonal, off_diagonal = jnp.split(
            shape, [self.part.num_gaps, self.part.num_gaps + len(self._degrees)]
        )
        gaps = log_gaps - jnp.exp(log_gaps) / self.part.prior.gap_mean
        chi_squares = self._degrees * log_diagonal - jnp.exp(2 * log_diagonal) / 2
        return gaps.sum() + chi_squares.sum() - (off_diagonal**2).sum() / 2

    def compute_shape_curvature(self) -> Float[Array, " shape"]:
        """Return minus the second derivatives of `compute_shape_log_prior` at its mode."""
        off_diagonal = np.ones(math.comb(len(self._degrees), 2))
        return jnp.asarray(
            np.concatenate([np.ones(self.part.num_gaps), 2 * self._degrees, off_diagonal])
        )

    def read_point(self, sites: Sites) -> Point:
        """Read the part's parameters from the program's `sites`."""
        site = self.part.site
        included = sites.get(site("included"), jnp.zeros(0)).astype(bool)
        coefficients, gaps = sites[site("coefficients")], sites.get(site("gaps"), jnp.zeros(0))
        if not self.learns_scale:
            return Point(included, coefficients, jnp.log(gaps))
        scale_tril = jnp.linalg.cholesky(sites[site("covariance")])
        whitened = solve_triangular(scale_tril, coefficients, lower=True)
        return Point(included, whitened, self.build_shape(gaps / scale_tril[0, 0], scale_tril))

    def write_point(self, key: PRNGKeyArray, point: Point) -> Sites:
        """Return the sites of `point`. A learned inclusion rate, marginalized so far, is drawn."""
        scale_tril = self.compute_scale_tril(point.shape)
        sites = {"coefficients": point.coefficients}
        if self.learns_scale:
            sites = {
                "coefficients": scale_tril @ point.coefficients,
                "covariance": scale_tril @ scale_tril.T,
            }
        if self.part.num_gaps:
            sites["gaps"] = self.compute_gaps(point.shape) * scale_tril[0, 0]
        if self.num_groups:
            sites["included"] = point.included.astype(int)
            if self.part.prior.inclusion_beta is not None:
                (a, b), size = self.part.prior.inclusion_beta, point.included.sum()
                sites["rate"] = jax.random.beta(key, a + size, b + self.num_groups - size)
        return {self.part.site(name): value for name, value in sites.items()}

    @property
    def _degrees(self) -> np.ndarray:
        """The degrees of freedom of the chi-squares on the Bartlett factor's diagonal."""
        return self.part.prior.delta + np.arange(self.part.width if self.learns_scale else 0.0)
