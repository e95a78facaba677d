"""Summaries of the models that a chain visited."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

_BATCH_COUNT = 40


@dataclass(frozen=True, eq=False)
class InclusionDraws:
    """One part's draws of the model.

    Attributes
    ----------
    members
        Of shape (chain, draw, slot): the indices of the included covariates, each once and in
        decreasing order, and then −1.
    count
        The number of covariates.
    """

    members: np.ndarray
    count: int

    @classmethod
    def from_indices(cls, covariate_indices: np.ndarray, count: int) -> "InclusionDraws":
        """Build from `covariate_indices`, which has each slot's covariate or −1 for none."""
        ordered = np.sort(covariate_indices, axis=-1)
        deduplicated = np.where(np.diff(ordered, axis=-1, prepend=-1) > 0, ordered, -1)
        return cls(np.sort(deduplicated, axis=-1)[..., ::-1], count)

    def union(self, *others: "InclusionDraws") -> "InclusionDraws":
        """Return the draws of the covariates that are in any of the parts."""
        return self.from_indices(
            np.concatenate([part.members for part in (self, *others)], -1), self.count
        )

    @property
    def size(self) -> np.ndarray:
        """The number of included covariates: (chain, draw)."""
        return (self.members >= 0).sum(-1)

    @cached_property
    def probability(self) -> np.ndarray:
        """Each covariate's inclusion probability."""
        return self._compute_frequencies(self.members.reshape(-1, self.members.shape[-1]))

    @cached_property
    def error(self) -> np.ndarray:
        """The Monte Carlo standard error of `probability`, from about 40 batch means."""
        chain_count, draw_count, _ = self.members.shape
        split_count = min(-(-_BATCH_COUNT // chain_count), draw_count)
        batches = [batch for chain in self.members for batch in np.array_split(chain, split_count)]
        if len(batches) < 2:
            return np.full(self.count, np.nan)
        return np.std([*map(self._compute_frequencies, batches)], axis=0, ddof=1) / np.sqrt(
            len(batches)
        )

    def rank_models(self) -> list[tuple[tuple[int, ...], float]]:
        """List the visited models with their probabilities, the most probable first."""
        draws = self.members.reshape(-1, self.members.shape[-1])
        model_counts = Counter(tuple(draw[draw >= 0][::-1].tolist()) for draw in draws)
        return [(model, frequency / len(draws)) for model, frequency in model_counts.most_common()]

    def get_best_model_mask(self) -> np.ndarray:
        """Return a mask of the draws in the most probable model: (chain, draw)."""
        best = self.rank_models()[0][0]
        return (self.size == len(best)) & (np.isin(self.members, best).sum(-1) == len(best))

    def _compute_frequencies(self, draws: np.ndarray) -> np.ndarray:
        return np.bincount(draws[draws >= 0], minlength=self.count) / len(draws)


def compute_false_discovery_rates(probability: np.ndarray) -> np.ndarray:
    """Return the false discovery rate of the shortest list that contains each covariate.

    Lists are thresholded on `probability`, so ties enter together.
    """
    exclusion_probabilities = np.sort(1 - probability)
    rates = np.cumsum(exclusion_probabilities) / np.arange(1, len(exclusion_probabilities) + 1)
    return rates[exclusion_probabilities.searchsorted(1 - probability, "right") - 1]
