"""The sampler's representation of a mixture's parameters, and their conditional prior."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.mixture.marginal import Coefficients
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.terms import Blocks, TermMap
from ordmix.models.base import Sites
from ordmix.models.mixture import Mixture
from ordmix.models.mixture_prior import spread_trend
from ordmix.numerics.linalg import compute_cholesky, invert_from_cholesky


class Parameters(NamedTuple):
    """All parameters, including fixed ones.

    There are as many sticks as atoms, so that components can be permuted. The last stick is an
    auxiliary variable that is in neither the likelihood nor the program, and is drawn from the
    prior.
    """

    sticks: Float[Array, "component stick_feature"]
    atoms: Float[Array, "component ratio feature"]
    atom_mean: Float[Array, "ratio feature"]
    atom_precision: Float[Array, "ratio feature feature"]
    trend: Float[Array, " trend"]
    stick_hyper: Float[Array, ""]
    atom_scale: Float[Array, ""]
    effects: tuple[Blocks, ...]
    effect_sds: tuple[Array, ...]

    @classmethod
    def create_initial(cls, key: PRNGKeyArray, model: Mixture, rows: Rows) -> Self:
        """Return random initial values with logits of order 1, for any units of the design."""
        size, feature_count = model.truncation, len(rows.atom_design)
        shape = (len(rows.events) + 1, feature_count)
        center, sd = map(
            jnp.asarray,
            (model.prior.center(*shape), np.ones(feature_count))
            if model.is_hierarchical
            else model.prior.compute_independent_moments(*shape),
        )
        stick_key, atom_key = jax.random.split(key)

        def draw_coefficients(key: PRNGKeyArray, shape: tuple[int, ...], design: Array) -> Array:
            largest = 1 + jnp.abs(design).sum(0).max()
            return jax.random.normal(key, (*shape, len(design))) / largest

        hyperprior = model.weights.build_hyperprior(model.prior)
        return cls(
            sticks=draw_coefficients(stick_key, (size,), rows.stick_design),
            atoms=center + draw_coefficients(atom_key, (size, len(center)), rows.atom_design),
            atom_mean=center,
            atom_precision=jnp.broadcast_to(
                jnp.diag(sd**-2), (len(center), feature_count, feature_count)
            ),
            trend=jnp.zeros(len(center) + feature_count - 1),
            stick_hyper=jnp.asarray(getattr(hyperprior, "mean", hyperprior), float),
            atom_scale=jnp.asarray(model.prior.atom_scale, float),
            effects=tuple(term.to_blocks(jnp.zeros(())) for term in rows.terms),
            effect_sds=tuple(each.create_initial_sd() for each in rows.terms),
        )

    @property
    def coefficients(self) -> Coefficients:
        """The parameters in which the logits are linear."""
        return Coefficients(self.sticks, self.atoms, self.effects)

    def with_coefficients(self, coefficients: Coefficients) -> "Parameters":
        """Replace the sticks, the atoms and the effects."""
        return self._replace(**coefficients._asdict())

    def scale_components(
        self, model: Mixture, stick_factor: Array | float, atom_factor: Array | float
    ) -> "Parameters":
        """Multiply the stick and atom scales, and the corresponding deviations, by the factors."""
        center = self.compute_center(model)
        return self._replace(
            sticks=stick_factor * self.sticks,
            stick_hyper=stick_factor * self.stick_hyper,
            atoms=center + atom_factor * (self.atoms - center),
            atom_mean=center + atom_factor * (self.atom_mean - center),
            atom_precision=self.atom_precision / atom_factor**2,
            atom_scale=atom_factor * self.atom_scale,
        )

    def shift_trend(self, step: Float[Array, " trend"]) -> "Parameters":
        """Translate the trend, the atoms and their mean by `step`."""
        shift = spread_trend(step, len(self.atom_mean))
        return self._replace(
            trend=self.trend + step, atom_mean=self.atom_mean + shift, atoms=self.atoms + shift
        )

    def to_sites(self, model: Mixture, rows: Rows) -> Sites:
        """Return the values of the program's latent sites."""
        sites = {"atoms": self.atoms}
        if model.is_hierarchical:
            sites |= {
                "atom_mean": self.atom_mean,
                "atom_covariance": invert_positive_definite(self.atom_precision),
            }
        if model.prior.trend_scale:
            sites["atom_trend"] = self.trend
        if model.prior.scale_spread:
            sites["atom_scale"] = self.atom_scale
        if model.truncation > 1:
            sites["sticks"] = self.sticks[:-1]
            if not isinstance(model.weights.build_hyperprior(model.prior), float):
                sites[model.weights.hyper_site] = self.stick_hyper
        for each, values, sd in zip(rows.terms, self.effects, self.effect_sds, strict=True):
            sites[each.term.noise_site] = values.reshape(each.shape) / sd
            if each.term.sd_prior.spread:
                sites[each.term.sd_site] = sd
        return sites

    def with_sites(self, model: Mixture, rows: Rows, sites: Sites) -> "Parameters":
        """Return the parameters with the values of the program's latent `sites`."""
        terms = [each.term for each in rows.terms]
        sds = [sites.get(term.sd_site, sd) for term, sd in zip(terms, self.effect_sds, strict=True)]
        values = [sd * sites[term.noise_site] for term, sd in zip(terms, sds, strict=True)]
        covariance = sites.get("atom_covariance")
        return Parameters(
            sticks=self.sticks.at[:-1].set(sites.get("sticks", 0.0)),
            atoms=sites["atoms"],
            atom_mean=sites.get("atom_mean", self.atom_mean),
            atom_precision=self.atom_precision
            if covariance is None
            else invert_positive_definite(covariance),
            trend=sites.get("atom_trend", self.trend),
            stick_hyper=sites.get(model.weights.hyper_site, self.stick_hyper),
            atom_scale=sites.get("atom_scale", self.atom_scale),
            effects=tuple(map(TermMap.to_blocks, rows.terms, values)),
            effect_sds=tuple(sds),
        )

    def compute_center(self, model: Mixture) -> Float[Array, "ratio feature"]:
        """Return the prior mean of `atom_mean`."""
        ratio_count, feature_count = self.atom_mean.shape
        return model.prior.center(ratio_count + 1, feature_count) + spread_trend(
            self.trend, ratio_count
        )

    def build_stick_prior(self, model: Mixture) -> dist.Distribution:
        """Return the prior of one stick."""
        return model.weights.stick_prior(model.prior, self.stick_hyper, self.sticks.shape[-1])


def invert_positive_definite(matrices: Float[Array, "... k k"]) -> Float[Array, "... k k"]:
    """Invert positive definite matrices."""
    return invert_from_cholesky(compute_cholesky(matrices))
