"""The logit of a Dirichlet process's stick."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from ordmix.numerics.stick_breaking import compute_binomial_log_kernel


class LogitStick(Distribution):
    """The distribution of logit(ν) for ν ~ Beta(1, concentration).

    With a small concentration ν rounds to 1, while its logit keeps full precision.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"concentration": constraints.positive}
    support = constraints.real

    def __init__(self, concentration: ArrayLike, *, validate_args: bool | None = None) -> None:
        self.concentration = jnp.asarray(concentration, float)
        super().__init__(self.concentration.shape, validate_args=validate_args)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        # −log(1 − ν) is exponential; sampling through a Gumbel avoids an exact zero.
        decay = jnp.exp(-jax.random.gumbel(key, self.shape(sample_shape))) / self.concentration
        return decay + jnp.log(-jnp.expm1(-decay))

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        kernel = compute_binomial_log_kernel(
            jnp.asarray(value), jnp.ones(()), 1 + self.concentration
        )
        return jnp.log(self.concentration) + kernel
