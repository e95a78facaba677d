"""Non-reversible parallel tempering of the likelihood, on a ladder that adapts in warm-up."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ordmix.inference.moves import Iteration
from ordmix.inference.outliers import LOG_LIKELIHOOD
from ordmix.numerics.backend import map_batch
from ordmix.validation import validate_integer

STAT_NAMES = ("swap_rate", "lowest_power", LOG_LIKELIHOOD)
_INITIAL_GAP, _MAX_GAP = 0.15, 1.0
_TARGET_SWAP_RATE = 0.33


def validate_options(num_rungs: int | None, num_steps: int | None = None) -> None:
    """Raise ValueError unless each option is None or an integer, up to 64 and 1,024."""
    for name, value, maximum in (("num_rungs", num_rungs, 64), ("num_steps", num_steps, 1024)):
        if value is not None:
            validate_integer(name, value, maximum=maximum)


def create_log_gaps(rung_count: int) -> Float[Array, " rung-1"]:
    """Return the initial ladder: the log of each decrease in the log inverse temperature."""
    return jnp.log(jnp.full(rung_count - 1, _INITIAL_GAP, float))


def compute_inverse_temperatures(log_gaps: Float[Array, " rung-1"]) -> Float[Array, " rung"]:
    """Return the likelihood's exponent on each rung, starting from exactly 1."""
    return jnp.exp(-jnp.cumulative_sum(jnp.exp(log_gaps), include_initial=True))


def map_rungs[A, B](function: Callable[[A], B], stacked: A, is_vectorized: bool = False) -> B:
    """Map over the rungs. A single rung needs neither a loop nor batched branches.

    `is_vectorized` avoids the loop on a CPU too, which compiles faster.
    """
    if len(jax.tree.leaves(stacked)[0]) > 1:
        return jax.vmap(function)(stacked) if is_vectorized else map_batch(function, stacked)
    return jax.tree.map(lambda leaf: leaf[None], function(get_target_replica(stacked)))


def swap_replicas[T](
    key: PRNGKeyArray,
    replicas: T,
    log_likelihoods: Float[Array, " rung"],
    log_gaps: Float[Array, " rung-1"],
    iteration: Iteration,
) -> tuple[T, Float[Array, " rung-1"], dict[str, Array]]:
    """Return the replicas after a round of swaps, the adapted ladder, and `STAT_NAMES`."""
    inverse_temperatures = compute_inverse_temperatures(log_gaps)
    sources, probabilities = draw_swaps(key, log_likelihoods, inverse_temperatures, iteration.i)
    adapted = log_gaps + iteration.learning_rate * (probabilities - _TARGET_SWAP_RATE) / 2
    log_gaps = jnp.where(iteration.is_warmup, jnp.minimum(adapted, jnp.log(_MAX_GAP)), log_gaps)
    swap_rate = probabilities.sum() / max(len(probabilities), 1)
    values = (swap_rate, inverse_temperatures[-1], log_likelihoods[sources[0]])
    stats = dict(zip(STAT_NAMES, values, strict=True))
    return jax.tree.map(lambda leaf: leaf[sources], replicas), log_gaps, stats


def draw_swaps(
    key: PRNGKeyArray,
    log_likelihoods: Float[Array, " rung"],
    inverse_temperatures: Float[Array, " rung"],
    sweep_index: Int[Array, ""],
) -> tuple[Int[Array, " rung"], Float[Array, " rung-1"]]:
    """Propose swaps between even and odd adjacent pairs alternately, or always for one pair.

    Returns the rung from which each rung takes its state, and every pair's acceptance probability.
    """
    log_ratios = -jnp.diff(inverse_temperatures) * jnp.diff(log_likelihoods)
    probabilities = jnp.exp(jnp.minimum(jnp.nan_to_num(log_ratios, nan=-jnp.inf), 0.0))
    pair_count = len(probabilities)
    is_proposed = (jnp.arange(pair_count) % 2 == sweep_index % 2) | (pair_count == 1)
    swaps = (is_proposed & (jax.random.uniform(key, (pair_count,)) < probabilities)).astype(int)
    shifts = jnp.pad(swaps, (0, 1)) - jnp.pad(swaps, (1, 0))
    return jnp.arange(pair_count + 1) + shifts, probabilities


def get_target_replica[T](replicas: T) -> T:
    """Return the entry of the untempered rung."""
    return jax.tree.map(lambda leaf: leaf[0], replicas)


def replace_target_replica[T](replicas: T, state: T) -> T:
    """Return `replicas` with `state` on the untempered rung."""
    return jax.tree.map(lambda leaves, new: leaves.at[0].set(new), replicas, state)
