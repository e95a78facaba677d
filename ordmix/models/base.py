"""The base class that turns a response distribution into a NumPyro program."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from numpyro import handlers
from numpyro.distributions import MaskedDistribution

from ordmix.concurrency import isolate_handlers
from ordmix.data import Dataset, Design
from ordmix.distributions import Coarsened, LevelCounts
from ordmix.models.columns import ColumnLayout
from ordmix.models.observations import (
    Observations,
    as_design,
    as_observations,
    validate_intercept,
)
from ordmix.models.ownership import Extensible, is_builtin_class

Sites = dict[str, Array]
"""Values of a program's latent sites, by name."""

CALL = "ordmix_call"
"""The key of a site's ``infer`` under which it names the `Call` that made it."""


@dataclass(frozen=True, eq=False)
class Call:
    """One run of a model, by which a kernel finds it within a larger program.

    It compares by identity, since JAX may compare a trace's metadata.
    """

    model: "Model"
    data: Observations | None


@dataclass(frozen=True)
class Model(Extensible, ABC, storage_tag="model"):
    """An immutable, hashable NumPyro program. Override `response` to define a family."""

    row_sites: ClassVar[tuple[str, ...]] = ()
    """Sites of `augment` that a fit does not store, as every result integrates them out."""

    is_ordered: ClassVar[bool] = True
    """Whether the response's levels need an order."""

    handles_unseen_groups: ClassVar[bool] = False
    """Whether a subclass that reads the groups' codes gives the negative ones their meaning."""

    @property
    def is_builtin(self) -> bool:
        """Whether the model and its priors are all built-in classes, not subclasses."""
        parts = [self, *vars(self).values()]
        return all(is_builtin_class(type(part)) for part in parts if isinstance(part, Extensible))

    @property
    def augments(self) -> bool:
        """Whether rows without weights get per-row latent sites."""
        return self.overrides("augment")

    def replace_fields(self, **values: Any) -> Self:
        """Return a copy with the fields in `values` replaced, keeping all other attributes."""
        model = copy.copy(self)
        vars(model).update(values)
        return model

    def overrides(self, *names: str) -> bool:
        """Return whether a subclass overrides any of the methods `names`."""
        owners = (next(base for base in type(self).__mro__ if name in vars(base)) for name in names)
        return not all(map(is_builtin_class, owners))

    def __call__(
        self,
        X: ArrayLike,
        counts: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        ranges: ArrayLike | None = None,
        *,
        num_levels: int | None = None,
        total_count: ArrayLike = 1,
    ) -> None:
        """Run the program. The response is the site ``"y"``, in the plate ``"obs"``.

        Parameters
        ----------
        X
            The design, of shape (obs, feature), with the intercept as its first column.
        counts
            Counts of shape (obs, level), lowest level first, or level codes 0, 1, ... of shape
            (obs,). Omit it to simulate responses.
        weights
            Non-negative integers of shape (obs,): the number of independent copies of each row.
        ranges
            Booleans of shape (obs, level). A row with any True is one individual whose level is one
            of those adjacent levels, and its one-hot `counts` are ignored.
        num_levels
            The number of levels, where `counts` does not show it.
        total_count
            The number of individuals in each simulated row.
        """
        design, data, observed, frequency = as_design(X), None, None, None
        if self.needs_intercept:
            validate_intercept(X)
        if counts is not None:
            data = as_observations(X, counts, weights, ranges, num_levels=num_levels)
            observed, frequency = data.counts.astype(int), data.weights
            num_levels, total_count = observed.shape[-1], observed.sum(-1)
        if num_levels is None:
            raise ValueError("To simulate responses without counts, pass num_levels=.")

        infer_config = {CALL: Call(self, data)}
        with handlers.infer_config(config_fn=lambda site: infer_config), ExitStack() as row_context:
            response = self.response(design, num_levels, total_count)
            if observed is not None and frequency is None and self.augments:
                response = self.augment(response)
            if ranges is not None:
                response = Coarsened(response, jnp.asarray(ranges, bool))
            row_context.enter_context(numpyro.plate("obs", len(design)))
            if frequency is not None:
                # NumPyro rejects a scale of zero.
                row_context.enter_context(handlers.mask(mask=frequency > 0))
                row_context.enter_context(handlers.scale(scale=jnp.maximum(frequency, 1)))
            self.observe(response, observed)

    @abstractmethod
    def response(
        self, X: Float[Array, "obs feature"], num_levels: int, total_count: ArrayLike
    ) -> LevelCounts:
        """Sample the latent sites, and return the distribution of the rows' counts."""

    def covariates(self, X: Float[Array, "obs feature"]) -> Float[Array, "obs new_feature"]:
        """Return the columns that get coefficients, intercept first. It must sample nothing."""
        return X

    def get_column(self, X: Float[Array, "obs feature"], name: str) -> Float[Array, " obs"]:
        """Return the column `name` in the data's units, whatever the standardisation.

        `X` is the matrix that a method received, or the result of `drop_columns`.
        """
        return self._get_column_layout().get_column(X, name)

    def drop_columns(
        self, X: Float[Array, "obs feature"], *names: str
    ) -> Float[Array, "obs new_feature"]:
        """Return `X` without the named columns or terms. Any group codes stay last."""
        return self._get_column_layout().drop_columns(X, names)

    def bind_columns(self, names: Sequence[str], group_count: int = 0) -> Self:
        """Return a copy with column `names` for an unlabelled X, for a direct call.

        `names` starts with the intercept's, and omits the `group_count` last columns of codes.
        """
        layout = ColumnLayout.from_names(names, group_count)
        return self.replace_fields(_column_layout=tuple(layout))

    @property
    def column_layout(self) -> ColumnLayout | None:
        """The columns of X, if this is a subclass that was fitted or given their names."""
        fields = vars(self).get("_column_layout")
        return fields and ColumnLayout(*fields)

    def _get_column_layout(self) -> ColumnLayout:
        if self.column_layout is None:
            raise ValueError(
                f"{type(self).__name__} asks for a column by name, but X has no names here. Use "
                "ordmix.fit, or call model.bind_columns(['Intercept', 'x', ...]) in place of model."
            )
        return self.column_layout

    def observe(self, response: LevelCounts, counts: Array | None) -> None:
        """Sample the site ``"y"``. It runs within the rows' plate, and in prediction too.

        `counts` is then None.
        """
        numpyro.sample("y", response, obs=counts)

    def augment(self, response: LevelCounts) -> LevelCounts:
        """Sample any sites that belong to the observed rows, and condition `response` on them."""
        return response

    def bind_dataset(self, dataset: Dataset) -> Self:
        """Return the model with the fields that depend on `dataset`, such as its terms' columns."""
        if dataset.groups:
            raise ValueError(f"{type(self).__name__} has no random intercepts, (1 | group).")
        return self

    def find_indexed_operands(self, dataset: Dataset) -> set[str]:
        """Return the formula's operands whose columns the model indexes individually."""
        return set()

    def rescale_design(self, design: Design, dataset: Dataset, standardize: bool) -> Design:
        """Return the design with any other scaling that the prior is stated for."""
        return design

    def is_family_site(self, name: str) -> bool:
        """Return whether a built-in model of the family can have the site `name`."""
        return False

    def count_nominal_levels(self, num_levels: int) -> int:
        """Return the number of unordered levels, which precede the ordered ones."""
        return 0

    @property
    def noncentered_sites(self) -> tuple[str, ...]:
        """The sites that NUTS whitens, as their prior outweighs the data."""
        return ()

    @property
    def has_level_specific_slopes(self) -> bool:
        """Whether each level has separate slopes, so that any level order can be fitted."""
        return False

    def for_rows(self, X: np.ndarray) -> Self:
        """Return the variant of the model that can predict for these rows."""
        return self

    @property
    def levels(self) -> tuple[Any, ...] | None:
        """The response's labels in the order of the counts, if the model itself names them."""
        return None

    @property
    def needs_intercept(self) -> bool:
        """Whether the model treats the design's first column differently from the others."""
        return True

    def predictive(
        self, sites: Mapping[str, Array], X: ArrayLike, num_levels: int, total_count: ArrayLike = 1
    ) -> LevelCounts:
        """Return the distribution that the program gives new rows, at one draw of its sites."""
        # The placeholder keeps the program from drawing a response.
        values = {**sites, "y": jnp.zeros((jnp.shape(X)[0], num_levels), int)}
        with isolate_handlers():
            trace = handlers.trace(handlers.substitute(self, values)).get_trace(
                X, num_levels=num_levels, total_count=total_count
            )
        return remove_masks(trace["y"]["fn"])[0]


def remove_masks(distribution: Any) -> tuple[Any, Any]:
    """Return a distribution without the masks that handlers have put on it, and their product."""
    mask = True
    while isinstance(distribution, MaskedDistribution):
        distribution, mask = distribution.base_dist, mask & distribution._mask
    return distribution, mask
