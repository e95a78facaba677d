"""Moves for a custom parametric program: built-in proposals, tested on the program's density."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers

from ordmix.concurrency import isolate_handlers
from ordmix.distributions import SpikeSlab
from ordmix.inference.coordinates import Coordinates
from ordmix.inference.metropolis_move import MetropolisMove, Proposal
from ordmix.inference.moves import Move
from ordmix.inference.nuts import NutsMove, build_global_nuts
from ordmix.inference.parametric.samplers import ParametricSampler, select_move
from ordmix.inference.parametric.space import Space
from ordmix.inference.parametric.target import Choice, Target, Vector
from ordmix.inference.program import Program
from ordmix.inference.program_sampler import ProgramSampler
from ordmix.inference.schedule import Schedule
from ordmix.models.base import Sites
from ordmix.models.observations import Observations
from ordmix.models.ownership import copy_as_builtin, find_builtin_class
from ordmix.models.parametric import ACTIVE_COLUMNS, ParametricModel, Part

_RANDOM_FLIP_COUNT = 4
_MAX_NARROW_COLUMNS = 32


@dataclass(frozen=True, eq=False)
class ProgramTarget(Target):
    """The program's density in the built-in sampler's coordinates, given the other `sites`."""

    program: Program
    builtin_prior: Program

    def compute_log_density(self, choice: Choice, vector: Vector) -> Float[Array, ""]:
        point = self.unpack_vector(vector, choice.included, choice.slots)
        sites = self.sites | self.likelihood.space.write_point(jax.random.key(0), point)
        # The two forms of the built-in prior differ by the Jacobian and the empty slots' padding.
        change = (
            self.compute_log_prior(vector) - self.builtin_prior.compute_density(sites).other_terms
        )
        return change + self.program.compute_density(sites).compute_total()

    def compute_log_correction(self, choice: Choice, vector: Vector) -> Float[Array, ""]:
        return self.compute_log_density(choice, vector)

    def compute_gradient(self, choice: Choice, vector: Vector) -> Vector:
        return jax.grad(partial(self.compute_log_density, choice))(vector)


@dataclass(frozen=True)
class ExtendedParametricSampler(ProgramSampler):
    """Uses the default moves for parts that keep their built-in sites, and NUTS for the others."""

    capacity: int | None = None
    num_jumps: int | None = None

    def build_schedule(self, data: Observations) -> Schedule:
        return Schedule(500, 1, 8000)

    def compute_capacity(self, num_columns: int, num_levels: int) -> int:
        """Return the largest number of columns in one model, the intercept included."""
        sampler = self._build_surrogate(self.model, num_columns)
        return replace(sampler, model=self.model).compute_capacity(num_columns, num_levels)

    def build_moves(self, program: Program) -> list[Move]:
        if program.call is None or (data := program.data) is None:
            return [build_global_nuts(program)]
        model: Any = program.call.model
        with isolate_handlers(), handlers.seed(rng_seed=0):
            design = model.covariates(model.remove_group_codes(data.X))
        codes = data.X[:, model.count_design_columns(data.X.shape[1]) :]
        # The program's density covers the ranges, so no level is imputed.
        data = data._replace(X=jnp.hstack([design, codes]), ranges=None)
        surrogate = self._build_surrogate(model, data.X.shape[1])
        moves: list[Move] = []
        flips: list[Proposal] = []
        owned: set[str] = set()
        for part in model.parts(data.counts.shape[1]):
            space = Space(
                surrogate.model, _build_builtin_part(part), design.shape[1], surrogate.capacity
            )
            prior = Program.from_function(_sample_part, space)
            if len(program.find_shared_sites(prior)) < len(prior.latents):
                _validate_no_selection(program, part, "its sites differ from the built-in model's")
                continue
            create_target = partial(ProgramTarget, program=program, builtin_prior=prior)
            move = select_move(space)(space, data, self.num_jumps, None, create_target)
            if space.num_groups:
                _validate_spike_slab(program, model, part)
                sites = (part.site("included"), part.site("coefficients"))
                flips.append(
                    Proposal(
                        f"{part.name} flips",
                        sites,
                        partial(_propose_flip, space),
                        _RANDOM_FLIP_COUNT,
                    )
                )
            moves.append(move)
            owned |= prior.latents.keys()
        if flips:
            moves.append(MetropolisMove(program, flips))
        if others := tuple(name for name in program.latents if name not in owned):
            moves.append(NutsMove(Coordinates(program, others)))
        return moves

    def _build_surrogate(self, model: ParametricModel, column_count: int) -> ParametricSampler:
        """The default capacity assumes the built-in prior, so a narrow design gets all columns."""
        is_narrow = model.count_design_columns(column_count) <= _MAX_NARROW_COLUMNS
        capacity = _MAX_NARROW_COLUMNS if self.capacity is None and is_narrow else self.capacity
        names = ("variance", "select", "groups", "group_sizes", "ordered_distribution")
        surrogate = ParametricModel().replace_fields(
            **{name: getattr(model, name) for name in names}
        )
        return ParametricSampler(surrogate, capacity, self.num_jumps)


def _propose_flip(space: Space, key: PRNGKeyArray, sites: Sites, _: Array) -> tuple[Sites, Array]:
    """Propose to add or delete a random group. This is valid for any program."""
    group_key, key = jax.random.split(key)
    names = space.part.site("included"), space.part.site("coefficients")
    group = jax.random.randint(group_key, (), 0, space.num_groups)
    was_included, columns = sites[names[0]][group] > 0, space.groups == group
    distribution = space.model.coefficient_prior(
        space.part, columns, space.compute_scale_tril(space.read_point(sites).shape)
    )
    change = jnp.where(was_included, sites[names[1]] * columns, distribution.sample(key))
    included, sign = sites[names[0]].at[group].set(~was_included), jnp.where(was_included, -1, 1)
    is_within_capacity = space.find_slots(included > 0).count <= space.capacity
    new = dict(zip(names, (included, sites[names[1]] + sign * change), strict=True))
    return new, jnp.where(is_within_capacity, -sign * distribution.log_prob(change), -jnp.inf)


def _build_builtin_part(part: Part) -> Part:
    """Fix the inclusion rate, as a custom program may not allow marginalizing it."""
    prior = copy_as_builtin(part.prior, find_builtin_class(type(part.prior)))
    if prior.inclusion_beta is not None:
        prior = replace(prior, inclusion_beta=None, inclusion=prior.mean_inclusion(1))
    return part._replace(prior=prior)


def _sample_part(space: Space) -> None:
    scale_tril = space.model.sample_scale(space.part)
    space.model.latent_mean(space.part, jnp.zeros((1, space.num_columns)), scale_tril)
    space.model.sample_cutpoints(space.part, scale_tril[0, 0])
    for term in space.terms:
        term.sample_sd(space.part.width)
        term.sample_noise(1, space.part.width)


def _validate_spike_slab(program: Program, model: ParametricModel, part: Part) -> None:
    """Raise ValueError unless the program zeroes the same coefficients as the reversible jumps."""
    site = program.prototype[part.site("coefficients")]
    if type(site["fn"]) is not SpikeSlab:
        _validate_no_selection(program, part, "its coefficients' prior is not a SpikeSlab")
    is_builtin = not model.overrides("sample_active", "get_column_groups")
    mask = site["infer"].get(ACTIVE_COLUMNS)
    if not (is_builtin and mask and site["fn"].active is mask.active):
        _validate_no_selection(
            program, part, "its active columns are computed by an overridden method"
        )


def _validate_no_selection(program: Program, part: Part, reason: str) -> None:
    if part.site("included") in program.prototype:
        raise ValueError(
            f"No sampler can select the {part.name} part's covariates, as {reason}. "
            "Override `slab` or `inclusion_prior` instead, or pass select=False."
        )
