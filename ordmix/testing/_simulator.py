"""Draws of a model's sites from the prior, and of data given the sites."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ordmix.inference.program import Program, is_reweighted
from ordmix.models.base import Model, Sites
from ordmix.models.observations import Observations


@dataclass(frozen=True, eq=False)
class Simulator:
    """A model on a fixed design. Above 1, `copies` responses to a row come as frequency weights."""

    model: Model
    X: np.ndarray
    num_levels: int
    total_count: np.ndarray
    copies: int = 1

    def sample_joint(self, key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Sites, Observations]:
        """Draw the sites, and data given them."""
        sites = self.sample_prior(key)
        return sites, self.sample_data(data_key, sites)

    def sample_prior(self, key: PRNGKeyArray) -> Sites:
        """Draw the sites."""
        program = self._build_program()
        if program.reweights_prior or is_reweighted(program.prototype["y"]):
            raise ValueError(
                "This test runs the program forwards, which would ignore its factors, scales, "
                "masks and other observations. Compare the fit with method='nuts' instead."
            )
        return program.sample_prior(key)

    def sample_data(self, key: PRNGKeyArray, sites: Sites) -> Observations:
        """Draw new responses given `sites`."""
        counts = self._build_response(sites).sample(key, (self.copies,)).sum(0)
        if self.copies > 1:
            cells = np.tile(np.eye(self.num_levels, dtype=bool), (len(self.X), 1))
            X = jnp.repeat(self.X, self.num_levels, 0)
            return Observations(X, jnp.asarray(cells), counts.ravel())
        dtype = bool if (self.total_count == 1).all() else float
        return Observations(jnp.asarray(self.X), counts.astype(dtype), None)

    def compute_statistics(self, sites: Sites, data: Observations) -> Sites:
        """Return the sites, with functions of several of them and of the data."""
        response = self._build_response(sites)
        counts = data.counts if data.weights is None else data.weights.reshape(len(self.X), -1)
        log_likelihood = (counts * response.log_probs).sum()
        return sites | {"probability": response.probs[:2], "fit to the data": log_likelihood}

    def _build_response(self, sites: Sites) -> Any:
        return self._build_program().trace_sites(sites)["y"]["fn"]

    def _build_program(self) -> Program:
        counts = np.zeros((len(self.X), self.num_levels), int)
        counts[:, 0] = self.total_count
        return Program.from_function(self.model, self.X, counts)
