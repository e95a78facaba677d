"""Metropolis moves of the component order and the scales, in which trajectories mix slowly."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution

from ordmix.inference.metropolis import accept_proposal
from ordmix.inference.mixture import marginal
from ordmix.inference.mixture.hamiltonian import Point
from ordmix.inference.mixture.marginal import Components, WindowComplement
from ordmix.inference.mixture.orders import Order, select_pair, shear_sticks
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.models.mixture import Mixture
from ordmix.numerics.stick_breaking import compute_break_fractions

_REORDER_COUNT = 5
_EXCHANGE_COUNT = 15


def _reorder_components(
    key: PRNGKeyArray,
    model: Mixture,
    point: Point,
    rows: Rows,
    inverse_temperature: Float[Array, ""],
) -> tuple[Order, Float[Array, ""]]:
    """Propose permutations of the components. Return the final order and its log-likelihood.

    Each proposal costs only one pass over the cached component likelihoods.
    """
    state, size = point.state, model.truncation
    stick_prior = state.build_stick_prior(model)
    mirror_gain = stick_prior.log_prob(-state.sticks) - stick_prior.log_prob(state.sticks)

    def run_step(current: tuple[Order, Array, Array], uniforms: Array) -> tuple[Any, None]:
        order, _, current_target = current
        order = order.compose_with(Order.from_uniforms(uniforms[1:], size))
        log_likelihood = rows.sum_blocks(
            lambda block, mixture: marginal.compute_total_log_likelihood(
                order.permute_components(mixture), block
            ),
            point.mixture,
        )
        target = inverse_temperature * log_likelihood + order.mirrored @ mirror_gain[order.sticks]
        proposal = (order, log_likelihood, target)
        return accept_proposal(uniforms[0], target - current_target, proposal, current)[0], None

    initial = (
        Order.create_identity(size),
        point.log_likelihood,
        inverse_temperature * point.log_likelihood,
    )
    uniforms = jax.random.uniform(key, (min(size, _REORDER_COUNT), 5))
    (order, log_likelihood, _), _ = jax.lax.scan(run_step, initial, uniforms)
    return order, log_likelihood


def rearrange_components(
    key: PRNGKeyArray,
    model: Mixture,
    point: Point,
    rows: Rows,
    inverse_temperature: Float[Array, ""],
) -> tuple[Parameters, Float[Array, ""]]:
    """Permute the components, and then propose adjacent swaps with `shear_sticks`.

    Returns the state and its log-likelihood.
    """
    order_key, pair_key, exchange_key = jax.random.split(key, 3)
    order, log_likelihood = _reorder_components(order_key, model, point, rows, inverse_temperature)
    state = point.state.with_coefficients(order.permute_coefficients(point.state.coefficients))
    stick_prior, size = state.build_stick_prior(model), model.truncation
    pair = select_pair(jax.random.uniform(pair_key), size)

    def build_pair_complement(
        _: Rows, mixture: Components
    ) -> tuple[None, tuple[WindowComplement, Array]]:
        mixture = order.permute_components(mixture)
        return None, (marginal.build_complement(mixture, pair[0], 2), mixture.likelihood[pair])

    complement, likelihoods = rows.map_blocks(build_pair_complement, point.mixture)[1]

    def compute_log_target(sticks: Array, log_likelihood: Array) -> Array:
        return inverse_temperature * log_likelihood + stick_prior.log_prob(sticks).sum()

    def run_step(current: tuple[Array, Array, Array], uniforms: Array) -> tuple[Any, None]:
        sticks, swapped, log_likelihood = current
        sticks = shear_sticks(uniforms[:4], sticks)

        def evaluate_block(block: Rows, complement: WindowComplement, likelihoods: Array) -> Array:
            stop, survival = compute_break_fractions(
                marginal.compute_logits(sticks, block.stick_design)
            )
            likelihoods = jnp.where(swapped, likelihoods, likelihoods[::-1])
            window = Components(stop, survival, likelihoods, complement.shift).close_last(
                pair == size - 1
            )
            return marginal.compute_log_likelihood(window, complement, block)

        proposed = rows.sum_blocks(evaluate_block, complement, likelihoods)
        log_ratio = compute_log_target(sticks, proposed) - compute_log_target(
            current[0], log_likelihood
        )
        return accept_proposal(uniforms[4], log_ratio, (sticks, ~swapped, proposed), current)[
            0
        ], None

    start = (state.sticks[pair], jnp.array(False), log_likelihood)
    uniforms = jax.random.uniform(exchange_key, (_EXCHANGE_COUNT, 5))
    (sticks, swapped, log_likelihood), _ = jax.lax.scan(run_step, start, uniforms)
    atoms = state.atoms.at[pair].set(state.atoms[jnp.where(swapped, pair[::-1], pair)])
    return state._replace(sticks=state.sticks.at[pair].set(sticks), atoms=atoms), log_likelihood


def rescale_coefficients(
    key: PRNGKeyArray,
    model: Mixture,
    current: tuple[Parameters, Float[Array, ""]],
    rows: Rows,
    inverse_temperature: Float[Array, ""],
    step_sizes: Float[Array, " 2"],
) -> tuple[tuple[Parameters, Float[Array, ""]], Float[Array, ""]]:
    """Rescale coefficients and their learned scales. `current` includes the log-likelihood.

    `step_sizes` has one entry for the sticks and atoms, and one for the effects. The standardised
    coefficients are unchanged, so only the scales' priors and the likelihood enter the acceptance
    ratio. Conditional on the coefficients, a scale mixes slowly.
    """
    accept_key, stick_key, atom_key, *effect_keys = jax.random.split(key, 3 + len(rows.terms))
    state, prior = current[0], model.prior
    gains = []

    def draw_scale_factor(
        key: PRNGKeyArray, distribution: Distribution | float, scale: Array, step: Array
    ) -> Array:
        if isinstance(distribution, float):
            return jnp.ones_like(scale)
        log_factor = step * jax.random.normal(key, scale.shape)
        gain = (
            distribution.log_prob(scale * jnp.exp(log_factor))
            - distribution.log_prob(scale)
            + log_factor
        )
        gains.append(gain.sum())
        return jnp.exp(log_factor)

    atom_prior, stick_prior = (
        prior.scale_prior(prior.atom_scale),
        model.weights.build_hyperprior(prior),
    )
    atom_factor = draw_scale_factor(atom_key, atom_prior, state.atom_scale, step_sizes[0])
    stick_factor = jnp.ones(())
    if model.weights.is_gaussian:
        stick_factor = draw_scale_factor(stick_key, stick_prior, state.stick_hyper, step_sizes[0])
    state = state.scale_components(model, stick_factor, atom_factor)
    effects, sds = list(state.effects), list(state.effect_sds)
    for k, term in enumerate(rows.terms):
        factor = draw_scale_factor(
            effect_keys[k], term.term.sd_prior.build_distribution(), sds[k], step_sizes[1]
        )
        effects[k], sds[k] = term.to_blocks(factor) * effects[k], factor * sds[k]

    state = state._replace(effects=tuple(effects), effect_sds=tuple(sds))
    log_likelihood = Point.from_parameters(state, rows).log_likelihood
    log_ratio = sum(gains) + inverse_temperature * (log_likelihood - current[1])
    return accept_proposal(
        jax.random.uniform(accept_key), log_ratio, (state, log_likelihood), current
    )
