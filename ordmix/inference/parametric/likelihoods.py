"""Each part's likelihood with the latent variables marginalized, and its local curvature.

`mean` is the whitened latent mean L⁻¹ B x, of shape (latent, obs). Only `compute_log_likelihood`
must be exact: the derivatives define proposals, which a Metropolis test corrects.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ordmix.distributions.latent import pad_cutpoints
from ordmix.distributions.probit_mass import (
    build_choice_contrasts,
    compute_inverse_mills_ratio,
    compute_log_choice_prob,
    gather_by_choice,
)
from ordmix.inference.parametric.space import Space
from ordmix.inference.terms import TermMap
from ordmix.models.base import Sites
from ordmix.models.observations import Observations


class Cells(NamedTuple):
    """The data as single responses with frequencies."""

    X: Float[Array, "obs feature"]
    levels: Int[Array, " obs"]
    weights: Float[Array, " obs"]


def as_cells(data: Observations) -> Cells:
    """Expand each row of counts in `data` into one cell for each level."""
    num_rows, num_levels = data.counts.shape
    weights = jnp.ones(num_rows) if data.weights is None else data.weights
    if data.counts.dtype == bool:
        return Cells(
            data.X, (data.counts * jnp.arange(num_levels)).sum(1), weights * data.counts.any(1)
        )
    levels = jnp.tile(jnp.arange(num_levels), num_rows)
    return Cells(
        jnp.repeat(data.X, num_levels, 0), levels, (weights[:, None] * data.counts).ravel()
    )


class Curvature(NamedTuple):
    """Minus the second derivatives, in each row's mean and in the shape."""

    mean: Float[Array, "latent latent obs"]
    cross: Float[Array, "shape latent obs"]
    shape: Float[Array, "shape shape"]

    @property
    def diagonal(self) -> Float[Array, "latent obs"]:
        """The diagonal of the curvature in the latent means."""
        return jnp.diagonal(self.mean).T


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A part's class in each cell. The cells that are outside the part have weight 0."""

    space: Space
    classes: Int[Array, " obs"]
    weights: Float[Array, " obs"]
    terms: tuple[TermMap, ...]

    def compute_offset(self, sites: Sites, excluded: TermMap | None = None) -> Array | float:
        """Return the contribution of all terms except `excluded` to `mean`."""
        terms = (term for term in self.terms if term is not excluded)
        return sum((term.compute_offset(term.read_sites(sites)[0]) for term in terms), 0.0)

    def compute_log_likelihood(self, mean: Array, shape: Array) -> Float[Array, ""]:
        """Return the program's log-likelihood, up to a constant."""
        raise NotImplementedError

    def compute_derivatives(self, mean: Array, shape: Array) -> tuple[Array, Array, Curvature]:
        """Return cheap gradients in `mean` and in `shape`, and a positive curvature."""
        raise NotImplementedError

    def compute_gradients(self, mean: Array, shape: Array) -> tuple[Array, Array]:
        """Return exact gradients. With many rows, even a small bias lowers the acceptance rate."""
        return jax.grad(self.compute_log_likelihood, (0, 1))(mean, shape)


def build_likelihood(space: Space, cells: Cells) -> Likelihood:
    """Return a part's likelihood. A choice between two classes is an ordinal response."""
    classes = jnp.asarray(space.part.classes)[cells.levels]
    likelihood_class = Intervals if space.part.width == 1 else Choices
    terms = tuple(TermMap(cells.X, term, space.part.width, len(cells.X)) for term in space.terms)
    return likelihood_class(
        space, jnp.maximum(classes, 0), jnp.where(classes < 0, 0, cells.weights), terms
    )


class Intervals(Likelihood):
    """One latent variable, known to lie between two cutpoints."""

    def compute_bounds(self, shape: Array) -> tuple[Float[Array, " obs"], Float[Array, " obs"]]:
        """Return the cutpoints below and above each cell."""
        edges = pad_cutpoints(jnp.pad(jnp.cumsum(self.space.compute_gaps(shape)), (1, 0)))
        return edges[self.classes], edges[self.classes + 1]

    def compute_log_likelihood(self, mean: Array, shape: Array) -> Array:
        lower, upper = self.compute_bounds(shape)
        distribution = self.space.model.ordered_distribution
        return distribution.compute_log_mass(lower - mean[0], upper - mean[0]) @ self.weights

    def compute_gradients(self, mean: Array, shape: Array) -> tuple[Array, Array]:
        return self.compute_derivatives(mean, shape)[:2]

    def compute_derivatives(self, mean: Array, shape: Array) -> tuple[Array, Array, Curvature]:
        lower, upper = (bound - mean[0] for bound in self.compute_bounds(shape))
        gradient, slopes = self.space.model.ordered_distribution.differentiate_log_mass(
            lower, upper
        )
        at_lower, at_upper = -gradient[0], gradient[1]
        # The curvature in (lower, upper) splits into squares of lower, upper and their distance.
        shift = at_lower - at_upper
        on_lower, on_upper = (self.weights * jnp.maximum(-slope, 0) for slope in slopes)
        on_width = self.weights * at_lower * at_upper

        gaps = jnp.pad(self.space.compute_gaps(shape), (0, len(shape) - self.space.part.num_gaps))[
            :, None
        ]
        above = self.classes - jnp.arange(len(shape))[:, None]
        d_lower, d_upper, d_width = gaps * (above > 1), gaps * (above > 0), gaps * (above == 1)
        on_shape = (on_lower * d_lower) @ d_lower.T + (on_upper * d_upper) @ d_upper.T
        curvature = Curvature(
            (on_lower + on_upper)[None, None],
            -(on_lower * d_lower + on_upper * d_upper)[:, None],
            on_shape + jnp.diag(d_width**2 @ on_width),
        )
        shape_gradient = (at_upper * d_upper - at_lower * d_lower) @ self.weights
        return (self.weights * shift)[None], shape_gradient, curvature


class Choices(Likelihood):
    """Several utilities, of which the chosen class's exceeds each of the others."""

    def compute_log_likelihood(self, mean: Array, shape: Array) -> Array:
        if not self.space.learns_scale:
            return compute_log_choice_prob(mean, self.classes) @ self.weights
        scale_tril = self.space.compute_scale_tril(shape)
        return compute_log_choice_prob(scale_tril @ mean, self.classes, scale_tril) @ self.weights

    def compute_derivatives(self, mean: Array, shape: Array) -> tuple[Array, Array, Curvature]:
        table, table_vjp = jax.vjp(self._compute_normals, shape)
        normals = gather_by_choice(table, self.classes)
        margins = (normals * mean).sum(1)
        correlation = gather_by_choice(table @ table.mT, self.classes)
        margin_gradient, correlation_gradient = _differentiate_orthant(margins, correlation)
        margin_gradient, correlation_gradient = (
            self.weights * margin_gradient,
            self.weights * correlation_gradient,
        )

        # The curvature treats the margins as independent.
        margin_curvature = (
            self.weights
            * compute_inverse_mills_ratio(margins)
            * (compute_inverse_mills_ratio(margins) + margins)
        )
        on_mean = (margin_curvature[:, None, None] * normals[:, :, None] * normals[:, None]).sum(0)
        gradient = (margin_gradient[:, None] * normals).sum(0)
        if not len(shape):
            return gradient, shape, Curvature(on_mean, jnp.zeros((0, *mean.shape)), jnp.eye(0))

        on_normals = margin_gradient[:, None] * mean + (
            correlation_gradient[:, :, None] * normals
        ).sum(1)
        chosen = jax.nn.one_hot(self.classes, len(table), dtype=mean.dtype)
        (shape_gradient,) = table_vjp(jnp.moveaxis(on_normals @ chosen, -1, 0))
        normal_jacobian = gather_by_choice(
            jnp.moveaxis(jax.jacfwd(self._compute_normals)(shape), -1, 1), self.classes
        )
        d_margins = (normal_jacobian * mean).sum(2)
        cross = ((margin_curvature * d_margins)[:, :, None] * normals).sum(1)
        on_shape = jnp.einsum("arn,brn->ab", margin_curvature * d_margins, d_margins)
        return gradient, shape_gradient, Curvature(on_mean, cross, on_shape)

    def _compute_normals(self, shape: Array) -> Float[Array, "choice rival latent"]:
        """Return the unit normals of the faces of each choice's region, in whitened space."""
        faces = jnp.asarray(
            build_choice_contrasts(self.space.part.width)
        ) @ self.space.compute_scale_tril(shape)
        return faces / jnp.linalg.norm(faces, axis=-1, keepdims=True)


def _differentiate_orthant(margins: Array, correlation: Array) -> tuple[Array, Array]:
    """Differentiate Mendell and Elston's approximation to log P(W < margins).

    It conditions on one margin at a time, and keeps the others normal by matching moments.
    """

    def compute_linearized(bounds: Array, covariance: Array) -> Array:
        total = jnp.zeros(())
        while len(bounds):
            sd = jnp.sqrt(covariance[0, 0])
            bound, slopes = bounds[0] / sd, covariance[1:, 0] / sd
            ratio = compute_inverse_mills_ratio(bound)
            # This has the derivative of log Φ(bound), without a logarithm.
            total += (jax.lax.stop_gradient(ratio) * bound).sum()
            bounds = bounds[1:] + slopes * ratio
            covariance = covariance[1:, 1:] - slopes[:, None] * slopes * ratio * (ratio + bound)
        return total

    margin_gradient, correlation_gradient = jax.grad(compute_linearized, (0, 1))(
        margins, correlation
    )
    return margin_gradient, correlation_gradient + correlation_gradient.swapaxes(0, 1)
