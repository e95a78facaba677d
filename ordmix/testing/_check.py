"""The outcome of a test."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """A z-score for each statistic, standard normal if the sampler is correct."""

    z: pd.Series

    @property
    def p_value(self) -> float:
        """The p-value of the largest absolute z-score, with Bonferroni's correction."""
        return float(min(2 * special.ndtr(-self._absolute_z.max()) * len(self.z), 1))

    def __repr__(self) -> str:
        worst = self._absolute_z.idxmax()
        return f"Check(p_value={self.p_value:.2g}; worst: {worst}, z = {self.z[worst]:.1f})"

    @property
    def _absolute_z(self) -> pd.Series:
        return self.z.abs().fillna(np.inf)
