"""A Gibbs step conditional on each litter's logits; the paper's blocks condition on its noise.

A large litter determines its logits, so given its noise, neither its label nor that component's
atoms can change. Given its logits, the model is a mixture of normal regressions.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ordmix.inference.mixture import marginal
from ordmix.inference.mixture.marginal import PerComponent
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.numerics.stick_breaking import compute_log_stick_lengths
from ordmix.random import gaussian_regression, regression_statistics


def redraw_given_logits(
    key: PRNGKeyArray, state: Parameters, members: PerComponent, rows: Rows
) -> Parameters:
    """Draw the labels and then the atoms. Adjust the noise, the last effect, to fix the logits."""
    label_key, atom_key = jax.random.split(key)
    term, noise, sd = rows.terms[-1], state.effects[-1], state.effect_sds[-1][:, None]

    def select_means(members: PerComponent, means: Array) -> Array:
        return (members[:, None] * means).sum(0)

    means = marginal.compute_logits(state.atoms, rows.atom_design)
    logits = select_means(members, means) + term.compute_offset(noise)
    log_odds = compute_log_stick_lengths(
        marginal.compute_logits(state.sticks, rows.stick_design)[:-1]
    )
    log_odds -= (((logits - means) / sd) ** 2).sum(1) / 2
    labels = jax.random.categorical(label_key, log_odds, axis=0)
    members = (labels == jnp.arange(len(means))[:, None]) * rows.weights

    precision = members[:, None] / sd**2
    statistics = regression_statistics(rows.atom_design, precision, precision * logits)
    atoms = gaussian_regression(atom_key, statistics, state.atom_mean, state.atom_precision)
    noise = term.apply_transpose(
        logits - select_means(members, marginal.compute_logits(atoms, rows.atom_design))
    )
    return state._replace(atoms=atoms, effects=(*state.effects[:-1], noise))
