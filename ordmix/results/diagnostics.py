"""Fit diagnostics: convergence, summaries, LOO and the ArviZ tree."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from ordmix.data.rows import find_unique_rows
from ordmix.inference.chains import Draws
from ordmix.inference.prior import PriorSampler
from ordmix.inference.schedule import assign_superchains, has_superchains
from ordmix.results import quantities, short_chains
from ordmix.results.arrays import SAMPLE, assign_variable_names, label_draws
from ordmix.results.convergence import Convergence, compute_convergence
from ordmix.results.sample import Sample

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDDataLOO

_MONITORED_ROW_COUNT, _SUMMED_ROWS = 16, 4096
_MAX_DIVERGENT_FRACTION = 0.01
_MAX_REPORTED_SITE_SIZE = 100


class Diagnostics(Sample):
    """A family adds its quantities through `monitored`, `problems` and `identified`."""

    @cached_property
    def convergence(self) -> Convergence:
        """The diagnostics of the log-likelihood and of the probabilities of a sample of rows."""
        if self.approximate:
            return Convergence(
                np.nan, np.nan, "", tuple(self.problems()), self.sampler.approximation
            )
        convergence = compute_convergence(self.monitored())
        return replace(convergence, problems=(*convergence.problems, *self.problems()))

    def monitored(self) -> dict[str, np.ndarray]:
        """Return the traces that `convergence` tests, each of shape (chain, draw)."""
        probability, traces = (
            self._monitored_probabilities,
            {"the log-likelihood": self._partial_log_likelihood},
        )
        traces |= {
            repr(name): draws for name, draws in self._subclass_draws.items() if draws.ndim == 2
        }
        # A probability near 0 or 1 can mix poorly on the log scale without affecting results.
        mean, row_names = probability.mean(SAMPLE).values, self._format_monitored_rows()
        for row, level in np.argwhere((mean > 0.01) & (mean < 0.99)):
            name = f"the probability of {self.levels[level]!r} {row_names[row]}"
            traces[name] = probability.values[:, :, row, level]
        return traces

    def problems(self) -> list[str]:
        """Return a message for each failed check that the traces do not show."""
        stats, problems = self.draws.stats, []
        if (fraction := np.mean(stats.get("diverging", 0.0))) > _MAX_DIVERGENT_FRACTION:
            problems.append(
                f"{fraction:.1%} of the trajectories diverged, so NUTS may miss part of the "
                "posterior."
            )
        if np.any(stats.get("unsettled", 0.0)):
            problems.append("The optimiser's objective was still increasing at the last step.")
        if self.warmup < (required := self.sampler.count_required_steps()):
            problems.append(
                f"The optimiser made {self.warmup:,} steps, and needs {required:,} at this "
                "learning_rate."
            )
        return problems

    def identified(self) -> dict[str, xr.DataArray]:
        """Return draws of the identified quantities, which are invariant to relabelling."""
        variables, names = {}, assign_variable_names(self._subclass_draws)
        for site, draws in self._subclass_draws.items():
            name = names[site]
            axes = {f"{name}_{axis}": np.arange(size) for axis, size in enumerate(draws.shape[2:])}
            variables[name] = label_draws(draws, axes)
        return variables

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return ArviZ's summary of the average probabilities and of `identified`.

        For many short chains, ``r_hat`` is nested, and the errors come from the chains' spread.
        """
        import arviz_stats

        posterior = self._posterior
        chain_count, draw_count = self.draws.shape
        is_nested = has_superchains(chain_count) and draw_count > 1 and not self.approximate
        kind: Any = "stats" if self.approximate or is_nested else "all"
        table = arviz_stats.summary(posterior, kind=kind, ci_prob=prob, round_to="none")
        if not is_nested:
            return table
        traces = [draws.values.reshape(*self.draws.shape, -1) for draws in posterior.values()]
        return table.assign(**short_chains.summarize_errors(np.dstack(traces).transpose(2, 0, 1)))

    @property
    def superchain_ids(self) -> np.ndarray:
        """Each chain's superchain, for `arviz.rhat_nested`. With few chains, each is separate."""
        return assign_superchains(self.draws.shape[0])

    @cached_property
    def idata(self) -> xr.DataTree:
        """The fit for ArviZ.

        ``posterior`` holds only what relabelling the components leaves unchanged, and ``prior``
        the same quantities. ``monitored`` holds the probabilities that `convergence` tests. In
        ``observed_data``, ``log_likelihood``, ``posterior_predictive`` and ``prior_predictive``, a
        row of weight w appears w times, so that LOO leaves out one individual at a time. Rows
        known only to lie in a range are in ``log_likelihood`` alone. There are also
        ``sample_stats`` and, except under variable selection, ``log_prior``. A tempered
        subclass has ``untempered_log_likelihood`` for ``log_likelihood``, and needs `loo`.
        """
        from ordmix.results.idata import build_tree

        self._check_memory_limit(self._predictive_size, "Use loo, summary and convergence instead.")
        parts = (
            self._posterior,
            self._monitored_probabilities,
            self.draws.stats,
            self.log_likelihood(),
        )
        return build_tree(self.data, self.predictor, *parts, self.seed, self._report_prior)

    def loo(self) -> "ELPDDataLOO":
        """Return PSIS-LOO in bounded memory, as a result that `arviz.compare` takes."""
        from ordmix.results.idata import build_obs_coords
        from ordmix.results.loo import compute_likelihood_powers, compute_streamed_loo

        if self.is_prior or self.draws.shape == (1, 1):
            source = "draws from the prior" if self.is_prior else "one point. Use ordmix.kfold"
            raise ValueError(f"LOO needs a posterior, and this fit has {source}.")
        data, total = self.data, self._partial_log_likelihood
        efficiency = (
            1
            if self.approximate
            else min(max(compute_convergence({"": total}).ess, 1) / total.size, 1)
        )
        tiles = self.predictor.iterate_tiles(self._log_likelihood, data.X, data.outcomes)
        powers = compute_likelihood_powers(self.model, data, self.draws.sites)
        return compute_streamed_loo(tiles, total.size, powers, *build_obs_coords(data), efficiency)

    def log_likelihood(self) -> np.ndarray:
        """Return the log-likelihood of one copy of each fitted row: (chain, draw, obs)."""
        self._check_memory_limit(len(self.data.X), "Use loo instead.")
        return self.predictor.draws(self._log_likelihood, self.data.X, self.data.outcomes)

    def _format_monitored_rows(self) -> list[str]:
        return [
            f"in row {self.data.index[row]}"
            for row in self._monitored_probabilities["position"].values
        ]

    def _redact_convergence(self) -> Convergence:
        """Return `convergence` without the label of any row."""
        texts = [self.convergence.worst, *self.convergence.problems]
        # One label can be a prefix of another.
        for name in [] if self.approximate else sorted(self._format_monitored_rows(), reverse=True):
            texts = [text.replace(name, "in a fitted row") for text in texts]
        return replace(self.convergence, worst=texts[0], problems=tuple(texts[1:]))

    def _build_prior_fit(self, sites: dict[str, np.ndarray]) -> Self:
        """Return a fit of prior draws, which reports the same quantities as this one."""
        return replace(self, sampler=PriorSampler(self.model), draws=Draws(sites, {}))

    def _report_prior(self, sites: dict[str, np.ndarray]) -> xr.Dataset:
        # A vague prior's draws can overflow.
        with np.errstate(all="ignore"):
            prior = self._build_prior_fit(sites)._posterior
        return prior[[name for name in self._posterior.data_vars if name in prior]]

    @property
    def _predictive_size(self) -> int:
        """The number of values in one draw of the posterior predictive."""
        return int(self.data.weights.sum()) * (1 if self.data.single else len(self.levels))

    @property
    def _subclass_draws(self) -> dict[str, np.ndarray]:
        """The draws of the small sites that a subclass has added."""
        return {
            name: draws
            for name, draws in self.draws.sites.items()
            if not self.model.is_family_site(name) and draws[0, 0].size <= _MAX_REPORTED_SITE_SIZE
        }

    @cached_property
    def _monitored_probabilities(self) -> xr.DataArray:
        distinct, _ = find_unique_rows(self.data.X, self.data.weights)
        rows = np.sort(np.random.default_rng(0).permutation(distinct)[:_MONITORED_ROW_COUNT])
        draws = self.predictor.draws(quantities.compute_category_probs, self.data.X[rows])
        return self._label_draws(draws, "category", {"position": rows})

    @cached_property
    def _partial_log_likelihood(self) -> np.ndarray:
        """The log-likelihood summed over a subsample of rows, for convergence checks."""
        return self._sum_log_likelihood(_SUMMED_ROWS)

    @cached_property
    def _total_log_likelihood(self) -> np.ndarray:
        if len(self.data.X) <= _SUMMED_ROWS:
            return self._partial_log_likelihood
        return self._sum_log_likelihood(len(self.data.X))

    def _sum_log_likelihood(self, max_rows: int) -> np.ndarray:
        data = self.data
        rows = np.sort(np.random.default_rng(0).permutation(len(data.X))[:max_rows])
        X, outcomes = data.X[rows], data.outcomes[rows]
        indices, copies = find_unique_rows(np.hstack([X, outcomes]), data.weights[rows])
        return self.predictor.compute_total(
            self._log_likelihood, X[indices], copies, outcomes[indices]
        )

    @cached_property
    def _average_probability(self) -> np.ndarray:
        return self.predictor.compute_average(
            quantities.compute_category_probs, self.data.X, self.data.individual_counts
        )

    @cached_property
    def _posterior(self) -> xr.Dataset:
        return self._build_dataset(
            {
                "average_probability": self._label_draws(self._average_probability, "category", {}),
                **self.identified(),
                "total_log_likelihood": label_draws(self._total_log_likelihood, {}),
            }
        )

    def _build_saved_posterior(self) -> xr.Dataset:
        """Return `_posterior`, but without its sums over many rows, which can take minutes."""
        if len(self.data.X) <= _SUMMED_ROWS or self.aggregates:
            return self._posterior
        return self._build_dataset(self.identified())

    def _build_dataset(self, variables: dict[str, xr.DataArray]) -> xr.Dataset:
        coords = dict(zip(SAMPLE, map(np.arange, self.draws.shape), strict=True))
        attrs = {"approximation": self.sampler.approximation} if self.approximate else {}
        return xr.Dataset(variables, coords, attrs)

    @property
    def _log_likelihood(self) -> quantities.Quantity:
        return (
            quantities.compute_single_log_likelihood
            if self.data.single
            else quantities.compute_log_likelihood
        )
