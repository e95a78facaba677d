"""Rearrange rows without changing their likelihood: merge, repeat or pad them."""

import math
from typing import NamedTuple, Self

import numpy as np

MAX_INDIVIDUALS = 10**7


class Padding(NamedTuple):
    """The minimum row count after padding, and the device count that must divide it."""

    min_row_count: int = 0
    device_count: int = 1


class WeightedRows(NamedTuple):
    """A program's arguments, as NumPy arrays."""

    X: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    ranges: np.ndarray | None = None

    def take(self, indices: np.ndarray, weights: np.ndarray) -> Self:
        """Return the rows at the indices `indices`, with new `weights`."""
        ranges = None if self.ranges is None else self.ranges[indices]
        return type(self)(self.X[indices], self.counts[indices], weights, ranges)

    def repeat_copies(self, mask: np.ndarray | bool = True) -> Self:
        """Repeat each row that `mask` selects once for each unit of its weight."""
        copies = np.where(mask, self.weights, 1)
        rows = repeat_row_indices(copies)
        return self.take(rows, (self.weights // copies)[rows])

    def split_by_level(self) -> Self:
        """Split rows of independent individuals into a weighted row for each level."""
        indices, levels = np.nonzero(self.counts)
        rows = self.take(indices, self.weights[indices] * self.counts[indices, levels])
        return rows._replace(counts=np.eye(self.counts.shape[1], dtype=int)[levels])

    def merge_duplicates(self) -> Self:
        """Merge equal rows into weighted ones. A row with a range is never merged."""
        has_range = 0 * self.weights if self.ranges is None else self.ranges.any(1)
        keys = np.column_stack([self.X, self.counts, has_range * np.arange(1, len(has_range) + 1)])
        return self.take(*find_unique_rows(keys, self.weights))

    def pad_rows(self, padding: Padding) -> Self:
        """Add empty rows up to one of 8 sizes per power of 2, so that close sizes compile once."""
        row_count = max(len(self.X), padding.min_row_count)
        multiple = math.lcm(max(2 ** (row_count.bit_length() - 4), 16), 16 * padding.device_count)
        rows = np.arange(-(-row_count // multiple) * multiple)
        is_original = rows < len(self.X)
        X, counts, weights, ranges = self.take(
            rows * is_original, np.where(is_original, self.weights[rows * is_original], 1)
        )
        return type(self)(
            X,
            counts * is_original[:, None],
            weights,
            ranges if ranges is None else ranges & is_original[:, None],
        )


def repeat_row_indices(weights: np.ndarray) -> np.ndarray:
    """Return each row's index, repeated `weights` times."""
    if (total := weights.sum()) > max(MAX_INDIVIDUALS, len(weights)):
        raise MemoryError(
            f"This needs a row for each of {total:,} individuals; the limit is {MAX_INDIVIDUALS:,}."
        )
    return np.repeat(np.arange(len(weights)), weights)


def find_unique_rows(X: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each unique row of `X`, and the total weight of its copies."""
    index_by_row: dict[bytes, int] = {}
    first_indices = np.array(
        [index_by_row.setdefault(row.tobytes(), index) for index, row in enumerate(X)], int
    )
    indices, inverse = np.unique(first_indices, return_inverse=True)
    return indices, np.bincount(inverse, weights).astype(weights.dtype)
