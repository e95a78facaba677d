"""Read a parametric model's stored draws, which keep only each draw's included columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from ordmix.distributions import LevelCounts
from ordmix.models.parametric import ParametricModel, Part
from ordmix.models.terms import GaussianTerm
from ordmix.results.predictor import Predictor
from ordmix.results.units import Units


@dataclass(frozen=True, eq=False)
class PartDraws:
    """One part's draws on the identified scale, where the latent variances average 1."""

    part: Part
    sites: Mapping[str, np.ndarray]
    units: Units

    @cached_property
    def columns(self) -> np.ndarray:
        """The design's column in each slot, or −1: (chain, draw, slot)."""
        if (stored := self.sites.get(self.part.site("columns"))) is not None:
            return stored
        # Dense draws are exactly zero in excluded columns.
        is_active = self.standardized.any(2)
        return np.where(is_active, np.arange(is_active.shape[-1]), -1)

    @cached_property
    def standardized(self) -> np.ndarray:
        """The coefficients of the standardised columns: (chain, draw, latent, slot)."""
        return self.sites[self.part.site("coefficients")] / self._sd[..., None, None]

    @property
    def thresholds(self) -> np.ndarray:
        """The program's cutpoints, the first of which is 0: (chain, draw, cutpoint)."""
        gaps = self.sites.get(self.part.site("gaps"), np.zeros((*self._sd.shape, 0)))
        return np.cumulative_sum(gaps, axis=-1, include_initial=True) / self._sd[..., None]

    @property
    def cutpoints(self) -> np.ndarray:
        """The c_j of P(Y <= j) = F(c_j − xᵀβ), for x in the user's units and no intercept."""
        return self.thresholds - self.compute_coefficients(np.zeros(1, int))[:, :, 0]

    @property
    def covariance(self) -> np.ndarray | None:
        """Σ divided by its mean diagonal entry, or None if that ratio is constant."""
        values = self.sites.get(self.part.site("covariance"))
        if values is None or self.part.width == 1:
            return None
        return values / self._sd[..., None, None] ** 2

    def compute_inclusion(self) -> np.ndarray:
        """Return each column's inclusion probability."""
        inclusion_counts = np.bincount(
            self.columns[self.columns >= 0], minlength=len(self.units.labels)
        )
        return inclusion_counts / self._sd.size

    def compute_coefficients(self, columns: np.ndarray) -> np.ndarray:
        """Return the coefficients of `columns` in data units: (chain, draw, latent, column)."""
        values = self._sparse_draws @ self.units.coefficient_map[columns].T
        return values.toarray().reshape(*self.standardized.shape[:3], len(columns))

    def compute_term_values(self, term: GaussianTerm) -> np.ndarray:
        """Return the contribution of `term` to the latent means: (chain, draw, value, latent)."""
        shape = (*self._sd.shape, -1, self.part.width)
        values = self.sites[term.sd_site].reshape(*shape[:2], 1, -1) * self.sites[
            term.noise_site
        ].reshape(shape)
        covariance = self.covariance
        return values if covariance is None else values @ np.linalg.cholesky(covariance).mT

    def classify(self, X: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Return the class at each row's mean latent value, over the mask `draws` of one model."""
        latent = X[:, self.columns[draws][0]] @ self.standardized[draws].mean(0).T
        if self.part.name == "nominal":
            return np.pad(latent, ((0, 0), (1, 0))).argmax(1)
        return self.thresholds[draws].mean(0).searchsorted(latent[:, 0])

    @cached_property
    def _sparse_draws(self) -> sparse.csr_array:
        """`standardized`, with a row for each chain, draw and latent, and all columns of X."""
        columns = np.broadcast_to(self.columns[:, :, None], self.standardized.shape)
        is_used = columns >= 0
        offsets = np.cumulative_sum(is_used.sum(-1).ravel(), include_initial=True)
        shape = (len(offsets) - 1, len(self.units.labels))
        return sparse.csr_array((self.standardized[is_used], columns[is_used], offsets), shape)

    @cached_property
    def _sd(self) -> np.ndarray:
        if (covariance := self.sites.get(self.part.site("covariance"))) is None:
            return np.ones(self.sites[self.part.site("coefficients")].shape[:2])
        return np.sqrt(np.trace(covariance, axis1=-2, axis2=-1) / self.part.width)


class SparsePredictor(Predictor):
    """A predictor whose cost does not grow with the number of excluded columns."""

    model: ParametricModel

    @property
    def distribution(self) -> Callable[..., LevelCounts]:
        return _ActiveColumnPredictive(self.model.replace_fields(select=False, groups=None))


@dataclass(frozen=True)
class _ActiveColumnPredictive:
    """Runs the program without selection, on the columns that one draw's parts use."""

    model: ParametricModel

    def __call__(
        self, sites: Mapping[str, Array], X: Array, num_levels: int, total_count: Array
    ) -> LevelCounts:
        parts, sites = self.model.parts(num_levels), dict(sites)
        columns = [sites.pop(part.site("columns")) for part in parts]
        for index, part in enumerate(parts):
            padding = (sum(map(len, columns[:index])), sum(map(len, columns[index + 1 :])))
            name = part.site("coefficients")
            sites[name] = jnp.pad(sites[name], ((0, 0), padding))
        columns.append(jnp.arange(self.model.count_design_columns(X.shape[1]), X.shape[1]))
        return self.model.predictive(sites, X[:, jnp.concatenate(columns)], num_levels, total_count)
