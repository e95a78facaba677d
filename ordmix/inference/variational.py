"""Variational and MAP fits: warm-up optimises a guide, and later sweeps draw from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.coordinates import Coordinates
from ordmix.inference.guide import Guide
from ordmix.inference.moves import Context, Info, Iteration, Move, Parametrization, Sweep, Update
from ordmix.inference.program import Density, Program, marginalize_row_sites
from ordmix.inference.program_sampler import find_feasible_start
from ordmix.inference.sampler import DataSampler
from ordmix.inference.schedule import Schedule
from ordmix.models.base import Sites
from ordmix.models.observations import Observations
from ordmix.validation import validate_integer, validate_positive

_BATCH_ROWS = 1024
# The convergence test averages the gradient over the last 5% of the steps.
_MIN_STEPS = 100
# Adam moves a coordinate by about half of steps · learning_rate, and a log sd starts at -3.
_MIN_STEP_SUM = 8
_MAX_SKIPPED_FRACTION = 0.1
# The documented mark of a hyperparameter that enters the likelihood, in a subclass too.
_SCALE_SUFFIX = "_sd"
_ADAM = optax.apply_if_finite(optax.scale_by_adam(b2=0.99), max_consecutive_errors=10**9)


class OptimizerState(NamedTuple):
    """The optimiser's state, and recent averages of the gradient by the location and its square."""

    guide: Guide
    adam: Any
    mean_gradient: Float[Array, " dim"]
    mean_square: Float[Array, " dim"]
    elbo: Float[Array, ""]


@dataclass(frozen=True)
class VariationalSampler(DataSampler):
    """Fits a normal guide on the unconstrained scale by Adam, from a random start in each chain.

    Parameters
    ----------
    batch_size
        The rows per step. For a built-in model the default is 1,024 from 2,048 rows on. A subclass
        uses all rows by default, as its additional terms may be sums over the rows.
    learning_rate
        The initial learning rate. It decays to zero.
    """

    batch_size: int | None = None
    learning_rate: float = 0.05

    method = "svi"
    label: ClassVar[str] = "SVI"
    approximation = "Approximate, by variational inference: intervals are usually too narrow."

    def __post_init__(self) -> None:
        validate_positive("learning_rate", self.learning_rate)
        if self.batch_size is not None:
            validate_integer("batch_size", self.batch_size, maximum=10**9)

    def build_schedule(self, data: Observations) -> Schedule:
        return Schedule(3000, 1, 0, draws=250)

    def count_required_steps(self) -> int:
        return max(_MIN_STEPS, math.ceil(_MIN_STEP_SUM / self.learning_rate))

    def get_stage(self, iteration: Iteration) -> tuple[Array, Array]:
        """Return whether the guide has nonzero variance, and the stage's completed fraction."""
        return jnp.array(True), iteration.i / iteration.num_warmup

    def build_data_sweep(self, data: Observations) -> Sweep:
        move = GuideMove(self, marginalize_row_sites(self.model, data))
        return Sweep(move, [move], data)

    def draw_minibatch(self, key: PRNGKeyArray, data: Observations) -> Coordinates:
        """Draw rows with replacement, weighted so that their log-likelihood is unbiased."""
        row_count = len(data.X)
        default = (
            _BATCH_ROWS if self.model.is_builtin and row_count >= 2 * _BATCH_ROWS else row_count
        )
        if (size := self.batch_size or default) < row_count:
            indices = jax.random.randint(key, (size,), 0, row_count)
            data = jax.tree.map(lambda values: values[indices], data)
            weights = jnp.ones(size) if data.weights is None else data.weights
            data = data._replace(weights=weights * row_count / size)
        program = Program.from_observations(self.model, data)
        return Coordinates(program, tuple(program.latents))


@dataclass(frozen=True)
class ModeSampler(VariationalSampler):
    """The coefficients' mode, given hyperparameters that the first half of the steps fits by SVI.

    The joint mode is degenerate: centred, its atoms coincide, and non-centred, it overfits.
    """

    method = "map"
    label = "MAP"
    approximation = "Approximate: this is one point, the coefficients' mode, with no uncertainty."

    def build_schedule(self, data: Observations) -> Schedule:
        return Schedule(3000, 1, 0, draws=1)

    def get_stage(self, iteration: Iteration) -> tuple[Array, Array]:
        return 2 * iteration.i < iteration.num_warmup, 2 * iteration.i / iteration.num_warmup % 1

    def select_kept_chains(self, stats: dict[str, np.ndarray]) -> Any:
        return [stats["elbo"][:, -1].argmax()]


@dataclass(frozen=True, eq=False)
class GuideMove(Move[Sites, OptimizerState], Parametrization[Sites]):
    """An independent draw from the guide. Its adaptation is one step of Adam."""

    sampler: VariationalSampler
    data: Observations

    is_pooled = False

    @property
    def updates(self) -> list[Update]:
        return [
            Update(
                self.sampler.label,
                tuple(Program.from_observations(self.sampler.model, self.data).latents),
            )
        ]

    @property
    def stat_names(self) -> tuple[str, ...]:
        return ("elbo", "unsettled")

    def create_state(self, key: PRNGKeyArray, given: Sites, moves: Sequence[Move]) -> Sites:
        coordinates = self.sampler.draw_minibatch(key, self.data)
        coordinates.validate_continuous(self.sampler.label)
        return find_feasible_start(key, coordinates.program, lambda _: given)

    def init_tuning(self, state: Sites) -> OptimizerState:
        guide = Guide.from_location(
            self.sampler.draw_minibatch(jax.random.key(0), self.data).unconstrain_sites(state)
        )
        zeros = jnp.zeros_like(ravel_pytree(guide.loc)[0])
        return OptimizerState(guide, _ADAM.init(guide), zeros, zeros, jnp.zeros(()))

    def update_state(
        self, key: PRNGKeyArray, state: Sites, tuning: OptimizerState, context: Context
    ) -> tuple[Sites, Info]:
        batch_key, draw_key = jax.random.split(key)
        coordinates, iteration = (
            self.sampler.draw_minibatch(batch_key, self.data),
            context.iteration,
        )
        has_spread, gradient = self.sampler.get_stage(iteration)[0], tuning.mean_gradient
        point = jax.tree.map(
            lambda pair: pair[0], tuning.guide.sample_antithetic_pair(draw_key, has_spread)
        )
        # A gradient that is large and keeps its sign shows that the optimiser has not converged.
        unsettled = (abs(gradient) > 1) & (gradient**2 > tuning.mean_square / 2)
        unsettled |= tuning.adam.total_notfinite > _MAX_SKIPPED_FRACTION * iteration.num_warmup
        info = {"elbo": tuning.elbo, "unsettled": unsettled.sum(), "coordinates": coordinates}
        return coordinates.constrain_sites(point, {}), info

    def update_tuning(
        self, key: PRNGKeyArray, tuning: OptimizerState, state: Sites, info: Info, context: Context
    ) -> OptimizerState:
        coordinates, program = info["coordinates"], info["coordinates"].program
        has_spread, progress = self.sampler.get_stage(context.iteration)
        hyperparameters = [
            name
            for name in coordinates.names
            if name not in program.likelihood_sites or name.endswith(_SCALE_SUFFIX)
        ]

        def compute_log_density(unconstrained: Sites) -> Array:
            trace, log_jacobian = coordinates.compute_trace(unconstrained, {})
            return Density.from_trace(trace).compute_total() + has_spread * log_jacobian

        def compute_objective(guide: Guide) -> Array:
            densities = jax.lax.map(
                compute_log_density, guide.sample_antithetic_pair(key, has_spread)
            )
            return densities.mean() + has_spread * ravel_pytree(guide.log_sd)[0].sum()

        def mask_hyperparameters(guide: Guide) -> Guide:
            masked = {name: has_spread * guide.loc[name] for name in hyperparameters}
            return guide._replace(loc=guide.loc | masked)

        value, gradient = jax.value_and_grad(compute_objective)(tuning.guide)
        direction, adam = _ADAM.update(gradient, tuning.adam)
        rate = self.sampler.learning_rate * jnp.cos(jnp.pi / 2 * progress) ** 2
        guide = optax.tree.add_scale(tuning.guide, rate, mask_hyperparameters(direction))
        flat = ravel_pytree(mask_hyperparameters(gradient).loc)[0]
        latest = (flat, flat**2, jnp.where(has_spread, value, tuning.elbo))
        weight = jnp.minimum(20 / (context.iteration.i + 1), 1)
        averages = optax.incremental_update(latest, tuning[2:], weight)
        return OptimizerState(guide, adam, *jax.tree.map(jnp.nan_to_num, averages))
