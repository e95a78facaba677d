"""The static layout of the responses, for drivers that later pass them as tracers.

Under NumPyro's ``jit_model_args``, `init` sees the responses' values and `sample` does not.
"""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp

from ordmix.models.observations import Observations, is_traced


@jax.tree_util.register_static
@dataclass(frozen=True)
class ResponseLayout:
    """The number of levels, and whether every row is one individual."""

    level_count: int
    is_single: bool

    @classmethod
    def from_observations(cls, data: Observations) -> Self:
        """Return the layout of validated `data`."""
        return cls(data.counts.shape[1], data.counts.dtype == bool)

    def restore_keywords(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return a model's `kwargs` with a static ``num_levels``, if its arguments need one."""
        counts: Any = args[1] if len(args) > 1 else kwargs.get("counts")
        is_needed = "num_levels" in kwargs or (is_traced(counts) and counts.ndim == 1)
        return kwargs | {"num_levels": self.level_count} if is_needed else kwargs

    def restore_observations(self, data: Observations) -> Observations:
        """Return `data` with boolean counts, if the state's shapes assume single responses."""
        if not self.is_single or data.counts.dtype == bool:
            return data
        # A resumed state cannot accept rows of several individuals, and a traced check cannot
        # raise.
        X = jnp.where((data.counts.sum(-1) <= 1).all(), data.X, jnp.nan)
        return data._replace(X=X, counts=data.counts.astype(bool))
