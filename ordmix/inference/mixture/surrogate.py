"""The built-in mixture that approximates a custom program, and its proposals."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers

from ordmix.concurrency import isolate_handlers
from ordmix.inference.mixture.hyperparameters import ConditioningMask
from ordmix.inference.mixture.marginal import Coefficients
from ordmix.inference.mixture.orders import Order, select_pair, shear_sticks
from ordmix.inference.mixture.parameters import Parameters
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.program import Program
from ordmix.models import DDPMixture, LSBPMixture, Mixture, MixturePrior
from ordmix.models.base import Sites
from ordmix.models.observations import Observations
from ordmix.models.ownership import copy_as_builtin

COEFFICIENTS = ("sticks", "atoms")
_ATOM_HYPERS = ("atom_scale", "atom_covariance", "atom_mean")


@dataclass(frozen=True, eq=False)
class Surrogate:
    """A built-in model with the custom model's designs.

    `shared_sites` names the coefficients that it shares with the program, and the shared
    hyperparameters on which the likelihood does not depend.
    """

    model: Mixture
    rows: Rows
    prior: Program
    shared_sites: tuple[str, ...]

    @classmethod
    def from_program(cls, program: Program, custom_model: Mixture, data: Observations) -> Self:
        """Return the surrogate of a `program` that calls `custom_model`."""
        model_class = LSBPMixture if custom_model.weights.is_gaussian else DDPMixture
        model = model_class(
            custom_model.truncation, copy_as_builtin(custom_model.prior, MixturePrior)
        )
        with isolate_handlers(), handlers.seed(rng_seed=0):
            rows = replace(Rows.from_observations(custom_model, data), terms=())

        def sample_prior() -> None:
            if model.truncation > 1:
                model.sample_sticks(len(rows.stick_design))
            model.sample_atoms(len(rows.events) + 1, len(rows.atom_design))

        prior, likelihood_sites = Program.from_function(sample_prior), program.likelihood_sites
        shared = program.find_shared_sites(prior)
        return cls(
            model,
            rows,
            prior,
            tuple(k for k in shared if (k in likelihood_sites) == (k in COEFFICIENTS)),
        )

    @property
    def atom_hypers(self) -> tuple[str, ...]:
        """The atoms' hyperparameter sites, if the program has all of them."""
        names = tuple(name for name in self.prior.latents if name in _ATOM_HYPERS)
        return names if set(names) <= set(self.shared_sites) else ()

    @property
    def trend(self) -> tuple[str, ...]:
        """The trend site, if the program has it and all of `atom_hypers`."""
        return ("atom_trend",) if self.atom_hypers and "atom_trend" in self.shared_sites else ()

    @property
    def stick_hypers(self) -> tuple[str, ...]:
        """The sticks' hyperparameter site, if the program has both it and the sticks."""
        name = self.model.weights.hyper_site
        return (name,) if {name, "sticks"} <= set(self.shared_sites) else ()

    def complete_sites(self, sites: Sites) -> Sites:
        """Return the built-in model's sites: the shared `sites`, and constants for the others."""
        return self.prior.latents | {name: sites[name] for name in self.shared_sites}

    def build_parameters(self, sites: Sites) -> Parameters:
        """Convert `sites` to the built-in sampler's `Parameters`."""
        template = Parameters.create_initial(jax.random.key(0), self.model, self.rows)
        return template.with_sites(self.model, self.rows, self.complete_sites(sites))

    def propose_conjugate(
        self, update: Any, names: tuple[str, ...], key: PRNGKeyArray, sites: Sites, _: Array
    ) -> tuple[Sites, Array]:
        """Propose `names` by `update`, which is reversible under the built-in prior."""
        state = update(
            key,
            self.model,
            self.build_parameters(sites),
            ConditioningMask.select_all(self.model.truncation),
        )
        drawn = state.to_sites(self.model, self.rows)
        old, new = self.complete_sites(sites), {name: drawn[name] for name in names}
        return new, self.prior.compute_density(old).other_terms - self.prior.compute_density(
            old | new
        ).other_terms

    def propose_rescale(self, key: PRNGKeyArray, sites: Sites, step: Array) -> tuple[Sites, Array]:
        """Propose to rescale coefficients together with their learned scales."""
        ratio_count, feature_count = sites["atoms"].shape[1:]
        center = self.build_parameters(sites).compute_center(self.model)
        on_sticks, on_atoms = step * jax.random.normal(key, (2,))
        new, log_jacobian = {}, jnp.zeros(())
        for name in self.rescaled_sites:
            value, size = sites[name], sites[name].size
            log_factor = on_sticks if name.startswith("stick") else on_atoms
            if name == "atom_covariance":
                log_factor, size = (
                    2 * log_factor,
                    ratio_count * feature_count * (feature_count + 1) // 2,
                )
            origin = center if name in ("atoms", "atom_mean") else 0.0
            new[name] = origin + jnp.exp(log_factor) * (value - origin)
            log_jacobian += size * log_factor
        return new, log_jacobian

    @property
    def rescaled_sites(self) -> tuple[str, ...]:
        """The sites that `propose_rescale` modifies."""
        atoms = ("atoms", *self.atom_hypers) * ("atom_scale" in self.atom_hypers)
        return atoms + ("sticks", "stick_scale") * ("stick_scale" in self.stick_hypers)

    def propose_permutation(
        self, is_exchange: bool, key: PRNGKeyArray, sites: Sites, _: Array
    ) -> tuple[Sites, Array]:
        """Propose a permutation. The last component gets a stick from the built-in prior."""
        last_key, key = jax.random.split(key)
        distribution, size = (
            self.build_parameters(sites).build_stick_prior(self.model),
            self.model.truncation,
        )
        uniforms, last_stick = jax.random.uniform(key, (5,)), distribution.sample(last_key)
        sticks, atoms = jnp.vstack([sites["sticks"], last_stick]), sites["atoms"]
        if is_exchange:
            pair = select_pair(uniforms[4], size)
            sticks = sticks.at[pair].set(shear_sticks(uniforms[:4], sticks[pair]))
            atoms = atoms.at[pair].set(atoms[pair[::-1]])
        else:
            order = Order.from_uniforms(uniforms[:4], size)
            sticks, atoms = order.permute_coefficients(Coefficients(sticks, atoms))[:2]
        log_ratio = distribution.log_prob(sticks[-1]) - distribution.log_prob(last_stick)
        return {"sticks": sticks[:-1], "atoms": atoms}, log_ratio
