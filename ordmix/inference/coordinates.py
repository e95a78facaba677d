"""Unconstrained coordinates for a subset of a program's sites."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from numpyro.distributions import biject_to

from ordmix.inference.program import Density, Program, Site, get_latent_values
from ordmix.models.base import Sites
from ordmix.models.whitening import Whitening, build_whitening


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Coordinates for the sites in `names`. Those in `whitened` are non-centred too."""

    program: Program
    names: tuple[str, ...]
    whitened: tuple[str, ...] = ()

    def validate_continuous(self, method: str) -> None:
        """Raise ValueError, naming `method`, if any site in `names` is discrete."""
        sites = self.program.prototype
        if discrete := [name for name in self.names if sites[name]["fn"].support.is_discrete]:
            call = self.program.call
            has_selection = call and any(map(call.model.is_family_site, discrete))
            remedy = (
                "Use the Gibbs sampler, or disable selection with select=False."
                if has_selection
                else "Marginalize them, or add a DiscreteGibbs block alongside ordmix.gibbs_block."
            )
            raise ValueError(f"{method} cannot sample the discrete sites {discrete}. {remedy}")

    def unconstrain_sites(self, sites: Sites) -> Sites:
        """Return the unconstrained coordinates of `sites`."""
        trace, unconstrained = self.program.trace_sites(sites), {}
        for name in self.names:
            transform = self._build_whitening(name, trace[name])
            value = transform.whiten(sites[name]) if transform else sites[name]
            unconstrained[name] = biject_to(trace[name]["fn"].support).inv(value)
        return unconstrained

    def compute_trace(self, unconstrained: Sites, sites: Sites) -> tuple[dict[str, Site], Any]:
        """Return the trace at `unconstrained` and the remaining `sites`, and the log Jacobian."""
        log_jacobians: list[Any] = []

        # A support can depend on earlier sites, so each transform is built during the trace.
        def get_value(name: str, site: Site) -> Any:
            if name not in unconstrained:
                return sites[name]
            constrain, transform = biject_to(site["fn"].support), self._build_whitening(name, site)
            value = constrain(unconstrained[name])
            log_jacobians.append(
                jnp.sum(constrain.log_abs_det_jacobian(unconstrained[name], value))
            )
            log_jacobians.append(transform.log_determinant if transform else 0.0)
            return transform.unwhiten(value) if transform else value

        return self.program.compute_trace(get_value), sum(log_jacobians)

    def constrain_sites(self, unconstrained: Sites, sites: Sites) -> Sites:
        """Invert `unconstrain_sites`."""
        return get_latent_values(self.compute_trace(unconstrained, sites)[0])

    def compute_density(self, unconstrained: Sites, sites: Sites) -> Density:
        """Return the log density of `unconstrained` given the remaining `sites`."""
        trace, log_jacobian = self.compute_trace(unconstrained, sites)
        other_terms, likelihood = Density.from_trace(trace)
        return Density(other_terms + log_jacobian, likelihood)

    def _build_whitening(self, name: str, site: Site) -> Whitening | None:
        return build_whitening(site["fn"]) if name in self.whitened else None
