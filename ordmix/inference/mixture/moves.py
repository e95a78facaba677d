"""The moves of the built-in continuation-ratio models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.metropolis import MAX_STEPS, adapt_step_count
from ordmix.inference.mixture import hamiltonian, joint, jumps
from ordmix.inference.mixture.blocked_gibbs import (
    SufficientStatistics,
    draw_coefficients,
    draw_latents,
)
from ordmix.inference.mixture.hamiltonian import Point
from ordmix.inference.mixture.hyperparameters import ConditioningMask, update_hyperparameters
from ordmix.inference.mixture.litters import redraw_given_logits
from ordmix.inference.mixture.marginal import Coefficients, Components
from ordmix.inference.mixture.mass import compute_fisher_information, compute_initial_information
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.mixture.schedule import compute_max_steps
from ordmix.inference.moves import Context, Info, Move, Parametrization, Update, replace_sites
from ordmix.inference.program import Program, impute_censored_levels
from ordmix.models.base import Sites
from ordmix.models.mixture import Mixture
from ordmix.models.observations import Observations

_TRAJECTORY_ACCEPTANCE, _RESCALE_ACCEPTANCE = 0.7, 0.35
_INITIAL_LOG_STEP_SIZE, _MAX_LOG_STEP_SIZE = -1.5, 0.5
_INITIAL_STEPS, _STEP_GROWTH = 8, 1.1
_BLOCKS_PERIOD, _INFORMATION_PERIOD = 2, 4
# The other moves of a sweep cost about this many leapfrog steps.
_OVERHEAD_STEPS = 35


class Replica(NamedTuple):
    """The parameters, with any values that an earlier move of the sweep has cached."""

    parameters: Parameters
    log_likelihood: Float[Array, ""] | None = None
    components: Components | None = None


@dataclass(frozen=True, eq=False)
class MixturePosterior(Parametrization[Replica]):
    """A built-in mixture with its data."""

    model: Mixture
    data: Observations
    rows: Rows

    @cached_property
    def site_names(self) -> tuple[str, ...]:
        """The program's latent sites."""
        return tuple(Program.from_observations(self.model, self.data).latents)

    @property
    def coefficient_sites(self) -> tuple[str, ...]:
        """The sites in which the logits are linear."""
        names = ("sticks", "atoms", *(each.term.noise_site for each in self.rows.terms))
        return tuple(name for name in self.site_names if name in names)

    def create_state(self, key: PRNGKeyArray, given: Sites, moves: Sequence[Move]) -> Replica:
        return Replica(Parameters.create_initial(key, self.model, self.rows))

    def write_initial_sites(self, state: Replica, given: Sites) -> Sites:
        # Only the target replica starts at `given`, so the others can still find other modes.
        return replace_sites(self.write_sites(state), given)

    def read_sites(self, state: Replica, sites: Sites) -> Replica:
        return Replica(state.parameters.with_sites(self.model, self.rows, sites))

    def write_sites(self, state: Replica) -> Sites:
        return state.parameters.to_sites(self.model, self.rows)

    def compute_log_likelihood(self, state: Replica) -> Float[Array, ""]:
        if state.log_likelihood is None:
            return self.evaluate_point(state).log_likelihood
        return state.log_likelihood

    def drop_cache(self, state: Replica) -> Replica:
        return Replica(state.parameters)

    def evaluate_point(self, state: Replica) -> Point:
        """Return the components and the log-likelihood, from the cache if it has them."""
        if state.components is None or state.log_likelihood is None:
            return Point.from_parameters(state.parameters, self.rows)
        return Point(state.parameters, state.components, state.log_likelihood)

    def draw_statistics(self, key: PRNGKeyArray, state: Replica) -> SufficientStatistics:
        """Draw a level for each censored response, and then the paper's latent variables."""
        rows = self.rows
        if self.data.ranges is not None:
            key, data = impute_censored_levels(self.model, key, self.data, self.write_sites(state))
            rows = Rows.from_observations(self.model, data)
        return draw_latents(key, self.model, state.parameters, rows)


@dataclass(frozen=True, eq=False)
class MixtureMove[Tuning](Move[Replica, Tuning]):
    """A move of a built-in mixture."""

    posterior: MixturePosterior

    @property
    def stat_names(self) -> tuple[str, ...]:
        return ()


class PolyaGammaMove(MixtureMove[tuple[()]]):
    """The paper's draw of the coefficients, given labels and Pólya-Gamma variables."""

    @property
    def updates(self) -> list[Update]:
        return [Update("Pólya-Gamma blocks", self.posterior.coefficient_sites)]

    def update_state(
        self, key: PRNGKeyArray, state: Replica, tuning: tuple[()], context: Context
    ) -> tuple[Replica, Info]:
        posterior, (label_key, key) = self.posterior, jax.random.split(key)
        statistics = posterior.draw_statistics(label_key, state)
        drawn = draw_coefficients(
            key, posterior.model, state.parameters, statistics, posterior.rows
        )
        return Replica(drawn), {}


class HyperparameterMove(MixtureMove[tuple[()]]):
    """The draw of every hyperparameter, given all the coefficients."""

    @property
    def updates(self) -> list[Update]:
        names, coefficients = self.posterior.site_names, self.posterior.coefficient_sites
        return [Update("hyperparameters", tuple(k for k in names if k not in coefficients))]

    def update_state(
        self, key: PRNGKeyArray, state: Replica, tuning: tuple[()], context: Context
    ) -> tuple[Replica, Info]:
        model, rows = self.posterior.model, self.posterior.rows
        mask = ConditioningMask.select_all(model.truncation)
        return Replica(update_hyperparameters(key, model, state.parameters, mask, rows)), {}


class CollapsedGibbsMove(MixtureMove[tuple[()]]):
    """Draws the hyperparameters and, in every other sweep, the target replica's coefficients.

    In those sweeps the hyperparameters are drawn between the labels and the coefficients, with the
    empty components integrated out.
    """

    @property
    def updates(self) -> list[Update]:
        updates = (
            HyperparameterMove(self.posterior).updates + PolyaGammaMove(self.posterior).updates
        )
        if self.posterior.model.likelihood == "lnb":
            updates.append(Update("given the litters' logits", ("atoms", "litter_noise")))
        return updates

    def update_state(
        self, key: PRNGKeyArray, state: Replica, tuning: tuple[()], context: Context
    ) -> tuple[Replica, Info]:
        model, rows = self.posterior.model, self.posterior.rows
        label_key, hyper_key, draw_key, litter_key = jax.random.split(key, 4)
        is_due = context.iteration.i % _BLOCKS_PERIOD == 0

        def run_if_due(function: Any, default: Any) -> Any:
            # Batched rungs turn the inner branch into a select, but still skip the outer one.
            return jax.lax.cond(
                is_due,
                lambda: jax.lax.cond(context.is_target, function, lambda: default),
                lambda: default,
            )

        draw_statistics = jax.jit(lambda: self.posterior.draw_statistics(label_key, state))
        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(draw_statistics))
        statistics = run_if_due(draw_statistics, zeros)
        mask = jax.tree.map(
            lambda values: values | ~(is_due & context.is_target), statistics.conditioning_mask
        )
        parameters = update_hyperparameters(hyper_key, model, state.parameters, mask, rows)

        def draw_blocks() -> Parameters:
            drawn = draw_coefficients(draw_key, model, parameters, statistics, rows)
            if model.likelihood != "lnb":
                return drawn
            return redraw_given_logits(litter_key, drawn, statistics.by_row[-1], rows)

        return Replica(run_if_due(draw_blocks, parameters)), {}


class TrajectoryTuning(NamedTuple):
    """The average Fisher information, each window's step size, and the first window's length."""

    information: Coefficients
    log_step_sizes: Float[Array, " window"]
    log_steps: Float[Array, ""]


@dataclass(frozen=True, eq=False)
class WindowedTrajectoryMove(MixtureMove[TrajectoryTuning]):
    """A Hamiltonian move of each half of the components, with the labels marginalized."""

    num_steps: int | None

    @property
    def updates(self) -> list[Update]:
        return [Update("trajectory", self.posterior.coefficient_sites, "acceptance_rate")]

    @property
    def stat_names(self) -> tuple[str, ...]:
        return ("acceptance_rate", "step_size", "n_steps")

    @property
    def max_steps(self) -> Any:
        """The limit on the adapted number of leapfrog steps."""
        return MAX_STEPS

    def init_tuning(self, state: Replica) -> TrajectoryTuning:
        return TrajectoryTuning(
            compute_initial_information(self.posterior.model.truncation, self.posterior.rows),
            jnp.full(2, _INITIAL_LOG_STEP_SIZE, float),
            jnp.asarray(math.log(_INITIAL_STEPS), float),
        )

    def update_state(
        self, key: PRNGKeyArray, state: Replica, tuning: TrajectoryTuning, context: Context
    ) -> tuple[Replica, Info]:
        step_sizes = jnp.exp(tuning.log_step_sizes)
        step_count = self.count_steps(tuning, context)
        point, rates, growth = self.run_trajectory(
            key, state.parameters, tuning.information, step_sizes, step_count, context
        )
        info = {"acceptance_rate": rates[0], "step_size": step_sizes[0], "n_steps": step_count}
        moved = Replica(point.state, point.log_likelihood, point.mixture)
        return moved, info | {"rates": rates, "growth": growth}

    def update_tuning(
        self,
        key: PRNGKeyArray,
        tuning: TrajectoryTuning,
        state: Replica,
        info: Info,
        context: Context,
    ) -> TrajectoryTuning:
        iteration, rates = context.iteration, info["rates"]

        def update_information() -> Coefficients:
            latest = compute_fisher_information(state.parameters, self.posterior.rows)
            return iteration.update_average(tuning.information, latest, _INFORMATION_PERIOD)

        is_due = iteration.i % _INFORMATION_PERIOD == 0
        changes = iteration.learning_rate * (rates - _TRAJECTORY_ACCEPTANCE)
        length_rate = iteration.learning_rate * rates[0]
        return TrajectoryTuning(
            jax.lax.cond(is_due, update_information, lambda: tuning.information),
            jnp.minimum(tuning.log_step_sizes.at[: len(rates)].add(changes), _MAX_LOG_STEP_SIZE),
            adapt_step_count(
                tuning.log_steps, info["growth"], _OVERHEAD_STEPS, length_rate, self.max_steps
            ),
        )

    def count_steps(self, tuning: TrajectoryTuning, context: Context) -> Array:
        """Return the number of leapfrog steps."""
        return jnp.asarray(self.num_steps or jnp.exp(tuning.log_steps).round(), int)

    def run_trajectory(
        self,
        key: PRNGKeyArray,
        parameters: Parameters,
        information: Coefficients,
        step_sizes: Float[Array, " window"],
        step_count: Array,
        context: Context,
    ) -> tuple[Point, Float[Array, " window"], Float[Array, ""]]:
        """Return the point, each window's acceptance probability and the first one's `growth`."""
        model, rows, exponent = (
            self.posterior.model,
            self.posterior.rows,
            context.inverse_temperature,
        )
        return hamiltonian.move_head_and_tail(
            key, model, parameters, rows, exponent, information, step_sizes, step_count
        )


class JointTrajectoryMove(WindowedTrajectoryMove):
    """One Hamiltonian move of all the coefficients, the trend and the learned scales."""

    # A loop bound that differs between rungs would mask every step of a batch.
    shared_tuning = ("log_steps",)

    @property
    def updates(self) -> list[Update]:
        fixed = ("concentration", *(each.term.sd_site for each in self.posterior.rows.terms))
        sites = tuple(name for name in self.posterior.site_names if name not in fixed)
        return [Update("trajectory", sites, "acceptance_rate")]

    @property
    def max_steps(self) -> Any:
        return compute_max_steps(self.posterior.data)

    def count_steps(self, tuning: TrajectoryTuning, context: Context) -> Array:
        # A long first trajectory converts the initial excess energy into an extreme scale.
        iteration = context.iteration
        limit = jnp.where(iteration.is_warmup, _INITIAL_STEPS * _STEP_GROWTH**iteration.i, jnp.inf)
        return jnp.minimum(super().count_steps(tuning, context), limit).astype(int)

    def run_trajectory(
        self,
        key: PRNGKeyArray,
        parameters: Parameters,
        information: Coefficients,
        step_sizes: Float[Array, " window"],
        step_count: Array,
        context: Context,
    ) -> tuple[Point, Float[Array, " window"], Float[Array, ""]]:
        model, rows = self.posterior.model, self.posterior.rows
        point, rate, growth = joint.move_jointly(
            key, model, parameters, rows, information, step_sizes[0], step_count, context
        )
        return point, rate[None], growth


class ReorderMove(MixtureMove[tuple[()]]):
    """Metropolis steps that permute the components."""

    @property
    def updates(self) -> list[Update]:
        return [Update("reorder and exchange", ("sticks", "atoms"))]

    def update_state(
        self, key: PRNGKeyArray, state: Replica, tuning: tuple[()], context: Context
    ) -> tuple[Replica, Info]:
        model, rows = self.posterior.model, self.posterior.rows
        point = self.posterior.evaluate_point(state)
        return Replica(
            *jumps.rearrange_components(key, model, point, rows, context.inverse_temperature)
        ), {}


@dataclass(frozen=True, eq=False)
class RescaleMove(MixtureMove[Array]):
    """Random walks of learned scales with their coefficients: the components', then the terms'."""

    rescales_components: bool

    @property
    def updates(self) -> list[Update]:
        return [Update("rescale", tuple(k for k in self.posterior.site_names if k != "atom_trend"))]

    def init_tuning(self, state: Replica) -> Array:
        return jnp.full(len(self._step_masks), _INITIAL_LOG_STEP_SIZE, float)

    def update_state(
        self, key: PRNGKeyArray, state: Replica, tuning: Array, context: Context
    ) -> tuple[Replica, Info]:
        model, rows = self.posterior.model, self.posterior.rows

        def run_step(current: Any, step: tuple[Array, Array]) -> tuple[Any, Array]:
            return jumps.rescale_coefficients(
                step[0], model, current, rows, context.inverse_temperature, step[1]
            )

        steps = (jax.random.split(key, len(tuning)), jnp.exp(tuning)[:, None] * self._step_masks)
        current = (state.parameters, self.posterior.compute_log_likelihood(state))
        current, rates = jax.lax.scan(run_step, current, steps)
        return Replica(*current), {"rates": rates}

    def update_tuning(
        self, key: PRNGKeyArray, tuning: Array, state: Replica, info: Info, context: Context
    ) -> Array:
        changes = context.iteration.learning_rate * (info["rates"] - _RESCALE_ACCEPTANCE)
        return jnp.minimum(tuning + changes, _MAX_LOG_STEP_SIZE)

    @property
    def _step_masks(self) -> np.ndarray:
        return np.eye(2, dtype=bool)[[self.rescales_components, bool(self.posterior.rows.terms)]]
