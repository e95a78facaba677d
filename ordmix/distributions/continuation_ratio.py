"""Continuation-ratio logits, and their stick-breaking mixture."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import constraints

from ordmix.distributions.level_counts import LevelCounts
from ordmix.numerics.stick_breaking import (
    compute_binomial_log_kernel,
    compute_events_and_trials,
    compute_log_stick_lengths,
    compute_stick_lengths,
)


class ContinuationRatioMixture(LevelCounts):
    """A mixture of continuation-ratio logits, with the component summed out.

    p(Y) = Σ_ℓ ω_ℓ ∏_j Binomial(Y_j | m_j, φ(θ_ℓj)), where φ is the logistic function, m_j counts
    the individuals at level j or above, and ω_ℓ = φ(η_ℓ) ∏_{h<ℓ} (1 − φ(η_h)). The last component
    has the remainder. All the individuals of a row share a component.

    Parameters
    ----------
    stick_logits
        η, of shape (..., component − 1).
    logits
        θ, of shape (..., component, level − 1): the logits of P(Y = j | Y >= j).
    total_count
        The number of individuals in a row.

    Examples
    --------
    >>> mixture = ContinuationRatioMixture(jnp.zeros(1), jnp.array([[-2.0], [2.0]]))
    >>> print(mixture.probs.round(3))
    [0.5 0.5]
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "stick_logits": constraints.real_vector,
        "logits": constraints.real_matrix,
        "total_count": constraints.nonnegative_integer,
    }

    def __init__(
        self,
        stick_logits: ArrayLike,
        logits: ArrayLike,
        total_count: ArrayLike = 1,
        *,
        validate_args: bool | None = None,
    ) -> None:
        stick_logits, logits = jnp.asarray(stick_logits, float), jnp.asarray(logits, float)
        if logits.ndim < 2 or stick_logits.shape[-1:] != (logits.shape[-2] - 1,):
            raise ValueError(
                "stick_logits must have shape (..., component - 1) and logits "
                f"(..., component, level - 1), not {stick_logits.shape} and {logits.shape}."
            )
        batch_shape = jnp.broadcast_shapes(
            stick_logits.shape[:-1], logits.shape[:-2], jnp.shape(total_count)
        )
        self.stick_logits = jnp.broadcast_to(stick_logits, batch_shape + stick_logits.shape[-1:])
        self.logits = jnp.broadcast_to(logits, batch_shape + logits.shape[-2:])
        super().__init__(batch_shape, logits.shape[-1] + 1, total_count, validate_args)

    @property
    def log_weights(self) -> Float[Array, "*batch component"]:
        """The log of each component's weight ω."""
        return jnp.moveaxis(
            compute_log_stick_lengths(jnp.moveaxis(self.stick_logits, -1, 0)), 0, -1
        )

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        by_component = compute_log_stick_lengths(
            self.individual_logits(_move_ratios_first(self.logits))
        )
        log_weights = jnp.moveaxis(self.log_weights, -1, 0)
        return jnp.moveaxis(logsumexp(by_component + log_weights, axis=1), 0, -1)

    @property
    def probs(self) -> Float[Array, "*batch level"]:
        weights = compute_stick_lengths(jnp.moveaxis(self.stick_logits, -1, 0))
        by_component = compute_stick_lengths(
            self.individual_logits(_move_ratios_first(self.logits))
        )
        return jnp.moveaxis((by_component * weights).sum(1), 0, -1)

    def individual_logits(self, logits: Float[Array, "ratio ..."]) -> Array:
        """Return a component's logits for one individual of an unknown row."""
        return logits

    def ratio_log_likelihood(self, logits: Array, events: Array, trials: Array) -> Array:
        """Return the log-probability of each ratio's sequence. The ratios lie along axis 0."""
        return compute_binomial_log_kernel(logits, events, trials)

    def component_log_likelihood(
        self, counts: Float[Array, "... level"]
    ) -> Float[Array, "... component"]:
        """Return each component's log-probability of one sequence with these counts."""
        shape = jnp.broadcast_shapes(counts.shape[:-1], self.batch_shape)
        logits = _move_ratios_first(jnp.broadcast_to(self.logits, shape + self.logits.shape[-2:]))
        counts = jnp.moveaxis(jnp.broadcast_to(counts, shape + self.event_shape), -1, 0)
        events, trials = compute_events_and_trials(counts[:, None])
        return jnp.moveaxis(self.ratio_log_likelihood(logits, events, trials).sum(0), 0, -1)

    def log_sequence_prob(self, counts: Float[Array, "... level"]) -> Float[Array, "..."]:
        joint = self.log_weights + self.component_log_likelihood(counts)
        return logsumexp(jnp.moveaxis(joint, -1, 0), axis=0)

    def sample_row_logits(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        """Draw each row's component, and return its logits."""
        labels = jax.random.categorical(key, self.log_weights, shape=shape)
        logits = jnp.broadcast_to(self.logits, shape + self.logits.shape[-2:])
        return jnp.take_along_axis(logits, labels[..., None, None], axis=-2)[..., 0, :]

    def sample_row_log_probs(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        logits = jnp.moveaxis(self.sample_row_logits(key, shape), -1, 0)
        return jnp.moveaxis(compute_log_stick_lengths(logits), 0, -1)


class ContinuationRatioLogits(ContinuationRatioMixture):
    """Multinomial counts with logit P(Y = j | Y >= j) = logits[j]: the mixture of one component.

    VGAM and brms call this the stopping ratio, ``sratio``.

    Parameters
    ----------
    logits
        Of shape (..., level − 1).
    total_count
        The number of individuals in a row.

    Examples
    --------
    >>> print(ContinuationRatioLogits(jnp.array([-1.0, 0.0, 1.0])).probs.round(4))
    [0.2689 0.3655 0.2672 0.0983]
    """

    def __init__(
        self, logits: ArrayLike, total_count: ArrayLike = 1, *, validate_args: bool | None = None
    ) -> None:
        logits = jnp.expand_dims(jnp.asarray(logits), -2)
        super().__init__(jnp.zeros(0), logits, total_count, validate_args=validate_args)


def _move_ratios_first(
    logits: Float[Array, "*batch component ratio"],
) -> Float[Array, "ratio component *batch"]:
    return jnp.moveaxis(logits, (-1, -2), (0, 1))
