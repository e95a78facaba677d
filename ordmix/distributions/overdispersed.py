"""Continuation ratios whose rows vary more than binomials do."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, logsumexp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import constraints

from ordmix.distributions.continuation_ratio import ContinuationRatioMixture
from ordmix.numerics.stick_breaking import compute_binomial_log_kernel, compute_break_fractions

# The trapezoid rule suits a logistic function under a normal density: its error falls as
# exp(−2π² / (sd · spacing)), to 1e-4 at an sd of 4.
NORMAL_NODES = np.linspace(-6, 6, 25)
NORMAL_MASSES = np.exp(-(NORMAL_NODES**2) / 2) / np.exp(-(NORMAL_NODES**2) / 2).sum()
_HERMITE_NODES, _HERMITE_MASSES = np.polynomial.hermite_e.hermegauss(13)
# A large litter far from its logit needs six steps to reach the mode.
_NEWTON_STEPS = 7


class _Overdispersed(ContinuationRatioMixture):
    """A mixture in which each row draws its own logits around its component's."""

    arg_constraints: ClassVar[dict[str, Any]] = {
        **ContinuationRatioMixture.arg_constraints,
        "sd": constraints.independent(constraints.positive, 1),
    }

    def __init__(
        self,
        stick_logits: ArrayLike,
        logits: ArrayLike,
        sd: ArrayLike,
        total_count: ArrayLike = 1,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.sd = jnp.broadcast_to(jnp.asarray(sd, float), jnp.shape(logits)[-1:])
        super().__init__(stick_logits, logits, total_count, validate_args=validate_args)

    def _broadcast_sd(self, logits: Float[Array, "ratio ..."]) -> Array:
        return self.sd.reshape(-1, *[1] * (logits.ndim - 1))


class LogisticNormalMixture(_Overdispersed):
    """`ContinuationRatioMixture` with N(0, sd_j²) noise on each row's logit j, integrated out.

    `sd` has shape (level − 1,). The integrals are by quadrature. For sd up to 2 the error of a
    log-probability is below 1e-3.

    Examples
    --------
    >>> print(LogisticNormalMixture(jnp.zeros(0), jnp.array([[-2.0]]), 1.5).probs.round(4))
    [0.1901 0.8099]
    """

    def individual_logits(self, logits: Float[Array, "ratio ..."]) -> Array:
        def add_node(totals: Any, node: tuple[Array, Array]) -> tuple[Any, None]:
            pair = compute_break_fractions(logits + self._broadcast_sd(logits) * node[0])
            return jax.tree.map(
                lambda total, fraction: total + node[1] * fraction, totals, pair
            ), None

        floor = jnp.full_like(logits, jnp.finfo(logits.dtype).tiny)
        nodes = jnp.array(NORMAL_NODES.tolist()), jnp.array(NORMAL_MASSES.tolist())
        (success, failure), _ = jax.lax.scan(add_node, (floor, floor), nodes)
        return jnp.log(success) - jnp.log(failure)

    def ratio_log_likelihood(self, logits: Array, events: Array, trials: Array) -> Array:
        """Integrate the noise out by Gauss-Hermite quadrature around the integrand's mode."""
        sd = self._broadcast_sd(logits)
        mode, width = jax.lax.stop_gradient(_fit_laplace(logits, sd, events, trials))

        def compute_log_term(node: tuple[Array, Array]) -> Array:
            noise = mode + width * node[0]
            return (
                compute_binomial_log_kernel(logits + sd * noise, events, trials)
                - noise**2 / 2
                + node[1]
            )

        log_masses = np.log(_HERMITE_MASSES / _HERMITE_MASSES.sum()) + _HERMITE_NODES**2 / 2
        terms = jax.vmap(compute_log_term)(
            (jnp.array(_HERMITE_NODES.tolist()), jnp.array(log_masses.tolist()))
        )
        return logsumexp(terms, axis=0) + jnp.log(width)

    def sample_row_logits(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        label_key, noise_key = jax.random.split(key)
        logits = super().sample_row_logits(label_key, shape)
        return logits + self.sd * jax.random.normal(noise_key, logits.shape)


class BetaBinomialMixture(_Overdispersed):
    """`ContinuationRatioMixture` with beta-binomial ratios of mean φ(θ_j).

    The beta's two shapes sum to 4 / sd_j², so that sd_j is about the sd of a row's logit where
    φ(θ_j) = 1/2. Two individuals of a row have correlation sd_j² / (4 + sd_j²).
    """

    def ratio_log_likelihood(self, logits: Array, events: Array, trials: Array) -> Array:
        total = 4 / self._broadcast_sd(logits) ** 2
        success, failure = (
            total * fraction + jnp.finfo(logits.dtype).tiny
            for fraction in compute_break_fractions(logits)
        )

        def compute_log_rising_factorial(base: Array, count: Array) -> Array:
            return gammaln(base + count) - gammaln(base)

        return (
            compute_log_rising_factorial(success, events)
            + compute_log_rising_factorial(failure, trials - events)
            - compute_log_rising_factorial(total, trials)
        )

    def sample_row_logits(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        label_key, beta_key = jax.random.split(key)
        means = jnp.stack(compute_break_fractions(super().sample_row_logits(label_key, shape)))
        log_success, log_failure = jax.random.loggamma(beta_key, means * 4 / self.sd**2)
        return jnp.clip(log_success - log_failure, -1e4, 1e4)


def _fit_laplace(logits: Array, sd: Array, events: Array, trials: Array) -> tuple[Array, Array]:
    """Return the mode and the width of the standardised noise, given the counts."""
    # The empirical logit gives a start from which damped Newton steps cannot diverge.
    success, failure = events + 0.5, trials - events + 0.5
    information = success * failure / (success + failure)
    start = sd * information * (jnp.log(success / failure) - logits) / (1 + sd**2 * information)
    lower, upper = sd * (events - trials), sd * events

    def run_newton_step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        probability, complement = compute_break_fractions(logits + sd * state[0])
        curvature = 1 + sd**2 * trials * probability * complement
        step = (sd * (events - trials * probability) - state[0]) / curvature
        limit = jnp.maximum(1.5, jnp.abs(logits + sd * state[0]) / 2) / sd
        return state[0] + jnp.clip(step, -limit, limit), jax.lax.rsqrt(curvature)

    start = jnp.clip(start, lower, upper)
    return jax.lax.fori_loop(0, _NEWTON_STEPS, run_newton_step, (start, jnp.ones_like(start)))
