"""The mass matrix of the sticks and atoms: prior precision plus scaled Fisher information."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ordmix.inference.mixture import marginal
from ordmix.inference.mixture.marginal import Coefficients
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.terms import TermMap
from ordmix.models.mixture import Mixture
from ordmix.numerics.linalg import compute_cholesky, invert_triangular, multiply_blocks
from ordmix.numerics.stick_breaking import compute_break_fractions
from ordmix.random import weighted_gram

# With unknown labels, the observed information is a fraction of the complete-data information.
_OBSERVED_FRACTION = 0.35
_SHRINKAGE_EXPONENT = 0.3
_MAX_FUSED_SIZE = 12


class DataMass(NamedTuple):
    """The likelihood term of each component's mass matrix: a multiple of one shared matrix.

    The modes differ in the order of the components, and a mass matrix adapted to one mode traps the
    chain in it. So `shape` is shared, and `sizes` are shrunk towards their maximum.
    """

    sizes: Float[Array, "component *ratio"]
    shape: Float[Array, "*ratio feature feature"]

    @classmethod
    def from_information(
        cls, information: Float[Array, "component *ratio feature feature"]
    ) -> Self:
        """Smooth the components' average Fisher `information`."""
        sizes = jnp.trace(information, axis1=-2, axis2=-1) + 1e-12
        shrunk_sizes = (
            sizes**_SHRINKAGE_EXPONENT * sizes.max(0) ** (1 - _SHRINKAGE_EXPONENT) / sizes.sum(0)
        )
        return cls(_OBSERVED_FRACTION * shrunk_sizes, information.sum(0))

    @property
    def blocks(self) -> Float[Array, "component *ratio feature feature"]:
        """Each component's matrix."""
        return self.sizes[..., None, None] * self.shape


class Axes(NamedTuple):
    """A basis in which the prior precision is the identity and each component's mass is diagonal.

    One eigendecomposition is thus shared by all components.
    """

    basis: Float[Array, "*ratio feature axis"]
    masses: Float[Array, "component *ratio axis"]

    @classmethod
    def from_information(
        cls, whitener: Array, data: DataMass, inverse_temperature: Float[Array, ""]
    ) -> Self:
        """Diagonalise `data`, given `whitener`, the inverse Cholesky factor of the precision."""
        spectrum, rotation = jnp.linalg.eigh(whitener @ data.shape @ whitener.mT)
        curvatures = data.sizes[..., None] * jnp.maximum(spectrum, 0)
        return cls(whitener.mT @ rotation, 1 + inverse_temperature * curvatures)

    def compute_displacement(self, lengths: Array) -> Array:
        """Map `lengths` along the basis vectors to displacements of the coefficients."""
        return _multiply_vectors(self.basis, lengths)

    def apply_transpose(self, gradient: Array) -> Array:
        """Map a `gradient` with respect to the coefficients to the basis coordinates."""
        return _multiply_vectors(self.basis.mT, gradient)


class Mass(NamedTuple):
    """A replica's mass matrix, with separate blocks for the effects. `prior` is its prior term."""

    sticks: Axes
    atoms: Axes
    effects: tuple[Array, ...]
    prior: Coefficients

    @classmethod
    def from_information(
        cls, prior: Coefficients, information: Coefficients, inverse_temperature: Float[Array, ""]
    ) -> Self:
        """Combine the prior's precision with the average information on the coefficients."""
        effects = zip(prior.effects, information.effects, strict=True)
        return cls(
            Axes.from_information(
                jnp.diag(jnp.diag(prior.sticks) ** -0.5),
                DataMass.from_information(information.sticks),
                inverse_temperature,
            ),
            Axes.from_information(
                invert_triangular(compute_cholesky(prior.atoms)),
                DataMass.from_information(information.atoms),
                inverse_temperature,
            ),
            tuple(
                precision + inverse_temperature * _OBSERVED_FRACTION * data
                for precision, data in effects
            ),
            prior,
        )

    def locate_prior_mode(self, atom_mean: Array, atoms: Array) -> Array:
        """Return the displacement along the axes from `atoms` to the mode of their prior."""
        return self.atoms.apply_transpose(multiply_blocks(self.prior.atoms, atom_mean - atoms))

    def sum_prior_squares(self, atom_deviations: Array, effects: tuple[Array, ...]) -> Array:
        """Return −2 log prior of the effects, and of atoms at `atom_deviations` from its mode."""
        products = map(multiply_blocks, self.prior.effects, effects)
        return (atom_deviations**2).sum() + sum(map(jnp.vdot, effects, products))


def compute_fisher_information(state: Parameters, rows: Rows) -> Coefficients:
    """Return the complete-data Fisher information of each stick, atom and effect."""

    def evaluate_block(block: Rows) -> tuple[tuple[Array, Array], Array]:
        mixture, _ = marginal.evaluate_components(state.coefficients, block)
        mixture = mixture.close_last(marginal.build_last_mask(len(state.sticks)))
        counts_at, counts_after = marginal.compute_responsibilities(
            mixture, marginal.build_empty_complement(mixture), block
        )
        stop, survival = compute_break_fractions(
            marginal.compute_ratio_logits(state.coefficients, block)
        )
        precision = counts_at[:, None] * block.trials * stop * survival
        on_sticks = weighted_gram(
            block.stick_design, (counts_at + counts_after) * mixture.stop * mixture.survival
        )
        return (on_sticks, weighted_gram(block.atom_design, precision)), precision.sum(0)

    grams, by_logit = rows.fix_terms(state.effects).map_blocks(evaluate_block)
    return Coefficients(
        grams[0], grams[1], tuple(term.compute_information(by_logit) for term in rows.terms)
    )


def compute_initial_information(component_count: int, rows: Rows) -> Coefficients:
    """Return the Fisher information where all logits are 0, which is quick to compile."""
    reach = 0.5 ** np.arange(component_count)
    shares, precision = reach - np.append(reach[1:], 0), rows.weights * rows.trials / 4
    return Coefficients(
        jnp.tensordot(
            2 * np.append(reach[1:], 0), weighted_gram(rows.stick_design, rows.weights / 4), 0
        ),
        jnp.tensordot(shares, weighted_gram(rows.atom_design, precision), 0),
        tuple(term.compute_information(precision) for term in rows.terms),
    )


def compute_prior_precision(model: Mixture, state: Parameters, rows: Rows) -> Coefficients:
    """Return the precision of one stick, of one atom and of each effect."""
    sticks = model.weights.compute_stick_information(
        model.prior, state.stick_hyper, state.sticks.shape[1]
    )
    effects = tuple(map(TermMap.compute_prior_precision, rows.terms, state.effect_sds))
    return Coefficients(jnp.diag(sticks), state.atom_precision, effects)


def _multiply_vectors(matrix: Array, vectors: Array) -> Array:
    if matrix.shape[-1] <= _MAX_FUSED_SIZE:
        return multiply_blocks(matrix, vectors)
    return jnp.einsum("...ab,l...b->l...a", matrix, vectors)
