"""A sampler: the moves for one model, with their options and default schedule."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from ordmix.data import Dataset
from ordmix.data.rows import Padding, WeightedRows
from ordmix.inference.moves import Sweep
from ordmix.inference.responses import ResponseLayout
from ordmix.inference.schedule import DeviceCost, Schedule
from ordmix.models.base import Sites
from ordmix.models.observations import Observations, as_observations, validate_intercept

type Arguments = tuple[tuple[Any, ...], dict[str, Any]]
"""A program's positional and keyword arguments."""


@dataclass(frozen=True)
class Sampler(ABC):
    """The fields after `model` are the options. Equal samplers share compiled code."""

    model: Any

    method: ClassVar[str] = "gibbs"
    """The `method` of `ordmix.fit` that selects the sampler."""

    approximation: ClassVar[str | None] = None
    """How the draws depart from the posterior, as a sentence, if they do."""

    @classmethod
    def create(cls, model: Any, options: dict[str, Any]) -> Self:
        """Return the sampler, or raise ValueError for an option that it does not have."""
        valid = [field.name for field in fields(cls)[1:]]
        options = {name: value for name, value in options.items() if value is not None}
        if unknown := [f"{name}={value!r}" for name, value in options.items() if name not in valid]:
            raise ValueError(
                f"The kernel's options have {', '.join(unknown)}, which method={cls.method!r} does "
                f"not accept for {type(model).__name__}. Valid keys: {', '.join(valid) or 'none'}."
            )
        return cls(model, **options)

    @property
    def options(self) -> dict[str, Any]:
        """The options that are not None."""
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: value for name, value in values.items() if value is not None}

    @abstractmethod
    def build_sweep(self, arguments: Arguments, layout: ResponseLayout | None) -> Sweep:
        """Return the sweep. `layout` is that of the initial state, and None before there is one."""

    @abstractmethod
    def build_schedule(self, data: Observations) -> Schedule:
        """Return the default run of a few long chains."""

    def read_observations(self, arguments: Arguments) -> Observations | None:
        """Return the validated data, if the sweep depends on no other argument."""
        return None

    def build_observations(self, dataset: Dataset, padding: Padding = Padding()) -> Observations:
        """Return the arguments with which `ordmix.fit` runs the sampler."""
        rows = dataset.rows
        if rows.ranges is not None:
            rows = rows.repeat_copies(rows.ranges.any(1))
        X, counts, weights, ranges = self.arrange_rows(rows, padding)
        counts = counts.astype(bool if counts.sum(1).max() <= 1 else int)
        return as_observations(X, counts, weights if (weights > 1).any() else None, ranges)

    def arrange_rows(self, rows: WeightedRows, padding: Padding) -> WeightedRows:
        """Return rows with the same likelihood, in the form that is cheapest for the moves."""
        return rows

    def check_memory_limit(self, data: Observations) -> None:
        """Raise MemoryError if a sweep on `data` would not fit in memory."""
        return

    def estimate_cost(self, data: Observations) -> DeviceCost | None:
        """Return one chain's cost on a GPU, or None if many short chains are not the default."""
        return None

    def configure_batch(self, data: Observations) -> Self:
        """Return the sampler with the options that suit a GPU, or many short chains."""
        return self

    def record_sites(self, sites: Sites) -> Sites:
        """Return the subset of `sites` that `ordmix.fit` stores for one draw."""
        return {name: value for name, value in sites.items() if name not in self.model.row_sites}

    def count_required_steps(self) -> int:
        """Return the length of warm-up below which an optimiser cannot count as converged."""
        return 0

    def select_kept_chains(self, stats: dict[str, np.ndarray]) -> Any:
        """Return an index of the chains that make the fit, given their statistics."""
        return slice(None)


class DataSampler(Sampler):
    """A sampler whose model takes the arguments of `Model.__call__`, and no others."""

    @abstractmethod
    def build_data_sweep(self, data: Observations) -> Sweep:
        """Return the sweep for validated data."""

    def read_observations(self, arguments: Arguments) -> Observations:
        args, kwargs = arguments
        data = as_observations(*args, **kwargs)
        if self.model.needs_intercept:
            validate_intercept(args[0] if args else kwargs["X"])
        return data

    def build_sweep(self, arguments: Arguments, layout: ResponseLayout | None) -> Sweep:
        data = self.read_observations(arguments)
        return self.build_data_sweep(layout.restore_observations(data) if layout else data)
