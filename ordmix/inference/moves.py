"""The parts of a sweep: a parametrisation of the posterior, and moves that leave it invariant."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ordmix.models.base import Sites
from ordmix.models.observations import Observations

type Info = dict[str, Any]
"""The output of a transition: its statistics, and the inputs of its adaptation."""


class Iteration(NamedTuple):
    """The number of completed sweeps, and the length of warm-up."""

    i: Int[Array, ""]
    num_warmup: Int[Array, ""]

    @property
    def is_warmup(self) -> Bool[Array, ""]:
        """Whether the kernel still adapts."""
        return self.i < self.num_warmup

    @property
    def learning_rate(self) -> Float[Array, ""]:
        """The Robbins-Monro learning rate."""
        return (self.i + 5.0) ** -0.6

    def update_average[T](self, average: T, latest: T, period: int = 1) -> T:
        """Update `average` with `latest` every `period` sweeps, weighting late warm-up more."""
        weight = 3 / (self.i / period + 3.0)
        return jax.tree.map(lambda old, new: old + weight * (new - old), average, latest)


class Context(NamedTuple):
    """The sweep and the replica on which a move runs. The target replica is the untempered one."""

    iteration: Iteration
    inverse_temperature: Float[Array, ""]
    is_target: Bool[Array, ""]


class Update(NamedTuple):
    """One kind of step, the sites that it moves, and the statistic that is its acceptance rate."""

    name: str
    sites: tuple[str, ...]
    statistic: str | None = None


class Move[State, Tuning](ABC):
    """A transition of one replica under a tempered likelihood, and its adaptation.

    `update_state` is a pure function. The kernel calls `update_tuning` only in warm-up.
    """

    is_pooled: ClassVar[bool] = True
    """Whether a batch of chains averages its tuning."""

    shared_tuning: ClassVar[tuple[str, ...]] = ()
    """Fields of the tuning that all replicas take from the target one, such as a loop's bound."""

    @property
    @abstractmethod
    def updates(self) -> list[Update]:
        """The steps of the move."""

    @property
    def stat_names(self) -> tuple[str, ...]:
        """The entries of `update_state`'s info that the chain records."""
        return tuple(update.statistic for update in self.updates if update.statistic)

    def create_initial_sites(self, key: PRNGKeyArray) -> Sites:
        """Return initial values for any sites that need better ones than random."""
        return {}

    def init_tuning(self, state: State) -> Tuning:
        """Return the tuning before warm-up."""
        return ()  # type: ignore[return-value]

    @abstractmethod
    def update_state(
        self, key: PRNGKeyArray, state: State, tuning: Tuning, context: Context
    ) -> tuple[State, Info]:
        """Make one transition."""

    def update_tuning(
        self, key: PRNGKeyArray, tuning: Tuning, state: State, info: Info, context: Context
    ) -> Tuning:
        """Adapt to the move's `info` and to the `state` at the end of the sweep."""
        return tuning


class Parametrization[State](ABC):
    """The representation of one replica, and its conversions to and from the program's sites."""

    @abstractmethod
    def create_state(self, key: PRNGKeyArray, given: Sites, moves: Sequence[Move]) -> State:
        """Return an initial state. It has the `given` sites, unless `write_initial_sites` does."""

    def read_sites(self, state: State, sites: Sites) -> State:
        """Return `state` with `sites`, which a caller may have changed since the last sweep."""
        return sites  # type: ignore[return-value]

    def write_sites(self, state: State) -> Sites:
        """Return the program's latent sites."""
        return state  # type: ignore[return-value]

    def write_initial_sites(self, state: State, given: Sites) -> Sites:
        """Return the sites at which the target replica starts, from its initial `state`."""
        return self.write_sites(state)

    def add_scope(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Return the program's names for the moves' unscoped site `names`."""
        return names

    def compute_log_likelihood(self, state: State) -> Float[Array, ""]:
        """Return the log-likelihood up to a constant. Only tempering needs it."""
        raise NotImplementedError

    def drop_cache(self, state: State) -> State:
        """Remove the values that the moves of one sweep cache for each other."""
        return state


class Sweep(NamedTuple):
    """The moves that run in turn on each replica.

    Attributes
    ----------
    data
        The data on which the state's shapes depend, if there are any.
    rung_count
        The number of temperatures, or None for a sampler that does not temper.
    """

    parametrization: Parametrization
    moves: Sequence[Move]
    data: Observations | None
    rung_count: int | None = None


def replace_sites(defaults: Sites, given: Sites) -> Sites:
    """Return `defaults` with the `given` values, which must have the same shapes."""
    for name, value in given.items():
        if name not in defaults or jnp.shape(value) != defaults[name].shape:
            shapes = {site: default.shape for site, default in defaults.items()}
            raise ValueError(
                f"init_params has {name!r} of shape {jnp.shape(value)}, but the sites are {shapes}."
            )
    return {
        name: jnp.asarray(given.get(name, default), default.dtype)
        for name, default in defaults.items()
    }
