"""Moves for a custom mixture program: built-in proposals, tested on the program's density."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ordmix.inference.coordinates import Coordinates
from ordmix.inference.metropolis import accept_proposal, adapt_step_count, simulate_trajectory
from ordmix.inference.metropolis_move import FallbackMove, MetropolisMove, Proposal
from ordmix.inference.mixture import schedule
from ordmix.inference.mixture.hyperparameters import (
    update_atom_hypers,
    update_stick_hyper,
    update_trend,
)
from ordmix.inference.mixture.marginal import Coefficients
from ordmix.inference.mixture.mass import (
    DataMass,
    compute_fisher_information,
    compute_initial_information,
    compute_prior_precision,
)
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.surrogate import COEFFICIENTS, Surrogate
from ordmix.inference.mixture.trend import compute_step_precision
from ordmix.inference.moves import Context, Info, Move, Update
from ordmix.inference.nuts import NutsMove, build_global_nuts
from ordmix.inference.program import Program
from ordmix.inference.program_sampler import ProgramSampler
from ordmix.inference.schedule import DeviceCost, Schedule
from ordmix.inference.tempering import validate_options
from ordmix.models.base import Sites
from ordmix.models.mixture_prior import spread_trend
from ordmix.models.observations import Observations
from ordmix.models.whitening import HIERARCHICAL_SITES

_TARGET_ACCEPTANCE = 0.75
# The other moves of a sweep cost about this many leapfrog steps.
_OVERHEAD_STEPS = 12


class Metric(NamedTuple):
    """Adapted values: the built-in Fisher information, squared Hessian norms and the steps."""

    information: Coefficients
    squared_norms: Sites
    log_step_size: Array
    log_steps: Array


@dataclass(frozen=True, eq=False)
class ProgramTrajectoryMove(Move[Sites, Metric]):
    """A Hamiltonian move of all likelihood sites, under the built-in mass matrix.

    Sites that are not in the built-in model get a diagonal mass from the program's Hessian.
    """

    surrogate: Surrogate
    coordinates: Coordinates
    num_steps: int | None

    @property
    def updates(self) -> list[Update]:
        trend_sites = ("atom_trend", "atom_mean") if self.surrogate.trend else ()
        return [Update("trajectory", self.coordinates.names + trend_sites, "trajectory_acceptance")]

    def create_initial_sites(self, key: PRNGKeyArray) -> Sites:
        model, rows = self.surrogate.model, self.surrogate.rows
        sites = Parameters.create_initial(key, model, rows).to_sites(model, rows)
        return {
            name: sites[name] for name in self.surrogate.shared_sites if name not in COEFFICIENTS
        }

    def init_tuning(self, state: Sites) -> Metric:
        information = compute_initial_information(
            self.surrogate.model.truncation, self.surrogate.rows
        )
        ones = jax.tree.map(jnp.ones_like, self.coordinates.unconstrain_sites(state))
        return Metric(information, ones, jnp.array(-1.5, float), jnp.array(2.0, float))

    def update_state(
        self, key: PRNGKeyArray, sites: Sites, tuning: Metric, context: Context
    ) -> tuple[Sites, Info]:
        trajectory_key, accept_key = jax.random.split(key)
        unconstrained, state = (
            self.coordinates.unconstrain_sites(sites),
            self.surrogate.build_parameters(sites),
        )
        (information, squared_norms), inverse_temperature = tuning[:2], context.inverse_temperature
        mass = {
            name: (jnp.sqrt(squared_norms[name]) + 1e-2)[..., None, None]
            for name in self._custom_sites
        }
        mass |= self._compute_coefficient_mass(
            state, information, squared_norms, inverse_temperature
        )

        origin = {
            k: v[..., None] if k in self._custom_sites else v for k, v in unconstrained.items()
        }
        if self.surrogate.trend:
            origin["atom_trend"] = sites["atom_trend"]
            total = inverse_temperature * information.atoms.sum(0)
            mass["atom_trend"] = compute_step_precision(self.surrogate.model.prior, total)

        def split_position(position: Sites) -> tuple[Sites, Sites]:
            coordinates = {
                name: position[name].reshape(value.shape) for name, value in unconstrained.items()
            }
            if not self.surrogate.trend:
                return coordinates, sites
            # The trend translates the atoms and their mean, which is a volume-preserving shear.
            step = spread_trend(position["atom_trend"] - sites["atom_trend"], len(state.atom_mean))
            trend_sites = {
                "atom_trend": position["atom_trend"],
                "atom_mean": sites["atom_mean"] + step,
            }
            return coordinates | {"atoms": coordinates["atoms"] + step}, sites | trend_sites

        def compute_log_density(position: Sites) -> Array:
            return self.coordinates.compute_density(*split_position(position)).compute_total(
                inverse_temperature
            )

        step_size = jnp.exp(tuning.log_step_size)
        steps = self.num_steps or jnp.exp(tuning.log_steps).round().astype(int)
        path = simulate_trajectory(
            trajectory_key, jax.grad(compute_log_density), origin, mass, step_size, steps
        )
        ends = jax.tree.map(lambda *both: jnp.stack(both), origin, path.position)
        log_ratio = jnp.diff(jax.lax.map(compute_log_density, ends))[0] + path.kinetic_loss
        proposal = self.coordinates.constrain_sites(*split_position(path.position))
        sites, probability = accept_proposal(
            jax.random.uniform(accept_key), log_ratio, proposal, sites
        )
        return sites, {"trajectory_acceptance": probability, "growth": path.growth}

    def update_tuning(
        self, key: PRNGKeyArray, tuning: Metric, state: Sites, info: Info, context: Context
    ) -> Metric:
        rate, probability = context.iteration.learning_rate, info["trajectory_acceptance"]
        unconstrained = self.coordinates.unconstrain_sites(state)
        latest = (
            compute_fisher_information(self.surrogate.build_parameters(state), self.surrogate.rows),
            self._estimate_hessian_norms(key, unconstrained, state, context.inverse_temperature),
        )
        return Metric(
            *context.iteration.update_average(tuning[:2], latest),
            jnp.minimum(tuning.log_step_size + rate * (probability - _TARGET_ACCEPTANCE), 0.0),
            adapt_step_count(tuning.log_steps, info["growth"], _OVERHEAD_STEPS, rate * probability),
        )

    @property
    def _custom_sites(self) -> list[str]:
        return [name for name in self.coordinates.names if name not in self.surrogate.shared_sites]

    def _compute_coefficient_mass(
        self,
        state: Parameters,
        information: Coefficients,
        squared_norms: Sites,
        inverse_temperature: Array,
    ) -> Sites:
        surrogate, mass = self.surrogate, {}
        builtin = compute_prior_precision(surrogate.model, state, surrogate.rows)
        for name, hypers in (("sticks", surrogate.stick_hypers), ("atoms", surrogate.atom_hypers)):
            if name in surrogate.shared_sites:
                diagonal = jnp.sqrt(squared_norms[name].mean(0))[..., None] + 1e-4
                prior = getattr(builtin, name) if hypers else diagonal * jnp.eye(diagonal.shape[-2])
                data = DataMass.from_information(getattr(information, name)).blocks[
                    : len(squared_norms[name])
                ]
                mass[name] = prior + inverse_temperature * data
        return mass

    def _estimate_hessian_norms(
        self, key: PRNGKeyArray, unconstrained: Sites, sites: Sites, inverse_temperature: Array
    ) -> Sites:
        """Return unbiased estimates of the squared norms of the Hessian's rows.

        The coefficients use the prior's Hessian, as the Fisher information covers the likelihood.
        """
        keys = dict(zip(unconstrained, jax.random.split(key, len(unconstrained)), strict=True))
        squared_norms: Sites = {}

        def compute_log_density(weight: Array | None, subset: Sites) -> Array:
            return self.coordinates.compute_density(unconstrained | subset, sites).compute_total(
                weight
            )

        for names, weight in (
            (unconstrained.keys() - self._custom_sites, None),
            (self._custom_sites, inverse_temperature),
        ):
            subset = {name: unconstrained[name] for name in names}
            signs = {k: jax.random.rademacher(keys[k], v.shape, v.dtype) for k, v in subset.items()}
            squared_norms |= jax.jvp(
                jax.grad(partial(compute_log_density, weight)), (subset,), (signs,)
            )[1]
        return {name: jnp.nan_to_num(value**2) for name, value in squared_norms.items()}


@dataclass(frozen=True)
class ExtendedMixtureSampler(ProgramSampler):
    """Tests the built-in sampler's proposals on the program's density, and is therefore exact."""

    num_rungs: int | None = None
    num_steps: int | None = None

    def __post_init__(self) -> None:
        validate_options(self.num_rungs, self.num_steps)

    def build_moves(self, program: Program) -> list[Move]:
        return _assign_moves(program, self.num_steps)

    def count_rungs(self, data: Observations | None) -> int:
        return self.num_rungs or (schedule.select_default_rungs(self.model, data) if data else 1)

    def build_schedule(self, data: Observations) -> Schedule:
        rung_count = self.count_rungs(data)
        default = schedule.build_mixture_schedule(
            self.model, data, rung_count, 2 * min(rung_count, 2)
        )
        return default._replace(pooled_warmup=None)

    def estimate_cost(self, data: Observations) -> DeviceCost:
        # Automatic differentiation stores every logit, and in float64.
        cost = schedule.estimate_mixture_cost(self.model, data, self.count_rungs(data))
        return DeviceCost(8 * cost.seconds, 4 * cost.memory_bytes)

    def check_memory_limit(self, data: Observations) -> None:
        schedule.check_memory_limit(self.model, data, all_logits=True)


def _assign_moves(program: Program, num_steps: int | None) -> list[Move]:
    """Assign each site of a custom mixture to the most efficient moves that support it."""
    if program.call is None or program.data is None:
        return [build_global_nuts(program)]
    model: Any = program.call.model
    surrogate = Surrogate.from_program(program, model, program.data)
    if "atoms" not in surrogate.shared_sites:
        return [build_global_nuts(program)]
    hypers = [
        Proposal(name, sites, partial(surrogate.propose_conjugate, update, sites))
        for name, sites, update in (
            ("stick hyperparameter", surrogate.stick_hypers, update_stick_hyper),
            ("atom hyperparameters", surrogate.atom_hypers, update_atom_hypers),
            ("trend", surrogate.trend, update_trend),
        )
        if sites
    ]
    jumps = [Proposal("rescale", surrogate.rescaled_sites, surrogate.propose_rescale)] * bool(
        surrogate.rescaled_sites
    )
    if "sticks" in surrogate.shared_sites:
        jumps.append(
            Proposal("reorder", COEFFICIENTS, partial(surrogate.propose_permutation, False), 3)
        )
        jumps.append(
            Proposal("exchange", COEFFICIENTS, partial(surrogate.propose_permutation, True), 3)
        )
    likelihood_sites = Coordinates(program, program.likelihood_sites)
    likelihood_sites.validate_continuous("A trajectory")
    moves: list[Move] = [MetropolisMove(program, jumps)] if jumps else []
    moves.append(ProgramTrajectoryMove(surrogate, likelihood_sites, num_steps))
    # Given the atoms, the hyperparameters' posterior scales depend on the atoms' dispersion, so no
    # single step size fits. They are whitened, and the trend is updated only by its proposal and
    # the trajectory.
    moved = (*likelihood_sites.names, *surrogate.trend)
    others = tuple(name for name in program.latents if name not in moved)
    prior_only_sites = Coordinates(program, others, HIERARCHICAL_SITES)
    if prior_only_sites.names and set(prior_only_sites.names) <= {
        name for proposal in hypers for name in proposal.sites
    }:
        return [
            FallbackMove(MetropolisMove(program, hypers), NutsMove(prior_only_sites, max_depth=5)),
            *moves,
        ]
    before: list[Move] = [MetropolisMove(program, hypers)] if hypers else []
    return [
        *before,
        *moves,
        *([NutsMove(prior_only_sites, max_depth=8)] if prior_only_sites.names else []),
    ]
