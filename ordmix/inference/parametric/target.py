"""The posterior of one model's continuous parameters, and Gaussian approximations to it."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from ordmix.inference.parametric.likelihoods import Curvature, Likelihood
from ordmix.inference.parametric.space import ActiveColumns, Point
from ordmix.models.base import Sites
from ordmix.random import weighted_gram

Design = Float[Array, "slot obs"]
Vector = Float[Array, " parameter"]
"""The slots' coefficients, one latent variable after another, and then the shape."""


class Choice(NamedTuple):
    """A model: its groups, their columns, and those columns' values."""

    included: Array
    slots: ActiveColumns
    design: Design


class Quadratic(NamedTuple):
    """The log-likelihood and the shape's log prior as shift · u − uᵀ curvature u / 2.

    Here u holds each row's mean and the shape, so one quadratic applies to any set of columns.
    `center` is the shape around which it was expanded.
    """

    mean_shift: Float[Array, "latent obs"]
    shape_shift: Float[Array, " shape"]
    curvature: Curvature
    center: Float[Array, " shape"]


class Gaussian(NamedTuple):
    """A normal distribution, by its mean and the lower Cholesky factor of its precision."""

    mean: Vector
    precision_tril: Float[Array, "parameter parameter"]


@dataclass(frozen=True, eq=False)
class Target:
    """A part's posterior given its columns, and the `sites` of its terms, which add `offset`.

    An empty slot's coefficients follow the slab.
    """

    likelihood: Likelihood
    sites: Sites
    offset: Float[Array, "latent obs"] | float

    def pack_vector(
        self, point: Point, slots: ActiveColumns, noise: Float[Array, "latent slot"]
    ) -> Vector:
        """Flatten `point`, and fill the empty slots from standard normal `noise`."""
        values, padding = slots.gather(point.coefficients), noise / jnp.sqrt(self.prior_precision)
        return jnp.append(jnp.where(slots.is_used, values, padding), point.shape)

    def unpack_vector(self, vector: Vector, included: Array, slots: ActiveColumns) -> Point:
        """Invert `pack_vector`."""
        values, shape = self.split_vector(vector)
        return Point(included, slots.scatter(values, self.likelihood.space.num_columns), shape)

    def split_vector(
        self, vector: Vector
    ) -> tuple[Float[Array, "latent slot"], Float[Array, " shape"]]:
        """Return the coefficients and the shape."""
        space = self.likelihood.space
        values, shape = jnp.split(vector, [space.part.width * space.capacity])
        return values.reshape(-1, space.capacity), shape

    def compute_log_prior(self, vector: Vector) -> Float[Array, ""]:
        """Return the log prior density, up to a constant that all models share."""
        values, shape = self.split_vector(vector)
        prior = self.likelihood.space.compute_shape_log_prior(shape)
        return prior - (self.prior_precision * values**2).sum() / 2

    def compute_log_density(self, choice: Choice, vector: Vector) -> Float[Array, ""]:
        """Return the log posterior density, up to a constant that all models share."""
        values, shape = self.split_vector(vector)
        return self.compute_log_prior(vector) + self.likelihood.compute_log_likelihood(
            values @ choice.design + self.offset, shape
        )

    def compute_log_correction(self, choice: Choice, vector: Vector) -> Array | float:
        """Return the part of `log_density` that depends on `sites` other than through `offset`."""
        return 0.0

    def compute_gradient(self, choice: Choice, vector: Vector) -> Vector:
        """Return the gradient of `log_density`."""
        values, shape = self.split_vector(vector)
        on_mean, on_shape = self.likelihood.compute_gradients(
            values @ choice.design + self.offset, shape
        )
        return jnp.append(on_mean @ choice.design.T, on_shape) + jax.grad(self.compute_log_prior)(
            vector
        )

    def expand_quadratic(self, design: Design, vector: Vector) -> Quadratic:
        """Expand the log-likelihood to second order around `vector`."""
        space, (values, shape) = self.likelihood.space, self.split_vector(vector)
        mean = values @ design + self.offset
        on_mean, on_shape, curvature = self.likelihood.compute_derivatives(mean, shape)
        curvature = curvature._replace(
            shape=curvature.shape + jnp.diag(space.compute_shape_curvature())
        )
        on_shape += jax.grad(space.compute_shape_log_prior)(shape)
        on_shape += (curvature.cross * mean).sum((1, 2)) + curvature.shape @ shape
        return Quadratic(
            on_mean + multiply_curvature(curvature, mean, shape), on_shape, curvature, shape
        )

    def compute_precision(self, design: Design, curvature: Curvature) -> Array:
        """Return the vector's posterior precision under a quadratic log-likelihood."""
        width = len(curvature.mean)
        size = width * len(design)
        gram = weighted_gram(design, curvature.mean).swapaxes(1, 2).reshape(size, size)
        gram += jnp.diag(jnp.tile(self.prior_precision, width))
        cross = (curvature.cross @ design.T).reshape(len(curvature.shape), size)
        return jnp.block([[gram, cross.T], [cross, curvature.shape]])

    def fit_laplace(
        self, design: Design, start: Quadratic, steps: int
    ) -> tuple[Gaussian, Quadratic]:
        """Take `steps` Newton steps towards the mode. Also return the last step's quadratic."""

        def run_newton_step(
            i: Array, state: tuple[Gaussian, Quadratic]
        ) -> tuple[Gaussian, Quadratic]:
            quadratic = jax.lax.cond(
                i > 0, lambda: self.expand_quadratic(design, state[0].mean), lambda: start
            )
            precision = self.compute_precision(design, quadratic.curvature)
            precision_tril = jax.lax.linalg.cholesky(precision, symmetrize_input=False)
            shift = jnp.append(quadratic.mean_shift @ design.T, quadratic.shape_shift)
            values, shape = self.split_vector(cho_solve((precision_tril, True), shift))
            # The density is far from quadratic in a logarithm, so a long step would overshoot.
            shape = jnp.clip(shape, quadratic.center - 1, quadratic.center + 1)
            return Gaussian(jnp.append(values, shape), precision_tril), quadratic

        size = len(start.mean_shift) * len(design) + len(start.center)
        placeholder = Gaussian(jnp.zeros(size), jnp.zeros((size, size)))
        return jax.lax.fori_loop(0, steps, run_newton_step, (placeholder, start))

    @property
    def prior_precision(self) -> Float[Array, " slot"]:
        """The prior precision of each slot's coefficients."""
        return self.likelihood.space.compute_prior_precision()


def multiply_curvature(
    curvature: Curvature, mean: Array, shape: Array
) -> Float[Array, "latent obs"]:
    """Return the rows' part of the curvature's product with (mean, shape)."""
    return (curvature.mean * mean).sum(1) + (curvature.cross * shape[:, None, None]).sum(0)
