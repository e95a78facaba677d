"""The default move of one part: informed jumps between models, and a trajectory within one."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.metropolis import accept_trajectory, simulate_trajectory
from ordmix.inference.moves import Context, Info
from ordmix.inference.parametric.base import PartMove
from ordmix.inference.parametric.jumps import JumpSettings, Noise, ReversibleJump
from ordmix.inference.parametric.likelihoods import Likelihood
from ordmix.inference.parametric.space import Point, Space
from ordmix.inference.parametric.target import Choice, Quadratic, Target
from ordmix.models.base import Sites

MANY_ROWS = 1000
_TARGET_ACCEPTANCE = 0.8
_INITIAL_STEP_SIZE, _MAX_STEP_SIZE, PATH_LENGTH, _MAX_STEPS = 0.5, 1.2, 2.0, 32


class Tuning(NamedTuple):
    """The likelihood's average second-order expansion, and each trajectory's step size."""

    reference: Any
    log_step_size: Float[Array, " *trajectory"]


@dataclass(frozen=True, eq=False)
class InformedMove(PartMove[Tuning]):
    """Jumps, and then a Hamiltonian move. Both marginalize the latent variables.

    The Hamiltonian move takes coefficients, cutpoints and Σ together, under a metric that has their
    correlations, so it changes their common scale too. The jumps start from the same expansion.
    `create_target` returns the density on which every proposal is tested.
    """

    num_jumps: int | None
    num_candidates: int | None
    create_target: Callable[[Likelihood, Sites, Array | float], Target] = Target

    part_stat_names = ("acceptance", "jump_rate")

    def init_tuning(self, state: Sites) -> Tuning:
        (likelihood, X), point = self.bind_likelihood(self.data), self.space.read_point(state)
        slots = self.space.find_slots(point.included)
        vector = jnp.append(slots.gather(point.coefficients), point.shape)
        target = Target(likelihood, state, likelihood.compute_offset(state))
        reference = target.expand_quadratic(slots.gather_design(X), vector)
        return Tuning(reference, jnp.log(jnp.full((), _INITIAL_STEP_SIZE, float)))

    def update_point(
        self,
        key: PRNGKeyArray,
        state: Sites,
        likelihood: Likelihood,
        X: Array,
        tuning: Tuning,
        context: Context,
    ) -> tuple[Point, dict[str, Any], Info]:
        target, point = self.create_target(likelihood, state, 0.0), self.space.read_point(state)
        noise, key = self.draw_noise(key, len(X))
        point, jump_rate = self.run_jumps(target, X, tuning.reference, point, noise)
        choice = self.build_choice(point, X)
        vector = target.pack_vector(point, choice.slots, noise.normals[0])
        vector, probability = run_trajectory(
            key,
            noise.uniforms[0, 0],
            partial(target.compute_log_density, choice),
            partial(target.compute_gradient, choice),
            vector,
            target.compute_precision(choice.design, tuning.reference.curvature),
            tuning.log_step_size,
            context,
        )
        info: Info = {"acceptance": probability, "jump_rate": jump_rate}
        info["expand"] = partial(target.expand_quadratic, choice.design, vector)
        return target.unpack_vector(vector, point.included, choice.slots), {}, info

    def update_tuning(
        self, key: PRNGKeyArray, tuning: Tuning, state: Sites, info: Info, context: Context
    ) -> Tuning:
        site = self.space.part.site
        return adapt_tuning(tuning, info[site("expand")](), info[site("acceptance")], context)

    def draw_noise(self, key: PRNGKeyArray, row_count: int) -> tuple[Noise, PRNGKeyArray]:
        """Return the trajectory's random numbers followed by each jump's, and a fresh key."""
        space, (uniform_key, normal_key, key) = self.space, jax.random.split(key, 3)
        count = (
            select_jump_settings(space, row_count, self.num_jumps, self.num_candidates).jumps + 1
        )
        noise = Noise(
            jax.random.uniform(uniform_key, (count, 4)),
            jax.random.normal(normal_key, (count, space.part.width, space.capacity)),
        )
        # Without the barrier, XLA would rerun the generator for each consumer of its output.
        return jax.lax.optimization_barrier(noise), key

    def run_jumps(
        self, target: Target, X: Array, reference: Quadratic, point: Point, noise: Noise
    ) -> tuple[Point, Float[Array, ""]]:
        """Make any jumps between models, and return their mean acceptance probability."""
        if not self.space.num_groups:
            return point, jnp.zeros(())
        row_count, float32_X = len(target.likelihood.weights), X.astype(jnp.float32)
        settings = select_jump_settings(self.space, row_count, self.num_jumps, self.num_candidates)
        jump = ReversibleJump(
            target, X, (float32_X, float32_X * float32_X), reference, settings
        ).run_jump
        point, rates = jax.lax.scan(jump, point, Noise(*(each[1:] for each in noise)))
        return point, rates.mean()

    def build_choice(self, point: Point, X: Array) -> Choice:
        """Return the model of `point`, with its columns of X."""
        slots = self.space.find_slots(point.included)
        return Choice(
            point.included, slots, slots.gather_design(X) if self.space.num_groups else X.T
        )


def run_trajectory[T](
    key: PRNGKeyArray,
    uniform: Float[Array, ""],
    compute_log_density: Callable[[T], Array],
    compute_gradient: Callable[[T], T],
    position: T,
    mass: T,
    log_step_size: Float[Array, ""],
    context: Context,
    path_length: Array | float = PATH_LENGTH,
) -> tuple[T, Float[Array, ""]]:
    """Make one Hamiltonian transition, and return its acceptance probability."""
    step_size = jnp.exp(log_step_size)
    step_count = jnp.minimum(jnp.ceil(path_length / step_size), _MAX_STEPS).astype(int)
    path = simulate_trajectory(key, compute_gradient, position, mass, step_size, step_count)
    ends = jax.tree.map(lambda *pair: jnp.stack(pair), position, path.position)
    old, new = jax.lax.map(compute_log_density, ends)
    is_warmup = context.iteration.is_warmup
    return accept_trajectory(uniform, path, new - old, is_warmup, path.position, position)


def adapt_tuning(tuning: Tuning, latest: Any, acceptance: Array, context: Context) -> Tuning:
    """Move the reference towards `latest`, and the step size towards the target acceptance."""
    rate = context.iteration.learning_rate.astype(tuning.log_step_size.dtype)
    reference = jax.tree.map(lambda old, new: old + rate * (new - old), tuning.reference, latest)
    log_step_size = tuning.log_step_size + 2 * rate * (acceptance - _TARGET_ACCEPTANCE)
    return Tuning(reference, jnp.minimum(log_step_size, math.log(_MAX_STEP_SIZE)))


def select_jump_settings(
    space: Space, row_count: int, num_jumps: int | None, num_candidates: int | None
) -> JumpSettings:
    """Fill in the defaults. With many rows, scores and Newton steps are accurate but slow."""
    candidate_count, newton_steps = (2, 2) if row_count > MANY_ROWS else (4, 3)
    jump_count = min(math.ceil(space.num_groups / 4), 1 if row_count > MANY_ROWS else 4)
    candidate_count = min(num_candidates or candidate_count, space.num_groups)
    return JumpSettings(num_jumps or jump_count, candidate_count, newton_steps)
