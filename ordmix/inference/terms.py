"""The sampler's view of a Gaussian term: blocks of values that are independent given the rest."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.models.base import Sites
from ordmix.models.terms import Design, GaussianTerm
from ordmix.random import rescale_on_grid

Blocks = Float[Array, "block width"]
PerPredictor = Float[Array, "predictor obs"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TermMap:
    """The linear map from a term's values to the predictors of the sampler's padded rows."""

    X: Design
    term: GaussianTerm = field(metadata={"static": True})
    predictor_count: int = field(metadata={"static": True})
    num_padded: int = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values in the program."""
        return self.term.get_shape(len(self.X), self.predictor_count)

    def to_blocks(self, values: Array) -> Blocks:
        """Broadcast `values` to the term's shape, and reshape them into blocks."""
        return jnp.broadcast_to(values, self.shape).reshape(-1, self.term.block_size)

    def compute_offset(self, values: Blocks) -> PerPredictor:
        """Return the contribution of `values` to the predictors."""
        offset = self.term.compute_offset(values.reshape(self.shape).astype(self.X.dtype), self.X).T
        padded = jnp.pad(offset, [(0, 0), (0, self.num_padded - len(self.X))])
        return jnp.broadcast_to(padded, (self.predictor_count, self.num_padded))

    def apply_transpose(self, scores: PerPredictor) -> Blocks:
        """Map gradients with respect to the predictors, `scores`, to gradients of the values."""
        return jax.vjp(self.compute_offset, self.to_blocks(jnp.zeros((), scores.dtype)))[1](scores)[
            0
        ]

    def compute_information(self, precision: PerPredictor) -> Float[Array, "block width width"]:
        """Map the `precision` of the predictors to the precision of the values."""
        return self.term.compute_information(precision[:, : len(self.X)].T, self.X)

    def compute_prior_precision(self, sd: Array) -> Float[Array, "block width width"]:
        """Return the prior precision of the values."""
        diagonal = self.to_blocks(sd**-2)
        return diagonal[..., None] * jnp.eye(diagonal.shape[-1])

    def create_initial_sd(self) -> Array:
        """Return the sds' prior median."""
        return jnp.full(
            self.term.get_sd_shape(self.predictor_count), self.term.sd_prior.median, float
        )

    def read_sites(self, sites: Sites) -> tuple[Blocks, Array]:
        """Return the values and their sd."""
        sd = sites.get(self.term.sd_site, self.create_initial_sd())
        return self.to_blocks(sd * sites[self.term.noise_site]), sd

    def write_sites(self, values: Blocks, sd: Array) -> Sites:
        """Invert `read_sites`."""
        sites = {self.term.noise_site: values.reshape(self.shape) / sd}
        return sites | {self.term.sd_site: sd} if self.term.sd_prior.spread else sites

    def update_sd(self, key: PRNGKeyArray, values: Blocks, sd: Array) -> Array:
        """Update the sds given the values."""
        distribution = self.term.sd_prior.build_distribution()
        if isinstance(distribution, float):
            return sd
        squares = values.reshape(-1, sd.size) ** 2

        def update_scalar_sd(key: PRNGKeyArray, total: Array, sd: Array) -> Array:
            def compute_log_density(sd: Array) -> Array:
                return distribution.log_prob(sd) - len(squares) * jnp.log(sd) - total / (2 * sd**2)

            return rescale_on_grid(key, compute_log_density, sd, 0.4 * (len(squares) + 1) ** -0.5)

        keys = jax.random.split(key, sd.size)
        return jax.vmap(update_scalar_sd)(keys, squares.sum(0), sd.ravel()).reshape(sd.shape)
