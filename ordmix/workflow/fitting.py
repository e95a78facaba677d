"""Entry points that return a `Fit`: from data, by extending a fit, or from a file."""

import os
import secrets
from collections.abc import Iterable
from typing import Any, Literal

from jax.sharding import Mesh

from ordmix.concurrency import InterruptGuard
from ordmix.inference.executor import create_executor
from ordmix.inference.registry import METHODS, build_sampler
from ordmix.models import Model
from ordmix.models.design import bind_model
from ordmix.models.wrapping import as_model
from ordmix.results import Fit
from ordmix.validation import validate_choice, validate_integer
from ordmix.workflow.preparation import prepare_dataset, validate_predictive
from ordmix.workflow.run_control import Run, RunOptions, create_progress_bar, run_with_restarts

_OPTIMISER_REMEDY = "Raise warmup, which is its number of steps."


def fit(
    model: Model,
    formula: str | None = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    levels: Any = None,
    weights: Any = None,
    upper: Any = None,
    missing: Literal["raise", "drop"] = "raise",
    standardize: bool = True,
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    thinning: int | None = None,
    max_sweeps: int | None = None,
    seed: int | None = None,
    method: str = "gibbs",
    kernel_options: dict[str, Any] | None = None,
    mesh: Mesh | None = None,
    progress: bool = True,
) -> Fit:
    """Sample a model's posterior, in float64 and on all cores.

    Parameters
    ----------
    model
        Such as ``LSBPMixture()``. It may be a subclass, or be wrapped in NumPyro's handlers.
    formula, data
        Such as ``"rating ~ bs(ebit, df=4) + sector"`` or, for rows of counts with the lowest level
        first, ``"dead + malformed + normal ~ dose"``; and a pandas or polars frame.
    X, y
        Arrays instead: covariates, to which the intercept is added, and labels or counts.
    levels
        The response's labels, lowest first. Required for string labels that are not ordered.
    weights
        A column's name or a vector: the number of independent copies of each row.
    upper
        A column's name or a vector: the highest level that each response may have, where it is
        known only to lie in a range. The response is then the lowest.
    missing
        Whether incomplete rows raise an error, or are dropped with a warning.
    standardize
        Whether the prior applies to standardised columns, so that it is invariant to their units.
    chains
        The number of chains: by default 4 on a CPU, and on each GPU up to 512, by the size of the
        data and the free memory. From 32 on, the chains are short, pool their warm-up and are
        diagnosed by nested R-hat.
    draws
        The draws to keep from each chain. By default the run draws 1,000, then continues until it
        converges or would exceed `max_sweeps`. It thins so as to keep at most 2,000. Many short
        chains first keep at least 8 each, and up to 16,384 in all.
    warmup, thinning
        The sweeps before the first draw, and from one draw to the next. The kernel sets both.
    max_sweeps
        Each chain's budget after warm-up, when `draws` is not given. It counts from when the
        model's size is final. The default takes five to ten minutes on two cores, and a
        run that restarts with more rungs gets twice that.
    seed
        Reproduces a run. By default it is random, and stored as `Fit.seed`.
    method
        "gibbs" for the default sampler; "plain" for the source paper's sweep alone; "nuts";
        "svi" or "map", which are approximate; or "prior", which ignores the responses. Under "svi"
        and "map", each chain is an independent optimisation, and `warmup` is its number of steps.
    kernel_options
        Those of `gibbs_kernel` or, for "svi" and "map", `batch_size` and `learning_rate`.
    mesh
        JAX devices among which to divide the work, along axes named "chains", "rows" or both.
    progress
        Whether to show a progress bar.

    Warns
    -----
    ConvergenceWarning
        If the run does not converge. An interrupted run also warns, and returns its draws.
    """
    model = as_model(model)
    if not isinstance(model, Model):
        raise TypeError(
            f"The model must be an instance, such as LSBPMixture(), not {model!r}. For a NumPyro "
            "program of your own, run ordmix.gibbs_kernel under NumPyro's MCMC."
        )
    validate_choice("method", method, METHODS)
    run_options = RunOptions(chains, draws, warmup, thinning, max_sweeps)
    executor = create_executor(mesh)
    seed = (
        executor.broadcast_value(secrets.randbits(31))
        if seed is None
        else validate_integer("seed", seed, minimum=0, maximum=2**63 - 1)
    )
    dataset = prepare_dataset(
        model,
        formula,
        data,
        X=X,
        y=y,
        levels=levels,
        weights=weights,
        upper=upper,
        missing=missing,
        standardize=standardize,
    )
    model, options = bind_model(model, dataset), kernel_options or {}
    if not model.is_builtin:
        validate_predictive(model, dataset)
    sampler = build_sampler(model, method, options)
    if warmup is not None and warmup < 2 and sampler.approximation is not None:
        raise ValueError(
            f"Under method={method!r}, warmup is the optimiser's number of steps, so "
            f"warmup={warmup} would return its random start. Omit it, or pass at least "
            f"{sampler.count_required_steps():,}."
        )
    fixed = [*options, *["num_components"] * bool(getattr(model, "num_components", None))]

    with InterruptGuard() as interrupts:
        with create_progress_bar(progress) as bar:
            run = Run(sampler, dataset, bar, executor, interrupts=interrupts)
            run, result = run_with_restarts(run, run_options, seed, fixed)
        if result.approximate:
            run.warn_if_unconverged(result, _OPTIMISER_REMEDY)
        elif not result.is_prior:
            more = "max_sweeps" if draws is None else "draws or thinning"
            run.warn_if_unconverged(result, f"Raise {more}, or pass the fit to ordmix.extend.")
        return result


def extend(fit: Fit, draws: int, *, mesh: Mesh | None = None, progress: bool = True) -> Fit:
    """Return a fit with `draws` more draws in each chain, at the same thinning.

    The chains resume from their exact final states. Those of a loaded fit first repeat warm-up,
    starting from their last draws.
    """
    validate_integer("draws", draws, maximum=10**9)
    with InterruptGuard() as interrupts:
        with create_progress_bar(progress) as bar:
            run = Run(fit.sampler, fit.data, bar, create_executor(mesh), interrupts=interrupts)
            result = run.resume(fit, draws)
        run.warn_if_unconverged(
            result, _OPTIMISER_REMEDY if fit.approximate else "Extend it further."
        )
        return result


def load(
    path: str | os.PathLike[str], *, classes: Iterable[type] = (), trust_formula: bool = False
) -> Fit:
    """Read a fit that `Fit.save` wrote. No code from the file is run.

    Parameters
    ----------
    path
        The file.
    classes
        Your own subclasses, if the fit's model is one.
    trust_formula
        Whether to accept a formula that does more than arithmetic and the usual transformations.
        It is then run, as Python, whenever new rows are encoded.

    Raises
    ------
    ValueError
        If the file is damaged or from a newer release, or needs `classes` or `trust_formula`.
    """
    from ordmix.results.saving import load_fit

    return load_fit(path, classes, trust_formula)
