"""The base class of the families with random intercepts."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ordmix.data import Dataset
from ordmix.data.groups import POPULATION
from ordmix.models.base import Model
from ordmix.models.terms import Design, GroupIntercepts, ScalePrior


@dataclass(frozen=True, kw_only=True)
class GroupedModel(Model, storage_tag="grouped_model"):
    """A model that takes ``(1 | group)`` terms.

    Parameters
    ----------
    group_sizes
        The number of groups in each factor with random intercepts. The last columns of X hold the
        groups' codes. `ordmix.fit` sets it from the formula.
    """

    group_sizes: tuple[int, ...] = ()
    averages_groups: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "group_sizes", tuple(self.group_sizes))

    def bind_dataset(self, dataset: Dataset) -> Self:
        return self.replace_fields(group_sizes=tuple(map(len, dataset.groups.values())))

    def for_rows(self, X: np.ndarray) -> Self:
        codes = X[:, self.count_design_columns(X.shape[1]) :]
        return self.replace_fields(averages_groups=True) if (codes == POPULATION).any() else self

    def count_design_columns(self, num_columns: int) -> int:
        """Return how many of X's `num_columns` precede the groups' codes."""
        return num_columns - len(self.group_sizes)

    def remove_group_codes(self, X: Design) -> Design:
        """Return the columns of X that precede the groups' codes."""
        return X[:, : self.count_design_columns(X.shape[1])] if self.group_sizes else X

    def list_group_noise_sites(self) -> list[str]:
        """Return the site names of the standardised random intercepts."""
        return [term.noise_site for term in self.list_group_terms(0, ScalePrior(1.0))]

    def list_group_terms(
        self, num_columns: int, sd_prior: ScalePrior, prefix: str = "", is_shared: bool = True
    ) -> tuple[GroupIntercepts, ...]:
        """Return each factor's term, for an X of `num_columns` columns."""
        first = self.count_design_columns(num_columns)
        return tuple(
            GroupIntercepts(f"{prefix}group{index}", sd_prior, first + index, size, is_shared)
            for index, size in enumerate(self.group_sizes)
        )
