"""The result of `ordmix.fit`."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ordmix.data.redaction import has_rows
from ordmix.inference import Kernel
from ordmix.numerics.backend import use_float64
from ordmix.results.diagnostics import Diagnostics
from ordmix.results.predictions import Predictions
from ordmix.results.sample import Sample
from ordmix.results.units import Units, build_units

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POSTERIOR_NAMES = ("average_probability", "probability", "total_log_likelihood", "level")


class Fit(Predictions, Diagnostics):
    """A fitted model. `Sample` lists its attributes."""

    @classmethod
    def describes(cls, sample: Sample) -> bool:
        """Return whether `sample` has the sites that this class's methods read."""
        return True

    @property
    def kernel(self) -> Kernel:
        """The Markov kernel that generated the draws."""
        return Kernel(self.sampler)

    @cached_property
    def units(self) -> Units:
        """The map to the reported coefficients."""
        return build_units(self, self._get_site_columns())

    def identified(self) -> dict[str, xr.DataArray]:
        """Return draws of the family's quantities, and of the sites that a subclass adds."""
        variables = self._compute_family_variables()
        for name, draws in super().identified().items():
            add_variable(variables, name, draws)
        return variables

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return ArviZ's summary of the average probabilities and of `identified`.

        The index's name states the slopes' sign convention. For many short chains, ``r_hat`` is
        nested, and the errors come from the chains' spread.
        """
        return super().summary(prob).rename_axis(self._describe_direction())

    def updates(self) -> pd.DataFrame:
        """Return the ``sites`` that each of the sampler's updates moves, and its ``acceptance``.

        An update with no rate is an exact draw, or records no acceptance statistic.
        """
        with use_float64():
            args, kwargs = self.sampler.build_observations(self.data).as_call()
            updates = self.kernel.updates(*args, **kwargs)
        rates = {name: values.mean() for name, values in self.draws.stats.items()}
        rows = [(u.name, ", ".join(u.sites), rates.get(u.statistic or "", np.nan)) for u in updates]
        return pd.DataFrame(rows, columns=["update", "sites", "acceptance"]).set_index("update")

    def plot_calibration(self, **options: Any) -> "Figure":
        """Draw observed against predicted probabilities. `options` go to `arviz.plot_ppc_pava`."""
        from ordmix.results.calibration import plot_calibration

        response, is_ordered = self.data.response, not self.nominal_levels
        return plot_calibration(self.idata, response, self.levels, is_ordered, **options)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        include_data: bool = True,
        include_groups: bool | None = None,
    ) -> None:
        """Write the fit as one netCDF file, which `ordmix.load` and ArviZ read.

        Parameters
        ----------
        path
            The file. An existing one is replaced only once the new one is complete.
        include_data
            Whether the file holds the fitted rows, with their responses and index. Without them,
            the loaded fit predicts for new rows and keeps its summaries.
        include_groups
            Whether a file without the rows holds the label and the intercept of each group of a
            ``(1 | group)`` term. By default it does not, and so predicts only for the population.
        """
        from ordmix.results.saving import save_fit

        include_groups = include_data if include_groups is None else include_groups
        for name, value in {"include_data": include_data, "include_groups": include_groups}.items():
            if not isinstance(value, bool | np.bool_):
                raise TypeError(f"{name} must be True or False, not {value!r}.")
        if include_data and not include_groups:
            raise ValueError(
                "include_groups=False needs include_data=False: rows name their group."
            )
        save_fit(self, path, include_data, include_groups)

    def __repr__(self) -> str:
        data, (chain_count, draw_count) = self.data, self.draws.shape
        size = f"{len(data.X):,} rows"
        if self._individual_count > len(data.X):
            size += f" with a total count of {self._individual_count:,.0f}"
        if not has_rows(data):
            size += " (not stored)"
        return "\n".join(
            [
                f"{type(self.model).__name__} of {data.response}: {size}, "
                f"{data.X.shape[1]:,} columns, levels {', '.join(map(str, self.levels))}",
                f"{chain_count} chains of {draw_count:,} draws (warm-up {self.warmup:,}, thinning "
                f"{self.thinning}, seed {self.seed})",
                "These are draws from the prior." if self.is_prior else str(self.convergence),
                *self.remarks(),
                *self._describe_acceptance(),
                *self._describe_predictor(),
            ]
        )

    def remarks(self) -> list[str]:
        """Return the family-specific lines of the printed summary."""
        return []

    @cached_property
    def _individual_count(self) -> float:
        return float(self.data.weights @ self.data.counts.sum(1, dtype=float))

    def _compute_family_variables(self) -> dict[str, xr.DataArray]:
        return {}

    def _get_site_columns(self) -> dict[str, Sequence[int]]:
        """Return the columns of X along the last axis of each site of coefficients."""
        return {}

    def _describe_direction(self) -> str | None:
        return None

    def _describe_predictor(self) -> list[str]:
        if self.has_builtin_predictor:
            return []
        if self.units.is_written:
            return ["The predictor is changed. Coefficients are those of its linear part."]
        return ["The predictor is changed, so any coefficients are the raw site values."]

    def _describe_acceptance(self) -> list[str]:
        rates = [
            f"{name.removesuffix('_acceptance').replace('_', ' ')} {values.mean():.0%}"
            for name, values in self.draws.stats.items()
            if name.endswith("_acceptance") and not self.model.is_builtin
        ]
        return [f"Acceptance rates under the program's density: {', '.join(rates)}."] * bool(rates)


def add_variable(variables: dict[str, xr.DataArray], name: str, draws: xr.DataArray) -> None:
    """Add draws under a user's name, with trailing underscores if the posterior has that name."""
    dimensions = [dimension for other in (draws, *variables.values()) for dimension in other.dims]
    while name in (*variables, *dimensions, *_POSTERIOR_NAMES):
        name += "_"
    variables[name] = draws
