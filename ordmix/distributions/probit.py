"""The probit response distributions, and the spike-and-slab prior of their coefficients."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from numpyro.distributions import Distribution, Normal, constraints

from ordmix.distributions.latent import (
    CumulativeCounts,
    LatentCounts,
    LocationCounts,
    pad_cutpoints,
)
from ordmix.distributions.probit_mass import (
    compute_log_choice_prob,
    compute_log_interval_mass,
    compute_masses_between,
    measure_interval,
)
from ordmix.random.half_normal import compute_half_normal_quantile


class OrderedProbit(CumulativeCounts):
    """P(Y <= j) = Φ(cutpoints_j − predictor). The parameters are `CumulativeCounts`'s.

    Examples
    --------
    >>> [round(p, 3) for p in OrderedProbit(0.0, jnp.array([-1.0, 1.0])).probs.tolist()]
    [0.159, 0.683, 0.159]
    """

    link = "probit"

    @staticmethod
    def compute_log_mass(lower: Array, upper: Array) -> Array:
        return compute_log_interval_mass(lower, upper)

    @staticmethod
    def compute_quantile(probability: Array) -> Array:
        tail = jnp.minimum(probability, 1 - probability)
        return jnp.sign(probability - 0.5) * compute_half_normal_quantile(2 * tail)

    @classmethod
    def differentiate_log_mass(cls, lower: Array, upper: Array) -> tuple[tuple[Array, Array], ...]:
        _, lower_ratio, upper_ratio = measure_interval(lower, upper)
        shift = lower_ratio - upper_ratio
        return (-lower_ratio, upper_ratio), (
            lower_ratio * (lower - shift),
            upper_ratio * (shift - upper),
        )

    @property
    def probs(self) -> Float[Array, "*batch level"]:
        masses = compute_masses_between(jnp.subtract.outer(self.cutpoints, self.predictor))
        return jnp.moveaxis(masses, 0, -1)

    def compute_average_log_probs(self, sd: Array) -> Array:
        edges = jnp.subtract.outer(pad_cutpoints(self.cutpoints), self.predictor) / jnp.hypot(1, sd)
        return jnp.moveaxis(compute_log_interval_mass(edges[:-1], edges[1:]), 0, -1)


class NominalProbit(LocationCounts):
    """The level with the largest of (0, Z₁, Z₂, ...), where Z is normal around `utilities`.

    The probabilities come from fixed quadrature rules, so they are repeatable and never zero.

    Parameters
    ----------
    utilities
        The means of Z, of shape (..., level − 1).
    scale_tril
        The lower Cholesky factor of Z's covariance matrix. None means the identity.
    total_count
        The number of individuals in a row.

    Examples
    --------
    >>> [round(p, 3) for p in NominalProbit(jnp.zeros(2)).probs.tolist()]
    [0.25, 0.375, 0.375]
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"utilities": constraints.real_vector}
    pytree_data_fields = ("scale_tril",)

    def __init__(
        self,
        utilities: ArrayLike,
        scale_tril: ArrayLike | None = None,
        total_count: ArrayLike = 1,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.utilities = jnp.asarray(utilities, float)
        self.scale_tril = None if scale_tril is None else jnp.asarray(scale_tril, float)
        *rows, width = self.utilities.shape
        if self.scale_tril is not None and self.scale_tril.shape != (width, width):
            raise ValueError(f"scale_tril must be {width} × {width}, not {self.scale_tril.shape}.")
        super().__init__(tuple(rows), width + 1, total_count, validate_args)

    def log_prob_of(self, level: Array) -> Array:
        level = jnp.broadcast_to(level, self.utilities.shape[:-1])
        return compute_log_choice_prob(jnp.moveaxis(self.utilities, -1, 0), level, self.scale_tril)

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        # The quadrature's error would keep the probabilities from summing to 1.
        return jax.nn.log_softmax(super().log_probs)

    @property
    def latent_count(self) -> int:
        return self.utilities.shape[-1]

    def add_effects(self, effects: Array) -> Self:
        effects = effects if self.scale_tril is None else effects @ self.scale_tril.T
        utilities = self.utilities + effects
        return type(self)(utilities, self.scale_tril, self.total_count, validate_args=False)

    def compute_average_log_probs(self, sd: Array) -> Array:
        utilities = self.utilities / jnp.hypot(1, sd)[..., None]
        return type(self)(utilities, self.scale_tril, validate_args=False).log_probs


class NestedProbit(LatentCounts):
    """Nominal levels, and then ordered ones that share the last class of the `nominal` choice."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("nominal", "ordinal")

    def __init__(
        self,
        nominal: LatentCounts,
        ordinal: LatentCounts,
        total_count: ArrayLike = 1,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.nominal, self.ordinal = nominal, ordinal
        num_levels = nominal.event_shape[0] - 1 + ordinal.event_shape[0]
        super().__init__(nominal.batch_shape, num_levels, total_count, validate_args)

    def log_prob_of(self, level: Array) -> Array:
        last = self.nominal.event_shape[0] - 1
        within = self.ordinal.log_prob_of(jnp.maximum(level - last, 0))
        return self.nominal.log_prob_of(jnp.minimum(level, last)) + (level >= last) * within

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        return _nest_log_probs(self.nominal.log_probs, self.ordinal.log_probs)

    def log_sequence_prob(self, counts: Float[Array, "... level"]) -> Float[Array, "..."]:
        first, within = jnp.split(counts, [self.nominal.event_shape[0] - 1], -1)
        choices = jnp.concatenate([first, within.sum(-1, keepdims=True)], -1)
        return self.nominal.log_sequence_prob(choices) + self.ordinal.log_sequence_prob(within)

    def sample_row_log_probs(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        nominal_key, ordinal_key = jax.random.split(key)
        return _nest_log_probs(
            self.nominal.sample_row_log_probs(nominal_key, shape),
            self.ordinal.sample_row_log_probs(ordinal_key, shape),
        )

    @property
    def probs(self) -> Float[Array, "*batch level"]:
        first = self.nominal.probs
        return jnp.concatenate([first[..., :-1], first[..., -1:] * self.ordinal.probs], -1)


class SpikeSlab(Distribution):
    """A matrix (latent, feature) whose column j is 0, or sd_j L ε where `active`.

    L is `scale_tril`, and the entries of ε are independent draws from `slab`, by default N(0, 1).
    In the first column, the intercept's, they are always N(0, 1). The density is that of the
    active columns.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    pytree_data_fields = ("active", "sd", "scale_tril", "slab")
    support = constraints.real_matrix

    def __init__(
        self,
        active: Bool[Array, " feature"],
        sd: Float[Array, " feature"],
        scale_tril: Float[Array, "latent latent"],
        slab: Distribution | None = None,
    ) -> None:
        self.active, self.sd, self.scale_tril = active, sd, scale_tril
        self.slab = Normal() if slab is None else slab
        super().__init__((), (len(scale_tril), len(sd)))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        keys, distributions = jax.random.split(key), self._distributions
        noise = jnp.concatenate(
            [distributions[index].sample(keys[index], sample_shape) for index in range(2)], -1
        )
        return jnp.where(self.active, self.scale_tril @ noise * self.sd, 0)

    def log_prob(self, value: ArrayLike) -> Array:
        value = jnp.asarray(value)
        whitener = solve_triangular(self.scale_tril, jnp.eye(len(self.scale_tril)), lower=True)
        # An excluded column's zero may lie off the slab's support.
        noise = jnp.split(jnp.where(self.active, whitener @ value / self.sd, 1.0), [1], -1)
        slab = jnp.concatenate(
            [self._distributions[index].log_prob(noise[index]) for index in range(2)], -1
        )
        slab += jnp.log(jnp.diag(whitener)[:, None] / self.sd)
        return jnp.where(self.active, slab, jnp.where(value == 0, 0, -jnp.inf)).sum((-2, -1))

    @property
    def _distributions(self) -> tuple[Distribution, Distribution]:
        latents, features = self.event_shape
        return Normal().expand((latents, 1)), self.slab.expand((latents, features - 1))


def _nest_log_probs(nominal: Array, ordinal: Array) -> Float[Array, "*batch level"]:
    return jnp.concatenate([nominal[..., :-1], nominal[..., -1:] + ordinal], -1)
