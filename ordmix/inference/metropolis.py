"""The Metropolis acceptance test, and Hamiltonian proposals."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ordmix.numerics.linalg import compute_cholesky, invert_triangular, multiply_blocks

_MIN_STEPS, MAX_STEPS = 3, 64


def accept_proposal[T](
    uniform: Float[Array, ""], log_ratio: Float[Array, ""], proposal: T, current: T
) -> tuple[T, Float[Array, ""]]:
    """Return `proposal` or `current` by the Metropolis test, and the acceptance probability."""
    probability = jnp.where(jnp.isnan(log_ratio), 0.0, jnp.exp(jnp.minimum(log_ratio, 0.0)))
    selected = jax.tree.map(
        lambda new, old: jnp.where(uniform < probability, new, old), proposal, current
    )
    return selected, probability


class Trajectory[T](NamedTuple):
    """The final position of a trajectory, and the decrease in its kinetic energy.

    `growth` is the elasticity of the squared distance with respect to the duration: 2 for a
    straight path, about 1 for a random walk, and at most 0 after a U-turn.
    """

    position: T
    kinetic_loss: Float[Array, ""]
    growth: Float[Array, ""]


def accept_trajectory[T](
    uniform: Float[Array, ""],
    path: Trajectory,
    log_density_gain: Float[Array, ""],
    is_warmup: Bool[Array, ""],
    proposal: T,
    current: T,
) -> tuple[T, Float[Array, ""]]:
    """Apply the Metropolis test. In warm-up, always accept a large `log_density_gain`.

    Far from the typical set, the energy error grows with the distance. A chain that converges later
    than the others would then reject every trajectory at the pooled step size.
    """
    dimension = sum(leaf.size for leaf in jax.tree.leaves(path.position))
    # Within the typical set, the sd of `log_density_gain` is about sqrt(dimension).
    is_approaching = is_warmup & (log_density_gain > 3 * math.sqrt(dimension))
    log_ratio = jnp.where(is_approaching, 0.0, log_density_gain + path.kinetic_loss)
    return accept_proposal(uniform, log_ratio, proposal, current)


def adapt_step_count(
    log_steps: Array,
    growth: Array,
    overhead: float,
    learning_rate: Array,
    max_steps: Array | int = MAX_STEPS,
) -> Array:
    """Update `log_steps` to maximize the squared distance per unit cost, steps + `overhead`."""
    steps = jnp.exp(log_steps)
    excess = jnp.clip(jnp.nan_to_num(growth - steps / (steps + overhead)), -1, 1)
    return jnp.clip(log_steps + learning_rate * excess, math.log(_MIN_STEPS), jnp.log(max_steps))


def simulate_trajectory[T](
    key: PRNGKeyArray,
    compute_gradient: Callable[[T], T],
    position: T,
    mass: T,
    step_size: Float[Array, ""],
    num_steps: int | Array,
) -> Trajectory[T]:
    """Draw a momentum, and run the leapfrog integrator with a jittered step size.

    `position` is a tree of arrays (..., k), and `mass` the matching tree of blocks (..., k, k).
    `compute_gradient` may be approximate: for any function of the position the
    map is reversible and volume-preserving, so a Metropolis test on the true density is exact.
    """
    jitter_key, noise_key = jax.random.split(key)
    step = step_size * jax.random.uniform(jitter_key, minval=0.5, maxval=1.25)
    flat, unravel = ravel_pytree(position)
    whiteners = jax.tree.map(lambda blocks: invert_triangular(compute_cholesky(blocks)), mass)

    # The loop carries two flat vectors of unit mass, so that each update is one kernel.
    def compute_position(displacement: Array) -> T:
        return jax.tree.map(
            lambda x, w, u: x + multiply_blocks(w.mT, u), position, whiteners, unravel(displacement)
        )

    def run_leapfrog_step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        displacement, momentum = state
        gradients = jax.tree.map(
            multiply_blocks, whiteners, compute_gradient(compute_position(displacement))
        )
        momentum += step * ravel_pytree(gradients)[0]
        return displacement + step * momentum, momentum

    # Without the barrier, XLA would rerun the generator for each consumer of its output.
    momentum = jax.lax.optimization_barrier(jax.random.normal(noise_key, flat.shape, flat.dtype))
    displacement, final = jax.lax.fori_loop(
        0, num_steps, run_leapfrog_step, (step / 2 * momentum, momentum)
    )
    displacement -= step / 2 * final
    growth = 2 * num_steps * step * (displacement * final).sum() / (displacement**2).sum()
    return Trajectory(compute_position(displacement), (momentum**2 - final**2).sum() / 2, growth)
