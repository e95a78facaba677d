"""One Hamiltonian trajectory of all coefficients, the trend and the two learned scales.

In a batch of chains it replaces the Pólya-Gamma blocks, the two windows and the scales' random
walk, as each further move costs kernel launches and compilation time.

The trend translates the atoms and their mean, and a scale multiplies its coefficients' deviations,
so the standardised coefficients' prior stays fixed. The mass matrix must not depend on a scale that
the trajectory moves. It depends on an auxiliary variable instead: the scale with log-normal noise.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.metropolis import accept_trajectory, simulate_trajectory
from ordmix.inference.mixture import hamiltonian, marginal
from ordmix.inference.mixture.hamiltonian import Point
from ordmix.inference.mixture.marginal import Coefficients
from ordmix.inference.mixture.mass import Axes, Mass, compute_prior_precision
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.mixture.trend import compute_step_precision
from ordmix.inference.moves import Context
from ordmix.models.mixture import Mixture

_AUXILIARY_SD = 0.4
# The mass overestimates the information on a scale, as it treats every component as occupied.
_SCALE_CURVATURE_FRACTION = 0.3
# A pooled step size can be too large for one chain's mode, so it is reduced with this probability.
_SHORT_STEP_PROBABILITY = 0.1


class Position(NamedTuple):
    """Displacements of the coefficients, the trend and the log scales; and the effects.

    Fixed parameters are None, as a coordinate with zero gradient would lengthen trajectories.
    """

    sticks: Float[Array, "component axis 1"]
    atoms: Float[Array, "component ratio axis 1"]
    trend: Float[Array, " trend"] | None
    stick_scale: Float[Array, " 1"] | None
    atom_scale: Float[Array, " 1"] | None
    effects: tuple[Array, ...]


def move_jointly(
    key: PRNGKeyArray,
    model: Mixture,
    state: Parameters,
    rows: Rows,
    information: Coefficients,
    step_size: Float[Array, ""],
    num_steps: Array,
    context: Context,
) -> tuple[Point, Float[Array, ""], Float[Array, ""]]:
    """Run one trajectory under the tempered likelihood.

    Returns the point, the acceptance probability and the trajectory's `growth`.
    """
    inverse_temperature, is_warmup = context.inverse_temperature, context.iteration.is_warmup
    auxiliary_key, trajectory_key, uniform_key = jax.random.split(key, 3)
    accept_uniform, step_uniform = jax.random.uniform(uniform_key, (2,))
    prior, (ratio_count, feature_count) = model.prior, state.atom_mean.shape
    learns_atom_scale = prior.scale_spread > 0
    learns_stick_scale = learns_atom_scale and model.weights.is_gaussian
    auxiliary_sds = _AUXILIARY_SD * np.array([learns_stick_scale, learns_atom_scale])
    auxiliary = auxiliary_sds * jax.random.normal(auxiliary_key, (2,))
    precision = compute_prior_precision(model, state, rows)
    mass = Mass.from_information(
        precision, _rescale_information(information, jnp.exp(2 * auxiliary)), inverse_temperature
    )
    stick_prior = state.build_stick_prior(model)
    atom_mode = mass.locate_prior_mode(state.atom_mean, state.atoms)

    def displace_sticks(position: Position) -> Array:
        return state.sticks + mass.sticks.compute_displacement(position.sticks[..., 0])

    def build_parameters(position: Position) -> Parameters:
        stick_factor, atom_factor = (
            1 if step is None else jnp.exp(step[0])
            for step in (position.stick_scale, position.atom_scale)
        )
        atoms = state.atoms + mass.atoms.compute_displacement(position.atoms[..., 0])
        moved = state._replace(
            sticks=displace_sticks(position), atoms=atoms, effects=position.effects
        )
        moved = moved.scale_components(model, stick_factor, atom_factor)
        return moved if position.trend is None else moved.shift_trend(position.trend)

    def compute_log_prior(position: Position) -> Array:
        squares = mass.sum_prior_squares(position.atoms[..., 0] - atom_mode, position.effects)
        scales = (state.stick_hyper / prior.stick_scale, state.atom_scale / prior.atom_scale)
        for index, step in enumerate((position.stick_scale, position.atom_scale)):
            if step is not None:
                squares += ((jnp.log(scales[index]) + step[0]) / prior.scale_spread) ** 2
                squares += ((step[0] - auxiliary[index]) / _AUXILIARY_SD) ** 2
        if position.trend is not None:
            trend_sd = prior.trend_sd(ratio_count + 1, feature_count)
            squares += (((state.trend + position.trend) / trend_sd) ** 2).sum()
        return stick_prior.log_prob(displace_sticks(position)).sum() - squares / 2

    # The gradient affects only the proposal, so float32 is sufficient.
    float32_rows, is_last = (
        marginal.cast_tree(rows, jnp.float32),
        marginal.build_last_mask(model.truncation),
    )

    def compute_gradient(position: Position) -> Position:
        def linearize_target(position: Position) -> Array:
            coefficients = build_parameters(position).coefficients
            slopes = hamiltonian.compute_gradient(
                jax.lax.stop_gradient(coefficients), is_last, None, float32_rows
            )
            products = jax.tree.map(lambda a, b: (a * b).sum(), slopes, coefficients)
            return compute_log_prior(position) + inverse_temperature * sum(
                jax.tree.leaves(products)
            )

        return jax.grad(linearize_target)(position)

    trend_information = inverse_temperature * information.atoms.sum(0)
    masses = Position(
        mass.sticks.masses[..., None, None],
        mass.atoms.masses[..., None, None],
        compute_step_precision(prior, trend_information) if prior.trend_scale else None,
        _compute_scale_mass(mass.sticks) if learns_stick_scale else None,
        _compute_scale_mass(mass.atoms) if learns_atom_scale else None,
        mass.effects,
    )
    origin = jax.tree.map(lambda blocks: jnp.zeros(blocks.shape[:-1]), masses)
    origin = origin._replace(effects=state.effects)
    step_size *= jnp.minimum(step_uniform / _SHORT_STEP_PROBABILITY, 1)
    path = simulate_trajectory(
        trajectory_key, compute_gradient, origin, masses, step_size, num_steps
    )
    current, proposal = (
        Point.from_parameters(state, rows),
        Point.from_parameters(build_parameters(path.position), rows),
    )
    gain = inverse_temperature * (proposal.log_likelihood - current.log_likelihood)
    gain += compute_log_prior(path.position) - compute_log_prior(origin)
    return *accept_trajectory(accept_uniform, path, gain, is_warmup, proposal, current), path.growth


def _compute_scale_mass(axes: Axes) -> Float[Array, "1 1"]:
    return (_AUXILIARY_SD**-2 + _SCALE_CURVATURE_FRACTION * (axes.masses - 1).sum()).reshape(1, 1)


def _rescale_information(information: Coefficients, factors: Float[Array, " 2"]) -> Coefficients:
    return information._replace(
        sticks=factors[0] * information.sticks, atoms=factors[1] * information.atoms
    )
