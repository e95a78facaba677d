"""Results specific to continuation-ratio models."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax.scipy.special import logsumexp
from jaxtyping import Array

from ordmix.distributions import ContinuationRatioMixture, PopulationAverage
from ordmix.numerics.backend import use_float64
from ordmix.numerics.stick_breaking import compute_stick_lengths
from ordmix.results.arrays import as_dimensions, label_draws
from ordmix.results.curves import Grid, build_grid_axes, compute_curve_draws
from ordmix.results.groups import GroupedFit, summarize_groups
from ordmix.results.sample import Sample
from ordmix.results.units import find_selected_columns
from ordmix.validation import validate_integer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_COCLUSTERING_ROWS = 5000
LAST_STICK_TOLERANCE = 0.005
_LAST_STICK_ROWS = 512


class MixtureFit(GroupedFit):
    """The fit of a mixture, or of the parametric model."""

    @classmethod
    def describes(cls, sample: Sample) -> bool:
        model, sites, is_mixture = sample.model, sample.draws.sites, []

        def record_response_type(draw: dict[str, Array]) -> None:
            X = np.ones((1, sample.data.X.shape[1]))
            response = model.predictive(draw, X, len(sample.levels))
            is_mixture.append(isinstance(response, ContinuationRatioMixture))

        with use_float64():
            jax.eval_shape(
                record_response_type, {name: draws[0, 0] for name, draws in sites.items()}
            )
        terms = model.list_terms(sample.data.X.shape[1], with_noise=False)
        required_sites = {term.noise_site for term in terms}
        required_sites |= {f"group{index}_sd" for index in range(len(model.group_sizes))}
        return is_mixture[0] and required_sites <= sites.keys()

    @cached_property
    def last_stick_mass(self) -> float:
        """The posterior mean weight of the last component, which absorbs the truncated mass.

        It is averaged over the fitted rows, or over an even sample of 512 of them.
        """
        data = self.data
        ranks = (np.arange(_LAST_STICK_ROWS) + 0.5) / _LAST_STICK_ROWS * data.weights.sum()
        rows, copies = np.unique(data.weights.cumsum().searchsorted(ranks), return_counts=True)
        return float(
            np.average(self.predictor.mean(_compute_weights, data.X[rows])[:, -1], weights=copies)
        )

    def _compute_family_variables(self) -> dict[str, xr.DataArray]:
        """Return the scales, shared slopes, groups' sds and any parametric coefficients."""
        sites, variables = self.draws.sites, self._compute_coefficients()
        if "litter_sd" in sites:
            variables["litter_sd"] = label_draws(sites["litter_sd"], self._ratio_coords)
        self._add_group_sds(variables)
        scales = ("atom_scale", "stick_scale", "concentration")
        return variables | {name: label_draws(sites[name], {}) for name in scales if name in sites}

    def _compute_coefficients(self) -> dict[str, xr.DataArray]:
        sites, units, variables = self.draws.sites, self.units, {}
        site_columns = self._get_site_columns()
        atom_columns, shared = site_columns["atoms"], site_columns.get("shared_noise", [])
        is_specific = units.find_affected(atom_columns)
        is_shared = np.isin(np.arange(len(units.labels)), shared) & units.find_affected(shared)
        shared_part = np.zeros((*self.draws.shape, len(units.labels)))
        if shared:
            sd = self.model.prior.get_shared_slope_prior(len(shared)).median
            sd = sites["shared_sd"][..., None] if "shared_sd" in sites else sd
            shared_part = units.convert(sd * sites["shared_noise"], shared)
        if is_shared.any():
            # An interaction that is not shared makes a main effect shared only where it vanishes.
            labels = units.labels + np.where(is_specific, " (at the means)", "")
            coords = {"shared_feature": labels[is_shared]}
            variables["shared_slope"] = label_draws(shared_part[..., is_shared], coords)
        if self.model.truncation > 1 or "atoms" not in sites:
            return variables
        atoms = sites["atoms"]
        if not units.is_written:
            axes = {f"atoms_{axis}": np.arange(size) for axis, size in enumerate(atoms.shape[2:])}
            return variables | {"atoms": label_draws(atoms, axes)}
        values = units.convert(atoms[:, :, 0], atom_columns) + shared_part[:, :, None]
        coords = self._ratio_coords | {"feature": units.labels[is_specific]}
        return variables | {"coefficient": label_draws(values[..., is_specific], coords)}

    def _get_site_columns(self) -> dict[str, Sequence[int]]:
        model, width = self.model, self.data.X.shape[1]
        atom_columns = [0] if model.atoms.is_constant else model.atom_columns(width)
        columns: dict[str, Sequence[int]] = {"atoms": atom_columns}
        if model.truncation > 1 and model.weights.is_gaussian:
            columns["sticks"] = range(len(self.data.design.columns))
        if shared := model.list_shared_columns(width):
            columns["shared_noise"] = list(shared)
        for site, method in (("atoms", "atom_design"), ("sticks", "stick_design")):
            if site in columns and model.overrides(method, "covariates"):
                selected = find_selected_columns(getattr(model, method), width)
                if selected and max(selected) < len(self.data.design.columns):
                    columns[site] = selected
        return columns

    def _describe_direction(self) -> str | None:
        has_slopes = self.model.truncation == 1 or self.model.shared
        return "Positive slopes favour lower levels" if has_slopes else None

    @property
    def _ratio_coords(self) -> dict[str, Any]:
        return {"ratio": pd.Index(self.levels[:-1])}

    def _get_group_sds(self, index: int) -> dict[str, np.ndarray]:
        return {"": self.draws.sites[f"group{index}_sd"]}

    def _summarize_intercepts(self, index: int, labels: pd.Index, prob: float) -> pd.DataFrame:
        sd, noise = (self.draws.sites[f"group{index}_{name}"] for name in ("sd", "noise"))
        return summarize_groups(sd[..., None] * noise, labels, prob)

    def largest_weights(
        self, variable: str, count: int = 3, *, grid: Grid = 7, at: Mapping[str, Any] | None = None
    ) -> xr.DataArray:
        """Return draws of the largest mixture weights along a covariate: (chain, draw, x, rank).

        `grid` and `at` are as in `curves`.
        """
        count = min(validate_integer("count", count, maximum=10**6), self.model.truncation)
        grids = build_grid_axes(self.data, variable, grid)
        weights = compute_curve_draws(
            self.predictor, self.data, _compute_weights, grids, at or {}, False
        )
        largest = -np.sort(-weights)[..., :count]
        coords = as_dimensions(grids) | {"rank": np.arange(1, count + 1)}
        return label_draws(largest, coords).rename("weight").assign_attrs(variable=variable)

    def plot_weights(self, variable: str, count: int = 3, **options: Any) -> "Figure":
        """Draw box plots of `largest_weights`, to which `options` go."""
        from ordmix.results import plots

        return plots.plot_weights(self.largest_weights(variable, count, **options))

    def coclustering(self, rows: Any = None) -> pd.DataFrame:
        """Return the probability that two fitted rows are in one component, given the responses.

        `rows` lists the labels of at most 5,000 rows, by default all. About 500 draws are used.
        """
        data = self.data
        indices = (
            np.arange(len(data.X))
            if rows is None
            else pd.Series(range(len(data.X)), data.index).loc[list(rows)].to_numpy()
        )
        if len(indices) > _MAX_COCLUSTERING_ROWS:
            raise ValueError(
                f"rows must have at most {_MAX_COCLUSTERING_ROWS:,} rows, not {len(indices):,}."
            )
        draw_slice = slice(None, None, max(np.prod(self.draws.shape) // 500, 1))
        thinned = replace(self.predictor, sites=self.draws.select(draw_slice).sites)
        quantity = _compute_single_memberships if data.single else _compute_memberships
        memberships = np.moveaxis(
            thinned.draws(quantity, data.X[indices], data.outcomes[indices]), 2, 0
        )
        flat = memberships.reshape(len(indices), -1)
        probabilities = flat @ flat.T / np.prod(thinned.shape)
        np.fill_diagonal(probabilities, 1)
        return pd.DataFrame(probabilities, data.index[indices], data.index[indices])

    def plot_coclustering(self, rows: Any = None) -> "Figure":
        """Draw `coclustering`."""
        from ordmix.results import plots

        return plots.plot_coclustering(self.coclustering(rows))

    def remarks(self) -> list[str]:
        size = self.model.truncation
        if size == 1:
            return []
        remark = f"The last of {size} sticks holds {self.last_stick_mass:.2%} of the mass."
        if self.last_stick_mass > LAST_STICK_TOLERANCE:
            remark += " A larger num_components would bring it closer to the infinite mixture."
        return [remark]


def _compute_weights(response: Any, counts: Array) -> Array:
    mixture = response.at_node(0) if isinstance(response, PopulationAverage) else response
    return compute_stick_lengths(mixture.stick_logits.T).T


def _compute_memberships(response: ContinuationRatioMixture, counts: Array) -> Array:
    return jax.nn.softmax(response.log_weights + response.component_log_likelihood(counts))


def _compute_single_memberships(response: ContinuationRatioMixture, outcomes: Array) -> Array:
    """Return `_compute_memberships` for one individual, whose level is among `outcomes`."""
    by_level = jax.lax.map(response.component_log_likelihood, jnp.eye(outcomes.shape[-1]))
    return jax.nn.softmax(response.log_weights + logsumexp(by_level, 0, b=outcomes.T[..., None]))
