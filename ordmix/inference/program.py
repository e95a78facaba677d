"""A NumPyro program, bound to its arguments, as plain functions of its sites."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.extend.core import Var
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions import MaskedDistribution, biject_to, constraints

from ordmix.concurrency import isolate_handlers
from ordmix.models.base import CALL, Call, Model, Sites
from ordmix.models.observations import Observations

Site = dict[str, Any]
"""NumPyro's record of one sample statement."""


class Density(NamedTuple):
    """A log density in two parts: the term of the response ``"y"``, and all the others."""

    other_terms: Float[Array, ""]
    likelihood: Float[Array, ""]

    @classmethod
    def from_trace(cls, trace: Mapping[str, Site]) -> Self:
        """Sum the log probabilities of the sites in `trace`."""
        terms = {name: _compute_log_prob(site) for name, site in trace.items()}
        likelihood = terms.pop("y", jnp.zeros(()))
        return cls(sum(terms.values(), jnp.zeros(())), likelihood)

    def compute_total(self, inverse_temperature: Array | float | None = 1.0) -> Float[Array, ""]:
        """Return the tempered log density. None omits the likelihood and its cost."""
        return (
            self.other_terms
            if inverse_temperature is None
            else self.other_terms + inverse_temperature * self.likelihood
        )


@dataclass(frozen=True, eq=False)
class Program:
    """A program that takes no more arguments.

    Attributes
    ----------
    run
        The program.
    prototype
        Its sample sites, at arbitrary values on their supports.
    prefix
        The scope of the ordmix model in it. That model's site names omit the prefix, and the
        others start with a slash.
    """

    run: Callable[[], Any]
    prototype: dict[str, Site]
    prefix: str = ""

    @classmethod
    def from_function(cls, model: Callable[..., Any], *args: Any, **kwargs: Any) -> Self:
        """Bind the function `model` to `args` and `kwargs`."""
        program = cls(partial(model, *args, **kwargs), {})
        sites = program.trace_random_sites(jax.random.key(0), 0.0, {})
        calls = [sites[name]["infer"].get(CALL) for name in get_latent_values(sites)]
        call = next(filter(None, calls), None)
        model_sites = [
            name for name, site in sites.items() if call and site["infer"].get(CALL) is call
        ]
        response = next((name for name in model_sites if name.rpartition("/")[2] == "y"), "y")
        program = replace(program, prefix=response[:-1])
        return replace(program, prototype=program.remove_scope(sites))

    @classmethod
    def from_observations(cls, model: Model, data: Observations) -> Self:
        """Bind `model` to validated `data`."""
        args, kwargs = data.as_call()
        return cls.from_function(model, *args, **kwargs)

    @property
    def latents(self) -> Sites:
        """The prototype's values of the latent sites."""
        return get_latent_values(self.prototype)

    @property
    def call(self) -> Call | None:
        """The ordmix model that gives the response its distribution, with its data."""
        return self.prototype.get("y", {}).get("infer", {}).get(CALL)

    @property
    def data(self) -> Observations | None:
        """The data of `call`, if there is one."""
        return self.call.data if self.call else None

    def replace_data(self, data: Observations) -> Self:
        """Return the program with `data` in its `call`, from which the moves build proposals."""
        assert self.call is not None
        response = self.prototype["y"]
        infer = response["infer"] | {CALL: replace(self.call, data=data)}
        return replace(self, prototype=self.prototype | {"y": response | {"infer": infer}})

    @cached_property
    def likelihood_sites(self) -> tuple[str, ...]:
        """The sites on which the log-likelihood depends, according to its jaxpr."""
        jaxpr = jax.make_jaxpr(lambda sites: self.compute_density(sites).likelihood)(
            self.latents
        ).jaxpr
        needed = {each for each in jaxpr.outvars if isinstance(each, Var)}
        for equation in reversed(jaxpr.eqns):
            if needed.intersection(equation.outvars):
                needed.update(each for each in equation.invars if isinstance(each, Var))
        inputs = zip(sorted(self.latents), jaxpr.invars, strict=True)
        return tuple(name for name, each in inputs if each in needed)

    @property
    def reweights_prior(self) -> bool:
        """Whether the prior has terms that ancestral sampling would ignore."""
        others = [site for name, site in self.prototype.items() if name != "y"]
        return any(site["is_observed"] or is_reweighted(site) for site in others)

    def compute_trace(self, get_value: Callable[[str, Site], Any]) -> dict[str, Site]:
        """Run the program, and call `get_value` for the value of each latent site."""

        def substitute_value(site: Site) -> Any:
            if site["type"] != "sample" or site["is_observed"]:
                return None
            if site["value"] is not None:
                raise ValueError(
                    f"A handler gives {site['name']!r} a value but leaves it latent. To fix a "
                    "site, use numpyro.handlers.condition."
                )
            return get_value(self._remove_prefix(site["name"]), site)

        with isolate_handlers():
            sites = handlers.trace(
                handlers.substitute(self.run, substitute_fn=substitute_value)
            ).get_trace()
        return self.remove_scope(
            {name: site for name, site in sites.items() if site["type"] == "sample"}
        )

    def trace_sites(self, sites: Mapping[str, Array]) -> dict[str, Site]:
        """Return the trace at the values in `sites`."""
        return self.compute_trace(lambda name, _: sites[name])

    def compute_density(self, sites: Mapping[str, Array]) -> Density:
        """Return the log density at `sites`."""
        return Density.from_trace(self.trace_sites(sites))

    def sample_prior(self, key: PRNGKeyArray) -> Sites:
        """Draw the latent sites by ancestral sampling."""
        next_key = _create_key_generator(key)
        return get_latent_values(self.compute_trace(lambda _, site: _sample_site(next_key(), site)))

    def trace_random_sites(
        self, key: PRNGKeyArray, radius: Array | float, given: Sites
    ) -> dict[str, Site]:
        """Trace at `given`, with other unconstrained values from U(−`radius`, `radius`)."""
        next_key = _create_key_generator(key)

        def draw_value(name: str, site: Site) -> Any:
            support = site["fn"].support
            if name in given:
                return given[name]
            if support.is_discrete:
                return _sample_site(next_key(), site)
            constrain = biject_to(support)
            shape = constrain.inverse_shape(site["fn"].shape(site["kwargs"]["sample_shape"]))
            return constrain(radius * jax.random.uniform(next_key(), shape, minval=-1))

        return self.compute_trace(draw_value)

    def find_shared_sites(self, other: "Program") -> tuple[str, ...]:
        """Return the latent site names that have the same shape and support in `other`."""
        return tuple(
            name
            for name in other.latents
            if name in self.latents
            and _get_signature(self.prototype[name]) == _get_signature(other.prototype[name])
        )

    def remove_scope[T](self, sites: Mapping[str, T]) -> dict[str, T]:
        """Convert the keys of `sites` from NumPyro's names to names relative to `prefix`."""
        return {self._remove_prefix(name): value for name, value in sites.items()}

    def add_scope[T](self, sites: Mapping[str, T]) -> dict[str, T]:
        """Invert `remove_scope`."""
        return {
            name[1:] if self.prefix and name[0] == "/" else self.prefix + name: value
            for name, value in sites.items()
        }

    def _remove_prefix(self, name: str) -> str:
        return name.removeprefix(self.prefix) if name.startswith(self.prefix) else f"/{name}"


def get_latent_values(trace: Mapping[str, Site]) -> Sites:
    """Return the values of a trace's latent sites."""
    return {name: site["value"] for name, site in trace.items() if not site["is_observed"]}


def is_reweighted(site: Site) -> bool:
    """Return whether a handler has scaled or masked the log probability of `site`."""
    return site["scale"] is not None or isinstance(site["fn"], MaskedDistribution)


def marginalize_row_sites(model: Model, data: Observations) -> Observations:
    """Give `data` unit weights, if `model` needs weights to marginalize its per-row sites."""
    needs_weights = model.augments and data.weights is None
    return data._replace(weights=jnp.ones(len(data.X))) if needs_weights else data


def get_observed_response(model: Model, data: Observations, sites: Sites) -> Any:
    """Return the distribution of one copy of each observed row."""
    return Program(partial(model, *data._replace(weights=None)), {}).trace_sites(sites)["y"]["fn"]


def impute_censored_levels(
    model: Model, key: PRNGKeyArray, data: Observations, sites: Sites
) -> tuple[PRNGKeyArray, Observations]:
    """Draw a level for each response that is known only to lie in a range. Return a fresh key."""
    if data.ranges is None:
        return key, data
    key, level_key = jax.random.split(key)
    log_probs = get_observed_response(model, data, sites).log_probs
    levels = jax.random.categorical(level_key, jnp.where(data.ranges, log_probs, -jnp.inf))
    drawn = levels[:, None] == jnp.arange(data.counts.shape[1])
    counts = jnp.where(data.ranges.any(-1, keepdims=True), drawn, data.counts)
    return key, data._replace(counts=counts, ranges=None)


def _compute_log_prob(site: Site) -> Float[Array, ""]:
    terms = site["fn"].log_prob(site["value"])
    return jnp.sum(terms if site["scale"] is None else site["scale"] * terms)


def _sample_site(key: PRNGKeyArray, site: Site) -> Array:
    return site["fn"].sample(key, site["kwargs"]["sample_shape"])


def _create_key_generator(key: PRNGKeyArray) -> Callable[[], PRNGKeyArray]:
    numbers = iter(range(2**31))
    return lambda: jax.random.fold_in(key, next(numbers))


def _get_signature(site: Site) -> tuple[Any, ...]:
    support = site["fn"].support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return jnp.shape(site["value"]), type(support)
