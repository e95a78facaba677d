"""Metropolis-Hastings moves that test arbitrary proposals on the program's density."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.metropolis import accept_proposal
from ordmix.inference.moves import Context, Info, Move, Update, replace_sites
from ordmix.inference.program import Program
from ordmix.models.base import Sites

_TARGET_ACCEPTANCE, _FALLBACK_THRESHOLD = 0.35, 0.15

type LogStepSizes = Float[Array, " proposal"]


class Proposal(NamedTuple):
    """A proposal that is made `repeat_count` times in a sweep.

    `propose` takes a key, the sites and an adapted step size. It returns new values for its own
    sites, and the log of the Hastings ratio with any Jacobian.
    """

    name: str
    sites: tuple[str, ...]
    propose: Callable[[PRNGKeyArray, Sites, Array], tuple[Sites, Array]]
    repeat_count: int = 1


@dataclass(frozen=True, eq=False)
class MetropolisMove(Move[Sites, LogStepSizes]):
    """Metropolis-Hastings steps that share one compiled copy of the program's density."""

    program: Program
    proposals: Sequence[Proposal]

    @property
    def updates(self) -> list[Update]:
        return [
            Update(each.name, each.sites, f"{each.name.replace(' ', '_')}_acceptance")
            for each in self.proposals
        ]

    def init_tuning(self, state: Sites) -> LogStepSizes:
        return jnp.full(len(self.proposals), -2.0, float)

    def update_state(
        self, key: PRNGKeyArray, state: Sites, tuning: LogStepSizes, context: Context
    ) -> tuple[Sites, Info]:
        moved = {name for proposal in self.proposals for name in proposal.sites}
        affects_likelihood = moved.intersection(self.program.likelihood_sites)
        exponent = context.inverse_temperature if affects_likelihood else None

        def build_branch(index: int) -> Callable[[PRNGKeyArray, Sites], tuple[Sites, Array]]:
            def propose_sites(key: PRNGKeyArray, sites: Sites) -> tuple[Sites, Array]:
                step_size = jnp.exp(tuning[index])
                values, log_ratio = self.proposals[index].propose(key, sites, step_size)
                return replace_sites(sites, values), jnp.asarray(log_ratio, float)

            return propose_sites

        # The first step proposes the current state, which computes its density.
        counts = [proposal.repeat_count for proposal in self.proposals]
        branches = [*map(build_branch, range(len(counts))), lambda _, sites: (sites, jnp.zeros(()))]
        order = jnp.array(
            [len(counts), *(k for k, count in enumerate(counts) for _ in range(count))]
        )

        def run_step(current: tuple[Sites, Array], step: tuple[Array, Array]) -> tuple[Any, Array]:
            index, (propose_key, accept_key) = step
            proposal, log_ratio = jax.lax.switch(index, branches, propose_key, current[0])
            log_density = self.program.compute_density(proposal).compute_total(exponent)
            log_ratio += log_density - current[1]
            uniform = jax.random.uniform(accept_key)
            return accept_proposal(uniform, log_ratio, (proposal, log_density), current)

        steps = (order, jax.random.split(key, (len(order), 2)))
        (state, _), probabilities = jax.lax.scan(
            run_step, (state, jnp.array(-jnp.inf, float)), steps
        )
        rates = jax.ops.segment_sum(probabilities[1:], order[1:], len(counts)) / jnp.array(counts)
        return state, dict(zip(self.stat_names, rates, strict=True)) | {"rates": rates}

    def update_tuning(
        self, key: PRNGKeyArray, tuning: LogStepSizes, state: Sites, info: Info, context: Context
    ) -> LogStepSizes:
        excess = info["rates"] - _TARGET_ACCEPTANCE
        return jnp.minimum(tuning + context.iteration.learning_rate * excess, 0.5)


class FallbackTuning(NamedTuple):
    """The tunings of the two moves, and each proposal's average acceptance rate."""

    primary: LogStepSizes
    fallback: Any
    rates: Float[Array, " proposal"]


@dataclass(frozen=True, eq=False)
class FallbackMove(Move[Sites, FallbackTuning]):
    """Proposals, and a slower move that runs after warm-up only if an acceptance rate is low."""

    primary: MetropolisMove
    fallback: Move

    @property
    def updates(self) -> list[Update]:
        return self.primary.updates + self.fallback.updates

    @property
    def stat_names(self) -> tuple[str, ...]:
        return self.primary.stat_names + self.fallback.stat_names

    def init_tuning(self, state: Sites) -> FallbackTuning:
        primary = self.primary.init_tuning(state)
        return FallbackTuning(primary, self.fallback.init_tuning(state), jnp.zeros_like(primary))

    def update_state(
        self, key: PRNGKeyArray, state: Sites, tuning: FallbackTuning, context: Context
    ) -> tuple[Sites, Info]:
        key, fallback_key = jax.random.split(key)
        state, info = self.primary.update_state(key, state, tuning.primary, context)
        run_fallback = jax.jit(
            lambda: self.fallback.update_state(fallback_key, state, tuning.fallback, context)
        )
        skipped = jax.tree.map(jnp.zeros_like, jax.eval_shape(run_fallback)[1])
        skipped |= {name: skipped[name] + jnp.nan for name in skipped.keys() - {"diverging"}}
        is_needed = context.iteration.is_warmup | (tuning.rates.min() < _FALLBACK_THRESHOLD)
        moved, fallback_info = jax.lax.cond(is_needed, run_fallback, lambda: (state, skipped))
        return moved, info | fallback_info

    def update_tuning(
        self, key: PRNGKeyArray, tuning: FallbackTuning, state: Sites, info: Info, context: Context
    ) -> FallbackTuning:
        return FallbackTuning(
            self.primary.update_tuning(key, tuning.primary, state, info, context),
            self.fallback.update_tuning(key, tuning.fallback, state, info, context),
            context.iteration.update_average(tuning.rates, info["rates"]),
        )
