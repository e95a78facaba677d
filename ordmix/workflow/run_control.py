"""Run length control: a first stage, extended until convergence or the end of the budget."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from ordmix.concurrency import InterruptGuard
from ordmix.data import Dataset
from ordmix.data.messages import warn
from ordmix.data.rows import Padding
from ordmix.inference import Kernel, Sampler
from ordmix.inference.chains import (
    MAX_STORED_BYTES,
    MEMORY_REMEDY,
    Chains,
    Draws,
    check_storage_limit,
)
from ordmix.inference.executor import Threads
from ordmix.inference.pilot import find_initial_sites
from ordmix.inference.schedule import (
    DEFAULT_CHAIN_COUNT,
    MIN_DRAWS,
    DeviceCost,
    has_superchains,
    select_chain_count,
    shorten_schedule,
)
from ordmix.numerics.backend import (
    explain_out_of_memory,
    get_free_bytes,
    is_cpu_backend,
    use_float64,
)
from ordmix.results import ConvergenceWarning, Fit
from ordmix.results.factory import create_fit
from ordmix.validation import validate_integer
from ordmix.workflow import restarts

_MIN_ESS_PER_SWEEP = 0.1
_MAX_SWEEPS = 10**9
# A run of adaptive length stores up to 2.4 times its initial draws.
_MAX_FIRST_BYTES = MAX_STORED_BYTES // 4
# The first interrupt stops the chains, and a second one is often an accidental repeat.
_DIAGNOSTICS_INTERRUPT_COUNT = 3


@dataclass(frozen=True)
class RunOptions:
    """The user's run options. None selects the sampler's default."""

    chains: int | None = None
    draws: int | None = None
    warmup: int | None = None
    thinning: int | None = None
    max_sweeps: int | None = None

    def __post_init__(self) -> None:
        if self.chains is not None:
            validate_integer("chains", self.chains, maximum=4096)
        for name, minimum in (("draws", 1), ("warmup", 0), ("thinning", 1), ("max_sweeps", 1)):
            if (value := getattr(self, name)) is not None:
                validate_integer(name, value, minimum=minimum, maximum=_MAX_SWEEPS)
        if self.draws is not None and self.max_sweeps is not None:
            raise ValueError("draws fixes the run's length, so max_sweeps cannot be given too.")


def create_progress_bar(progress: bool) -> tqdm:
    """Return a progress bar, which is disabled unless `progress` is true."""
    return tqdm(total=0, unit=" sweeps", disable=not progress, dynamic_ncols=True)


class Run:
    """The chains of one sampler on one data set."""

    def __init__(
        self,
        sampler: Sampler,
        dataset: Dataset,
        bar: tqdm,
        executor: Threads,
        min_row_count: int = 0,
        interrupts: InterruptGuard | None = None,
    ) -> None:
        self.sampler, self.dataset, self.bar, self.executor = sampler, dataset, bar, executor
        self.interrupts = interrupts or InterruptGuard()
        with use_float64(), explain_out_of_memory("loading the data", MEMORY_REMEDY):
            self.data = sampler.build_observations(
                dataset, Padding(min_row_count, executor.row_devices)
            )
        sampler.check_memory_limit(self.data)

    @property
    def is_interrupted(self) -> bool:
        """Whether the user has interrupted the run."""
        return self.interrupts.count > 0

    def run_diagnostic[T](self, check: Callable[[Fit], T], fit: Fit) -> T | None:
        """Return `check(fit)`, or None if repeated interrupts cancel it."""
        return self.interrupts.call(check, fit, threshold=_DIAGNOSTICS_INTERRUPT_COUNT)

    def run_first_stage(self, options: RunOptions, seed: int) -> Fit:
        """Run warm-up, and return a fit of the initial draws."""
        chain_count = self._configure_schedule(options.chains)
        warmup = self.schedule.warmup if options.warmup is None else options.warmup
        thinning = options.thinning or self.schedule.select_thinning(options.draws)
        draws = options.draws or min(
            self.schedule.draws, (options.max_sweeps or _MAX_SWEEPS) // thinning
        )
        draws, is_automatic = max(draws, 1), options.draws is None and has_superchains(chain_count)
        min_draws = min(draws, MIN_DRAWS) if is_automatic else draws
        sites = find_initial_sites(
            Kernel(self.sampler), self.dataset, self.data, self.executor, chain_count, warmup, seed
        )
        self._start_chains(chain_count, warmup, seed, sites, min_draws)
        if is_automatic:
            factor = math.ceil(draws * chain_count * self.chains.bytes_per_draw / _MAX_FIRST_BYTES)
            factor = max(min(factor, draws // MIN_DRAWS), 1)
            draws, thinning = draws // factor, options.thinning or thinning * factor
        self._warm_up(chain_count, warmup, draws, thinning, replaces_outliers=True)
        blocks = self._sample_blocks(draws, thinning)
        if not blocks:
            raise KeyboardInterrupt
        kept = self.sampler.select_kept_chains((drawn := Draws.join(*blocks)).stats)
        drawn, states = jax.tree.map(lambda values: values[kept], (drawn, self.chains.states))
        return create_fit(
            sampler=self.sampler,
            data=self.dataset,
            draws=drawn,
            states=states,
            seed=seed,
            warmup=warmup,
            thinning=thinning,
        )

    def resume(self, fit: Fit, draws: int) -> Fit:
        """Add `draws` draws to `fit`. If only its last sites are known, repeat warm-up first."""
        stored_bytes = sum(values.nbytes for values in jax.tree.leaves(fit.draws))
        check_storage_limit(stored_bytes * (1 + draws / fit.draws.shape[1]))
        if isinstance(fit.states, dict):
            seed = int(np.random.SeedSequence([fit.seed, fit.draws.shape[1]]).generate_state(1)[0])
            chains = fit.draws.shape[0]
            self._start_chains(chains, fit.warmup, seed, fit.states)
            # A replaced chain's earlier draws would stay, and hide that it was trapped.
            self._warm_up(chains, fit.warmup, draws, fit.thinning, replaces_outliers=False)
        else:
            self.chains = Chains(Kernel(self.sampler), self.data, fit.states, self.executor)
            self.bar.reset(draws * fit.thinning)
        # A file of an earlier release can lack some of the sampler's statistics.
        missing = np.full(fit.draws.shape, np.nan)
        stats = {name: fit.draws.stats.get(name, missing) for name in self.chains.states.stats}
        return self._append_draws(replace(fit, draws=fit.draws._replace(stats=stats)), draws)

    def get_sweep_budget(self, options: RunOptions) -> int:
        """Return the sweep limit of an adaptive run, or 0 if `options.draws` is set."""
        return 0 if options.draws else options.max_sweeps or self.schedule.max_sweeps

    def count_spent_sweeps(self, fit: Fit) -> int:
        """Return the sweeps since adaptation ended, with any that now count as warm-up."""
        return fit.warmup + fit.sweeps - self.adaptation_sweeps

    def run_until_converged(
        self, fit: Fit, options: RunOptions, should_abort: Callable[[Fit], Any] = lambda fit: False
    ) -> Fit:
        """Extend `fit` until it converges, the budget is spent or `should_abort` returns true."""
        is_short = has_superchains(fit.draws.shape[0])
        continue_chains = self._continue_short_chains if is_short else self._continue_long_chains
        for longer in () if fit.approximate else continue_chains(fit, options, should_abort):
            fit = longer
        self.bar.set_postfix_str("")
        return fit

    def _continue_long_chains(
        self, fit: Fit, options: RunOptions, should_abort: Callable[[Fit], Any]
    ) -> Iterator[Fit]:
        """Yield fits that grow by half the first stage, halving the draws when they double."""
        step = fit.draws.shape[1] // 2
        while step and not self.is_interrupted:
            size = fit.draws.shape[1]
            doubles_thinning = size >= 4 * step
            if (size + step * (1 + doubles_thinning)) * fit.thinning > self.get_sweep_budget(
                options
            ):
                return
            if self._should_stop(lambda fit: self._is_complete(fit) or should_abort(fit), fit):
                return
            fit = self._continue_run(fit, step, doubles_thinning)
            yield fit

    def _continue_short_chains(
        self, fit: Fit, options: RunOptions, should_abort: Callable[[Fit], Any]
    ) -> Iterator[Fit]:
        """Yield longer fits. Each doubles the draws, and then counts the first quarter as warm-up.

        The early draws of short chains depend on their initial state, so they are discarded.
        """
        first_size = fit.draws.shape[1]
        while not self._should_stop(
            lambda fit: fit.convergence.converged or should_abort(fit), fit
        ):
            size, remaining = (
                fit.draws.shape[1],
                self.get_sweep_budget(options) - self.count_spent_sweeps(fit),
            )
            if fit.sweeps + fit.thinning > remaining:
                return
            doubles_thinning = size > 1.2 * first_size
            fit = self._continue_run(
                fit, (size + doubles_thinning) // (1 + doubles_thinning), doubles_thinning
            )
            dropped = 0 if self.is_interrupted else fit.draws.shape[1] // 4
            draws = fit.draws.select(slice(dropped, None))
            fit = replace(fit, draws=draws, warmup=fit.warmup + dropped * fit.thinning)
            yield fit

    def warn_if_unconverged(self, fit: Fit, remedy: str) -> None:
        """Issue a ConvergenceWarning if `fit` is interrupted, or unconverged (with `remedy`)."""
        convergence = self.run_diagnostic(lambda fit: fit.convergence, fit)
        if self.is_interrupted or convergence is None:
            message = f"The run was interrupted. {convergence or 'Check fit.convergence.'}"
        elif not convergence.converged:
            message = f"{convergence} Its results may be wrong. {remedy}"
        else:
            return
        warn(message, ConvergenceWarning)

    def _configure_schedule(self, chain_count: int | None) -> int:
        """Set the sampler and the schedule for the device, and return the number of chains."""
        cost = None
        if not is_cpu_backend() or has_superchains(chain_count or DEFAULT_CHAIN_COUNT):
            self.sampler = self.sampler.configure_batch(self.data)
        if not is_cpu_backend() and (cost := self.sampler.estimate_cost(self.data)):
            cost = DeviceCost(*(amount / self.executor.row_devices for amount in cost))
        if chain_count is None and cost is not None:
            per_device = self.executor.broadcast_value(select_chain_count(cost, get_free_bytes()))
            chain_count = per_device * self.executor.chain_devices
        chain_count = chain_count or DEFAULT_CHAIN_COUNT
        self.schedule = self.sampler.build_schedule(self.data)
        if has_superchains(chain_count) and self.sampler.approximation is None:
            cost = cost and cost._replace(seconds=cost.seconds / self.executor.chain_devices)
            self.schedule = shorten_schedule(self.schedule, chain_count, len(self.dataset.X), cost)
        return chain_count

    def _continue_run(self, fit: Fit, count: int, doubles_thinning: bool) -> Fit:
        """Add `count` draws, after doubling the thinning if `doubles_thinning` is true."""
        self.bar.set_postfix_str(f"R-hat {fit.convergence.rhat:.3f}, continuing")
        if doubles_thinning:
            kept = fit.draws.select(slice((fit.draws.shape[1] + 1) % 2, None, 2))
            fit = replace(fit, draws=kept, thinning=2 * fit.thinning)
        self.bar.total += count * fit.thinning
        return self._append_draws(fit, count)

    def _should_stop(self, check: Callable[[Fit], Any], fit: Fit) -> bool:
        return bool(self.is_interrupted or self.run_diagnostic(check, fit) or self.is_interrupted)

    def _is_complete(self, fit: Fit) -> bool:
        is_well_mixed = fit.convergence.ess >= _MIN_ESS_PER_SWEEP * fit.draws.shape[0] * fit.sweeps
        return fit.convergence.converged and (
            is_well_mixed or fit.sweeps >= self.schedule.min_sweeps
        )

    def _start_chains(
        self, chains: int, warmup: int, seed: int, sites: Any = None, draw_count: int = 0
    ) -> None:
        self.bar.set_description("Compiling")
        self.chains = Chains.start(
            Kernel(self.sampler), self.data, self.executor, chains, warmup, seed, sites, draw_count
        )
        self.adaptation_sweeps = warmup

    def _warm_up(
        self, chains: int, warmup: int, draws: int, thinning: int, *, replaces_outliers: bool
    ) -> None:
        check_storage_limit(draws * chains * self.chains.bytes_per_draw)
        self.bar.reset(warmup + draws * thinning)
        self.bar.set_description("Warming up")
        observation_count = self.dataset.weights.sum() if replaces_outliers else None
        self.chains.warm_up(warmup, observation_count, self.bar.update)

    def _append_draws(self, fit: Fit, count: int) -> Fit:
        draws = Draws.join(fit.draws, *self._sample_blocks(count, fit.thinning))
        return replace(fit, draws=draws, states=self.chains.states)

    def _sample_blocks(self, count: int, thinning: int) -> list[Draws]:
        blocks: list[Draws] = []

        def store_block(block: Draws) -> None:
            blocks.append(block)
            self.bar.update(block.shape[1] * thinning)

        self.bar.set_description("Sampling")
        self.interrupts.call(self.chains.run, count, thinning, store_block)
        return blocks


def run_with_restarts(
    run: Run, options: RunOptions, seed: int, fixed: list[str]
) -> tuple[Run, Fit]:
    """Run, and restart whenever the draws require another value of an option not in `fixed`."""

    def propose_ladder(fit: Fit) -> Sampler | None:
        has_time = 2 * run.count_spent_sweeps(fit) <= run.get_sweep_budget(options)
        return restarts.propose_longer_ladder(fit, fixed) if has_time else None

    def restart_run(sampler: Sampler) -> tuple[Run, Fit]:
        new_run = Run(sampler, run.dataset, run.bar, run.executor, interrupts=run.interrupts)
        return new_run, new_run.run_first_stage(options, seed)

    fit = run.run_first_stage(options, seed)
    while not (run.is_interrupted or fit.is_prior or fit.approximate):
        # Model sizes are chosen after the first stage, before the cost of a long run.
        if (
            sampler := run.run_diagnostic(
                lambda fit: restarts.propose_larger_model(fit, fixed), fit
            )
        ) is None:
            fit = run.run_until_converged(fit, options, propose_ladder)
            if run.is_interrupted or (sampler := run.run_diagnostic(propose_ladder, fit)) is None:
                break
            if options.max_sweeps:
                options = replace(
                    options, max_sweeps=options.max_sweeps - run.count_spent_sweeps(fit)
                )
        run, new_fit = run.interrupts.call(restart_run, sampler) or (run, fit)
        fit = fit if run.is_interrupted and new_fit.sweeps < fit.sweeps else new_fit
    return run, fit
