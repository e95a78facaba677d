"""Additive terms of a predictor. Each states its prior once, and serves every family."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

from ordmix.data.groups import POPULATION

type Design = Float[Array, "obs feature"]


@dataclass(frozen=True)
class ScalePrior:
    """A log-normal prior by its median and the sd of its logarithm. At 0 the scale is fixed."""

    median: float
    spread: float = 0.0

    def build_distribution(self) -> dist.Distribution | float:
        """Return the prior, or the scale's value if it is fixed."""
        if self.spread == 0:
            return float(self.median)
        return dist.LogNormal(math.log(self.median), self.spread)


class Contribution(NamedTuple):
    """The offset of each row's predictors, and the variance that remains to integrate out."""

    offset: Float[Array, "obs #width"]
    variance: Float[Array, " obs"]


@dataclass(frozen=True)
class GaussianTerm(ABC):
    """Values u = sd · noise that enter a row's `width` predictors linearly.

    The sites are ``{name}_noise``, which is standard normal, and ``{name}_sd``. The values form
    blocks of `block_size`, and no predictor of a row may depend on two blocks.
    """

    name: str
    sd_prior: ScalePrior

    @abstractmethod
    def get_shape(self, row_count: int, width: int) -> tuple[int, ...]:
        """Return the shape of the values."""

    @abstractmethod
    def compute_offset(self, values: Array, X: Design) -> Float[Array, "obs #width"]:
        """Return the predictors' offset, which must be linear in `values`."""

    @property
    def block_size(self) -> int:
        """The number of consecutive values that one predictor can depend on."""
        return 1

    @property
    def noise_site(self) -> str:
        """The site of the standardised values."""
        return f"{self.name}_noise"

    @property
    def sd_site(self) -> str:
        """The site of the sd, if it is learned."""
        return f"{self.name}_sd"

    def get_sd_shape(self, width: int) -> tuple[int, ...]:
        """Return the shape of the sd, which broadcasts against the values."""
        return ()

    def sample_sd(self, width: int) -> Array | float:
        """Sample the sd, unless it is fixed."""
        if isinstance(prior := self.sd_prior.build_distribution(), float):
            return prior
        prior = prior.expand(self.get_sd_shape(width)).to_event()
        return jnp.asarray(numpyro.sample(self.sd_site, prior))

    def sample_noise(self, row_count: int, width: int) -> Array:
        """Sample the standardised values."""
        prior = dist.Normal().expand(self.get_shape(row_count, width)).to_event()
        return jnp.asarray(numpyro.sample(self.noise_site, prior))

    def sample_contribution(self, X: Design, width: int) -> Contribution:
        """Sample the sites, and return the term's contribution to the predictors."""
        values = self.sample_sd(width) * self.sample_noise(len(X), width)
        return Contribution(self.compute_offset(values, X), jnp.zeros(len(X)))

    def compute_information(
        self, precision: Float[Array, "obs width"], X: Design
    ) -> Float[Array, "block value value"]:
        """Return each block's precision, given independent predictors with `precision`."""
        zeros = jnp.zeros(self.get_shape(*precision.shape), precision.dtype)
        offset, transpose = jax.vjp(lambda values: self.compute_offset(values, X), zeros)
        weights = precision if offset.shape == precision.shape else precision.sum(1, keepdims=True)

        def compute_column(unit: Array) -> Array:
            values = (zeros.reshape(-1, self.block_size) + unit).reshape(zeros.shape)
            return transpose(weights * self.compute_offset(values, X))[0].reshape(-1, len(unit))

        return jax.vmap(compute_column, out_axes=-1)(jnp.eye(self.block_size, dtype=zeros.dtype))


@dataclass(frozen=True)
class LitterNoise(GaussianTerm):
    """Independent noise for each row and predictor, with one sd for each predictor."""

    def get_shape(self, row_count: int, width: int) -> tuple[int, ...]:
        return (row_count, width)

    def get_sd_shape(self, width: int) -> tuple[int, ...]:
        return (width,)

    def compute_offset(self, values: Array, X: Design) -> Float[Array, "obs #width"]:
        return values


@dataclass(frozen=True)
class SharedSlopes(GaussianTerm):
    """One slope for each of some columns, the same in every predictor."""

    columns: tuple[int, ...]

    @property
    def block_size(self) -> int:
        return len(self.columns)

    def get_shape(self, row_count: int, width: int) -> tuple[int, ...]:
        return (len(self.columns),)

    def compute_offset(self, values: Array, X: Design) -> Float[Array, "obs #width"]:
        return X[:, self.columns] @ values[:, None]


@dataclass(frozen=True)
class GroupIntercepts(GaussianTerm):
    """A random intercept for each of `size` groups, whose codes are in a `column` of X.

    Unless it `is_shared`, each predictor has an independent intercept. `compute_offset` gives 0 for
    the code of the population or of a new group.
    """

    column: int
    size: int
    is_shared: bool = True

    def get_shape(self, row_count: int, width: int) -> tuple[int, ...]:
        return (self.size,) if self.is_shared else (self.size, width)

    def compute_offset(self, values: Array, X: Design) -> Float[Array, "obs #width"]:
        codes, values = X[:, self.column].astype(int), values.reshape(self.size, -1)
        return values.at[codes].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    def sample_contribution(self, X: Design, width: int) -> Contribution:
        sd, noise = self.sample_sd(width), self.sample_noise(len(X), width)
        offset = self.compute_offset(sd * noise, X) + sd * self._draw_new_groups(noise, X)
        return Contribution(
            offset, jax.lax.stop_gradient(sd**2) * (X[:, self.column] == POPULATION)
        )

    def _draw_new_groups(self, noise: Array, X: Design) -> Float[Array, "obs #width"]:
        """Return standard normal values for each row of a new group, and zero for the others.

        It is a function of the group's code and of the draw, so that rows of one group agree
        whichever batch they are in, and the group's value is independent across draws.
        """
        draw = jax.lax.bitcast_convert_type(
            jax.lax.stop_gradient(noise.ravel()[0]).astype("float32"), "uint32"
        )
        key, codes = jax.random.key(draw, impl="philox4x32"), X[:, self.column].astype("int32")
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, codes)
        new_values = jax.vmap(lambda key: jax.random.normal(key, (noise.size // self.size,)))(keys)
        return jnp.where(codes[:, None] < POPULATION, new_values, 0)


def sample_terms(terms: tuple[GaussianTerm, ...], X: Design, width: int) -> Contribution:
    """Sample the terms' sites, and sum their contributions."""
    total = Contribution(jnp.zeros((len(X), 1)), jnp.zeros(len(X)))
    for term in terms:
        total = jax.tree.map(jnp.add, total, term.sample_contribution(X, width))
    return total
