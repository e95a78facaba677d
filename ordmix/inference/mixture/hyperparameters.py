"""Updates of the hyperparameters given the sticks and atoms."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.mixture.trend import draw_step
from ordmix.inference.terms import TermMap
from ordmix.models.mixture import Mixture
from ordmix.random import gaussian_from_precision, rescale_on_grid


class ConditioningMask(NamedTuple):
    """The sticks and atoms on which an update conditions. The others are integrated out.

    Those must then be resampled. Excluding empty components improves mixing, as their values are
    only draws from the prior at the current hyperparameters.
    """

    sticks: Bool[Array, " component-1"]
    atoms: Bool[Array, " component"]

    @classmethod
    def select_all(cls, size: int) -> Self:
        """Return the mask that conditions on all `size` components."""
        return cls(jnp.ones(size - 1, bool), jnp.ones(size, bool))


def update_hyperparameters(
    key: PRNGKeyArray,
    model: Mixture,
    state: Parameters,
    conditioning_mask: ConditioningMask,
    rows: Rows,
) -> Parameters:
    """Update every hyperparameter, and resample the auxiliary last stick."""
    stick_key, last_key, atom_key, trend_key, *effect_keys = jax.random.split(
        key, 4 + len(rows.terms)
    )
    sds = map(TermMap.update_sd, rows.terms, effect_keys, state.effects, state.effect_sds)
    state = state._replace(effect_sds=tuple(sds))
    state = update_stick_hyper(stick_key, model, state, conditioning_mask)
    state = state._replace(
        sticks=state.sticks.at[-1].set(state.build_stick_prior(model).sample(last_key))
    )
    if not model.is_hierarchical:
        return state
    state = update_atom_hypers(atom_key, model, state, conditioning_mask)
    return (
        update_trend(trend_key, model, state, conditioning_mask)
        if model.prior.trend_scale
        else state
    )


def update_stick_hyper(
    key: PRNGKeyArray, model: Mixture, state: Parameters, conditioning_mask: ConditioningMask
) -> Parameters:
    """Update the sticks' scale or concentration, with the auxiliary last stick integrated out."""
    hyperprior, sticks = model.weights.build_hyperprior(model.prior), state.sticks[:-1]
    if isinstance(hyperprior, float) or not sticks.size:
        return state

    def compute_log_density(hyper: Array) -> Array:
        one_stick = state._replace(stick_hyper=hyper).build_stick_prior(model)
        return hyperprior.log_prob(hyper) + one_stick.log_prob(sticks).sum(
            where=conditioning_mask.sticks
        )

    spacing = 0.4 * (conditioning_mask.sticks.sum() * sticks.shape[1] + 1.0) ** -0.5
    return state._replace(
        stick_hyper=rescale_on_grid(key, compute_log_density, state.stick_hyper, spacing)
    )


def update_atom_hypers(
    key: PRNGKeyArray, model: Mixture, state: Parameters, conditioning_mask: ConditioningMask
) -> Parameters:
    """Update the atoms' scale with (μ, Σ) integrated out, then draw (μ, Σ) exactly."""
    scale_key, wishart_key, mean_key = jax.random.split(key, 3)
    prior, (component_count, ratio_count, feature_count) = model.prior, state.atoms.shape
    size, atom_mask = (
        conditioning_mask.atoms.sum(dtype=float),
        conditioning_mask.atoms[:, None, None],
    )
    center, sd = state.compute_center(model), jnp.asarray(prior.relative_sd(feature_count))
    weight, df = prior.mean_weight(feature_count), prior.degrees_of_freedom(feature_count)

    # The posterior scale matrix is D½ (scale² I + scatter) D½, so its eigenvectors do not depend on
    # scale.
    deviations = atom_mask * (state.atoms - center) / sd
    average = deviations.sum(0) / jnp.maximum(size, 1)
    deviations -= atom_mask * (1 - (weight / (weight + size)) ** 0.5) * average
    spectrum, axes = _compute_principal_axes(deviations.swapaxes(0, 1))

    scale, hyperprior = state.atom_scale, prior.scale_prior(prior.atom_scale)
    if not isinstance(hyperprior, float):

        def compute_log_density(scale: Array) -> Array:
            log_terms = df * jnp.log(scale) - (df + size) / 2 * jnp.log(scale**2 + spectrum)
            null_dimension = ratio_count * (feature_count - spectrum.shape[1])
            return (
                hyperprior.log_prob(scale)
                + log_terms.sum()
                - null_dimension * size * jnp.log(scale)
            )

        spacing = 0.4 * (ratio_count * feature_count * size * df / (size + df) + 1) ** -0.5
        scale = rescale_on_grid(scale_key, compute_log_density, scale, spacing)

    noise = jax.random.normal(wishart_key, (ratio_count, feature_count, df + component_count)) * (
        jnp.arange(df + component_count) < df + size
    )
    singular_values = jnp.sqrt(scale**2 + spectrum)
    # This is (1 / singular_values − 1 / scale) / spectrum, in a form that is finite at spectrum =
    # 0.
    correction = -1 / (scale * singular_values * (scale + singular_values))
    precision_factor = (noise / scale + (axes * correction[:, None]) @ (axes.mT @ noise)) / sd[
        :, None
    ]
    precision = precision_factor @ precision_factor.mT
    linear_term = jnp.matvec(precision, size * average * sd)
    mean = center + gaussian_from_precision(mean_key, (weight + size) * precision, linear_term)
    return state._replace(atom_mean=mean, atom_precision=precision, atom_scale=scale)


def _compute_principal_axes(points: Float[Array, "ratio point feature"]) -> tuple[Array, Array]:
    """Return the scatter matrix's eigenvalues, and eigenvectors scaled by their square roots.

    This decomposes the smaller Gram matrix, as a GPU does not batch the SVD of wide matrices.
    """
    is_wide = points.shape[1] < points.shape[2]
    spectrum, rotation = jnp.linalg.eigh(points @ points.mT if is_wide else points.mT @ points)
    spectrum = jnp.maximum(spectrum, 0)
    return spectrum, points.mT @ rotation if is_wide else rotation * jnp.sqrt(spectrum)[:, None]


def update_trend(
    key: PRNGKeyArray, model: Mixture, state: Parameters, conditioning_mask: ConditioningMask
) -> Parameters:
    """Draw the trend given μ and Σ."""
    precision = model.prior.mean_weight(state.atoms.shape[-1]) * state.atom_precision
    linear_term = jnp.matvec(precision, state.atom_mean - state.compute_center(model))
    return state._replace(
        trend=state.trend + draw_step(key, model.prior, state.trend, precision, linear_term)
    )
