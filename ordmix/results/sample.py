"""The fields of a fit, and the helpers that its methods share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
import xarray as xr

from ordmix.data import Dataset
from ordmix.inference import Sampler
from ordmix.inference.chains import Draws
from ordmix.inference.program import Program
from ordmix.models import Mixture, Model, ParametricModel, Probit
from ordmix.models.base import Sites
from ordmix.models.grouped import GroupedModel
from ordmix.models.ownership import copy_as_builtin, find_builtin_class
from ordmix.numerics.backend import use_float64
from ordmix.results.arrays import SAMPLE, as_dimensions
from ordmix.results.predictor import Predictor, check_result_size
from ordmix.validation import validate_choice

_PROBE_ROW_COUNT = 256


@dataclass(frozen=True, eq=False, repr=False)
class Sample:
    """Draws, with the sampler and the data that they came from.

    Attributes
    ----------
    sampler
        The model, with the `method` and the `options` that it was sampled by.
    data
        The validated data, with its levels and design.
    draws
        The stored sites and the sampler's statistics, each of shape (chain, draw, ...). The sites
        refer to the standardised design `data.X`.
    states
        The chains' final states or, in a loaded fit, their final sites.
    seed
        The seed that repeats the run.
    warmup, thinning
        Each chain's sweeps before the first draw, and from one stored draw to the next.
    aggregates
        In a fit without its rows, the values of the cached properties that were computed from them.
    """

    sampler: Sampler
    data: Dataset
    draws: Draws
    states: Any
    seed: int
    warmup: int
    thinning: int
    aggregates: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vars(self).update(self.aggregates)

    @property
    def model(self) -> Any:
        """The model that was sampled."""
        return self.sampler.model

    @property
    def is_prior(self) -> bool:
        """Whether the draws are from the prior, and ignore the responses."""
        return self.sampler.method == "prior"

    @property
    def approximate(self) -> bool:
        """Whether the draws come from an optimiser, and only approximate the posterior."""
        return self.sampler.approximation is not None

    @property
    def sweeps(self) -> int:
        """Each chain's sweeps after warm-up."""
        return self.draws.shape[1] * self.thinning

    @property
    def levels(self) -> tuple[Any, ...]:
        """The response's labels, lowest first."""
        return self.data.levels

    @property
    def nominal_levels(self) -> tuple[Any, ...]:
        """The levels that have no order. They come before the ordered ones."""
        return self.levels[: self.model.count_nominal_levels(len(self.levels))]

    @property
    def predictor(self) -> Predictor:
        """The evaluator of all probabilities."""
        return Predictor(self.model, self.draws.sites, len(self.levels))

    @cached_property
    def has_builtin_predictor(self) -> bool:
        """Whether the sites define the built-in predictor, and so convert to data units."""
        if self.model.is_builtin:
            return True
        builtin_class = find_builtin_class(type(self.model))
        if builtin_class in (Model, GroupedModel, Mixture, ParametricModel, Probit):
            return False
        builtin_model = copy_as_builtin(self.model, builtin_class)
        X, counts = self.data.X[:_PROBE_ROW_COUNT], self.data.counts[:_PROBE_ROW_COUNT]

        def predict_both(draw: Sites) -> list[Any]:
            builtin_sites = Program.from_function(builtin_model, X, counts).latents
            if any(
                builtin_sites[name].shape != draw[name].shape
                for name in builtin_sites.keys() & draw.keys()
            ):
                return [0.0, 1.0]
            models = (builtin_model, self.model.replace_fields(offset=lambda *_: 0.0))
            return [
                model.predictive(builtin_sites | draw, X, len(self.levels)).probs
                for model in models
            ]

        with use_float64():
            return compare_arrays(
                *jax.jit(predict_both)({k: v[0, -1] for k, v in self.draws.sites.items()})
            )

    def for_groups(self, rule: str) -> Self:
        """Return the fit with another rule for the groups of new rows.

        Under "known", the default, a group that was not fitted is an error. Under "new" it gets a
        new intercept in each draw. Under "population" every row is averaged over the intercepts'
        distribution, and the groups' columns are not read.
        """
        validate_choice("rule", rule, ("known", "new", "population"))
        return replace(self, data=replace(self.data, group_rule=rule))  # type: ignore[arg-type]

    def _label_draws(self, draws: np.ndarray, kind: str, axes: Mapping[str, Any]) -> xr.DataArray:
        levels = self.levels[0 if kind == "category" else len(self.nominal_levels) :]
        coords = {**as_dimensions(axes), "level": pd.Index(levels)}
        attrs = {"kind": kind, "response": self.data.response, "variables": list(axes)}
        attrs["source"] = "Prior" if self.is_prior else "Posterior"
        if self.approximate:
            attrs["source"] = "Approximate posterior"
        return xr.DataArray(draws, coords, (*SAMPLE, *coords), "probability", attrs)

    def _check_memory_limit(self, values_per_draw: int, remedy: str) -> None:
        check_result_size(8.0 * values_per_draw * np.prod(self.draws.shape), remedy)


def compare_arrays(first: Any, second: Any) -> bool:
    """Return whether `first` and `second` have equal shapes and values, up to rounding."""
    first, second = np.asarray(first), np.asarray(second)
    return first.shape == second.shape and np.allclose(first, second, atol=1e-9, equal_nan=True)
