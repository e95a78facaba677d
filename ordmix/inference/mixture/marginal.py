"""The mixture's likelihood with the labels marginalized, and its gradient.

This is the sampler's inner loop. It uses probabilities rather than their logs, with the rows on the
last axis and an analytic gradient, which makes it many times faster than the program's density.
Tests assert that the two are equal.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from ordmix.inference.mixture.rows import PerRow, Rows
from ordmix.numerics.backend import is_cpu_backend
from ordmix.numerics.stick_breaking import compute_break_fractions

PerComponent = Float[Array, "component obs"]

_MAX_UNROLLED, _MAX_FUSED_FEATURES = 32, 16


def cast_tree[T](tree: T, dtype: DTypeLike) -> T:
    """Cast every array in `tree` to `dtype`."""
    return jax.tree.map(lambda leaf: leaf.astype(dtype), tree)


class Coefficients(NamedTuple):
    """The linear coefficients of the logits. Axis 0 of `sticks` and `atoms` is the component."""

    sticks: Array
    atoms: Array
    effects: tuple[Array, ...] = ()


class Components(NamedTuple):
    """Consecutive components, evaluated at each row.

    `stop` is the stick-breaking fraction, and `survival` is 1 − `stop`. A row's likelihood
    under the component is `likelihood` · exp(`shift`).
    """

    stop: PerComponent
    survival: PerComponent
    likelihood: PerComponent
    shift: PerRow

    def close_last(self, is_last: Bool[Array, " component"]) -> "Components":
        """Assign all remaining stick mass to the component marked by `is_last`."""
        last = is_last[:, None]
        return self._replace(
            stop=jnp.where(last, 1, self.stop), survival=jnp.where(last, 0, self.survival)
        )

    def scan_likelihood(self, after: PerRow) -> tuple[PerRow, PerComponent]:
        """Return the likelihood conditional on reaching the first component, and passing each."""

        def accumulate_likelihood(
            later: Array, component: tuple[Array, Array, Array]
        ) -> tuple[Array, Array]:
            stop, survival, likelihood = component
            return stop * likelihood + survival * later, later

        return jax.lax.scan(accumulate_likelihood, after, self[:3], reverse=True)

    def scan_reach(self, first: PerRow) -> tuple[PerRow, PerComponent]:
        """Return the stick mass that remains after the last component, and before each one."""
        return jax.lax.scan(lambda mass, survival: (mass * survival, mass), first, self.survival)

    def compute_terms(self, after: PerRow) -> tuple[PerComponent, PerRow]:
        """Return each component's term of the likelihood, and the term of all later components.

        On a GPU a cumulative product is one kernel, whereas a scan launches several per component.
        """
        passed = jnp.cumprod(self.survival, 0)
        reach = jnp.concatenate([jnp.ones_like(passed[:1]), passed[:-1]])
        return reach * self.stop * self.likelihood, passed[-1] * after

    def compute_likelihood(self, after: PerRow) -> PerRow:
        """Return each row's likelihood, conditional on reaching the first component."""
        if is_cpu_backend():
            return self.scan_likelihood(after)[0]
        terms, tail = self.compute_terms(after)
        return terms.sum(0) + tail


class WindowComplement(NamedTuple):
    """The components around a window: likelihood = (before + reach · window(after)) · e^shift."""

    before: PerRow
    reach: PerRow
    after: PerRow
    shift: PerRow

    def rescale_shift(self, shift: PerRow) -> "WindowComplement":
        """Return the equivalent complement with a larger `shift`."""
        factor = jnp.exp(self.shift - shift)
        return WindowComplement(self.before * factor, self.reach, self.after * factor, shift)


def build_last_mask(size: int) -> Bool[Array, " component"]:
    """Return a mask that is true for the last of `size` components."""
    return jnp.arange(size) == size - 1


def build_empty_complement(mixture: Components) -> WindowComplement:
    """Return the complement of a window that contains all of `mixture`."""
    zeros = jnp.zeros_like(mixture.stop[0])
    return WindowComplement(zeros, zeros + 1, zeros, mixture.shift)


def build_complement(mixture: Components, start: Array, size: int) -> WindowComplement:
    """Aggregate the components outside the window of `size` components from index `start`."""
    mixture = mixture.close_last(build_last_mask(len(mixture.stop)))
    indices, zeros = jnp.arange(len(mixture.stop))[:, None], jnp.zeros_like(mixture.stop[0])

    def mask_components(is_kept: Array) -> Components:
        stop, survival = (
            jnp.where(is_kept, mixture.stop, 0),
            jnp.where(is_kept, mixture.survival, 1),
        )
        return mixture._replace(stop=stop, survival=survival)

    earlier, later = mask_components(indices < start), mask_components(indices >= start + size)
    before, after = earlier.compute_likelihood(zeros), later.compute_likelihood(zeros)
    return WindowComplement(
        before, reduce_unrolled(jnp.multiply, earlier.survival, 0), after, mixture.shift
    )


def compute_logits(coefficients: Array, design: Float[Array, "feature obs"]) -> Array:
    """Multiply `coefficients`, which may have any batch shape, by `design`."""
    if not is_cpu_backend() and len(design) <= _MAX_FUSED_FEATURES:
        # These products are fused into their consumers, whereas a matrix product is materialized.
        coefficients = coefficients.astype(design.dtype)
        columns = jnp.split(coefficients, len(design), -1)
        return reduce(jnp.add, map(jnp.multiply, columns, jnp.unstack(design)))
    flat = coefficients.reshape(-1, len(design)).astype(design.dtype)
    return (flat @ design).reshape(*coefficients.shape[:-1], -1)


def apply_transpose(scores: Array, design: Float[Array, "feature obs"]) -> Array:
    """Map gradients with respect to the logits, `scores`, to gradients of the coefficients."""
    if len(design) == 1:
        # XLA's product with one column is an unvectorised loop.
        return (scores * design[0]).sum(-1, keepdims=True)
    return (scores.reshape(-1, design.shape[1]) @ design.T).reshape(*scores.shape[:-1], -1)


def compute_ratio_logits(
    position: Coefficients, rows: Rows
) -> Float[Array, "component ratio #obs"]:
    """Return each component's logits. Those that all rows share are computed once."""
    design = jnp.ones_like(rows.atom_design[:, :1]) if rows.has_constant_atoms else rows.atom_design
    return compute_logits(position.atoms, design) + rows.fix_terms(position.effects).offset


def evaluate_components(
    position: Coefficients, rows: Rows, min_shift: PerRow | None = None
) -> tuple[Components, Float[Array, "component ratio obs"]]:
    """Return the components, and the gradients of their log-likelihoods in the logits."""
    stick_logits, atom_logits = (
        compute_logits(position.sticks, rows.stick_design),
        compute_ratio_logits(position, rows),
    )
    if rows.is_single:
        # One individual's likelihood is a product of logistic functions, so it needs no logs.
        direction = 2 * rows.events - rows.trials
        if atom_logits.shape[-1] == 1:
            stop, survival = compute_break_fractions(atom_logits)
            outcome_probability = jnp.where(
                direction > 0, stop, jnp.where(direction < 0, survival, 1)
            )
        else:
            outcome_probability = 1 / (1 + rows.trials * jnp.exp(-direction * atom_logits))
        likelihood, scores = (
            reduce_unrolled(jnp.multiply, outcome_probability, 1),
            direction * (1 - outcome_probability),
        )
        shift = jnp.zeros((), outcome_probability.dtype)
        if rows.spans is not None:
            pass_probability = reduce_unrolled(
                jnp.multiply, jnp.where(rows.spans, outcome_probability, 1), 1
            ) * rows.spans.max(0)
            likelihood = reduce_unrolled(
                jnp.multiply, jnp.where(rows.spans, 1, outcome_probability), 1
            ) * (1 - pass_probability)
            odds = pass_probability / jnp.maximum(
                1 - pass_probability, jnp.finfo(outcome_probability.dtype).eps
            )
            scores *= jnp.where(rows.spans, -odds[:, None], 1)
    else:
        exp_negative_abs = jnp.exp(-jnp.abs(atom_logits))
        softplus = jnp.maximum(atom_logits, 0) + jnp.log(1 + exp_negative_abs)
        log_likelihood = reduce_unrolled(
            jnp.add, rows.events * atom_logits - rows.trials * softplus, 1
        )
        shift = reduce_unrolled(jnp.maximum, log_likelihood, 0)
        shift = shift if min_shift is None else jnp.maximum(shift, min_shift)
        likelihood = jnp.exp(log_likelihood - shift)
        scores = rows.events - rows.trials * jnp.where(atom_logits < 0, exp_negative_abs, 1) / (
            1 + exp_negative_abs
        )
    return Components(*compute_break_fractions(stick_logits), likelihood, shift), scores


def compute_log_likelihood(
    window: Components, complement: WindowComplement, rows: Rows
) -> Float[Array, ""]:
    """Return the log-likelihood, up to a constant. `close_last` must be applied to `window`."""
    complement = complement.rescale_shift(window.shift)
    total = complement.before + complement.reach * window.compute_likelihood(complement.after)
    return (rows.weights * (jnp.log(total) + window.shift)).sum()


def compute_total_log_likelihood(mixture: Components, rows: Rows) -> Float[Array, ""]:
    """Return the log-likelihood of `rows` under all components of `mixture`."""
    return compute_log_likelihood(
        mixture.close_last(build_last_mask(len(mixture.stop))),
        build_empty_complement(mixture),
        rows,
    )


def compute_responsibilities(
    window: Components, complement: WindowComplement, rows: Rows
) -> tuple[PerComponent, PerComponent]:
    """Return each row's expected number of copies in each component, and in all later ones."""
    complement = complement.rescale_shift(window.shift)
    floor = 1e4 * jnp.finfo(window.stop.dtype).tiny
    if is_cpu_backend():
        first, later = window.scan_likelihood(complement.after)
        total = complement.before + complement.reach * first + floor
        _, reach = window.scan_reach(rows.weights * complement.reach / total)
        return reach * window.stop * window.likelihood, reach * window.survival * later
    terms, last = window.compute_terms(complement.after)
    tail_sums = jax.lax.cumsum(terms, 0, reverse=True) + last
    factor = (
        rows.weights
        * complement.reach
        / (complement.before + complement.reach * tail_sums[0] + floor)
    )
    return factor * terms, factor * jnp.concatenate([tail_sums[1:], last[None]])


def reduce_unrolled(operation: Any, terms: Array, axis: int) -> Array:
    """Reduce `terms` over `axis`. A short axis is unrolled, so it fuses into one SIMD loop."""
    if terms.shape[axis] > _MAX_UNROLLED:
        return operation.reduce(terms, axis=axis)
    return reduce(operation, jnp.unstack(terms, axis=axis))
