"""The paper's data-augmentation sampler, with one uniform add, delete or swap per sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from ordmix.data.rows import Padding, WeightedRows
from ordmix.inference.metropolis import accept_proposal
from ordmix.inference.moves import Context, Info, Sweep
from ordmix.inference.parametric.base import PartMove, PartSampler, PartSites
from ordmix.inference.parametric.likelihoods import Intervals, Likelihood
from ordmix.inference.parametric.samplers import ParametricSampler
from ordmix.inference.parametric.space import ActiveColumns, Point
from ordmix.inference.probit.latents import (
    Utilities,
    create_initial_utilities,
    draw_gaps,
    draw_utilities,
)
from ordmix.inference.sampler import Sampler
from ordmix.inference.schedule import Schedule
from ordmix.models.base import Sites
from ordmix.models.observations import Observations
from ordmix.models.probit import Probit
from ordmix.numerics.linalg import find_true_indices
from ordmix.random import truncated_normal

_THINNING, _BUDGET = 10, 3e8


class _Regression(NamedTuple):
    """One model's regression of the latent variables, with the coefficients marginalized."""

    included: Array
    slots: ActiveColumns
    precision_tril: Float[Array, "slot slot"]
    projection: Float[Array, "slot latent"]
    scatter: Float[Array, "latent latent"]
    log_evidence: Float[Array, ""]


@dataclass(frozen=True)
class TruncatedNormalSampler(PartSampler):
    """Algorithm 1 of Kotti, Manolopoulou and Fearn, in time linear in the number of rows.

    The paper draws the latent variables with the coefficients marginalized, by an n × n matrix.
    Here the coefficients are marginalized in the model update, and then drawn.
    """

    method = "plain"

    def arrange_rows(self, rows: WeightedRows, padding: Padding) -> WeightedRows:
        return rows.split_by_level().repeat_copies()

    def build_schedule(self, data: Observations) -> Schedule:
        budget = max(int(_BUDGET / (len(data.X) + 500)), 1000 * _THINNING)
        return Schedule(warmup=2000, thinning=_THINNING, max_sweeps=budget)

    def build_data_sweep(self, data: Observations) -> Sweep:
        if data.weights is not None or data.counts.dtype != bool:
            raise ValueError(
                "The plain kernel needs a row for each individual, with boolean counts under jit. "
                "Repeat the rows, or use ordmix.fit, which does so."
            )
        spaces = self.list_spaces(data.X.shape[1], data.counts.shape[1])
        return Sweep(AugmentedSites(), [AugmentedMove(space, data) for space in spaces], data)


def select_probit_sampler(model: Probit, is_plain: bool) -> type[Sampler]:
    """Return the sampler class of a built-in probit."""
    if is_plain and model.group_sizes:
        raise ValueError(
            "method='plain' has no update for random intercepts. Use the default method, or "
            "remove (1 | group) from the formula."
        )
    return TruncatedNormalSampler if is_plain else ParametricSampler


class AugmentedSites(PartSites):
    """The sites, and each nominal part's last `Utilities`, from which the next draw starts."""

    def create_state(self, key: PRNGKeyArray, given: Sites, moves: Sequence[Any]) -> Sites:
        state: dict[str, Any] = super().create_state(key, given, moves)
        for move in moves:
            if move.space.part.width > 1:
                (likelihood, X), point = (
                    move.bind_likelihood(move.data),
                    move.space.read_point(state),
                )
                scale_tril = move.space.compute_scale_tril(point.shape)
                mean = scale_tril @ point.coefficients @ X.T
                utilities = create_initial_utilities(mean, scale_tril, likelihood.classes)
                state[move.space.part.site("utilities")] = utilities
        return state

    def read_sites(self, state: Sites, sites: Sites) -> Sites:
        return state | sites

    def write_sites(self, state: Sites) -> Sites:
        return {name: value for name, value in state.items() if not isinstance(value, Utilities)}


class AugmentedMove(PartMove[tuple[()]]):
    """Draws one part's latent variables, cutpoints, model, Σ and coefficients in turn."""

    def update_point(
        self,
        key: PRNGKeyArray,
        state: Sites,
        likelihood: Likelihood,
        X: Array,
        tuning: tuple[()],
        context: Context,
    ) -> tuple[Point, dict[str, Any], Info]:
        space, point = self.space, self.space.read_point(state)
        previous: Any = state.get(space.part.site("utilities"))
        latent_key, gap_key, model_key, scale_key, key = jax.random.split(key, 5)
        slots, gaps = space.find_slots(point.included), space.compute_gaps(point.shape)
        mean, scale_tril = (
            slots.gather(point.coefficients) @ slots.gather_design(X),
            space.compute_scale_tril(point.shape),
        )
        if isinstance(likelihood, Intervals):
            lower, upper = likelihood.compute_bounds(point.shape)
            latent = mean + truncated_normal(latent_key, lower - mean, upper - mean)
            gaps = draw_gaps(gap_key, likelihood, latent[0], gaps) if len(gaps) else gaps
        else:
            latent = draw_utilities(
                latent_key, previous, scale_tril @ mean, scale_tril, likelihood.classes
            )

        fit, probability = (
            _fit_regression(likelihood, X, latent, point.included, slots),
            jnp.zeros(()),
        )
        if space.num_groups:
            fit, probability = _update_inclusion(model_key, likelihood, X, latent, fit)
        projection = fit.projection
        if space.learns_scale:
            scale_tril = _draw_scale_tril(scale_key, likelihood, fit)
            if previous is not None:
                projection = solve_triangular(scale_tril, projection.T, lower=True).T
        noisy = projection + jax.random.normal(key, projection.shape)
        values = solve_triangular(fit.precision_tril, noisy, lower=True, trans="T").T

        auxiliary = {}
        if previous is not None:
            mean = scale_tril @ values @ fit.slots.gather_design(X)
            auxiliary[space.part.site("utilities")] = Utilities(
                latent, mean, scale_tril, likelihood.classes
            )
        coefficients = fit.slots.scatter(values, space.num_columns)
        point = Point(fit.included, coefficients, space.build_shape(gaps, scale_tril))
        return point, auxiliary, {"jump_rate": probability}


def _fit_regression(
    likelihood: Likelihood, X: Array, latent: Array, included: Array, slots: ActiveColumns
) -> _Regression:
    space, width = likelihood.space, len(latent)
    design = slots.gather_design(X) * likelihood.weights
    precision_tril = jnp.linalg.cholesky(
        design @ design.T + jnp.diag(space.compute_prior_precision())
    )
    projection = solve_triangular(precision_tril, design @ latent.T, lower=True)
    scatter = jnp.eye(width) + (latent * likelihood.weights) @ latent.T - projection.T @ projection
    misfit = jnp.trace(scatter)
    if space.learns_scale and width > 1:
        misfit = (space.part.degrees_of_freedom + len(X)) * jnp.linalg.slogdet(scatter)[1]
    log_evidence = -width * jnp.log(jnp.diag(precision_tril)).sum() - misfit / 2
    return _Regression(included, slots, precision_tril, projection, scatter, log_evidence)


def _update_inclusion(
    key: PRNGKeyArray, likelihood: Likelihood, X: Array, latent: Array, fit: _Regression
) -> tuple[_Regression, Array]:
    """Flip a random group or, with probability 1/2, swap an included and an excluded group."""
    space, old = likelihood.space, fit.included
    type_uniform, first_uniform, second_uniform, accept_uniform = jax.random.uniform(key, (4,))
    size, count = old.sum(), len(old)
    members = find_true_indices(old, min(space.capacity, count))
    indices, rank = jnp.arange(len(members)), (second_uniform * (count - size)).astype(int)
    excluded_group = rank + ((indices < size) & (members - indices <= rank)).sum()
    swapped = (
        old.at[members[(first_uniform * size).astype(int)]].set(False).at[excluded_group].set(True)
    )
    flipped = old ^ (jnp.arange(count) == (first_uniform * count).astype(int))
    new = jnp.where(
        type_uniform < 0.5, flipped, jnp.where((size > 0) & (size < count), swapped, old)
    )

    proposal = _fit_regression(likelihood, X, latent, new, space.find_slots(new))
    log_prior = (new.sum() - size) * space.compute_log_prior_odds(jnp.minimum(size, new.sum()))
    log_ratio = proposal.log_evidence - fit.log_evidence + log_prior
    allowed = (proposal.slots.count <= space.capacity) & (new != old).any()
    return accept_proposal(accept_uniform, jnp.where(allowed, log_ratio, -jnp.inf), proposal, fit)


def _draw_scale_tril(key: PRNGKeyArray, likelihood: Likelihood, fit: _Regression) -> Array:
    """Draw Σ's Cholesky factor. A single latent variable is standardized, so Σ keeps its prior."""
    degrees, scatter = likelihood.space.part.degrees_of_freedom, jnp.eye(1)
    if len(fit.scatter) > 1:
        degrees, scatter = degrees + len(likelihood.classes), fit.scatter
    wishart = dist.InverseWishart(degrees, scale_tril=jnp.linalg.cholesky(scatter))
    return jnp.linalg.cholesky(wishart.sample(key))
