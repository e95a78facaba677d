"""A dataset without its rows, which can still encode new ones."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ordmix.data.dataset import Dataset
from ordmix.data.extrapolation import round_range

_ROW_FIELDS = ("X", "counts", "weights", "index", "covariates", "ranges")


@dataclass(frozen=True, eq=False)
class OmittedRows(NDArrayOperatorsMixin):
    """A placeholder for an array or a table. Any use but `shape` and `len` raises ValueError."""

    shape: tuple[int, ...]

    message: ClassVar[str] = (
        "This needs the fitted rows, but the fit was saved with include_data=False. Predict for "
        "new rows, or load a file that was saved with include_data=True."
    )

    def __len__(self) -> int:
        return self.shape[0]

    def __getattr__(self, name: str) -> NoReturn:
        # copy, pickle and NumPy probe for optional protocols.
        raise AttributeError(name) if name.startswith("_") else ValueError(self.message)

    def _reject_access(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(self.message)

    __array__ = __array_ufunc__ = __getitem__ = __iter__ = _reject_access


class OmittedLabels(OmittedRows):
    """A placeholder for the labels of a factor with random intercepts."""

    message = (
        "This needs the fitted groups, but the fit was saved with include_data=False. Predict "
        "with fit.for_groups('population'), or save the original fit with include_groups=True."
    )


def has_rows(dataset: Dataset) -> bool:
    """Return whether `dataset` holds its rows, and not placeholders."""
    return not isinstance(dataset.X, OmittedRows)


def redact_rows(dataset: Dataset) -> Dataset:
    """Return a copy with a placeholder for every field that has a value for each row."""
    values = {name: getattr(dataset, name) for name in _ROW_FIELDS}
    omitted: Any = {name: OmittedRows(v.shape) for name, v in values.items() if v is not None}
    ranges = [round_range(dataset.covariates[name].to_numpy()) for name in dataset.design.numeric]
    return replace(dataset, rounded_ranges=np.reshape(ranges, (-1, 3)).T, **omitted)


def redact_groups(dataset: Dataset) -> Dataset:
    """Return a copy with a placeholder for the labels of each factor with random intercepts."""
    groups: Any = {name: OmittedLabels((len(labels),)) for name, labels in dataset.groups.items()}
    return replace(dataset, groups=groups)
