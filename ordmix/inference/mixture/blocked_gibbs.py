"""The blocked Pólya-Gamma sweep of Kang and Kottas: labels, then sticks and atoms given them."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.mixture import marginal
from ordmix.inference.mixture.hyperparameters import ConditioningMask
from ordmix.inference.mixture.marginal import PerComponent
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.mixture.trend import translate_atoms
from ordmix.models.mixture import Mixture
from ordmix.numerics.stick_breaking import compute_events_and_trials
from ordmix.random import (
    gaussian_from_precision,
    gaussian_regression,
    polya_gamma,
    regression_statistics,
)


class SufficientStatistics(NamedTuple):
    """Sufficient statistics of the coefficients, given the labels and Pólya-Gamma variables.

    `by_row` holds ω, κ and the labels, for a model with effects.
    """

    on_sticks: Any
    on_atoms: tuple[Array, Array]
    sizes: Float[Array, " component"]
    by_row: tuple[Array, Array, PerComponent] | None = None

    @property
    def conditioning_mask(self) -> ConditioningMask:
        """The mask of the sticks that have a trial, and of the atoms that have a row."""
        return ConditioningMask(compute_events_and_trials(self.sizes)[1] > 0, self.sizes > 0)


def draw_latents(
    key: PRNGKeyArray, model: Mixture, state: Parameters, rows: Rows
) -> SufficientStatistics:
    """Draw the labels and then the Pólya-Gamma variables. Return the sufficient statistics."""
    evaluate_block = partial(_augment_block, key, model, state, bool(rows.terms))
    statistics, by_row = rows.fix_terms(state.effects).map_blocks(evaluate_block)
    return statistics._replace(by_row=by_row)


def draw_coefficients(
    key: PRNGKeyArray,
    model: Mixture,
    state: Parameters,
    statistics: SufficientStatistics,
    rows: Rows,
) -> Parameters:
    """Draw the sticks, the atoms and then each effect, given the hyperparameters."""
    stick_key, atom_key, trend_key, *effect_keys = jax.random.split(key, 3 + len(rows.terms))
    on_sticks, on_atoms, _, by_row = statistics
    if model.truncation > 1:
        sticks = _draw_sticks(stick_key, model, state, on_sticks)
        state = state._replace(sticks=state.sticks.at[:-1].set(sticks))
    atoms = gaussian_regression(atom_key, on_atoms, state.atom_mean, state.atom_precision)
    state = state._replace(atoms=atoms)
    if model.prior.trend_scale:
        state = translate_atoms(trend_key, model.prior, state, on_atoms)

    effects = list(state.effects)
    for k, term in enumerate(rows.terms):
        assert by_row is not None
        (omega, kappa, _), effects[k] = by_row, jnp.zeros_like(effects[k])
        others = marginal.compute_ratio_logits(
            state.coefficients._replace(effects=tuple(effects)), rows
        )
        precision = term.compute_prior_precision(state.effect_sds[k]) + term.compute_information(
            omega.sum(0)
        )
        shift = term.apply_transpose(kappa - (omega * others).sum(0))
        effects[k] = gaussian_from_precision(effect_keys[k], precision, shift)
    return state._replace(effects=tuple(effects))


def _augment_block(
    key: PRNGKeyArray, model: Mixture, state: Parameters, returns_rows: bool, rows: Rows
) -> tuple[SufficientStatistics, Any]:
    label_key, stick_key, key = jax.random.split(jax.random.fold_in(key, rows.start), 3)
    members, on_sticks = rows.weights[None], None
    if model.truncation > 1:
        members = draw_memberships(label_key, state, rows)
        on_sticks = _compute_stick_statistics(stick_key, model, state, members, rows)
    logits, members = marginal.compute_ratio_logits(state.coefficients, rows), members[:, None]
    if rows.is_weighted:
        omega = polya_gamma(key, members * rows.trials, logits)
    else:
        # A row has one component, so it needs one variate for each ratio.
        omega = members * polya_gamma(key, rows.trials, (members * logits).sum(0))
    kappa = members * (rows.events - rows.trials / 2)
    on_atoms = regression_statistics(rows.atom_design, omega, kappa - omega * rows.offset)
    statistics = SufficientStatistics(on_sticks, on_atoms, members.sum((1, 2)))
    return statistics, (omega, kappa.sum(0), members[:, 0]) if returns_rows else None


def draw_memberships(key: PRNGKeyArray, state: Parameters, rows: Rows) -> PerComponent:
    """Draw how many copies of each row belong to each component."""
    size = len(state.sticks)
    mixture = marginal.evaluate_components(state.coefficients, rows)[0].close_last(
        marginal.build_last_mask(size)
    )
    counts_at, counts_after = marginal.compute_responsibilities(
        mixture, marginal.build_empty_complement(mixture), rows
    )
    if rows.is_weighted:
        probabilities = jnp.where(counts_after > 0, counts_at / (counts_at + counts_after), 1)

        def allocate_copies(
            remaining: Array, component: tuple[PRNGKeyArray, Array]
        ) -> tuple[Array, Array]:
            members = jax.random.binomial(
                component[0], remaining, component[1], dtype=remaining.dtype
            )
            return remaining - members, members

        return jax.lax.scan(
            allocate_copies, rows.weights, (jax.random.split(key, size), probabilities)
        )[1]
    labels = (jax.random.uniform(key, rows.weights.shape) < counts_after).sum(0)
    return (labels == jnp.arange(size)[:, None]) * rows.weights


def _compute_stick_statistics(
    key: PRNGKeyArray, model: Mixture, state: Parameters, members: PerComponent, rows: Rows
) -> tuple[Array, Array]:
    """Treat the labels as an ordinal response whose logits are those of the sticks."""
    events, trials = compute_events_and_trials(members)
    if not model.weights.is_gaussian:
        return events.sum(-1), (trials - events).sum(-1)
    omega = polya_gamma(key, trials, marginal.compute_logits(state.sticks[:-1], rows.stick_design))
    return regression_statistics(rows.stick_design, omega, events - trials / 2)


def _draw_sticks(
    key: PRNGKeyArray, model: Mixture, state: Parameters, statistics: tuple[Array, Array]
) -> Float[Array, "component-1 stick_feature"]:
    if not model.weights.is_gaussian:
        shapes = jnp.stack([1 + statistics[0], state.stick_hyper + statistics[1]])
        log_stop, log_survival = jax.random.loggamma(key, shapes)
        return (log_stop - log_survival)[:, None]
    prior = state.build_stick_prior(model)
    return gaussian_regression(key, statistics, prior.mean, jnp.diag(1 / prior.variance))
