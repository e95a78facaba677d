"""Permutations of consecutive components."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ordmix.inference.mixture.marginal import Coefficients, Components


class Order(NamedTuple):
    """For each position, the source indices of its stick and atom, and the stick's sign flip."""

    sticks: Int[Array, " component"]
    atoms: Int[Array, " component"]
    mirrored: Bool[Array, " component"]

    @classmethod
    def create_identity(cls, size: int) -> Self:
        """Return the identity permutation of `size` components."""
        return cls(jnp.arange(size), jnp.arange(size), jnp.zeros(size, bool))

    @classmethod
    def from_uniforms(cls, uniforms: Float[Array, " 4"], size: int) -> Self:
        """Return a random permutation that has the same proposal probability as its inverse.

        It either cyclically shifts a range of components with their sticks, or swaps two adjacent
        atoms and negates the stick between them.
        """
        kind, index_uniform, distance_uniform, direction = uniforms
        indices, is_mirror = jnp.arange(size), kind < 0.25
        # The first components contain most of the rows, so they receive most of the proposals.
        low = (index_uniform**2 * (size - 1)).astype(int)
        high = (
            low + 1 + jnp.where(is_mirror, 0, (distance_uniform**4 * (size - 1 - low)).astype(int))
        )
        rotated = low + (indices - low + jnp.where(direction < 0.5, 1, -1)) % (high - low + 1)
        source = jnp.where((low <= indices) & (indices <= high), rotated, indices)
        return cls(jnp.where(is_mirror, indices, source), source, is_mirror & (indices == low))

    def compose_with(self, other: "Order") -> "Order":
        """Return this permutation followed by `other`."""
        mirrored = self.mirrored[other.sticks] ^ other.mirrored
        return Order(self.sticks[other.sticks], self.atoms[other.atoms], mirrored)

    def permute_coefficients(self, coefficients: Coefficients) -> Coefficients:
        """Apply the permutation to `coefficients`."""
        signs = jnp.where(self.mirrored, -1, 1)[:, None]
        return Coefficients(
            signs * _take_rows(coefficients.sticks, self.sticks),
            _take_rows(coefficients.atoms, self.atoms),
            coefficients.effects,
        )

    def permute_components(self, components: Components) -> Components:
        """Apply the permutation to evaluated `components`."""
        stop, survival, is_mirrored = (
            _take_rows(components.stop, self.sticks),
            _take_rows(components.survival, self.sticks),
            self.mirrored[:, None],
        )
        return Components(
            jnp.where(is_mirrored, survival, stop),
            jnp.where(is_mirrored, stop, survival),
            _take_rows(components.likelihood, self.atoms),
            components.shift,
        )


def select_pair(uniform: Float[Array, ""], size: int) -> Int[Array, " 2"]:
    """Return two adjacent indices below `size`, most often 0 and 1."""
    return (uniform**4 * (size - 1)).astype(int) + jnp.arange(2)


def shear_sticks(
    uniforms: Float[Array, " 4"], sticks: Float[Array, "2 stick_feature"]
) -> Float[Array, "2 stick_feature"]:
    """Return sticks that approximately preserve the weights of adjacent A and B after a swap.

    Write the weights of A, B and the rest as a softmax of utilities. With A first, the sticks are
    η₁ = u_A − log(e^u_B + e^u_rest) and η₂ = u_B − u_rest. Replacing each log-sum by a weighted
    mean plus a constant gives the sticks with B first by two volume-preserving shears. The
    weights and constants are random, and the reverse move uses the same ones in the other order.
    """
    (first, second), slopes, constants = sticks, uniforms[:2] ** 1.5, 1.5 * uniforms[2:]
    later = (first + slopes[0] * second).at[0].add(constants[0])
    return jnp.stack([(second - slopes[1] * later).at[0].add(-constants[1]), later])


def _take_rows(values: Array, indices: Array) -> Array:
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
