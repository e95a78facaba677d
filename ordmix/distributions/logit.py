"""The response distribution of the proportional-odds model."""

import jax
import jax.numpy as jnp
from jax.scipy.special import logit
from jaxtyping import Array

from ordmix.distributions.latent import CumulativeCounts


class OrderedLogit(CumulativeCounts):
    """logit P(Y <= j) = cutpoints_j − predictor. The parameters are `CumulativeCounts`'s.

    Examples
    --------
    >>> [round(p, 3) for p in OrderedLogit(0.0, jnp.array([-1.0, 1.0])).probs.tolist()]
    [0.269, 0.462, 0.269]
    """

    link = "logit"

    @staticmethod
    def compute_log_mass(lower: Array, upper: Array) -> Array:
        # F(upper) − F(lower) is a product of three factors, none of which cancels in a tail.
        width = jnp.maximum(upper - lower, jnp.finfo(lower.dtype).tiny)
        return jax.nn.log_sigmoid(upper) + jax.nn.log_sigmoid(-lower) + jnp.log(-jnp.expm1(-width))

    @staticmethod
    def compute_quantile(probability: Array) -> Array:
        return logit(probability)
