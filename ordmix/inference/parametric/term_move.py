"""The default move of a part that has terms, such as random intercepts."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ordmix.inference.metropolis import accept_proposal
from ordmix.inference.moves import Context, Info
from ordmix.inference.parametric.likelihoods import Likelihood
from ordmix.inference.parametric.moves import (
    PATH_LENGTH,
    InformedMove,
    Tuning,
    adapt_tuning,
    run_trajectory,
)
from ordmix.inference.parametric.space import Point
from ordmix.inference.parametric.target import Choice, Target, Vector
from ordmix.inference.parametric.term_target import ShearedTarget, TermReference, TermTarget
from ordmix.inference.parametric.transport import Position, Transport
from ordmix.inference.terms import Blocks
from ordmix.models.base import Sites


@dataclass(frozen=True, eq=False)
class TermMove(InformedMove):
    """For each term in turn: any jumps, a centred update of its sd, and a trajectory.

    Each term is updated jointly with the coefficients, so that crossed factors mix
    (Papaspiliopoulos, Roberts and Zanella, 2020). Time and memory are linear in the term's size.
    """

    def init_tuning(self, state: Sites) -> Tuning:
        likelihood, X = self.bind_likelihood(self.data)
        reference = self._compute_reference(likelihood, X, self.space.read_point(state), state)
        log_step_size = super().init_tuning(state).log_step_size
        return Tuning(reference, jnp.tile(log_step_size, len(likelihood.terms)))

    def update_point(
        self,
        key: PRNGKeyArray,
        state: Sites,
        likelihood: Likelihood,
        X: Array,
        tuning: Tuning,
        context: Context,
    ) -> tuple[Point, dict[str, Any], Info]:
        point, reference, rates = self.space.read_point(state), tuning.reference, []
        written: Sites = {}
        for index, term in enumerate(likelihood.terms):
            noise, term_key = self.draw_noise(jax.random.fold_in(key, index), len(X))
            sd_key, path_key = jax.random.split(term_key)
            sites, jump_rate = state | written, jnp.zeros(())
            offset, (values, sd) = likelihood.compute_offset(sites, term), term.read_sites(sites)
            target = TermTarget(Target(likelihood, sites, offset), term, self.create_target)
            if self.space.num_groups:
                sheared = ShearedTarget.create(target, X, reference.quadratic, point, values, sd)
                quadratic = sheared.add_prior_rows(reference.quadratic)
                point, jump_rate = self.run_jumps(sheared, sheared.X, quadratic, point, noise)
                values = sheared.compute_values(point.coefficients @ sheared.X[len(X) :].T)

            choice = self.build_choice(point, X)
            vector = target.base.pack_vector(point, choice.slots, noise.normals[0])
            sd = _update_sd(sd_key, noise.uniforms[0, 1], target, choice, vector, values, sd)
            transport = Transport.create(target, choice, reference)
            mass = transport.compute_mass(reference, jnp.exp(reference.log_sds[index]))
            position, acceptance = run_trajectory(
                path_key,
                noise.uniforms[0, 0],
                transport.compute_log_density,
                jax.grad(transport.compute_log_density),
                transport.compute_position(vector, values, sd),
                mass,
                tuning.log_step_size[index],
                context,
                _select_path_length(mass, reference.log_sd_variances[index]),
            )
            point = target.base.unpack_vector(position.vector, point.included, choice.slots)
            written |= term.write_sites(*transport.compute_values(position)[:2])
            rates.append((acceptance, jump_rate))

        acceptances, jump_rates = jnp.array(rates).T
        info: Info = {"acceptance": acceptances.mean(), "jump_rate": jump_rates.mean()}
        info["acceptances"] = acceptances
        info["expand"] = partial(self._compute_reference, likelihood, X, point, written)
        return point, written, info

    def update_tuning(
        self, key: PRNGKeyArray, tuning: Tuning, state: Sites, info: Info, context: Context
    ) -> Tuning:
        site = self.space.part.site
        latest = info[site("expand")]()
        squares = jax.tree.map(
            lambda new, old: (new - old) ** 2, latest.log_sds, tuning.reference.log_sds
        )
        latest = latest._replace(log_sd_variances=squares)
        return adapt_tuning(tuning, latest, info[site("acceptances")], context)

    def _compute_reference(
        self, likelihood: Likelihood, X: Array, point: Point, sites: Sites
    ) -> TermReference:
        choice, offset = self.build_choice(point, X), likelihood.compute_offset(sites)
        coefficients = choice.slots.gather(point.coefficients)
        vector = jnp.append(coefficients, point.shape)
        quadratic = Target(likelihood, sites, offset).expand_quadratic(choice.design, vector)
        mean, curvature = coefficients @ choice.design + offset, quadratic.curvature
        off_diagonal = (curvature.mean * mean).sum(1) - curvature.diagonal * mean
        log_sds = [jnp.log(term.read_sites(sites)[1]) for term in likelihood.terms]
        variances = list(map(jnp.zeros_like, log_sds))
        return TermReference(quadratic, quadratic.mean_shift - off_diagonal, log_sds, variances)


def _select_path_length(mass: Position, log_sd_variance: Array) -> Array:
    """Return a quarter period of the log sd, if that exceeds the default length.

    With one row in each group, the sd and the coefficients' scale form a ridge that `mass` omits.
    """
    squared_width = (log_sd_variance.ravel() * mass.log_sd.ravel()).max()
    return jnp.maximum(jnp.pi / 2 * jnp.sqrt(squared_width), PATH_LENGTH)


def _update_sd(
    key: PRNGKeyArray,
    uniform: Array,
    target: TermTarget,
    choice: Choice,
    vector: Vector,
    values: Blocks,
    sd: Array,
) -> Array:
    """Update `sd` given `values`. This mixes where the trajectory's fixed mass is inaccurate."""
    sds = jnp.stack([sd, target.term.update_sd(key, values, sd)])
    old, new = jax.lax.map(
        lambda sd: target.fix_term(values, sd).compute_log_correction(choice, vector), sds
    )
    return accept_proposal(uniform, new - old, sds[1], sd)[0]
