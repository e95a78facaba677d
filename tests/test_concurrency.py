"""Interrupts, threads, forks, random generators and resource limits."""

import gc
import multiprocessing
import signal
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.extend
import numpy as np
import numpyro
import pytest

import ordmix as om
from ordmix.concurrency import InterruptGuard
from ordmix.inference import chains
from ordmix.inference.chains import Chains, Draws
from ordmix.inference.program import Program
from ordmix.numerics.backend import BoundedJit, compile_function
from ordmix.results import diagnostics, predictor, quantities
from ordmix.workflow import run_control

X = np.random.default_rng(0).normal(size=60)
Y = np.digitize(X + np.random.default_rng(1).normal(size=60), [-0.5, 0.5])
OPTIONS = {"chains": 2, "warmup": 20, "draws": 30, "seed": 0, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")


def fit_probit(**options):
    return om.fit(om.OrdinalProbit(select=False), X=X, y=Y, **OPTIONS | options)


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """A test session that was started in the background ignores SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="module")
def reference_fit():
    return fit_probit()


def assert_same_draws(fit, expected):
    jax.tree.map(np.testing.assert_array_equal, fit.draws, expected.draws)


def send_sigint_before(monkeypatch, owner, name, count=1):
    """Make every call of `owner.name` start with `count` SIGINTs."""
    function = getattr(owner, name)

    def call_after_sigint(*args, **kwargs):
        for _ in range(count):
            signal.raise_signal(signal.SIGINT)
        return function(*args, **kwargs)

    monkeypatch.setattr(owner, name, call_after_sigint)


def call_without_interrupt(function, *args, **kwargs):
    """Turn a KeyboardInterrupt, which would end the test session, into a failure."""
    try:
        with pytest.warns(om.ConvergenceWarning, match="interrupted"):
            return function(*args, **kwargs)
    except KeyboardInterrupt:
        pytest.fail("KeyboardInterrupt discarded the draws")


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize(
    ("owner", "name"),
    [(Draws, "join"), (run_control, "create_fit"), (diagnostics, "compute_convergence")],
)
def test_sigint_after_sampling_keeps_the_draws(owner, name, count, reference_fit, monkeypatch):
    handler = signal.getsignal(signal.SIGINT)
    send_sigint_before(monkeypatch, owner, name, count)
    assert_same_draws(call_without_interrupt(fit_probit), reference_fit)
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_second_sigint_keeps_the_draws_of_an_extension(reference_fit, monkeypatch):
    def run_partly(self, draw_count, thinning, on_block, run=Chains.run):
        run(self, 7, thinning, on_block)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Chains, "run", run_partly)
    send_sigint_before(monkeypatch, Draws, "join")
    extended_fit = call_without_interrupt(om.extend, reference_fit, 100, progress=False)
    assert extended_fit.draws.shape == (2, 37)


def test_sigint_in_the_diagnostics_ends_an_open_ended_run(monkeypatch):
    send_sigint_before(monkeypatch, diagnostics, "compute_convergence")
    monkeypatch.setattr("ordmix.results.convergence.MIN_ESS", np.inf)
    assert call_without_interrupt(fit_probit, draws=None).draws.shape == (2, 1000)


def test_sigint_before_the_first_draw_raises(monkeypatch):
    send_sigint_before(monkeypatch, Chains, "warm_up")
    with pytest.raises(KeyboardInterrupt):
        fit_probit()


def test_non_raising_handler_is_not_counted_as_an_interrupt():
    received = []
    previous = signal.signal(signal.SIGINT, lambda *_: received.append(True))
    try:
        with InterruptGuard() as guard:
            guard.call(signal.raise_signal, signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (received, guard.count) == ([True], 0)


class SlowProbit(om.OrdinalProbit):
    """Releases the GIL within the program, so that unsynchronised threads always interleave."""

    def offset(self, part, X):
        time.sleep(0.01)
        return 0.0


def test_programs_run_from_several_threads():
    model, design = SlowProbit(select=False), np.c_[np.ones(60), X]

    def list_sites(_):
        sites = jax.eval_shape(lambda: Program.from_function(model, design, Y).latents)
        jax.eval_shape(lambda values: model.predictive(values, design, 3).probs, sites)
        return sorted(sites)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(list_sites, range(4))) == [list_sites(0)] * 4
    assert not numpyro.primitives._PYRO_STACK


def test_fits_and_first_predictions_run_from_several_threads(reference_fit):
    def fit_and_predict(kind):
        fit = fit_probit()
        return fit, fit.probabilities(kind=kind)

    kinds = ["category", "cumulative", "conditional"]
    with ThreadPoolExecutor(3) as pool:
        for kind, (fit, values) in zip(kinds, pool.map(fit_and_predict, kinds), strict=True):
            assert_same_draws(fit, reference_fit)
            np.testing.assert_array_equal(values, reference_fit.probabilities(kind=kind))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("task", ["fit", "predict"])
def test_a_forked_child_raises_instead_of_deadlocking(task, reference_fit):
    def run_child():
        with pytest.raises(RuntimeError, match="'spawn' start method"):
            fit_probit() if task == "fit" else reference_fit.predict_proba()

    child = multiprocessing.get_context("fork").Process(target=run_child)
    with warnings.catch_warnings(action="ignore"):
        child.start()
    child.join(timeout=20)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.slow
def test_results_do_not_depend_on_the_default_generator(reference_fit):
    with jax.default_prng_impl("rbg"), jax.legacy_prng_key("error"):
        fit = fit_probit()
        tree = fit.idata
        check = om.testing.geweke(fit.kernel, np.ones((3, 1)), 2, chains=20, sweeps=5)
    assert_same_draws(fit, reference_fit)
    assert tree.equals(reference_fit.idata)
    assert np.isfinite(check.p_value)


def test_evicted_code_is_released():
    def count_executables():
        gc.collect()
        return len(jax.extend.backend.get_backend().live_executables())

    scale = BoundedJit(lambda factor, values: factor * values, static_count=1, max_size=2)
    initial_count = count_executables()
    for size in range(1, 7):
        assert compile_function(scale, 2, np.ones(size))(np.ones(size)).tolist() == [2] * size
    assert count_executables() - initial_count <= 2
    assert isinstance(chains._advance_chains, BoundedJit)


def test_oversized_runs_are_rejected_before_compilation(reference_fit, monkeypatch):
    monkeypatch.delattr(chains, "compile_function")
    with pytest.raises(MemoryError, match="limit is 8 GiB"):
        om.extend(reference_fit, 10**8, progress=False)
    with pytest.raises(MemoryError, match="limit is 8 GiB"):
        fit_probit(draws=10**8)


def test_oversized_log_likelihood_is_rejected(reference_fit):
    def repeat_draws(values):
        return np.broadcast_to(values[:, :1], (2, 5 * 10**6, *values.shape[2:]))

    fit = replace(reference_fit, draws=jax.tree.map(repeat_draws, reference_fit.draws))
    with pytest.raises(MemoryError, match=r"4\.5 GiB, and the limit is 4"):
        fit.log_likelihood()


def test_large_draws_are_evaluated_in_small_tiles(reference_fit, monkeypatch):
    expected = reference_fit.predict_proba()
    monkeypatch.setattr(predictor, "_MAX_TILE_BYTES", 200)
    _, blocks = next(
        reference_fit.predictor.iterate_tiles(
            quantities.compute_category_probs, reference_fit.data.X
        )
    )
    assert len(blocks[0]) == 200 // 24
    np.testing.assert_allclose(reference_fit.predict_proba(), expected)
