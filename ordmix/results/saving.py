"""The parts of a fit in a file, with or without the fitted rows."""

import os
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from scipy import sparse

from ordmix.data.redaction import has_rows, redact_groups, redact_rows
from ordmix.inference.chains import Draws
from ordmix.inference.registry import build_sampler
from ordmix.results.convergence import Convergence
from ordmix.results.factory import create_fit
from ordmix.results.fit import Fit
from ordmix.results.idata import build_sample_groups
from ordmix.results.units import Units
from ordmix.storage import files

# The cached properties that are computed from the rows and saved without them, by file key.
AGGREGATES = {
    "convergence": "convergence",
    "units": "units",
    "has_builtin_predictor": "has_builtin_predictor",
    "last_stick_mass": "last_stick_mass",
    "individual_count": "_individual_count",
    "average_probability": "_average_probability",
    "total_log_likelihood": "_total_log_likelihood",
}


def save_fit(
    fit: Fit, path: str | os.PathLike[str], include_data: bool, include_groups: bool
) -> None:
    """Write `fit` to `path`. Everything in the file derives from the redacted copy."""
    if not include_data and has_rows(fit.data):
        fit = _redact_rows(fit)
    if not include_groups:
        fit = _redact_groups(fit)
    parts = {
        "model": fit.model,
        "method": fit.sampler.method,
        "options": fit.sampler.options,
        "data": fit.data,
        "sites": fit.draws.sites,
        "stats": fit.draws.stats,
        "states": fit.states if isinstance(fit.states, dict) else fit.states.z,
        "seed": fit.seed,
        "warmup": fit.warmup,
        "thinning": fit.thinning,
        "aggregates": {
            key: _pack_aggregate(fit.aggregates[name])
            for key, name in AGGREGATES.items()
            if name in fit.aggregates
        },
    }
    files.write_fit(path, build_sample_groups(fit._build_saved_posterior(), fit.draws.stats), parts)


def load_fit(path: str | os.PathLike[str], classes: Iterable[type], trust_formula: bool) -> Fit:
    """Load the fit that `save_fit` wrote to `path`."""
    parts = files.read_fit(path, classes, trust_formula)
    return create_fit(
        sampler=build_sampler(parts["model"], parts["method"], parts["options"]),
        data=parts["data"],
        draws=Draws(parts["sites"], parts["stats"]),
        states=parts["states"],
        seed=parts["seed"],
        warmup=parts["warmup"],
        thinning=parts["thinning"],
        aggregates={AGGREGATES[k]: _unpack_aggregate(k, v) for k, v in parts["aggregates"].items()},
    )


def _redact_rows(fit: Fit) -> Fit:
    aggregates = {k: getattr(fit, k) for k in AGGREGATES.values() if hasattr(type(fit), k)}
    aggregates["convergence"] = fit._redact_convergence()
    # The states can hold a value for each row, such as a litter's noise.
    return replace(fit, data=redact_rows(fit.data), states={}, aggregates=aggregates)


def _redact_groups(fit: Fit) -> Fit:
    sites = dict(fit.draws.sites)
    for index, group in enumerate(fit.data.groups):
        # A subclass can put the site in a scope.
        if not (names := [name for name in sites if name.endswith(f"group{index}_noise")]):
            raise ValueError(
                f"{type(fit.model).__name__} has no site 'group{index}_noise', so the intercepts "
                f"of {group!r} cannot be omitted. Pass include_groups=True."
            )
        sites |= {name: np.full_like(sites[name], np.nan) for name in names}
    return replace(fit, data=redact_groups(fit.data), draws=fit.draws._replace(sites=sites))


def _pack_aggregate(value: Any) -> Any:
    if isinstance(value, Units):
        matrix = value.coefficient_map
        return {
            "csr": (matrix.data, matrix.indices, matrix.indptr),
            "labels": value.labels.tolist(),
            "is_written": value.is_written,
        }
    return asdict(value) if isinstance(value, Convergence) else value


def _unpack_aggregate(key: str, value: Any) -> Any:
    if key == "units":
        matrix = sparse.csr_array(value["csr"], shape=(len(value["labels"]),) * 2)
        return Units(matrix, np.array(value["labels"]), value["is_written"])
    return Convergence(**value) if key == "convergence" else value
