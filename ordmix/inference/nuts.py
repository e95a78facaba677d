"""NumPyro's No-U-Turn transition on a model's program, as a move.

NumPyro's own kernel is compiled for one warm-up length and samples every site. This one takes any
length, and any subset of the sites given the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.infer.hmc_util import (
    IntegratorState,
    build_tree,
    euclidean_kinetic_energy,
    velocity_verlet,
)

from ordmix.inference.coordinates import Coordinates
from ordmix.inference.moves import Context, Info, Move, Update
from ordmix.inference.program import Program
from ordmix.inference.program_sampler import ProgramSampler
from ordmix.inference.schedule import Schedule
from ordmix.inference.tempering import validate_options
from ordmix.models.base import Sites
from ordmix.models.observations import Observations

_TARGET_ACCEPTANCE = 0.93


class Tuning(NamedTuple):
    """Running moments of the unconstrained position and of the gradient, and the step size."""

    mean: Float[Array, " dim"]
    variance: Float[Array, " dim"]
    curvature: Float[Array, " dim"]
    log_step_size: Float[Array, ""]


@dataclass(frozen=True, eq=False)
class NutsMove(Move[Sites, Tuning]):
    """NUTS on a subset of the sites, conditional on the others."""

    coordinates: Coordinates
    max_depth: int = 10

    def __post_init__(self) -> None:
        self.coordinates.validate_continuous("NUTS")

    @property
    def updates(self) -> list[Update]:
        return [Update("NUTS", self.coordinates.names, "acceptance_rate")]

    @property
    def stat_names(self) -> tuple[str, ...]:
        return ("acceptance_rate", "step_size", "n_steps", "diverging")

    def init_tuning(self, state: Sites) -> Tuning:
        ones = jnp.ones_like(ravel_pytree(self.coordinates.unconstrain_sites(state))[0])
        return Tuning(0 * ones, ones, ones, jnp.asarray(-3.0, float))

    def update_state(
        self, key: PRNGKeyArray, state: Sites, tuning: Tuning, context: Context
    ) -> tuple[Sites, Info]:
        momentum_key, tree_key = jax.random.split(key)
        coordinates = self.coordinates
        position, unravel = ravel_pytree(coordinates.unconstrain_sites(state))
        affects_likelihood = set(coordinates.names) & set(coordinates.program.likelihood_sites)
        exponent = context.inverse_temperature if affects_likelihood else None

        @jax.jit
        def compute_potential(flat: Array) -> Array:
            return -coordinates.compute_density(unravel(flat), state).compute_total(exponent)

        # For a normal coordinate this equals its variance, for any number of draws in the moments.
        inverse_mass = jnp.sqrt(tuning.variance / tuning.curvature)
        momentum = jax.random.normal(momentum_key, position.shape) / jnp.sqrt(inverse_mass)
        step_size = jnp.exp(tuning.log_step_size)
        tree = build_tree(
            velocity_verlet(compute_potential, euclidean_kinetic_energy)[1],
            euclidean_kinetic_energy,
            IntegratorState(position, momentum, *jax.value_and_grad(compute_potential)(position)),
            inverse_mass,
            step_size,
            tree_key,
            max_tree_depth=self.max_depth,
        )
        return coordinates.constrain_sites(unravel(tree.z_proposal), state), {
            "acceptance_rate": tree.sum_accept_probs / tree.num_proposals,
            "step_size": step_size,
            "n_steps": tree.num_proposals.astype(float),
            "diverging": tree.diverging.astype(float),
            "position": tree.z_proposal,
            "gradient": tree.z_proposal_grad,
        }

    def update_tuning(
        self, key: PRNGKeyArray, tuning: Tuning, state: Sites, info: Info, context: Context
    ) -> Tuning:
        iteration, position = context.iteration, info["position"]
        # The last quarter of warm-up fits the step size to the final metric.
        weight = jnp.where(iteration.i < 0.75 * iteration.num_warmup, 4 / (iteration.i + 10.0), 0.0)
        mean = tuning.mean + weight * (position - tuning.mean)
        square = (position - mean) * (position - tuning.mean)
        excess = info["acceptance_rate"] - _TARGET_ACCEPTANCE
        return Tuning(
            mean,
            tuning.variance + weight * (square - tuning.variance),
            tuning.curvature + weight * (info["gradient"] ** 2 - tuning.curvature),
            tuning.log_step_size + 3 * iteration.learning_rate * excess,
        )


def build_global_nuts(program: Program) -> NutsMove:
    """Return NUTS on every site, with the model's hierarchical ones whitened."""
    whitened = program.call.model.noncentered_sites if program.call else ()
    return NutsMove(Coordinates(program, tuple(program.latents), whitened))


@dataclass(frozen=True)
class NutsSampler(ProgramSampler):
    """NUTS on every site."""

    method = "nuts"

    def build_schedule(self, data: Observations) -> Schedule:
        return Schedule(500, 1, 4000)

    def build_moves(self, program: Program) -> list[Move]:
        return [build_global_nuts(program)]


@dataclass(frozen=True)
class GenericSampler(NutsSampler):
    """The default for a program of no known family: NUTS, on `num_rungs` temperatures."""

    num_rungs: int | None = None

    method = "gibbs"

    def __post_init__(self) -> None:
        validate_options(self.num_rungs)

    def build_schedule(self, data: Observations) -> Schedule:
        return Schedule(500, 1, 8000)

    def count_rungs(self, data: Observations | None) -> int:
        return self.num_rungs or 1
