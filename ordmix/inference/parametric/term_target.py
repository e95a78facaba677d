"""The joint posterior of a part's parameters and one of its terms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ordmix.inference.parametric.likelihoods import Curvature, Likelihood
from ordmix.inference.parametric.space import Point
from ordmix.inference.parametric.target import Choice, Design, Quadratic, Target, Vector
from ordmix.inference.terms import Blocks, TermMap
from ordmix.models.base import Sites
from ordmix.numerics.linalg import compute_cholesky, invert_from_cholesky, multiply_blocks


class TermReference(NamedTuple):
    """The likelihood's expansion in the total latent mean, and each term's log sd moments.

    `diagonal_shift` replaces the `mean_shift` where only the curvature's diagonal is used.
    """

    quadratic: Quadratic
    diagonal_shift: Float[Array, "latent obs"]
    log_sds: list[Array]
    log_sd_variances: list[Array]


@dataclass(frozen=True, eq=False)
class TermTarget:
    """`base`, whose offset includes the other terms, with the values of `term` as parameters."""

    base: Target
    term: TermMap
    create_target: Callable[[Likelihood, Sites, Array], Target]

    def fix_term(self, values: Blocks, sd: Array) -> Target:
        """Return the posterior of the part's parameters given the term."""
        sites = self.base.sites | self.term.write_sites(values, sd)
        offset = self.base.offset + self.term.compute_offset(values)
        return self.create_target(self.base.likelihood, sites, offset)

    def compute_log_density(
        self, choice: Choice, vector: Vector, values: Blocks, sd: Array
    ) -> Array:
        """Return the log density of `vector` and `values` given `sd`, up to a constant."""
        log_prior = -((values / self.term.to_blocks(sd)) ** 2).sum() / 2
        log_prior -= values.size * jnp.log(sd).mean()
        return log_prior + self.fix_term(values, sd).compute_log_density(choice, vector)


@dataclass(frozen=True, eq=False)
class ShearedTarget(Target):
    """The target of the jumps, in which the term's values absorb a change of the coefficients.

    With the values fixed, a covariate that is constant within large groups could neither enter nor
    leave. So they follow the coefficients β as `origin` − A β, where A regresses each column on the
    term. The design becomes the residual of that regression, and the values' prior acts as further
    rows with the design −A. `X` holds both, and the shear has a Jacobian of 1.
    """

    joint: TermTarget
    original_X: Float[Array, "obs feature"]
    X: Float[Array, "row feature"]
    origin: Float[Array, "latent value"]
    sd: Array

    @classmethod
    def create(
        cls,
        joint: TermTarget,
        X: Array,
        reference: Quadratic,
        point: Point,
        values: Blocks,
        sd: Array,
    ) -> Self:
        """Return the target that has `values` at `point`. All latent variables share one A."""
        term, base = joint.term, joint.base
        single, weights = TermMap(term.X, term.term, 1, len(X)), reference.curvature.diagonal
        weights = weights.mean(0, keepdims=True)
        prior = (
            _split_latents(term, term.to_blocks(sd**-2)).mean(0).reshape(-1, term.term.block_size)
        )
        precision = single.compute_information(weights) + prior[..., None] * jnp.eye(
            prior.shape[-1]
        )
        covariance = invert_from_cholesky(compute_cholesky(precision))

        def regress_column(column: Array) -> Array:
            fitted = multiply_blocks(covariance, single.apply_transpose(weights * column))
            return jnp.append(column - single.compute_offset(fitted)[0], -fitted)

        sheared = jax.vmap(regress_column, 1, 1)(X)
        origin = _split_latents(term, values) - point.coefficients @ sheared[len(X) :].T
        offset = base.offset + term.compute_offset(origin.T)
        return cls(base.likelihood, base.sites, offset, joint, X, sheared, origin, sd)

    def compute_values(self, displacement: Float[Array, "latent value"]) -> Blocks:
        """Return the term's values, given −A β."""
        return (self.origin + displacement).T.reshape(-1, self.joint.term.term.block_size)

    def compute_log_density(self, choice: Choice, vector: Vector) -> Float[Array, ""]:
        displacement = self.split_vector(vector)[0] @ choice.design[:, len(self.original_X) :]
        choice = choice._replace(design=choice.slots.gather_design(self.original_X))
        return self.joint.compute_log_density(
            choice, vector, self.compute_values(displacement), self.sd
        )

    def expand_quadratic(self, design: Design, vector: Vector) -> Quadratic:
        return self.add_prior_rows(
            super().expand_quadratic(design[:, : len(self.original_X)], vector)
        )

    def add_prior_rows(self, quadratic: Quadratic) -> Quadratic:
        """Convert an expansion in the total latent mean to one in the product of β and `X`."""
        term, curvature = self.joint.term, quadratic.curvature
        precision = _split_latents(term, term.to_blocks(self.sd**-2))
        mean_shift = quadratic.mean_shift - (curvature.mean * self.offset).sum(1)
        prior_curvature = jnp.eye(len(precision))[..., None] * precision
        return Quadratic(
            jnp.hstack([mean_shift, -precision * self.origin]),
            quadratic.shape_shift - (curvature.cross * self.offset).sum((1, 2)),
            Curvature(
                jnp.concatenate([curvature.mean, prior_curvature], -1),
                jnp.pad(curvature.cross, [(0, 0), (0, 0), (0, precision.shape[1])]),
                curvature.shape,
            ),
            quadratic.center,
        )


def _split_latents(term: TermMap, values: Blocks) -> Float[Array, "latent value"]:
    """Separate each latent variable's values, which are along the term's last axis."""
    return values.reshape(-1, term.predictor_count).T
