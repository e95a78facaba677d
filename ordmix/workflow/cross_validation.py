"""K-fold cross-validation, by refitting."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from ordmix.data import Dataset, labels
from ordmix.data.messages import format_rows
from ordmix.data.numeric import compute_total_error
from ordmix.data.rows import repeat_row_indices
from ordmix.data.tables import as_vector
from ordmix.inference.executor import create_executor
from ordmix.inference.schedule import MAX_DEFAULT_CHAINS
from ordmix.results import ConvergenceWarning, Fit, quantities
from ordmix.validation import resolve_seed, validate_integer
from ordmix.workflow.run_control import Run, RunOptions, create_progress_bar
from ordmix.workflow.scoring import compute_scores

if TYPE_CHECKING:
    from arviz_stats.utils import ELPDDataLOOKFold


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Held-out predictions. A row of weight w appears w times.

    Attributes
    ----------
    probabilities
        Each held-out row's probabilities, under its own label.
    fold
        Each of those rows' fold.
    elpd_i
        The log predictive probability of each of those rows' responses. For a row of counts it is
        the joint probability of them all.
    scores
        As from `ordmix.scores`. Responses known only to lie in a range are left out of it.
    data
        The held-out rows.
    units
        A code for each of those rows. The standard errors take the rows of one code, which share a
        group or a time, as one observation.
    unconverged_folds
        The folds whose refits did not converge.
    seed
        The seed that reproduces the split and the refits.
    """

    probabilities: pd.DataFrame
    fold: pd.Series
    elpd_i: pd.Series
    scores: pd.DataFrame
    data: Dataset
    units: np.ndarray
    unconverged_folds: tuple[int, ...]
    seed: int

    @property
    def converged(self) -> bool:
        """Whether every refit converged."""
        return not self.unconverged_folds

    @property
    def elpd(self) -> "ELPDDataLOOKFold":
        """The sum of `elpd_i` with its standard error, as an ArviZ result."""
        from arviz_stats.utils import ELPDDataLOOKFold

        values = self.elpd_i.to_numpy()
        return ELPDDataLOOKFold(
            elpd=values.sum(),
            se=compute_total_error(np.bincount(self.units, values)),
            p=np.nan,
            n_samples=0,
            n_data_points=len(values),
            scale="log",
            warning=not self.converged,
            good_k=None,  # type: ignore[arg-type]
            elpd_i=xr.DataArray(values, dims="obs"),
            n_folds=self.fold.nunique(),
        )

    def __repr__(self) -> str:
        total = self.elpd
        caveat = "" if self.converged else f"{_describe_unconverged(self.unconverged_folds)}\n"
        return (
            f"{total.n_folds} folds, {total.n_data_points:,} rows: elpd {total.elpd:,.1f} ± "
            f"{total.se:,.1f}\n{caveat}Scores for each exact response, lower is better:\n"
            f"{self.scores}"
        )


def kfold(
    fit: Fit,
    folds: int = 5,
    *,
    stratify: bool = True,
    groups: Any = None,
    time: Any = None,
    draws: int | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> CrossValidation:
    """Refit without each fold in turn, and predict it.

    Each refit samples everything again, any variable selection included. The levels and the design
    (centres, scales and knots, which do not depend on the response) are those of the full data.

    Parameters
    ----------
    fit
        The fit to repeat, with its sampler, chains (up to 512), warm-up and thinning.
    folds
        The number of folds.
    stratify
        Whether the folds get equal shares of each level. It has no effect with `groups` or `time`.
    groups
        A label for each fitted row, or the name of a variable of the fit. Rows with one label are
        held out together.
    time
        A number, a date or an ordered category for each fitted row, or a variable's name. The rows
        are cut into `folds` + 1 periods, and each but the first is predicted from those before it.
    draws
        The draws in each chain of a refit. By default a refit runs until it converges, as in
        `ordmix.fit`; if `fit` did not converge, it uses the same number of draws.
    seed
        Reproduces the split and the refits. By default it is random, and stored in the result.
        Give the fits of a comparison the same seed, so that they have the same folds.
    """
    if groups is not None and time is not None:
        raise ValueError("Give groups or time, not both.")
    validate_integer("folds", folds, minimum=2, maximum=10**6)
    rows, seed = repeat_row_indices(fit.data.weights), resolve_seed(seed)
    data, rng = fit.data.expand_weights(), np.random.default_rng(seed)
    if time is not None:
        units = _rank_times(_read_column(fit.data, time, "time"))[rows]
        fold = _assign_period_folds(units, folds)
    elif groups is not None:
        units = pd.factorize(_read_column(fit.data, groups, "groups"))[0][rows]
        fold = _assign_group_folds(units, folds, rng)
    else:
        units, strata = np.arange(len(rows)), data.counts.argmax(1) * stratify
        fold = np.lexsort([rng.random(len(rows)), strata]).argsort() % folds
    if len(np.unique(fold)) < folds + (time is not None):
        raise ValueError(f"The data has too few rows, groups or times for {folds} folds.")

    training = [np.flatnonzero(fold < k if time is not None else fold != k) for k in range(folds)]
    if draws is None and not fit.convergence.converged:
        draws = fit.draws.shape[1]
    # A refit uses one device, whereas a fit on a mesh has chains for several.
    run_options = RunOptions(
        min(fit.draws.shape[0], MAX_DEFAULT_CHAINS), draws, fit.warmup, fit.thinning
    )
    probabilities, elpd, unconverged = np.zeros(data.counts.shape), np.zeros(len(rows)), []
    with create_progress_bar(progress) as bar:
        for k, indices in enumerate(training):
            bar.set_postfix_str(f"fold {k + 1} of {folds}")
            # Padded to one size, the folds share one compiled sampler.
            subset, size = data.take(indices, data.weights[indices]), max(map(len, training))
            run = Run(fit.sampler, subset, bar, create_executor(), size)
            refit, is_held_out = (
                run.run_first_stage(run_options, int(rng.integers(2**31))),
                fold == k,
            )
            refit = run.run_until_converged(refit, run_options)
            if run.is_interrupted:
                raise KeyboardInterrupt
            probabilities[is_held_out] = refit.predictor.mean(
                quantities.compute_category_probs, data.X[is_held_out]
            )
            if data.single:
                elpd[is_held_out] = np.log((probabilities * data.outcomes)[is_held_out].sum(1))
            else:
                values = refit.predictor.draws(
                    quantities.compute_log_likelihood, data.X[is_held_out], data.counts[is_held_out]
                )
                elpd[is_held_out] = special.logsumexp(values, (0, 1)) - np.log(values[..., 0].size)
            unconverged += [k] * (not refit.convergence.converged)
    if unconverged:
        warnings.warn(_describe_unconverged(unconverged), ConvergenceWarning, 2)

    is_held_out = fold >= 0
    index, exact = data.index[is_held_out], is_held_out & (data.outcomes == data.counts).all(1)
    order = np.arange(len(fit.nominal_levels), len(fit.levels))
    clusters = None if groups is None and time is None else units[exact]
    return CrossValidation(
        fit._label_probabilities(probabilities[is_held_out], index),
        pd.Series(fold[is_held_out], index, name="fold"),
        pd.Series(elpd[is_held_out], index, name="elpd"),
        compute_scores(
            probabilities[exact], data.counts[exact], order, data.weights[exact], clusters
        ),
        data.take(np.flatnonzero(is_held_out), data.weights[is_held_out]),
        pd.factorize(units[is_held_out])[0],
        tuple(unconverged),
        seed,
    )


def _describe_unconverged(folds: Sequence[int]) -> str:
    return f"The refits for folds {list(folds)} did not converge. Raise draws."


def _read_column(data: Dataset, values: Any, argument: str) -> pd.Series:
    """Return a value for each fitted row, from a variable's name or from a vector."""
    if isinstance(values, str):
        if values in data.covariates:
            values = data.covariates[values]
        elif values in data.groups:
            codes = data.X[:, len(data.design.columns) + list(data.groups).index(values)]
            categories, is_ordered = list(data.groups[values]), values in data.ordered_groups
            values = pd.Categorical.from_codes(codes.astype(int), categories, is_ordered)
        else:
            raise ValueError(
                f"The fit has no variable {values!r}. Pass the column itself as {argument}=."
            )
    elif isinstance(values, pd.Series) and not values.index.equals(data.index):
        if not values.index.is_unique:
            raise ValueError(
                f"{argument} cannot be matched to the fitted rows, as its labels repeat."
            )
        values = values.reindex(data.index)
    column = as_vector(values, argument)[0]
    if len(column) != len(data.X):
        raise ValueError(
            f"{argument} has {len(column):,} values, but {len(data.X):,} rows were fitted."
        )
    if (is_missing := column.isna().to_numpy()).any():
        raise ValueError(f"{argument} is missing in {format_rows(data.index[is_missing])}.")
    return column


def _rank_times(column: pd.Series) -> np.ndarray:
    """Return codes in time order. Strings are ordered only as ISO dates or ordered categories."""
    if labels.is_categorical(column) and not labels.is_ordered(column):
        column = column.astype(object)
    if pd.api.types.infer_dtype(column) in ("string", "mixed", "mixed-integer"):
        column = _parse_times(column.astype(str))
    return pd.factorize(column, sort=True)[0]


def _parse_times(texts: pd.Series) -> pd.Series:
    """Return values that sort in time order. A fit holds dates, quarters and durations as text."""
    if texts.str.fullmatch(r"\d{4}Q[1-4]").all():
        return texts
    if texts.str.fullmatch(r"-?\d+ days( \+?[\d:.]+)?").all():
        return pd.to_timedelta(texts)
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    if dates.isna().any():
        raise ValueError(
            f"time is text with no known order, such as {texts[dates.isna()].iloc[0]!r}. "
            "Pass the column itself, as an ordered Categorical or from pandas.to_datetime."
        )
    return dates


def _assign_period_folds(codes: np.ndarray, folds: int) -> np.ndarray:
    """Assign `codes` to periods of similar size, numbered from −1. Ties share a period."""
    sizes = np.bincount(codes)
    return ((sizes.cumsum() - sizes / 2) * (folds + 1) // len(codes)).astype(int)[codes] - 1


def _assign_group_folds(codes: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Assign each group, largest first, to the fold that has the fewest rows."""
    sizes, loads = np.bincount(codes), np.zeros(folds)
    fold = np.zeros(len(sizes), int)
    for group in np.lexsort([rng.random(len(sizes)), -sizes]):
        fold[group] = loads.argmin()
        loads[fold[group]] += sizes[group]
    return fold[codes]
