"""The Markov kernel, which runs any sampler's moves for `ordmix.fit` and NumPyro's `MCMC`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.infer.mcmc import MCMCKernel
from numpyro.util import identity

from ordmix.concurrency import isolate_handlers
from ordmix.inference import tempering
from ordmix.inference.moves import Context, Info, Iteration, Move, Sweep, Update
from ordmix.inference.responses import ResponseLayout
from ordmix.inference.sampler import Arguments, Sampler
from ordmix.models.base import Model, Sites
from ordmix.models.observations import Observations, is_traced
from ordmix.numerics.backend import BoundedJit, map_batch, use_full_precision
from ordmix.random import sweep_key

# A compiled mixture sampler holds about 1,000 memory mappings, and Linux allows a process 65,530.
MAX_CACHED_SAMPLERS = 8
_NUMPYRO_STAT_NAMES = {"accept_prob": "acceptance_rate", "num_steps": "n_steps"}


class ChainState(NamedTuple):
    """A chain's state. `z` holds the program's latent sites, on their supports.

    `replicas` and each move's entry of `tunings` have the rung as their first axis. Each of `stats`
    is also an attribute, as ``extra_fields`` of NumPyro's `MCMC.run` requires.
    """

    z: Sites
    replicas: Any
    tunings: list[Any]
    log_gaps: Float[Array, " rung-1"]
    stats: dict[str, Array]
    iteration: Iteration
    rng_key: PRNGKeyArray
    layout: ResponseLayout | None

    @property
    def diverging(self) -> Array:
        """Whether the last sweep had a NUTS transition that diverged."""
        return self.stats.get("diverging", jnp.zeros_like(self.iteration.i)) > 0

    @property
    def acceptance_rate(self) -> Array:
        """The acceptance probability of the last sweep's main move. An exact draw has 1."""
        rates = [rate for name, rate in self.stats.items() if name.endswith("_acceptance")]
        mean = jnp.stack(rates or [jnp.ones_like(self.iteration.i, float)]).mean(0)
        return self.stats.get("acceptance_rate", mean)

    def __getattr__(self, name: str) -> Array:
        if name in _NUMPYRO_STAT_NAMES:
            return getattr(self, _NUMPYRO_STAT_NAMES[name])
        if name not in self.stats:
            known = sorted({"diverging", "acceptance_rate", *self.stats})
            raise AttributeError(f"The kernel has no statistic {name!r}. It has {known}.")
        return self.stats[name]


@dataclass(frozen=True)
class Kernel(MCMCKernel):
    """Runs the sampler's moves on each replica, adapts them in warm-up, and swaps the replicas."""

    sampler: Sampler

    @property
    def model(self) -> Any:
        """The program whose posterior is sampled."""
        return self.sampler.model

    @property
    def sample_field(self) -> str:
        return "z"

    @property
    def default_fields(self) -> tuple[str, ...]:
        return ("z", "diverging", "acceptance_rate")

    def updates(self, *args: Any, **kwargs: Any) -> list[Update]:
        """Return each update and the sites that it modifies, given the program's arguments."""
        updates: list[Update] = []
        jax.eval_shape(
            lambda: updates.extend(_list_updates(self.sampler.build_sweep((args, kwargs), None)))
        )
        return updates

    def get_diagnostics_str(self, state: ChainState) -> str:
        return f"acc. prob={state.acceptance_rate:.2f}"

    def get_constrain_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Sites], Sites]:
        """The sites are constrained already. `Gibbs` calls this without the other blocks' sites."""
        return identity

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Sites], Sites]:
        """Return the function that adds the program's deterministic sites to a draw."""
        if isinstance(self.model, Model) and self.model.is_builtin:
            return identity
        kwargs = self._restore_keywords(vars(self).get("_layout"), model_args, model_kwargs)

        def add_deterministic_sites(sites: Sites) -> Sites:
            with isolate_handlers(), use_full_precision():
                program = handlers.trace(handlers.substitute(self.model, sites))
                trace = program.get_trace(*model_args, **kwargs)
            return sites | {k: v["value"] for k, v in trace.items() if v["type"] == "deterministic"}

        return add_deterministic_sites

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: Sites | None,
        model_args: tuple[Any, ...],
        model_kwargs: dict[str, Any],
    ) -> ChainState:
        """Initialize one chain or a batch. `init_params` holds constrained values of any sites."""
        arguments = (model_args, model_kwargs)
        create_state: Callable[..., ChainState]
        if (data := self.sampler.read_observations(arguments)) is None:
            create_state = jax.jit(partial(_create_state, self.sampler, num_warmup, arguments))
        else:
            create_state = partial(_create_cached_state, self.sampler, num_warmup, data)
        if _is_batch(rng_key):
            create_state = jax.vmap(create_state)
        state = create_state(rng_key, dict(init_params or {}))
        validate_start(state)
        # NumPyro passes no state to postprocess_fn. `_layout` is not a field, so equality ignores
        # it.
        object.__setattr__(self, "_layout", state.layout)
        return state

    @use_full_precision()
    def sample(
        self, state: ChainState, model_args: tuple[Any, ...], model_kwargs: dict[str, Any]
    ) -> ChainState:
        """Advance one chain, or a batch, by one sweep.

        The chains of a batch share their average tuning and one iteration counter. Adaptation is
        thus pooled, and loop bounds and branch predicates stay scalar under `jax.vmap`.
        """
        kwargs = self._restore_keywords(state.layout, model_args, model_kwargs)
        sweep = self.sampler.build_sweep((model_args, kwargs), state.layout)
        if not _is_batch(state.rng_key):
            return _run_sweep(sweep, state)
        pooled = {
            index: jax.tree.map(lambda leaf: leaf.mean(0), state.tunings[index])
            for index, move in enumerate(sweep.moves)
            if move.is_pooled
        }
        iteration, log_gaps = Iteration(*(each[0] for each in state.iteration)), state.log_gaps

        def run_chain(chain: ChainState) -> ChainState:
            tunings = [pooled.get(index, tuning) for index, tuning in enumerate(chain.tunings)]
            chain = chain._replace(tunings=tunings, log_gaps=log_gaps.mean(0), iteration=iteration)
            return _run_sweep(sweep, chain)

        return map_batch(run_chain, state)

    def _restore_keywords(
        self, layout: ResponseLayout | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        """Restore the static entries of `kwargs` for a `Model`. Other signatures are unknown."""
        is_model = isinstance(self.model, Model)
        return layout.restore_keywords(args, kwargs) if layout and is_model else kwargs


def validate_start(state: ChainState) -> None:
    """Raise ValueError if `state.z` contains NaN, which marks a failed initialization."""
    if any(
        not is_traced(value) and np.isnan(np.asarray(value)).any() for value in state.z.values()
    ):
        raise ValueError(
            "The program's density is zero or undefined at every starting point that was tried. "
            "Check it for NaNs, or pass init_params to NumPyro's MCMC."
        )


@use_full_precision()
def _create_state(
    sampler: Sampler, num_warmup: int, arguments: Arguments, rng_key: PRNGKeyArray, given: Sites
) -> ChainState:
    parametrization, moves, data, rung_count = sampler.build_sweep(arguments, None)
    rng_key, key = _split_chain_key(rng_key)

    def create_replica(key: PRNGKeyArray) -> tuple[Any, list[Any]]:
        replica = parametrization.create_state(key, given, moves)
        return replica, [move.init_tuning(replica) for move in moves]

    # Independent initial states let the replicas start in different modes.
    keys = jax.random.split(key, rung_count or 1)
    replicas, tunings = tempering.map_rungs(create_replica, keys, is_vectorized=True)
    names = [name for move in moves for name in move.stat_names]
    return ChainState(
        z=parametrization.write_initial_sites(tempering.get_target_replica(replicas), given),
        replicas=replicas,
        tunings=tunings,
        log_gaps=tempering.create_log_gaps(rung_count or 1),
        stats=dict.fromkeys([*names, *tempering.STAT_NAMES * bool(rung_count)], jnp.zeros(())),
        iteration=Iteration(jnp.int32(0), jnp.int32(num_warmup)),
        rng_key=rng_key,
        layout=None if data is None else ResponseLayout.from_observations(data),
    )


@partial(BoundedJit, static_count=1, max_size=MAX_CACHED_SAMPLERS)
def _create_cached_state(
    sampler: Sampler, num_warmup: int, data: Observations, rng_key: PRNGKeyArray, given: Sites
) -> ChainState:
    return _create_state(sampler, num_warmup, data.as_call(), rng_key, given)


def _run_sweep(sweep: Sweep, state: ChainState) -> ChainState:
    """Advance one chain by one sweep."""
    parametrization, moves, _, rung_count = sweep
    rng_key, key = _split_chain_key(state.rng_key)
    swap_key, key = jax.random.split(key)
    inverse_temperatures = tempering.compute_inverse_temperatures(state.log_gaps)
    rungs = jnp.arange(len(inverse_temperatures))
    target = parametrization.read_sites(tempering.get_target_replica(state.replicas), state.z)
    target_tunings = tempering.get_target_replica(state.tunings)

    def run_rung(inputs: tuple[Array, Array, Any, list[Any]]) -> tuple[Any, ...]:
        rung, key, replica, tunings = inputs
        context = Context(state.iteration, inverse_temperatures[rung], rung == 0)
        tunings = list(map(_share_tuning, moves, tunings, target_tunings))
        replica, tunings, stats = _run_moves(key, moves, replica, tunings, context)
        log_likelihood = parametrization.compute_log_likelihood(replica) if rung_count else None
        return parametrization.drop_cache(replica), tunings, stats, log_likelihood

    replicas = tempering.replace_target_replica(state.replicas, target)
    replicas, tunings, stats, log_likelihoods = tempering.map_rungs(
        run_rung, (rungs, jax.random.split(key, len(rungs)), replicas, state.tunings)
    )
    stats, log_gaps = tempering.get_target_replica(stats), state.log_gaps
    if rung_count:
        replicas, log_gaps, swap_stats = tempering.swap_replicas(
            swap_key, replicas, log_likelihoods, log_gaps, state.iteration
        )
        stats |= swap_stats
    z = parametrization.write_sites(tempering.get_target_replica(replicas))
    iteration = state.iteration._replace(i=state.iteration.i + 1)
    return ChainState(z, replicas, tunings, log_gaps, stats, iteration, rng_key, state.layout)


def _run_moves(
    key: PRNGKeyArray, moves: Sequence[Move], replica: Any, tunings: list[Any], context: Context
) -> tuple[Any, list[Any], dict[str, Array]]:
    """Apply each of `moves` to `replica` and then, during warm-up, update its tuning."""
    transition_keys, adaptation_keys = jax.random.split(key, (2, len(moves)))
    infos: list[Info] = []
    stats: dict[str, Array] = {}
    for move, move_key, tuning in zip(moves, transition_keys, tunings, strict=True):
        replica, info = move.update_state(move_key, replica, tuning, context)
        infos.append(info)
        stats |= {name: jnp.asarray(info[name], float) for name in move.stat_names}

    def adapt_moves() -> list[Any]:
        return [
            move.update_tuning(adaptation_keys[index], tunings[index], replica, info, context)
            for index, (move, info) in enumerate(zip(moves, infos, strict=True))
        ]

    return replica, jax.lax.cond(context.iteration.is_warmup, adapt_moves, lambda: tunings), stats


def _share_tuning(move: Move, tuning: Any, target_tuning: Any) -> Any:
    shared = {name: getattr(target_tuning, name) for name in move.shared_tuning}
    return tuning._replace(**shared) if shared else tuning


def _list_updates(sweep: Sweep) -> list[Update]:
    updates = [update for move in sweep.moves for update in move.updates]
    if (sweep.rung_count or 1) > 1:
        sites = dict.fromkeys(name for update in updates for name in update.sites)
        updates.append(Update("tempering", tuple(sites), "swap_rate"))
    return [each._replace(sites=sweep.parametrization.add_scope(each.sites)) for each in updates]


def _is_batch(key: PRNGKeyArray) -> bool:
    """Return whether `key` is batched. Unlike `is_prng_key`, accept any generator's raw keys."""
    return key.ndim > (0 if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else 1)


def _split_chain_key(rng_key: PRNGKeyArray) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    rng_key, key = jax.random.split(rng_key)
    return rng_key, sweep_key(key)
