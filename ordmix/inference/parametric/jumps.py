"""An informed move that adds, deletes or swaps one group, with the latent variables marginalized.

Given the latent variables, the model rarely changes, as they were drawn under its columns. So the
move uses the marginal likelihood.

1. Remove one included group, or none. The result is the base model.
2. Score every group as an addition to the base, from one matrix product.
3. Sample candidates by those scores, conditional on including the removed group.
4. Map the parameters to the base and each candidate model, by matching standardised residuals
   under Laplace approximations (Green's automatic reversible jump).
5. Choose among them by their exact densities.

Steps 2 and 4 depend on the base alone, so their errors affect efficiency but not exactness.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp
from jaxtyping import Array, Bool, Float, Int

from ordmix.inference.metropolis import accept_proposal
from ordmix.inference.parametric.space import ActiveColumns, Point
from ordmix.inference.parametric.target import (
    Choice,
    Design,
    Gaussian,
    Quadratic,
    Target,
    multiply_curvature,
)
from ordmix.numerics.linalg import find_true_indices

_NO_REMOVAL_PROBABILITY = 1 / 3
# Scores are approximate, so they are tempered and mixed with a uniform distribution.
_SCORE_POWER, _UNIFORM_FRACTION = 0.75, 0.1


class Noise(NamedTuple):
    """The random numbers of one move. A sweep draws them together, which compiles faster."""

    uniforms: Float[Array, " 4"]
    normals: Float[Array, "latent slot"]


class JumpSettings(NamedTuple):
    """The numbers of jumps per sweep, candidates per jump and Newton steps per Laplace fit."""

    jumps: int
    candidate_count: int
    newton_steps: int


@dataclass(frozen=True, eq=False)
class ReversibleJump:
    """Jumps of one part. `float32_design` holds X and its squares, for the scores."""

    target: Target
    X: Float[Array, "obs feature"]
    float32_design: tuple[Array, Array]
    reference: Quadratic
    settings: JumpSettings

    def run_jump(self, point: Point, noise: Noise) -> tuple[Point, Float[Array, ""]]:
        """Make one jump from `point`. Return the new point and the acceptance probability."""
        target, space = self.target, self.target.likelihood.space
        no_group, steps = space.num_groups, self.settings.newton_steps
        removal_uniform, candidate_uniform, choice_uniform, accept_uniform = noise.uniforms

        removed_group = _select_removed_group(removal_uniform, point.included, space.capacity)
        base = point.included.at[removed_group].set(False, mode="drop")
        slots, size = space.find_slots(base), base.sum()
        design = slots.gather_design(self.X)
        base_fit, quadratic = target.fit_laplace(design, self.reference, steps)

        is_eligible = ~base & (slots.count + space.widths <= space.capacity)
        scores = self._compute_scores(design, base_fit, quadratic)
        probabilities = _compute_candidate_probabilities(
            scores, is_eligible, self.settings.candidate_count
        )
        candidates = _sample_candidates(
            candidate_uniform, probabilities, removed_group, self.settings.candidate_count
        )
        options = jnp.append(candidates, no_group)
        current = jnp.argmax(jnp.append(candidates < no_group, True) & (options == removed_group))

        layouts = jax.vmap(lambda group: space.append_group(slots, group))(options)
        designs = jax.vmap(ActiveColumns.gather_design, (0, None))(layouts, self.X)
        fits = jax.vmap(lambda design: target.fit_laplace(design, quadratic, steps)[0])(
            designs[:-1]
        )
        fits = jax.tree.map(lambda many, one: jnp.concatenate([many, one[None]]), fits, base_fit)
        vector = target.pack_vector(point, _get_layout(layouts, current), noise.normals)
        vectors, log_jacobians = _transport_vector(vector, fits, current)

        # Each weight includes the probability of proposing this base and these candidates from that
        # model.
        log_add = space.compute_log_prior_odds(size) + jnp.log(
            (1 - _NO_REMOVAL_PROBABILITY) / (size + 1)
        )
        log_candidates = jnp.where(
            candidates < no_group, log_add - jnp.log(probabilities[candidates]), -jnp.inf
        )
        log_proposals = jnp.append(
            log_candidates, jnp.where(size > 0, math.log(_NO_REMOVAL_PROBABILITY), 0)
        )
        models = base | (options[:, None] == jnp.arange(no_group))
        log_densities = jax.vmap(target.compute_log_density)(
            Choice(models, layouts, designs), vectors
        )
        log_weights = log_densities + log_jacobians + log_proposals
        chosen, probability = _run_metropolized_gibbs(
            choice_uniform, accept_uniform, log_weights, current
        )
        included = base.at[options[chosen]].set(True, mode="drop")
        return target.unpack_vector(
            vectors[chosen], included, _get_layout(layouts, chosen)
        ), probability

    def _compute_scores(self, design: Design, fit: Gaussian, quadratic: Quadratic) -> Array:
        """Approximate each group's log Bayes factor, one coefficient at a time."""
        space, curvature = self.target.likelihood.space, quadratic.curvature
        (width, rows), (X, squares) = quadratic.mean_shift.shape, self.float32_design
        values, shape = self.target.split_vector(fit.mean)
        residual = quadratic.mean_shift - multiply_curvature(curvature, values @ design, shape)
        coupling = (curvature.mean[:, None] * design[:, None]).reshape(-1, width, rows)
        # The rows keep a separate axis, along which they can be sharded.
        whitener = solve_triangular(
            fit.precision_tril, jnp.eye(len(fit.precision_tril)), lower=True
        )
        coupling = jnp.concatenate([coupling, curvature.cross])
        whitened = jnp.tensordot(whitener, coupling, 1).reshape(-1, rows)
        # Scores affect only the proposal, so a GPU may use reduced precision for this product.
        factors = jnp.concatenate([residual, whitened]).astype(X.dtype)
        products = jnp.matmul(factors, X, precision="default")
        explained = (products[width:].reshape(-1, width, X.shape[1]) ** 2).sum(0)
        information = curvature.diagonal.astype(X.dtype) @ squares - explained

        slab = space.part.prior.slab(select=True)
        gain = 1 + slab * jnp.maximum(information, 0)
        by_column = (slab * products[:width] ** 2 / gain - jnp.log(gain)).sum(0) / 2
        if space.widths.max() == 1:
            return by_column[np.argsort(space.groups, kind="stable")[-space.num_groups :]]
        return jax.ops.segment_sum(by_column, space.groups, space.num_groups)


def _get_layout(layouts: ActiveColumns, option: Array) -> ActiveColumns:
    return ActiveColumns(layouts.columns[option], layouts.count[option])


def _select_removed_group(
    uniform: Array, included: Bool[Array, " group"], capacity: int
) -> Int[Array, ""]:
    """Select an included group uniformly, or none with probability `_NO_REMOVAL_PROBABILITY`."""
    size = included.sum()
    members = find_true_indices(included, min(capacity, len(included)))
    index = (uniform / (1 - _NO_REMOVAL_PROBABILITY) * size).astype(int)
    return jnp.where(index < size, members[index], len(included))


def _compute_candidate_probabilities(
    scores: Array, is_eligible: Array, length: int
) -> Float[Array, " group"]:
    """Return each group's probability of being a candidate. They sum to at most `length`."""
    if len(scores) <= length:
        return is_eligible.astype(float)
    scores = jnp.where(is_eligible, jnp.nan_to_num(scores), -jnp.inf)
    sizes = jnp.exp(jnp.maximum(_SCORE_POWER * (scores - scores.max()), -60))

    def redistribute_mass(_: Array, probabilities: Array) -> Array:
        """Cap the probabilities at 1, and redistribute the excess among the other groups."""
        certain = probabilities >= 1
        remaining_mass = (1 - _UNIFORM_FRACTION) * length - certain.sum()
        return jnp.where(certain, 1, sizes * remaining_mass / jnp.where(certain, 0, sizes).sum())

    informed = jax.lax.fori_loop(0, 3, redistribute_mass, jnp.zeros_like(sizes))
    probabilities = jnp.minimum(informed + 0.99 * _UNIFORM_FRACTION * length / len(scores), 1)
    return jnp.where(is_eligible, probabilities, 0).astype(float)


def _sample_candidates(
    uniform: Array, probabilities: Array, removed_group: Array, length: int
) -> Int[Array, " option"]:
    """Draw a systematic sample that includes `removed_group`, padded with the number of groups."""
    ends = jnp.cumsum(probabilities)
    is_removed = removed_group < len(probabilities)
    anchor = jnp.where(
        is_removed, ends[removed_group] - (1 - uniform) * probabilities[removed_group], uniform
    )
    anchor_index, indices = jnp.clip(jnp.floor(anchor), 0, length - 1), jnp.arange(length)
    candidates = (ends <= (anchor - anchor_index + indices)[:, None]).sum(1)
    # Rounding errors must neither select an ineligible group nor omit the removed one.
    candidates = jnp.where(
        jnp.append(probabilities, 0)[candidates] > 0, candidates, len(probabilities)
    )
    return jnp.where(is_removed & (indices == anchor_index), removed_group, candidates)


def _transport_vector(vector: Array, fits: Gaussian, current: Array) -> tuple[Array, Array]:
    """Map `vector` from `fits[current]` to each of `fits`. Also return the log Jacobians."""
    residual = (vector - fits.mean[current]) @ fits.precision_tril[current]
    offsets = jax.vmap(lambda tril: solve_triangular(tril, residual, lower=True, trans="T"))
    vectors = (fits.mean + offsets(fits.precision_tril)).at[current].set(vector)
    return vectors, -jnp.log(jnp.diagonal(fits.precision_tril, axis1=1, axis2=2)).sum(1)


def _run_metropolized_gibbs(
    choice_uniform: Array, accept_uniform: Array, log_weights: Array, current: Array
) -> tuple[Array, Array]:
    """Propose an option other than `current` by weight (Liu's Metropolized Gibbs step)."""
    options, usable = jnp.arange(len(log_weights)), jnp.isfinite(log_weights)
    log_weights = jnp.where(usable, log_weights, -jnp.inf)
    others = jnp.where(options == current, -jnp.inf, log_weights)
    cumulative = jnp.cumsum(jnp.exp(others - others.max()))
    proposal = (cumulative <= choice_uniform * cumulative[-1]).sum()
    log_ratio = logsumexp(others) - logsumexp(jnp.where(options == proposal, -jnp.inf, log_weights))
    return accept_proposal(
        accept_uniform, jnp.where(usable[current], log_ratio, -jnp.inf), proposal, current
    )
