"""Samplers whose moves evaluate the program itself, and so support any program."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.moves import Move, Parametrization, Sweep, replace_sites
from ordmix.inference.program import Program, get_latent_values
from ordmix.inference.responses import ResponseLayout
from ordmix.inference.sampler import Arguments, Sampler
from ordmix.models.base import CALL, Sites
from ordmix.models.observations import Observations

_MAX_START_ATTEMPTS = 200
# The parametric sampler recovers from starts whose deviance is 1,000 times that of a uniform guess.
_MAX_START_DEVIANCE_RATIO = 20


class ProgramSampler(Sampler):
    """Calls the program with the unmodified arguments that the kernel received."""

    @abstractmethod
    def build_moves(self, program: Program) -> list[Move]:
        """Return moves that together update every latent site of `program`."""

    def count_rungs(self, data: Observations | None) -> int:
        """Return the number of rungs, given any data with which the program calls a model."""
        return 1

    def build_sweep(self, arguments: Arguments, layout: ResponseLayout | None) -> Sweep:
        program = Program.from_function(self.model, *arguments[0], **arguments[1])
        if layout and program.data is not None:
            program = program.replace_data(layout.restore_observations(program.data))
        moves, rung_count = self.build_moves(program), self.count_rungs(program.data)
        # On one rung, tempering would only cost another evaluation of the likelihood.
        tempered_count = rung_count if rung_count > 1 else None
        return Sweep(ProgramSites(program), moves, program.data, tempered_count)


@dataclass(frozen=True, eq=False)
class ProgramSites(Parametrization[Sites]):
    """The program's sites, named without the scope of its model."""

    program: Program

    def create_state(self, key: PRNGKeyArray, given: Sites, moves: Sequence[Move]) -> Sites:
        program, given = self.program, self.program.remove_scope(given)
        given = {name: replace_sites(program.latents, given)[name] for name in given}
        external = {k: v for k, v in given.items() if CALL not in program.prototype[k]["infer"]}

        def find_start(fixed: Sites) -> Sites:
            def propose_sites(key: PRNGKeyArray) -> Sites:
                proposals = (move.create_initial_sites(key) for move in moves)
                return {name: z for sites in proposals for name, z in sites.items()} | fixed

            return find_feasible_start(key, program, propose_sites)

        sites = find_start(given)
        if len(external) == len(given) or (data := program.data) is None:
            return sites
        count = (data.counts.sum(1) * (1 if data.weights is None else data.weights)).sum()
        log_likelihood = self.compute_log_likelihood(sites)
        return select_start(
            sites, find_start(external), log_likelihood, count, data.counts.shape[1]
        )

    def read_sites(self, state: Sites, sites: Sites) -> Sites:
        return self.program.remove_scope(sites)

    def write_sites(self, state: Sites) -> Sites:
        return self.program.add_scope(state)

    def add_scope(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(self.program.add_scope(dict.fromkeys(names)))

    def compute_log_likelihood(self, state: Sites) -> Float[Array, ""]:
        return self.program.compute_density(state).likelihood


def find_feasible_start(
    key: PRNGKeyArray, program: Program, propose_sites: Callable[[PRNGKeyArray], Sites]
) -> Sites:
    """Return sites with a finite log density, or NaN after 200 attempts.

    Attempt i takes `propose_sites`, and the other unconstrained values from U(−r, r), with
    r = 0.5 + i / 25.
    """

    def run_attempt(search: tuple[Array, Sites, Array]) -> tuple[Array, Sites, Array]:
        index, previous, _ = search
        scatter_key, proposal_key = jax.random.split(jax.random.fold_in(key, index))
        trace = program.trace_random_sites(
            scatter_key, 0.5 + index / 25, propose_sites(proposal_key)
        )
        sites = replace_sites(previous, get_latent_values(trace))
        return index + 1, sites, jnp.isfinite(program.compute_density(sites).compute_total())

    _, sites, is_found = jax.lax.while_loop(
        lambda search: ~search[2] & (search[0] < _MAX_START_ATTEMPTS),
        run_attempt,
        (jnp.array(0), jax.tree.map(jnp.asarray, program.latents), jnp.array(False)),
    )
    return {name: jnp.where(is_found, z, jnp.nan).astype(z.dtype) for name, z in sites.items()}


def select_start(
    given: Sites, default: Sites, log_likelihood: Array, individual_count: Array, level_count: int
) -> Sites:
    """Return `given`, unless its `log_likelihood` is too low for warm-up and `default` is finite.

    NumPyro's `Gibbs` starts its blocks at a prior draw, which a vague prior puts too far out.
    """
    uniform_log_likelihood = -(individual_count + 1) * np.log(level_count)
    is_usable = log_likelihood >= _MAX_START_DEVIANCE_RATIO * uniform_log_likelihood
    is_kept = is_usable | jnp.isnan(ravel_pytree(default)[0]).any()
    return jax.tree.map(partial(jnp.where, is_kept), given, default)
