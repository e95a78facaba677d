"""Find the design's columns by name, in the matrices that a subclass's methods receive."""

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve

from ordmix.data import Dataset
from ordmix.data.coefficients import compute_coefficient_map
from ordmix.data.messages import format_values

type Matrix = Float[Array, "obs feature"]

# For each live result of `select_columns`, by id, the indices of its columns in the full X. The
# width alone is ambiguous: X without one column is as wide as X without one column of codes.
_SELECTED_INDICES: dict[int, np.ndarray] = {}
_MAX_LISTED_NAMES = 40


class ColumnLayout(NamedTuple):
    """The columns of X. It holds only tuples and arrays, so that it is saved with its model.

    Attributes
    ----------
    names, terms
        Each design column's name and formula term.
    group_count
        The number of columns of group codes that follow them.
    is_constant
        A mask of the columns that X sets to zero.
    encoding
        The CSR arrays of T, with X = (the design as written) @ T before any column is set to zero.
    """

    names: tuple[str, ...]
    terms: tuple[str, ...]
    group_count: int
    is_constant: np.ndarray
    encoding: tuple[np.ndarray, np.ndarray, np.ndarray]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Return the layout of `dataset.X`."""
        design = dataset.design
        matrix = compute_coefficient_map(design, dataset.covariates, keeps_constants=True)
        encoding = (matrix.data, matrix.indices, matrix.indptr)
        return cls(design.columns, design.terms, len(dataset.groups), design.constant, encoding)

    @classmethod
    def from_names(cls, names: Sequence[str], group_count: int) -> Self:
        """Return the layout of a matrix that is in the data's units."""
        labels, size = tuple(names), len(names)
        is_text = not isinstance(names, str) and all(isinstance(name, str) for name in labels)
        if not is_text or len(set(labels)) < size:
            raise ValueError(f"names must be a list of distinct strings, not {names!r}.")
        identity = (np.ones(size), np.arange(size), np.arange(size + 1))
        return cls(labels, labels, group_count, np.zeros(size, bool), identity)

    @property
    def width(self) -> int:
        """The number of columns in the full X."""
        return len(self.names) + self.group_count

    def is_recognized(self, X: Matrix) -> bool:
        """Return whether X is the full matrix, or a result of `select_columns`."""
        return id(X) in _SELECTED_INDICES or X.shape[1] == self.width

    def validate_covariates(self, design: Matrix, method: str) -> None:
        """Raise ValueError if `design`, the result of `method`, contains the group codes."""
        if np.max(_SELECTED_INDICES.get(id(design), 0), initial=0) >= len(self.names):
            raise ValueError(
                f"{method} returns the group codes as a covariate. Return "
                f"self.drop_columns(super().{method}(X), ...), which has no codes."
            )

    def get_column(self, X: Matrix, name: str) -> Float[Array, " obs"]:
        """Return the column `name` with its scaling, origins and codings inverted."""
        is_named = np.array(self.names) == name
        if not is_named.any():
            raise self._build_name_error(name)
        encoding = self._build_encoding()
        # Solving for only the columns that this one mixes keeps the others' weights exactly zero.
        index = is_named.argmax()
        sources = np.sort(csgraph.breadth_first_order(encoding.T, index, return_predecessors=False))
        weights = spsolve(encoding[sources][:, sources], (sources == index).astype(float))
        if len(constant := sources[self.is_constant[sources]]):
            raise ValueError(
                f"get_column cannot return {name!r}: X holds zeros for "
                f"{format_values(np.array(self.names)[constant])}, which is constant in the "
                "fitted rows. Use that constant in the subclass, and remove it from the formula."
            )
        positions = self._find_positions(X, sources)
        # A matrix product could be rounded on a GPU.
        return (X[:, positions] * weights).sum(1)

    def drop_columns(self, X: Matrix, names: Sequence[str]) -> Matrix:
        """Return X without the named columns and terms."""
        is_dropped = np.zeros(len(self.names), bool)
        for name in names:
            is_named = (np.array(self.names) == name) | (np.array(self.terms) == name)
            if not is_named.any():
                raise self._build_name_error(name)
            is_dropped |= is_named
        is_mixed = (self._build_encoding()[is_dropped].count_nonzero(axis=0) > 0) & ~is_dropped
        if is_mixed.any():
            raise ValueError(
                f"drop_columns cannot remove {format_values(names)}, which standardisation has "
                f"mixed into {format_values(np.array(self.names)[is_mixed])}. Drop those too, or "
                "fit with standardize=False."
            )
        return self.select_columns(X, ~np.isin(self.get_indices(X), np.flatnonzero(is_dropped)))

    def select_columns(self, X: Matrix, is_kept: np.ndarray) -> Matrix:
        """Return the columns of X where `is_kept`, and record their indices for name lookup."""
        selected = X[:, np.flatnonzero(is_kept)]
        _SELECTED_INDICES[id(selected)] = self.get_indices(X)[is_kept]
        weakref.finalize(selected, _SELECTED_INDICES.pop, id(selected), None)
        return selected

    def get_indices(self, X: Matrix) -> np.ndarray:
        """Return the index that each column of X has in the full X."""
        if id(X) in _SELECTED_INDICES:
            return _SELECTED_INDICES[id(X)]
        if X.shape[1] not in (len(self.names), self.width):
            raise ValueError(
                f"X has {X.shape[1]:,} columns, but the model has names for {len(self.names):,}: "
                f"{format_values(self.names)}. Pass the X that the method received, or the result "
                "of drop_columns."
            )
        return np.arange(X.shape[1])

    def _find_positions(self, X: Matrix, indices: np.ndarray) -> np.ndarray:
        """Return the positions in X of the design's columns at `indices`."""
        present = self.get_indices(X)
        if len(missing := np.setdiff1d(indices, present)):
            raise ValueError(
                f"This X no longer has the column {format_values(np.array(self.names)[missing])}."
                " Pass the X that the method received."
            )
        return present.searchsorted(indices)

    def _build_encoding(self) -> sparse.csr_array:
        return sparse.csr_array(self.encoding, (len(self.names),) * 2, copy=True)

    def _build_name_error(self, name: Any) -> ValueError:
        names = ", ".join(map(repr, self.names))
        shown = names if len(self.names) <= _MAX_LISTED_NAMES else format_values(self.names)
        return ValueError(f"X has no column {name!r}. Its columns are {shown}.")
