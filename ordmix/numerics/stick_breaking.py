"""Stick-breaking, which defines both the mixture weights and the continuation ratios.

The pieces lie along the first axis. Callers keep the rows on the last one, where XLA vectorises.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Num


def compute_log_stick_lengths(logits: Float[Array, "stick ..."]) -> Float[Array, "stick+1 ..."]:
    """Return the pieces' log lengths, when break k takes φ(logits[k]) of the remaining length.

    The last piece is what remains. Results are finite for all finite logits.
    """

    def break_stick(log_remaining: Array, logit: Array) -> tuple[Array, Array]:
        log_next_remaining = log_remaining - jax.nn.softplus(logit)
        return log_next_remaining, log_next_remaining + logit

    log_remaining, pieces = jax.lax.scan(
        break_stick, jnp.zeros(logits.shape[1:], logits.dtype), logits
    )
    return jnp.concatenate([pieces, log_remaining[None]])


def compute_stick_lengths(logits: Float[Array, "stick ..."]) -> Float[Array, "stick+1 ..."]:
    """Return the pieces' lengths without taking logs, which is several times faster."""

    def break_stick(remaining: Array, fractions: tuple[Array, Array]) -> tuple[Array, Array]:
        return remaining * fractions[1], remaining * fractions[0]

    remaining, pieces = jax.lax.scan(
        break_stick, jnp.ones(logits.shape[1:], logits.dtype), compute_break_fractions(logits)
    )
    return jnp.concatenate([pieces, remaining[None]])


def compute_break_fractions(logits: Array) -> tuple[Array, Array]:
    """Return φ(logits) and 1 − φ(logits), each to full relative precision."""
    # Clipping keeps the odds finite, and changes the first fraction by about the smallest float.
    odds = jnp.exp(jnp.minimum(-logits, math.log(jnp.finfo(logits.dtype).max) - 2))
    fraction = 1 / (1 + odds)
    return fraction, odds * fraction


def compute_binomial_log_kernel(logits: Array, events: Array, trials: Array) -> Array:
    """Return log φ(logits)^events (1 − φ(logits))^(trials − events), element by element."""
    return events * logits - trials * jax.nn.softplus(logits)


def compute_events_and_trials(
    counts: Num[Array, "stick+1 ..."],
) -> tuple[Num[Array, "stick ..."], Num[Array, "stick ..."]]:
    """Return each break's binomial events, counts[k], and trials, the sum of counts[k:]."""

    def accumulate_trials(tail_sum: Array, count: Array) -> tuple[Array, Array]:
        return tail_sum + count, tail_sum + count

    _, trials = jax.lax.scan(accumulate_trials, counts[-1], counts[:-1], reverse=True)
    return counts[:-1], trials
