"""Coordinates in which a term's values are nearly independent of its sd and of the coefficients.

Under the reference quadratic, the values given everything else are normal with a block-diagonal
precision D(sd) and a mean that is linear in the part's parameters. The trajectory moves their
standardised residuals (Tan, 2021). This is the centred form for large groups and the non-centred
one for small groups or a small sd, and the parameters' mass is their Schur complement. The map is a
bijection with a known Jacobian, so the quadratic's errors affect efficiency but not exactness.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ordmix.inference.parametric.target import Choice, Vector, multiply_curvature
from ordmix.inference.parametric.term_target import TermReference, TermTarget
from ordmix.inference.terms import Blocks
from ordmix.numerics.linalg import compute_cholesky, invert_triangular, multiply_blocks


class Position(NamedTuple):
    """A point of the trajectory. As its mass, each field has one more axis."""

    vector: Vector
    log_sd: Float[Array, "sd 1"]
    residuals: Float[Array, "value 1"]


@dataclass(frozen=True, eq=False)
class Transport:
    """The values' log-likelihood is (`shift` − vector · `coupling`) u − uᵀ `information` u / 2."""

    target: TermTarget
    choice: Choice
    information: Float[Array, "block width width"]
    shift: Blocks
    coupling: Float[Array, "parameter block width"]

    @classmethod
    def create(cls, target: TermTarget, choice: Choice, reference: TermReference) -> Self:
        """Project the reference quadratic on the term."""
        term, curvature = target.term, reference.quadratic.curvature
        means = _compute_mean_jacobian(choice, len(curvature.mean))
        coupling = jnp.concatenate([curvature.diagonal * means, curvature.cross])
        shift = reference.diagonal_shift - curvature.diagonal * target.base.offset
        return cls(
            target,
            choice,
            term.compute_information(curvature.diagonal),
            term.apply_transpose(shift),
            jax.vmap(term.apply_transpose)(coupling),
        )

    def compute_position(self, vector: Vector, values: Blocks, sd: Array) -> Position:
        """Standardise the values."""
        precision_tril = self._factor_precision(sd)
        center = multiply_blocks(invert_triangular(precision_tril), self._compute_shift(vector))
        residuals = multiply_blocks(precision_tril.mT, values) - center
        return Position(vector, jnp.log(sd).reshape(-1, 1), residuals.reshape(-1, 1))

    def compute_values(self, position: Position) -> tuple[Blocks, Array, Float[Array, ""]]:
        """Invert `compute_position`. Return the values, the sd and the values' log Jacobian."""
        sd = self.target.term.create_initial_sd()
        if self.target.term.term.sd_prior.spread:
            sd = jnp.exp(position.log_sd).reshape(sd.shape)
        whitener = invert_triangular(self._factor_precision(sd))
        center = multiply_blocks(whitener, self._compute_shift(position.vector))
        values = multiply_blocks(whitener.mT, center + position.residuals.reshape(center.shape))
        return values, sd, jnp.log(jnp.diagonal(whitener, axis1=1, axis2=2)).sum()

    def compute_log_density(self, position: Position) -> Float[Array, ""]:
        """Return the log posterior density of a position, up to a constant."""
        values, sd, log_density = self.compute_values(position)
        if not isinstance(prior := self.target.term.term.sd_prior.build_distribution(), float):
            log_density += (prior.log_prob(sd) + jnp.log(sd)).sum()
        return log_density + self.target.compute_log_density(
            self.choice, position.vector, values, sd
        )

    def compute_mass(self, reference: TermReference, sd: Array) -> Position:
        """Return the position's precision under the quadratic, at a fixed `sd`."""
        term, curvature = self.target.term, reference.quadratic.curvature
        whitener = invert_triangular(self._factor_precision(sd))
        covariance, prior_precision = whitener.mT @ whitener, term.to_blocks(sd**-2)
        shear = multiply_blocks(covariance, self.coupling)

        # As a sum of squares of residuals, the Schur complement stays positive under rounding.
        width, shape_count = len(curvature.mean), len(curvature.shape)
        means = _compute_mean_jacobian(self.choice, width)
        shapes = jnp.eye(len(shear), shape_count, -len(means))
        means = jnp.pad(means, [(0, shape_count), (0, 0), (0, 0)]) - jax.vmap(term.compute_offset)(
            shear
        )
        on_means = jax.vmap(multiply_curvature, (None, 0, 0))(curvature, means, shapes)
        on_shapes = jnp.einsum("aln,sln->as", means, curvature.cross) + shapes @ curvature.shape
        mass = jnp.einsum("aln,bln->ab", means, on_means) + shapes @ on_shapes.T
        mass += jnp.einsum("agk,bgk->ab", shear, prior_precision * shear)
        mass += jnp.diag(
            jnp.pad(jnp.tile(self.target.base.prior_precision, width), (0, shape_count))
        )

        reliability = 1 - prior_precision * jnp.diagonal(covariance, axis1=1, axis2=2)
        sd_mass = 2 * (reliability.reshape(-1, sd.size) ** 2).sum(0)
        sd_mass += (term.term.sd_prior.spread or 1) ** -2
        return Position(mass, sd_mass[:, None, None], jnp.ones((reliability.size, 1, 1)))

    def _factor_precision(self, sd: Array) -> Float[Array, "block width width"]:
        return compute_cholesky(self.information + self.target.term.compute_prior_precision(sd))

    def _compute_shift(self, vector: Vector) -> Blocks:
        return self.shift - jnp.tensordot(vector, self.coupling, 1)


def _compute_mean_jacobian(choice: Choice, width: int) -> Float[Array, "coefficient latent obs"]:
    """Return the derivative of the latent means by each coefficient of the vector."""
    blocks = jnp.eye(width)[:, None, :, None] * choice.design[:, None]
    return blocks.reshape(-1, *blocks.shape[2:])
