"""Responses that latent variables determine, and their averages over normal random effects."""

from functools import cache
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import constraints

from ordmix.distributions.level_counts import LevelCounts

UNBOUNDED = 1e18
"""A finite substitute for an infinite bound, which keeps products with a zero density finite."""

_LINE_NODE_COUNT, _SOBOL_POINT_COUNT = 49, 1024


class LatentCounts(LevelCounts):
    """Counts whose levels can be evaluated one at a time."""

    def log_prob_of(self, level: Int[Array, " *#batch"]) -> Float[Array, " *batch"]:
        """Return the log-probability that one individual has the level with this code."""
        raise NotImplementedError

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        return jnp.moveaxis(jax.vmap(self.log_prob_of)(jnp.arange(self.event_shape[0])), 0, -1)


class LocationCounts(LatentCounts):
    """Counts whose latent variables have a mean, to which a random effect can be added."""

    @property
    def latent_count(self) -> int:
        """The number of latent variables in a row."""
        return 1

    def add_effects(self, effects: Float[Array, "... latent"]) -> Self:
        """Return the distribution with `effects`, in units of the noise, added to the means."""
        raise NotImplementedError

    def compute_average_log_probs(self, sd: Float[Array, " *batch"]) -> Array:
        """Return `log_probs` with independent N(0, sd²) effects integrated out."""
        return _integrate_effects(self, sd, lambda response: response.log_probs)


class CumulativeCounts(LocationCounts):
    """P(Y <= j) = F(cutpoints_j − predictor), where a subclass defines a log-concave F.

    Parameters
    ----------
    predictor
        The latent variable's location, of any shape.
    cutpoints
        Increasing, of shape (level − 1,).
    total_count
        The number of individuals in a row.
    """

    link: ClassVar[str] = "latent"
    """The name of F's inverse, which labels the coefficients."""

    arg_constraints: ClassVar[dict[str, Any]] = {
        "predictor": constraints.real,
        "cutpoints": constraints.real_vector,
    }

    def __init__(
        self,
        predictor: ArrayLike,
        cutpoints: ArrayLike,
        total_count: ArrayLike = 1,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.predictor = jnp.asarray(predictor, float)
        self.cutpoints = jnp.asarray(cutpoints, float)
        if self.cutpoints.ndim != 1:
            raise ValueError(f"cutpoints must be a vector, not of shape {self.cutpoints.shape}.")
        super().__init__(self.predictor.shape, len(self.cutpoints) + 1, total_count, validate_args)

    @staticmethod
    def compute_log_mass(lower: Array, upper: Array) -> Array:
        """Return log(F(upper) − F(lower)). An open end is at ±`UNBOUNDED`."""
        raise NotImplementedError

    @staticmethod
    def compute_quantile(probability: Array) -> Array:
        """Invert F."""
        raise NotImplementedError

    @classmethod
    def differentiate_log_mass(cls, lower: Array, upper: Array) -> tuple[tuple[Array, Array], ...]:
        """Return the gradient of `compute_log_mass`, and its derivative as both bounds rise."""
        gradient = jax.grad(lambda *bounds: cls.compute_log_mass(*bounds).sum(), (0, 1))
        return jax.jvp(gradient, (lower, upper), (jnp.ones_like(lower),) * 2)

    def log_prob_of(self, level: Array) -> Array:
        edges = pad_cutpoints(self.cutpoints)
        lower, upper = edges[level] - self.predictor, edges[level + 1] - self.predictor
        return self.compute_log_mass(lower, upper)

    def add_effects(self, effects: Array) -> Self:
        predictor = self.predictor + effects[..., 0]
        return type(self)(predictor, self.cutpoints, self.total_count, validate_args=False)


class EffectAverage(LatentCounts):
    """`base` with N(0, sd²) effects integrated out. The individuals of a row share the effects."""

    pytree_data_fields = ("base", "sd")

    def __init__(self, base: LocationCounts, sd: Float[Array, " *batch"]) -> None:
        self.base, self.sd = base, sd
        super().__init__(base.batch_shape, base.event_shape[0], base.total_count, False)

    @property
    def log_probs(self) -> Float[Array, "*batch level"]:
        return self.base.compute_average_log_probs(self.sd)

    def log_prob_of(self, level: Array) -> Array:
        is_level = jnp.expand_dims(level, -1) == jnp.arange(self.event_shape[0])
        return jnp.where(is_level, self.log_probs, 0).sum(-1)

    def log_sequence_prob(self, counts: Float[Array, "... level"]) -> Float[Array, "..."]:
        single, is_single = super().log_sequence_prob(counts), counts.sum(-1) <= 1

        def integrate_rows() -> Array:
            shared = _integrate_effects(self.base, self.sd, lambda d: d.log_sequence_prob(counts))
            return jnp.where(is_single, single, shared)

        return jax.lax.cond(is_single.all(), lambda: single, integrate_rows)

    def sample_row_log_probs(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        noise = jax.random.normal(key, (*shape, self.base.latent_count))
        return self.base.add_effects(self.sd[..., None] * noise).log_probs


def pad_cutpoints(cutpoints: Float[Array, " cutpoint"]) -> Float[Array, " cutpoint+2"]:
    """Return the bounds of every level's interval."""
    return jnp.pad(cutpoints, 1, constant_values=(-UNBOUNDED, UNBOUNDED))


def _integrate_effects(base: LocationCounts, sd: Array, compute_log_value: Any) -> Array:
    """Return the log of the mean of exp(`compute_log_value`) over N(0, sd²) effects."""

    def add_node(total: Array, node: tuple[Array, ...]) -> tuple[Array, None]:
        value = compute_log_value(base.add_effects(sd[..., None] * node[0]))
        return jnp.logaddexp(total, value + node[1]), None

    empty = jnp.full_like(jax.eval_shape(lambda: compute_log_value(base)), -jnp.inf)
    rule = tuple(jnp.array(values.tolist()) for values in _build_normal_rule(base.latent_count))
    return jax.lax.scan(add_node, empty, rule)[0]


@cache
def _build_normal_rule(dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes (node, dimension) for a standard normal vector, and their log weights."""
    from scipy import special, stats

    if dimension == 1:
        nodes = np.linspace(-6, 6, _LINE_NODE_COUNT)
        return nodes[:, None], special.log_softmax(-(nodes**2) / 2)
    points = stats.qmc.Sobol(dimension, scramble=False).random(_SOBOL_POINT_COUNT)
    return special.ndtri(points + 0.5 / len(points)), np.full(len(points), -np.log(len(points)))
