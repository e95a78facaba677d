"""Summaries of a fit's random intercepts."""

import numpy as np
import pandas as pd
import xarray as xr

from ordmix.results.arrays import label_draws, summarize_draws
from ordmix.results.fit import Fit, add_variable


class GroupedFit(Fit):
    """The fit of a model that takes ``(1 | group)`` terms."""

    def group_effects(self, prob: float = 0.95) -> pd.DataFrame:
        """Return each group's random intercept, indexed by factor and group.

        A positive one favours the lower levels in a continuation-ratio model, and the higher ones
        in the others. A nominal response adds the index levels ``part`` and ``latent``.
        """
        if not self.data.groups:
            raise ValueError("The fit has no random intercepts. Add (1 | group) to the formula.")
        tables = {
            name: self._summarize_intercepts(index, pd.Index(labels), prob)
            for index, (name, labels) in enumerate(self.data.groups.items())
        }
        return pd.concat(tables, names=["factor"])

    def monitored(self) -> dict[str, np.ndarray]:
        """Add the sds of the random intercepts, on which predictions for new groups depend."""
        sds = {
            f"the {part}{' ' * bool(part)}sd of {name!r}": draws
            for index, name in enumerate(self.data.groups)
            for part, draws in self._get_group_sds(index).items()
        }
        return super().monitored() | sds

    def _get_group_sds(self, index: int) -> dict[str, np.ndarray]:
        """Return draws of a factor's sds by the name of their part, or by "" if there is one."""
        raise NotImplementedError

    def _summarize_intercepts(self, index: int, labels: pd.Index, prob: float) -> pd.DataFrame:
        """Return a factor's rows of `group_effects`."""
        raise NotImplementedError

    def _add_group_sds(self, variables: dict[str, xr.DataArray]) -> None:
        for index, factor in enumerate(self.data.groups):
            for part, draws in self._get_group_sds(index).items():
                name = "_".join(filter(None, [part, factor.replace("/", "_")]))
                name += "_group_sd" if f"{name}_sd" in variables else "_sd"
                add_variable(variables, name, label_draws(draws, {}))


def summarize_groups(draws: np.ndarray, labels: pd.Index, prob: float) -> pd.DataFrame:
    """Return the mean and the interval of draws (chain, draw, group)."""
    return summarize_draws(label_draws(draws, {"group": labels}), prob).to_dataframe()
