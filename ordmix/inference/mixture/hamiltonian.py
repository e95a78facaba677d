"""Hamiltonian moves of the sticks and atoms, with the labels marginalized."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.inference.metropolis import accept_proposal, simulate_trajectory
from ordmix.inference.mixture import marginal
from ordmix.inference.mixture.marginal import Coefficients, Components, WindowComplement
from ordmix.inference.mixture.mass import Mass, compute_prior_precision
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.models.mixture import Mixture
from ordmix.numerics.linalg import multiply_blocks

_TAIL_STEPS = 3


class Point(NamedTuple):
    """Parameters, with the evaluated components and the log-likelihood."""

    state: Parameters
    mixture: Components
    log_likelihood: Float[Array, ""]

    @classmethod
    def from_parameters(cls, state: Parameters, rows: Rows) -> "Point":
        """Evaluate the likelihood of `rows` at `state`."""

        def evaluate_block(block: Rows) -> tuple[Array, Components]:
            mixture, _ = marginal.evaluate_components(state.coefficients, block)
            return marginal.compute_total_log_likelihood(mixture, block), mixture

        log_likelihood, mixture = rows.fix_terms(state.effects).map_blocks(evaluate_block)
        return cls(state, mixture, log_likelihood)


def compute_gradient(
    position: Coefficients, is_last: Array, complement: WindowComplement | None, rows: Rows
) -> Coefficients:
    """Return the log-likelihood's gradient for a window or, without `complement`, for all."""

    def evaluate_block(
        block: Rows, complement: WindowComplement | None
    ) -> tuple[tuple[Array, Array], Array | None]:
        window, scores = marginal.evaluate_components(
            position, block, complement and complement.shift
        )
        window = window.close_last(is_last)
        counts_at, counts_after = marginal.compute_responsibilities(
            window, complement or marginal.build_empty_complement(window), block
        )
        scores *= counts_at[:, None]
        on_sticks = marginal.apply_transpose(
            counts_at * window.survival - counts_after * window.stop, block.stick_design
        )
        by_logit = marginal.reduce_unrolled(jnp.add, scores, 0) if rows.terms else None
        return (on_sticks, marginal.apply_transpose(scores, block.atom_design)), by_logit

    (on_sticks, on_atoms), by_logit = rows.fix_terms(position.effects).map_blocks(
        evaluate_block, complement
    )
    return Coefficients(
        on_sticks, on_atoms, tuple(term.apply_transpose(by_logit) for term in rows.terms)
    )


def move_head_and_tail(
    key: PRNGKeyArray,
    model: Mixture,
    state: Parameters,
    rows: Rows,
    inverse_temperature: Float[Array, ""],
    information: Coefficients,
    step_sizes: Float[Array, " move"],
    num_steps: Array,
) -> tuple[Point, Float[Array, " window"], Float[Array, ""]]:
    """Update each half of the components, or all jointly if they are at most 4 or have effects.

    Returns the point, each window's acceptance probability and the first trajectory's `growth`.
    """
    mass, size = (
        Mass.from_information(
            compute_prior_precision(model, state, rows), information, inverse_temperature
        ),
        model.truncation,
    )
    # The second half has few rows and is close to its prior, so a short trajectory suffices.
    window_count, window_size = (2, (size + 1) // 2) if size > 4 and not rows.terms else (1, size)

    def run_window(point: Point, window: Any) -> tuple[Point, Any]:
        key, start, step_size, steps = window
        moved = move_window(
            key, model, point, rows, inverse_temperature, mass, start, window_size, step_size, steps
        )
        return moved[0], moved[1:]

    windows = (
        jax.random.split(key, window_count),
        jnp.array([0, size - window_size])[:window_count],
        step_sizes[:window_count],
        jnp.array([num_steps, _TAIL_STEPS])[:window_count],
    )
    point, (rates, growths) = jax.lax.scan(run_window, Point.from_parameters(state, rows), windows)
    return point, rates, growths[0]


def move_window(
    key: PRNGKeyArray,
    model: Mixture,
    point: Point,
    rows: Rows,
    inverse_temperature: Float[Array, ""],
    mass: Mass,
    start: Array,
    size: int,
    step_size: Float[Array, ""],
    num_steps: Array,
) -> tuple[Point, Float[Array, ""], Float[Array, ""]]:
    """Update the `size` components from index `start`, under the tempered likelihood.

    The other components are aggregated once, so a step evaluates only the window. Effects are
    updated too; they affect every component, so a model with effects needs a window of all
    components.

    Returns the point, the acceptance probability and the trajectory's `growth`.
    """
    trajectory_key, accept_key = jax.random.split(key)
    state, stick_prior = point.state, point.state.build_stick_prior(model)
    complement = rows.map_blocks(
        lambda _, part: (None, marginal.build_complement(part, start, size)), point.mixture
    )[1]
    is_last = start + jnp.arange(size) == model.truncation - 1
    # The gradient affects only the proposal, so float32 is sufficient.
    float32_rows, float32_complement = marginal.cast_tree((rows, complement), jnp.float32)

    def slice_window(values: Array) -> Array:
        return jax.lax.dynamic_slice_in_dim(values, start, size)

    def update_window(values: Array, window: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(values, window, start, 0)

    def compute_stick_log_prior(sticks: Array) -> Array:
        return stick_prior.log_prob(sticks).sum()

    # The trajectory uses the mass matrix's eigenbasis, in which the atoms' prior is standard
    # normal.
    origin = Coefficients(slice_window(state.sticks), slice_window(state.atoms), state.effects)
    atom_mode = mass.locate_prior_mode(state.atom_mean, origin.atoms)

    def to_coefficients(displacement: Coefficients) -> Coefficients:
        return Coefficients(
            origin.sticks + mass.sticks.compute_displacement(displacement.sticks[..., 0]),
            origin.atoms + mass.atoms.compute_displacement(displacement.atoms[..., 0]),
            displacement.effects,
        )

    def compute_total_gradient(displacement: Coefficients) -> Coefficients:
        position = to_coefficients(displacement)
        data = jax.tree.map(
            lambda f: inverse_temperature * f,
            compute_gradient(position, is_last, float32_complement, float32_rows),
        )
        on_sticks = mass.sticks.apply_transpose(
            jax.grad(compute_stick_log_prior)(position.sticks) + data.sticks
        )
        return Coefficients(
            on_sticks[..., None],
            (atom_mode + mass.atoms.apply_transpose(data.atoms))[..., None] - displacement.atoms,
            jax.tree.map(
                lambda f, p, u: f - multiply_blocks(p, u),
                data.effects,
                mass.prior.effects,
                displacement.effects,
            ),
        )

    def compute_log_prior(displacement: Coefficients) -> Array:
        squares = mass.sum_prior_squares(
            displacement.atoms[..., 0] - atom_mode, displacement.effects
        )
        return compute_stick_log_prior(to_coefficients(displacement).sticks) - squares / 2

    on_sticks, on_atoms = (
        slice_window(mass.sticks.masses)[..., None],
        slice_window(mass.atoms.masses)[..., None],
    )
    initial = Coefficients(jnp.zeros_like(on_sticks), jnp.zeros_like(on_atoms), state.effects)
    blocks = Coefficients(on_sticks[..., None], on_atoms[..., None], mass.effects)
    path = simulate_trajectory(
        trajectory_key, compute_total_gradient, initial, blocks, step_size, num_steps
    )
    end = to_coefficients(path.position)

    def evaluate_block(block: Rows, complement: WindowComplement) -> tuple[Array, Components]:
        window, _ = marginal.evaluate_components(end, block, complement.shift)
        return marginal.compute_log_likelihood(
            window.close_last(is_last), complement, block
        ), window

    log_likelihood, window = rows.fix_terms(end.effects).map_blocks(evaluate_block, complement)
    gain = inverse_temperature * (log_likelihood - point.log_likelihood)
    log_ratio = (
        gain + compute_log_prior(path.position) - compute_log_prior(initial) + path.kinetic_loss
    )
    # The Metropolis test selects only the window, which avoids a copy of all components.
    old = point.mixture
    current = (
        origin,
        Components(
            slice_window(old.stop),
            slice_window(old.survival),
            slice_window(old.likelihood),
            old.shift,
        ),
        point.log_likelihood,
    )
    (kept, window, log_likelihood), probability = accept_proposal(
        jax.random.uniform(accept_key), log_ratio, (end, window, log_likelihood), current
    )
    sticks, atoms = map(update_window, state.coefficients[:2], kept[:2])
    old = old._replace(likelihood=old.likelihood * jnp.exp(old.shift - window.shift))
    stop, survival, likelihood = map(update_window, old[:3], window[:3])
    state = state.with_coefficients(Coefficients(sticks, atoms, kept.effects))
    moved = Point(state, Components(stop, survival, likelihood, window.shift), log_likelihood)
    return moved, probability, path.growth
