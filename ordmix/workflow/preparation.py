"""Prepare the data for a model, and check that a subclass can be fitted."""

from typing import Any

import jax
import numpy as np

from ordmix.data import Dataset
from ordmix.data.dataset import build_dataset
from ordmix.data.labels import validate_levels
from ordmix.data.messages import format_values
from ordmix.data.response import UNKNOWN_LABEL_REMEDY
from ordmix.data.sources import read_source
from ordmix.inference.program import Program, get_latent_values, marginalize_row_sites
from ordmix.models import Model
from ordmix.models.base import remove_masks
from ordmix.models.design import adapt_design, overrides_columns
from ordmix.models.observations import Observations, as_observations
from ordmix.numerics.backend import use_float64
from ordmix.results.sample import compare_arrays

_UNDECLARED_CLASS_REMEDY = (
    "Those classes are declared neither nominal nor ordinal: add each to one list."
)


def validate_predictive(model: Model, dataset: Dataset) -> None:
    """Raise ValueError, before sampling, if the fit of a subclass `model` could not predict."""
    X, name = dataset.X, type(model).__name__
    rows = np.arange(len(X))[::-2][:64] if len(X) > 1 else np.zeros(2, int)
    remedy = (
        "A fit predicts for any rows, so a row's distribution may depend only on its own columns "
        "and on sites that all rows share, and __call__ must pass on *args and **kwargs. Put a "
        "row's own values in a column, or run ordmix.gibbs_kernel under NumPyro's MCMC."
    )

    def compute_comparisons(data: Observations) -> list[Any]:
        program, counts = Program.from_observations(model, data), data.counts.astype(int)
        trace = program.trace_random_sites(jax.random.key(0), 0.5, {})
        sites = program.add_scope(get_latent_values(trace))
        try:
            all_rows, subset = (
                model.predictive(sites, data.X[index], counts.shape[1], counts[index].sum(1))
                for index in (slice(None), rows)
            )
        except Exception as error:
            raise ValueError(f"{name} cannot predict: {error!r}. {remedy}") from error
        fitted = remove_masks(trace["y"]["fn"])[0].log_prob(trace["y"]["value"])
        return [(all_rows.probs[rows], subset.probs), (fitted, all_rows.log_prob(counts))]

    with use_float64():
        pairs = jax.jit(compute_comparisons)(
            marginalize_row_sites(model, as_observations(X, dataset.counts))
        )
    is_row_wise, predicts_the_data = (compare_arrays(*pair) for pair in pairs)
    if not is_row_wise:
        raise ValueError(f"In {name}, a row depends on the others. {remedy}")
    if not predicts_the_data:
        raise ValueError(
            f"{name} fits other counts than it predicts, or fits them by another distribution. "
            "Make the change in its `response`, which is used for both."
        )


def prepare_dataset(
    model: Model,
    *args: Any,
    levels: Any = None,
    missing: str = "raise",
    standardize: bool = True,
    **inputs: Any,
) -> Dataset:
    """Call `prepare` with the levels, column order, contrasts and scaling of `model`."""
    label_remedy = UNKNOWN_LABEL_REMEDY
    if model.levels is not None:
        if levels is not None and set(validate_levels(levels)) != set(model.levels):
            raise ValueError(
                f"levels has {format_values(levels)}, but the model declares "
                f"{format_values(model.levels)}. Omit levels=."
            )
        levels, label_remedy = model.levels, _UNDECLARED_CLASS_REMEDY
    source = read_source(*args, keeps_trailing_terms=overrides_columns(model), **inputs)
    dataset = build_dataset(source, levels, missing, standardize, model.is_ordered, label_remedy)
    return adapt_design(model.bind_dataset(dataset), dataset, standardize)
