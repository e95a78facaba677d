"""The non-centred form of a hierarchical site."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float
from numpyro.infer.reparam import Reparam

HIERARCHICAL_SITES = ("sticks", "atoms", "atom_mean", "atom_covariance")


class Whitening(NamedTuple):
    """A site's value as a function of a whitened value with the fixed distribution `standard`."""

    standard: dist.Distribution
    unwhiten: Callable[[Array], Array]
    whiten: Callable[[Array], Array]
    log_determinant: Float[Array, ""]


def build_whitening(fn: dist.Distribution) -> Whitening | None:
    """Return the non-centred form of a normal or an inverse-Wishart site."""
    distribution, shape = fn, fn.shape()
    while isinstance(distribution, dist.Independent | dist.ExpandedDistribution):
        distribution = distribution.base_dist
    normal = dist.Normal().expand(shape).to_event()
    if type(distribution) is dist.Normal:
        loc, sd = distribution.loc, jnp.broadcast_to(distribution.scale, shape)
        return Whitening(
            normal, lambda w: loc + sd * w, lambda x: (x - loc) / sd, jnp.log(sd).sum()
        )
    if type(distribution) not in (dist.MultivariateNormal, dist.InverseWishart):
        return None
    scale_tril = distribution.scale_tril
    inverse, log_diagonal = (
        jnp.linalg.inv(scale_tril),
        jnp.log(jnp.diagonal(scale_tril, axis1=-2, axis2=-1)),
    )
    if type(distribution) is dist.MultivariateNormal:
        return Whitening(
            normal,
            lambda white: distribution.loc + jnp.matvec(scale_tril, white),
            lambda value: jnp.matvec(inverse, value - distribution.loc),
            jnp.broadcast_to(log_diagonal, shape).sum(),
        )
    standard = dist.InverseWishart(distribution.concentration, scale_tril=jnp.eye(shape[-1]))
    return Whitening(
        standard.expand(shape[:-2]).to_event(),
        lambda white: scale_tril @ white @ scale_tril.mT,
        lambda value: inverse @ value @ inverse.mT,
        (shape[-1] + 1) * jnp.broadcast_to(log_diagonal, shape[:-1]).sum(),
    )


class Whitened(Reparam):
    """Write a site as a function of ``{name}_white``, where `build_whitening` can."""

    def __call__(self, name: str, fn: Any, obs: Any) -> tuple[Any, Any]:
        if obs is not None or (whitening := build_whitening(fn)) is None:
            return fn, obs
        return None, whitening.unwhiten(
            jnp.asarray(numpyro.sample(f"{name}_white", whitening.standard))
        )
