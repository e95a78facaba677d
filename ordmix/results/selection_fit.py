"""Variable-selection results of a parametric fit."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ordmix.data.messages import format_values
from ordmix.models.parametric import ALWAYS, ParametricModel
from ordmix.results.fit import Fit
from ordmix.results.parametric_draws import PartDraws
from ordmix.results.selection import InclusionDraws, compute_false_discovery_rates
from ordmix.validation import validate_choice, validate_fraction, validate_integer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_INCLUSION_ERROR = 0.015
MAX_CAPACITY_FRACTION = 0.005


class SelectionFit(Fit):
    """A covariate is a unit of selection: a numeric column, a factor or a spline."""

    model: ParametricModel

    def inclusion(self) -> pd.DataFrame:
        """Return inclusion probabilities, with a row for each covariate.

        There is a column for each part, ``nominal`` and ``ordinal``, and ``either`` for their
        union. Each has its Monte Carlo standard error in a column that ends in ``_mcse``.
        """
        table = {
            name: inclusion_draws.probability
            for name, inclusion_draws in self._inclusion_draws.items()
        }
        table |= {
            f"{name}_mcse": inclusion_draws.error
            for name, inclusion_draws in self._inclusion_draws.items()
        }
        return pd.DataFrame(table, pd.Index(self._covariates[0], name="covariate"))

    def selected(self, fdr: float = 0.05, part: str = "either") -> pd.DataFrame:
        """Return the longest list of covariates whose false discovery rate is at most `fdr`.

        Its columns are ``inclusion`` and ``fdr``, the rate for the list down to that row. Forced
        covariates are not discoveries, and are excluded.
        """
        validate_fraction("fdr", fdr)
        validate_choice("part", part, self._inclusion_draws)
        probability = self.inclusion()[part][~self._covariates[2]]
        rates = compute_false_discovery_rates(probability.to_numpy())
        table = pd.DataFrame({"inclusion": probability, "fdr": rates})
        return table[rates <= fdr].sort_values("inclusion", ascending=False, kind="stable")

    def best_models(self, count: int = 5) -> pd.DataFrame:
        """Return each part's most probable models, as ``covariates`` and ``probability``."""
        count, names = validate_integer("count", count, maximum=10**9), self._covariates[0]
        rows = [
            (part, rank, tuple(names[index] for index in model), probability)
            for part in self._parts
            for rank, (model, probability) in enumerate(
                self._inclusion_draws[part].rank_models()[:count], 1
            )
        ]
        columns = ["part", "rank", "covariates", "probability"]
        return pd.DataFrame(rows, columns=columns).set_index(columns[:2])

    def plot_selection(self, num_models: int = 8) -> "Figure":
        """Draw each part's inclusion probabilities, and below them its most probable models."""
        from ordmix.results.selection_plot import plot_selection

        num_models = validate_integer("num_models", num_models, maximum=20)
        parts = {name: self._inclusion_draws[name] for name in self._parts}
        return plot_selection(parts, self._covariates[0], num_models)

    @property
    def share_full(self) -> float:
        """The fraction of draws in which `capacity` prevented adding some covariate."""
        names = (draws.part.site("full") for draws in self._parts.values())
        return max(float(np.mean(self.draws.stats.get(name, 0.0))) for name in names)

    @property
    def capacity(self) -> int:
        """The maximum number of active columns in a model, including the intercept."""
        sampler: Any = self.sampler
        if sampler.method not in ("gibbs", "plain"):
            return len(self.data.design.columns)
        return sampler.compute_capacity(self.data.X.shape[1], len(self.levels))

    def problems(self) -> list[str]:
        problems = super().problems()
        for name in () if self.approximate else self._parts:
            error = self._inclusion_draws[name].error
            if error.max(initial=0) > MAX_INCLUSION_ERROR:
                problems.append(
                    f"The {name} inclusion probability of {self._covariates[0][error.argmax()]!r} "
                    f"has a Monte Carlo error of {error.max():.3f}, above {MAX_INCLUSION_ERROR}."
                )
        if self.share_full > MAX_CAPACITY_FRACTION:
            problems.append(self._capacity_remark)
        return problems

    def remarks(self) -> list[str]:
        if self._covariates[2].all():
            return []
        remarks = []
        for name in self._parts:
            inclusion_draws = self._inclusion_draws[name]
            order = np.argsort(-inclusion_draws.probability, kind="stable")[
                : (inclusion_draws.probability > 0.5).sum()
            ]
            likely = format_values(self._covariates[0][index] for index in order) or "none"
            remarks.append(
                f"The {name} part has {inclusion_draws.size.mean():.1f} covariates on average. "
                f"More likely in than out: {likely}."
            )
        return (
            [*remarks, self._capacity_remark]
            if 0 < self.share_full <= MAX_CAPACITY_FRACTION
            else remarks
        )

    @property
    def _capacity_remark(self) -> str:
        return (
            f"The limit of {self.capacity} columns in a model was reached in {self.share_full:.2%} "
            f"of the draws; kernel_options={{'capacity': {2 * self.capacity}}} would raise it."
        )

    @cached_property
    def _parts(self) -> dict[str, PartDraws]:
        parts = self.model.parts(len(self.levels))
        return {part.name: PartDraws(part, self.draws.sites, self.units) for part in parts}

    @cached_property
    def _covariates(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The covariates' names, each column's covariate, and a mask of forced covariates."""
        design = self.data.design
        groups = self.model.get_column_groups(len(design.columns))[1:].tolist()
        members: dict[Any, list[int]] = {}
        for column, group in enumerate(groups, 1):
            members.setdefault(design.terms[column] if group == ALWAYS else group, []).append(
                column
            )
        covariate_indices, terms = (
            np.full(len(design.columns) + 1, -1),
            pd.Series(design.terms).value_counts(),
        )
        names, widths = [], terms.to_dict()
        for index, columns in enumerate(members.values()):
            covariate_indices[columns], group_terms = (
                index,
                dict.fromkeys(design.terms[column] for column in columns),
            )
            has_complete_terms = sum(widths[term] for term in group_terms) == len(columns)
            names.append(
                " + ".join(
                    group_terms if has_complete_terms else (design.columns[c] for c in columns)
                )
            )
        return names, covariate_indices, np.array([isinstance(key, str) for key in members], bool)

    @cached_property
    def _inclusion_draws(self) -> dict[str, InclusionDraws]:
        names, covariate_indices, _ = self._covariates
        inclusion_draws = {
            k: InclusionDraws.from_indices(covariate_indices[v.columns], len(names))
            for k, v in self._parts.items()
        }
        return inclusion_draws | {"either": InclusionDraws.union(*inclusion_draws.values())}
