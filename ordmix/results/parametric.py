"""Results specific to logit and probit models."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array

from ordmix.distributions import LevelCounts
from ordmix.models.parametric import Part
from ordmix.models.terms import GaussianTerm
from ordmix.results import quantities
from ordmix.results.arrays import label_draws
from ordmix.results.groups import GroupedFit, summarize_groups
from ordmix.results.parametric_draws import PartDraws, SparsePredictor
from ordmix.results.predictor import Predictor
from ordmix.results.sample import Sample
from ordmix.results.selection_fit import SelectionFit
from ordmix.validation import validate_choice, validate_fraction

_MAX_MONITORED_COLUMNS = 64
_LEADING_COLUMN_COUNT = 10
_CHUNK_COLUMNS = 256
_STATISTICS = ["mean", "sd", "lower", "upper", "p_positive"]


class ParametricFit(SelectionFit, GroupedFit):
    """The fit of a logit or a probit. Its probabilities are averaged over the models."""

    @classmethod
    def describes(cls, sample: Sample) -> bool:
        shapes = {name: draws.shape[2:] for name, draws in sample.draws.sites.items()}
        model, column_count = sample.model, sample.data.X.shape[1]
        return all(
            shapes.get(part.site("coefficients"))
            == (part.width, model.count_design_columns(column_count))
            and shapes.get(part.site("gaps"), (0,)) == (part.num_gaps,)
            and all(
                shapes.get(term.noise_site) == term.get_shape(0, part.width)
                and shapes.get(term.sd_site) == term.get_sd_shape(part.width)
                for term in model.list_terms(part, column_count)
            )
            for part in model.parts(len(sample.levels))
        )

    @property
    def predictor(self) -> Predictor:
        parts = self.model.parts(len(self.levels))
        is_sparse = any(part.site("columns") in self.draws.sites for part in parts)
        predictor_class = SparsePredictor if is_sparse else Predictor
        return predictor_class(self.model, self.draws.sites, len(self.levels))

    def coefficients(self, prob: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return model-averaged coefficients of the formula as written, in the data's units.

        The index is by part, latent and column. The columns are ``mean``, ``sd``, an equal-tailed
        interval of mass `prob`, ``inclusion``, and ``p_positive``, the probability that the
        coefficient exceeds 0. Their axis is named after the scale. The ordinal part has cutpoints
        and no intercept: the logit, or the probit, of P(Y <= j) is cutpoint_j − xᵀβ.

        `exponentiate` summarises the exponentials of a logit's draws: odds ratios for the higher
        levels, and for a cutpoint the odds of Y <= j at x = 0.
        """
        validate_fraction("prob", prob)
        link = self.model.ordered_distribution.link
        if exponentiate and link != "logit":
            raise ValueError(
                f"exponentiate=True gives odds ratios, which {link} coefficients do "
                "not have. Fit CumulativeLogit, or use marginal_effects."
            )
        names, tables = self.units.labels, {}
        describe = partial(_describe_draws, prob=prob, exponentiate=exponentiate)
        for name, draws in self._parts.items():
            inclusion, latents = draws.compute_inclusion(), self._get_latent_labels(draws.part)
            values = np.tile(describe(np.zeros((1, 1))), (len(latents), len(names), 1))
            visited = np.flatnonzero(self.units.find_affected(np.flatnonzero(inclusion)))
            for chunk in np.array_split(visited, -(-len(visited) // _CHUNK_COLUMNS)):
                values[:, chunk] = describe(draws.compute_coefficients(chunk))
            for latent, latent_values in zip(latents, values, strict=True):
                table = pd.DataFrame(latent_values, names, _STATISTICS).assign(inclusion=inclusion)
                tables[name, latent] = table.iloc[int(name == "ordinal") :]
            if name == "ordinal":
                table = pd.DataFrame(
                    describe(draws.cutpoints), self._get_boundary_labels(draws.part), _STATISTICS
                )
                tables[name, "cutpoint"] = table.assign(inclusion=1.0)
        table = pd.concat(tables, names=["part", "latent", "column"])
        table = table[[*_STATISTICS[:-1], "inclusion", _STATISTICS[-1]]]
        return table.rename_axis(columns="exp(logit)" if exponentiate else link)

    def predict(self, new: Any = None, rule: str = "mode") -> pd.Series:
        """Return a label for each row.

        "mode" is the most probable level, averaged over the models. "best_model" is the paper's
        rule: each part's most probable model classifies the row at its posterior mean, first the
        nominal part and then the ordinal one. "median" needs levels that are all ordered.
        """
        ordinal_rules = () if "nominal" in self._parts else ("median",)
        validate_choice("rule", rule, ("mode", "best_model", *ordinal_rules))
        if rule != "best_model":
            return super().predict(new, rule)
        if self.data.groups:
            raise ValueError("rule='best_model' does not apply to a fit with random intercepts.")
        if not self.model.is_builtin:
            raise ValueError("rule='best_model' supports only built-in models, not subclasses.")
        X, index = self.data.encode(new)
        is_possible = np.ones((len(X), len(self.levels)), bool)
        for name, draws in self._parts.items():
            predicted_classes = draws.classify(X, self._inclusion_draws[name].get_best_model_mask())
            classes = np.array(draws.part.classes)
            is_possible &= (classes < 0) | (classes == predicted_classes[:, None])
        return self._label_codes(is_possible.argmax(1), index)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return `Fit.summary`, with each coefficient's ``inclusion`` under selection.

        It lists the ten most probable columns, and any other with an inclusion of at least 0.5.
        """
        table = super().summary(prob)
        if self.model.select:
            table["inclusion"] = np.nan
            for draws in self._parts.values():
                inclusion = draws.compute_inclusion()[self._leading_columns[draws.part.name]]
                is_part_row = table.index.str.startswith(draws.part.site("coefficient["))
                table.loc[is_part_row, "inclusion"] = np.tile(inclusion, draws.part.width)
        return table

    @cached_property
    def _leading_columns(self) -> dict[str, np.ndarray]:
        return {name: self._select_leading_columns(draws) for name, draws in self._parts.items()}

    def _build_prior_fit(self, sites: dict[str, np.ndarray]) -> Self:
        prior = super()._build_prior_fit(sites)
        # The prior draws would select different leading columns.
        vars(prior)["_leading_columns"] = self._leading_columns
        return prior

    def _select_leading_columns(self, draws: PartDraws) -> np.ndarray:
        inclusion = np.where(self.data.design.constant, 0, draws.compute_inclusion())
        is_leading = inclusion >= 0.5
        is_leading[1 + np.argsort(-inclusion[1:], kind="stable")[:_LEADING_COLUMN_COUNT]] = True
        return np.flatnonzero(is_leading & (inclusion > 0))[int(draws.part.name == "ordinal") :]

    def _get_site_columns(self) -> dict[str, Sequence[int]]:
        parts, columns = self.model.parts(len(self.levels)), range(len(self.data.design.columns))
        return {part.site("coefficients"): columns for part in parts}

    def _describe_direction(self) -> str:
        # pandas truncates an index's name at 50 characters.
        targets = {"ordinal": "higher levels", "nominal": "own class"}
        return f"Positive slopes favour {' or '.join(targets[name] for name in self._parts)}"

    def _compute_family_variables(self) -> dict[str, xr.DataArray]:
        """Return cutpoints, Σ, model sizes, groups' sds and the leading columns' coefficients."""
        variables = {}
        for name, draws in self._parts.items():
            part, tracked = draws.part, self._leading_columns[name]
            latents = pd.Index(self._get_latent_labels(part))
            if len(tracked):
                columns = {part.site("column"): self.units.labels[tracked]}
                values = label_draws(
                    draws.compute_coefficients(tracked), {"latent": latents} | columns
                )
                single = values.isel(latent=0, drop=True)
                variables[part.site("coefficient")] = single if name == "ordinal" else values
            if name == "ordinal":
                boundaries = {"boundary": self._get_boundary_labels(part)}
                variables["cutpoint"] = label_draws(draws.cutpoints, boundaries)
            if (covariance := draws.covariance) is not None:
                variables["covariance"] = label_draws(
                    covariance, {"latent": latents, "with": latents}
                )
            if np.ptp(size := self._inclusion_draws[name].size):
                variables[part.site("size")] = label_draws(size.astype(float), {})
        self._add_group_sds(variables)
        return variables

    def _get_group_sds(self, index: int) -> dict[str, np.ndarray]:
        return {
            name if len(self._parts) > 1 else "": self.draws.sites[
                self._get_term(draws.part, index).sd_site
            ]
            for name, draws in self._parts.items()
        }

    def _summarize_intercepts(self, index: int, labels: pd.Index, prob: float) -> pd.DataFrame:
        tables = {}
        for name, draws in self._parts.items():
            values = draws.compute_term_values(self._get_term(draws.part, index))
            latents = ["intercept"] if name == "ordinal" else self._get_latent_labels(draws.part)
            for latent, latent_values in zip(latents, np.moveaxis(values, -1, 0), strict=True):
                tables[name, latent] = summarize_groups(latent_values, labels, prob)
        table = pd.concat(tables, names=["part", "latent"])
        return table if "nominal" in self._parts else table.droplevel(["part", "latent"])

    def _get_term(self, part: Part, index: int) -> GaussianTerm:
        return self.model.list_terms(part, self.data.X.shape[1])[index]

    def monitored(self) -> dict[str, np.ndarray]:
        """Add the cutpoints, and the coefficients of columns that are always included."""
        traces = super().monitored()
        for name, draws in self._parts.items():
            is_always_included = (draws.compute_inclusion() == 1) & ~self.data.design.constant
            included_columns = np.flatnonzero(is_always_included)[:_MAX_MONITORED_COLUMNS]
            values, latents = (
                draws.compute_coefficients(included_columns),
                self._get_latent_labels(draws.part),
            )
            for latent, index in np.ndindex(values.shape[2:]):
                column = self.data.design.columns[included_columns[index]]
                traces[f"the coefficient of {column!r} for {latents[latent]!r}"] = values[
                    ..., latent, index
                ]
            if name == "ordinal":
                for index, boundary in enumerate(self._get_boundary_labels(draws.part)):
                    traces[f"the cutpoint {boundary}"] = draws.cutpoints[..., index]
        return traces

    @property
    def _log_likelihood(self) -> quantities.Quantity:
        is_exact = self.model.is_builtin and self.data.single and self.data.ranges is None
        return _compute_observed_log_prob if is_exact else super()._log_likelihood

    def _get_latent_labels(self, part: Part) -> list[str]:
        """Name a nominal part's utilities by their classes, and the ordinal latent "slope"."""
        if part.name == "ordinal":
            return ["slope"]
        labels = [str(level) for level in self.levels[1 : part.width + 1]]
        return [*labels[:-1], "(ordinal)"] if len(self._parts) > 1 else labels

    def _get_boundary_labels(self, part: Part) -> list[str]:
        levels = self.levels[part.classes.index(0) :]
        return [f"{levels[index]}|{levels[index + 1]}" for index in range(len(levels) - 1)]


def _compute_observed_log_prob(response: LevelCounts, counts: Array) -> Array:
    return response.log_prob_of(counts.argmax(-1))


def _describe_draws(draws: np.ndarray, prob: float, exponentiate: bool) -> np.ndarray:
    """Return the `_STATISTICS` of draws (chain, draw, ...), along a last axis."""
    # The odds at x = 0 can overflow where 0 is far from the data.
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.exp(draws) if exponentiate else draws
        bounds = np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=(0, 1))
        moments = values.mean((0, 1)), values.std((0, 1))
    return np.stack([*moments, *bounds, (draws > 0).mean((0, 1))], axis=-1)
