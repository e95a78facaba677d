"""Predictions for new rows: probabilities, curves and effects."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ordmix.data.messages import format_values
from ordmix.data.numeric import as_counts
from ordmix.results import quantities
from ordmix.results.arrays import summarize_draws
from ordmix.results.curves import (
    Grid,
    build_grid_axes,
    compute_curve_draws,
    has_variation,
    validate_fixed_values,
    validate_variables,
)
from ordmix.results.effects import compute_effect_draws
from ordmix.results.sample import Sample
from ordmix.validation import resolve_seed, validate_choice

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_UNNAMED = 24


class Predictions(Sample):
    """Wherever a method takes `new` rows, None means the rows that were fitted."""

    def predict_proba(self, new: Any = None) -> pd.DataFrame:
        """Return the posterior mean probability of each level, with a row for each of `new`."""
        X, index = self.data.encode(new)
        return self._label_probabilities(
            self.predictor.mean(quantities.compute_category_probs, X), index
        )

    def predict(self, new: Any = None, rule: str = "mode") -> pd.Series:
        """Return a label for each row: the most probable level, or with "median" the middle one.

        The mode minimises the error rate, and the median the mean distance in levels. Ordered
        levels come as an ordered Categorical, unless they are ascending numbers.
        """
        validate_choice("rule", rule, ("mode",) if self.nominal_levels else ("mode", "median"))
        probabilities = self.predict_proba(new)
        values = probabilities.to_numpy()
        codes = (values if rule == "mode" else values.cumsum(1) >= 0.5).argmax(1)
        return self._label_codes(codes, probabilities.index)

    def probabilities(self, new: Any = None, kind: str = "category") -> xr.DataArray:
        """Return draws of the probabilities, with dimensions (chain, draw, obs, level).

        `kind` is "category" for P(Y = j), "cumulative" for P(Y <= j) or "conditional" for
        P(Y = j | Y >= j). The last two are 1 at the top level. They omit nominal levels, and are
        conditional on the response being one of the ordered ones.
        """
        X, index = self.data.encode(new)
        self._check_memory_limit(
            len(X) * len(self.levels), "Pass fewer rows, or use predict_proba."
        )
        draws = self.predictor.draws(self._get_quantity(kind), X)
        return self._label_draws(draws, kind, {"obs": index.to_flat_index().rename(None)})

    def simulate(
        self, new: Any = None, total_count: Any = None, seed: int | None = None
    ) -> xr.DataArray:
        """Draw new counts from the predictive distribution: (chain, draw, obs, level).

        `total_count` is the number of individuals in each row, such as a litter's implants. It
        defaults to the fitted rows' totals, and to 1 for new rows. `seed` repeats the draws.
        By default a new seed is generated, and stored in the result's ``attrs``.
        """
        X, index = self.data.encode(new)
        if total_count is None:
            total_count = self.data.counts.sum(1) if new is None else 1
        return self._simulate_counts(X, index, total_count, seed)

    def curves(
        self,
        variables: str | Sequence[str],
        *,
        kind: str = "category",
        grid: Grid = None,
        at: Mapping[str, Any] | None = None,
        average: bool = False,
        prob: float = 0.95,
    ) -> xr.Dataset:
        """Return the probabilities as one covariate varies, or as two do.

        Parameters
        ----------
        variables
            A covariate's name for curves, or two names for surfaces.
        kind
            As in `probabilities`.
        grid
            A number of points over the observed range, or the values themselves, or a dict of
            either by name. A factor takes all its levels.
        at
            Values at which to hold other covariates. The rest are held at their means, and
            factors at their most frequent level.
        average
            Whether to average over the observed values of the rest instead.
        prob
            The mass of the pointwise, equal-tailed credible band.

        Returns
        -------
        xarray.Dataset
            ``mean``, ``lower`` and ``upper``, over the variables and ``level``.
        """
        grids = build_grid_axes(self.data, variables, grid)
        self._check_memory_limit(
            math.prod(map(len, grids.values())) * len(self.levels), "Use a smaller grid."
        )
        quantity = self._get_quantity(kind)
        draws = compute_curve_draws(self.predictor, self.data, quantity, grids, at or {}, average)
        return summarize_draws(self._label_draws(draws, kind, grids), prob)

    def plot_curves(
        self, variables: str | Sequence[str] | None = None, *, by: str | None = None, **options: Any
    ) -> "Figure":
        """Draw a panel of curves for each variable, by default all. `options` go to `curves`.

        With `by`, the name of a factor, each variable has a panel for each of its levels.
        """
        from ordmix.results import plots

        factors, covariates, fixed_values = (
            self.data.design.factors,
            self.data.covariates,
            options.pop("at", {}),
        )
        if by is not None:
            validate_choice("by", by, factors)
        splits = [{by: level} for level in factors[by]] if by else [{}]
        names = self._resolve_variables(variables, {**fixed_values, **splits[0]})
        results = [
            self.curves(name, at={**fixed_values, **split}, **options).assign_attrs(
                title="".join(f"{factor} = {level}" for factor, level in split.items())
            )
            for name in names
            for split in splits
        ]
        rugs = [
            None
            if name in factors
            else self.data.design.restore_dates(name, covariates[name].to_numpy())
            for name in names
            for _ in splits
        ]
        return plots.plot_curves(results, rugs)

    def plot_surfaces(self, first: str, second: str, **options: Any) -> "Figure":
        """Draw each level's probability over two covariates. `options` go to `curves`."""
        from ordmix.results import plots

        return plots.plot_surfaces(self.curves([first, second], **options))

    def contrast(
        self,
        variable: str,
        reference: Any,
        value: Any,
        *,
        kind: str = "category",
        at: Mapping[str, Any] | None = None,
        average: bool = True,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return the change in each probability as a covariate goes from `reference` to `value`.

        The keywords are those of `curves`, but the default is the average over the individuals.
        """
        grid = build_grid_axes(self.data, variable, pd.Index([reference, value]))
        draws = compute_curve_draws(
            self.predictor, self.data, self._get_quantity(kind), grid, at or {}, average
        )
        return summarize_draws(
            self._label_draws(draws[:, :, 1] - draws[:, :, 0], kind, {}), prob
        ).to_dataframe()

    def marginal_effects(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        kind: str = "category",
        at: Mapping[str, Any] | None = None,
        average: bool = True,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return average marginal effects, by variable, change and level.

        A numeric variable's effect is the slope of the probability, and the jump wherever the
        formula is discontinuous in it. For a factor or a variable with two distinct values, the
        effects are the differences from the first value. The keywords are those of `contrast`.
        """
        names, quantity, tables = (
            self._resolve_variables(variables, {}),
            self._get_quantity(kind),
            {},
        )
        validate_variables(self.data, names)
        validate_fixed_values(self.data, at or {})
        for name in names:
            changes = compute_effect_draws(
                self.predictor, self.data, quantity, name, at or {}, average
            )
            for change, draws in changes.items():
                tables[name, change] = summarize_draws(
                    self._label_draws(draws, kind, {}), prob
                ).to_dataframe()
        return pd.concat(tables, names=["variable", "change"])

    def plot_effects(
        self, variables: str | Sequence[str] | None = None, **options: Any
    ) -> "Figure":
        """Draw `marginal_effects`, to which `options` go."""
        from ordmix.results import plots

        return plots.plot_effects(self.marginal_effects(variables, **options))

    def _simulate_counts(
        self, X: np.ndarray, index: pd.Index, total_count: Any, seed: int | None
    ) -> xr.DataArray:
        if np.shape(total_count) not in ((), (len(X),)):
            raise ValueError(f"total_count must be one number, or one for each of {len(X)} rows.")
        totals = as_counts(pd.DataFrame({"total_count": np.asarray(total_count)}, index), "Totals")
        if np.isnan(totals).any():
            raise ValueError("total_count has missing values.")
        self._check_memory_limit(len(X) * len(self.levels), "Pass fewer rows.")
        counts, seed = totals * np.eye(len(self.levels))[0], resolve_seed(seed)
        draws = self.predictor.draws(quantities.simulate_counts, X, counts, seed)
        axes = {"obs": index.to_flat_index().rename(None)}
        return self._label_draws(draws, "category", axes).rename("count").assign_attrs(seed=seed)

    def _label_probabilities(self, values: np.ndarray, index: pd.Index) -> pd.DataFrame:
        table = pd.DataFrame(values, index, pd.Index(self.levels, name=self.data.response))
        # `ordmix.scores` reads the order from here, so reordering the columns has no effect.
        table.attrs["ordered_levels"] = list(self.levels[len(self.nominal_levels) :])
        return table

    def _label_codes(self, codes: np.ndarray, index: pd.Index) -> pd.Series:
        levels = pd.Index(self.levels)
        is_ascending = levels.dtype.kind in "biuf" and levels.is_monotonic_increasing
        if is_ascending or self.nominal_levels:
            return pd.Series(levels[codes], index, name=self.data.response)
        labels = pd.Categorical.from_codes(codes, levels, ordered=True)
        return pd.Series(labels, index, name=self.data.response)

    def _resolve_variables(
        self, requested: str | Sequence[str] | None, fixed_values: Mapping[str, Any]
    ) -> list[str]:
        if requested is not None:
            return [requested] if isinstance(requested, str) else list(requested)
        names = [name for name in self.data.design.variables if name not in fixed_values]
        if len(names) <= _MAX_UNNAMED:
            names = [name for name in names if has_variation(self.data, name)]
        if not 0 < len(names) <= _MAX_UNNAMED:
            raise ValueError(f"The fit has {len(names):,} covariates to show. Pass variables=.")
        return names

    def _get_quantity(self, kind: str) -> quantities.Quantity:
        validate_choice("kind", kind, quantities.KINDS)
        if kind == "category" or not self.nominal_levels:
            return quantities.KINDS[kind]
        if self.nominal_levels == self.levels:
            raise ValueError(
                f"kind={kind!r} needs ordered levels, but {type(self.model).__name__} treats "
                f"{format_values(self.levels)} as unordered. Use kind='category', or an ordinal "
                "model."
            )
        return quantities.WithinOrdinalBlock(kind, len(self.nominal_levels))
