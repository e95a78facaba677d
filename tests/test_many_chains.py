"""The schedule of many short chains through `om.fit`, and the code paths of a GPU, on a CPU."""

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ordmix as om
from benchmarks.problems import simulate_linear
from ordmix.inference import schedule
from ordmix.inference.chains import Chains, Draws
from ordmix.inference.executor import Threads
from ordmix.inference.metropolis import Trajectory, accept_trajectory
from ordmix.inference.outliers import LOG_LIKELIHOOD, select_replacements
from ordmix.numerics.backend import use_float64
from ordmix.numerics.linalg import find_true_indices
from ordmix.results import convergence, predictor
from ordmix.workflow import run_control
from ordmix.workflow.preparation import prepare_dataset

DATA, FORMULA = simulate_linear(120, 2, 3), "y ~ x0 + x1"
MODEL = om.OrdinalProbit(select=False)
OPTIONS = {"seed": 0, "progress": False}


@pytest.fixture(scope="module")
def short_fit():
    return om.fit(MODEL, FORMULA, DATA, chains=512, draws=8, **OPTIONS)


@pytest.fixture
def simulated_gpu(monkeypatch):
    """Trace the GPU's code paths. Use new shapes, as compiled code is cached by shape."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def test_many_short_chains_converge_and_report_nested_diagnostics(short_fit):
    assert short_fit.draws.shape == (512, 8)
    assert "Converged: nested R-hat" in repr(short_fit)
    table, posterior = short_fit.summary(), short_fit.idata.posterior
    assert table["r_hat"].max() < 1.01
    cutpoint = posterior["cutpoint"].sel(boundary="1|2")
    expected = az.rhat_nested(cutpoint, superchain_ids=short_fit.superchain_ids, method="z_scale")
    assert table.loc["cutpoint[1|2]", "r_hat"] >= expected - 1e-4
    error = cutpoint.mean("draw").std(ddof=1) / np.sqrt(512)
    assert table.loc["cutpoint[1|2]", "mcse_mean"] == pytest.approx(float(error))


def test_no_chain_rejects_all_proposals_at_pooled_step_size():
    x = np.random.default_rng(0).normal(size=200)
    y = np.digitize(x + np.random.default_rng(1).normal(size=200), [-1, 1])
    fit = om.fit(MODEL, X=x, y=y, chains=512, draws=8, **OPTIONS)
    assert np.ptp(fit.draws.sites["ordinal_gaps"], axis=1).min() > 0
    assert fit.convergence.converged


def test_exact_draws_converge():
    fit = om.fit(MODEL, FORMULA, DATA, method="prior", chains=512, draws=8, **OPTIONS)
    assert fit.convergence.converged


def test_superchain_shares_initial_state_and_tuning(short_fit):
    with use_float64():
        data = short_fit.sampler.build_observations(short_fit.data)
    states = Chains.start(short_fit.kernel, data, Threads(), 512, 10, 0).states
    gaps = states.z["ordinal_gaps"].reshape(8, 64)
    assert (np.ptp(gaps, axis=1) == 0).all()
    assert len(np.unique(gaps)) == 8
    assert len(np.unique(states.rng_key, axis=0)) == 512
    log_steps = short_fit.states.tunings[0].log_step_size.reshape(8, 64)
    assert (np.ptp(log_steps, axis=1) == 0).all()


def test_short_chains_support_extend_save_and_plot(short_fit, tmp_path):
    longer = om.extend(om.extend(short_fit, 3, progress=False), 1, progress=False)
    assert longer.draws.shape == (512, 12)
    extended_once = om.extend(short_fit, 4, progress=False)
    np.testing.assert_array_equal(
        longer.probabilities(DATA[:2]), extended_once.probabilities(DATA[:2])
    )
    short_fit.save(tmp_path / "fit.nc")
    loaded = om.load(tmp_path / "fit.nc")
    assert loaded.convergence == short_fit.convergence
    assert om.extend(loaded, 4, progress=False).convergence.converged
    line = loaded.plot_curves("x0").axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(line, short_fit.curves("x0")["mean"].isel(level=0))
    plt.close("all")
    np.testing.assert_allclose(loaded.loo().elpd_i, az.loo(loaded.idata).elpd_i, atol=2e-3)


def test_unconverged_run_continues_and_discards_early_draws(monkeypatch):
    sweeps = []

    def count_sweeps(self, num_draws, thinning, on_block, run=Chains.run):
        sweeps.append(num_draws * thinning)
        run(self, num_draws, thinning, on_block)

    monkeypatch.setattr(Chains, "run", count_sweeps)
    monkeypatch.setattr(convergence, "MIN_ESS", np.inf)
    with pytest.warns(om.ConvergenceWarning, match="Raise max_sweeps"):
        fit = om.fit(MODEL, FORMULA, DATA, chains=512, warmup=40, max_sweeps=400, **OPTIONS)
    assert sum(sweeps) == fit.warmup + fit.sweeps
    assert 200 < sum(sweeps) - 40 <= 400
    assert fit.warmup > 0.7 * fit.sweeps
    assert fit.draws.shape[1] <= 64


def test_interrupted_continuation_keeps_every_draw(monkeypatch):
    def record_interrupt(self, fit, count):
        self.interrupts.count = 1
        return fit

    monkeypatch.setattr(convergence, "MIN_ESS", np.inf)
    monkeypatch.setattr(run_control.Run, "_append_draws", record_interrupt)
    with pytest.warns(om.ConvergenceWarning, match="interrupted"):
        fit = om.fit(MODEL, FORMULA, DATA, chains=512, **OPTIONS)
    assert (fit.draws.shape, fit.warmup) == ((512, 32), 48)


def test_large_draws_are_thinned_to_fit_the_storage_limit(monkeypatch):
    monkeypatch.setattr(run_control, "_MAX_FIRST_BYTES", 512 * 16 * 56)
    fit = om.fit(MODEL, FORMULA, DATA, chains=512, **OPTIONS)
    assert (fit.draws.shape, fit.thinning) == ((512, 16), 4)


@pytest.mark.usefixtures("simulated_gpu")
@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_gpu_path_selects_chain_count_and_matches_cpu_results(monkeypatch):
    table = simulate_linear(90, 5, 3)
    X, y = table.drop(columns="y"), table["y"]
    monkeypatch.setattr(run_control, "get_free_bytes", lambda: 2e7)
    fit = om.fit(om.OrdinalProbit(), X=X, y=y, **OPTIONS)
    assert fit.convergence.converged
    assert 32 <= fit.draws.shape[0] < 512

    def compute_results():
        return fit.predict_proba(), fit.marginal_effects("x0"), fit.loo().elpd_i

    on_gpu = compute_results()
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    for actual, expected in zip(on_gpu, compute_results(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@given(st.floats(1e-9, 10), st.floats(1e3, 1e10), st.floats(1e9, 1e11))
def test_default_chain_count_fits_in_memory(seconds, memory_bytes, free_bytes):
    cost = schedule.DeviceCost(seconds, memory_bytes)
    count = schedule.select_chain_count(cost, free_bytes)
    assert count == 4 or (32 <= count <= 512 and count * memory_bytes < free_bytes)
    assert count >= schedule.select_chain_count(cost._replace(seconds=2 * seconds), free_bytes)


@given(st.integers(1, 600))
def test_groups_cover_any_number_of_chains(short_fit, count):
    states = jax.tree.map(lambda leaf: np.resize(leaf, (count, *leaf.shape[1:])), short_fit.states)
    groups = Threads().split(states)
    assert len({len(group.rng_key) for group in groups}) == 1
    np.testing.assert_array_equal(Threads().join(groups).rng_key, states.rng_key)


def test_only_chains_in_negligible_modes_are_replaced():
    rng = np.random.default_rng(0)
    traces = -5000 + 5 * rng.normal(size=(64, 32))
    traces[[3, 40]] = -5400 + 3 * rng.normal(size=(2, 32))
    # This mode has fewer effective parameters, so its prior volume may outweigh its poorer fit.
    traces[10] = -5080 + 3 * rng.normal(size=32)
    traces[20] += 300
    traces[50, 7] = -np.inf
    expected = np.arange(64)
    expected[[3, 40, 50]] = 2, 39, 49
    np.testing.assert_array_equal(select_replacements(traces, 10_000), expected)


def test_warm_up_replaces_a_trapped_chain_and_keeps_its_key(short_fit, monkeypatch):
    def report_one_outlier(self, num_draws, thinning, on_block):
        values = np.random.default_rng(0).normal(size=(512, num_draws))
        values[70] -= 500
        on_block(Draws({"site": values}, {LOG_LIKELIHOOD: values}))

    with use_float64():
        data = short_fit.sampler.build_observations(short_fit.data)
    chains = Chains(short_fit.kernel, data, short_fit.states, Threads())
    monkeypatch.setattr(Chains, "run", report_one_outlier)
    chains.warm_up(64, 120, lambda _: None)
    expected = short_fit.states.z["ordinal_gaps"].copy()
    expected[70] = expected[69]
    np.testing.assert_array_equal(chains.states.z["ordinal_gaps"], expected)
    np.testing.assert_array_equal(chains.states.rng_key, short_fit.states.rng_key)


@pytest.mark.parametrize(
    ("gain", "is_warmup", "expected"), [(500, True, 1), (500, False, 0), (10, True, 0)]
)
def test_energy_error_is_ignored_only_for_large_warmup_gain(gain, is_warmup, expected):
    path = Trajectory(np.zeros(25), kinetic_loss=-gain - 30.0, growth=0)
    assert accept_trajectory(0.5, path, gain, is_warmup, 1, 0)[0] == expected


@pytest.mark.usefixtures("simulated_gpu")
@pytest.mark.parametrize(
    ("row_count", "expected"), [(200, (128, 8)), (1000, (128, 2)), (100_000, (32, 1))]
)
def test_mixture_schedule_depends_on_row_count(row_count, expected):
    model = om.LSBPMixture()
    dataset = prepare_dataset(model, FORMULA, simulate_linear(row_count, 2))
    run = run_control.Run(om.gibbs_kernel(model).sampler, dataset, None, Threads())
    assert (run._configure_schedule(None), run.sampler.count_rungs(run.data)) == expected
    assert run.sampler.joint_trajectory
    assert run.schedule.draws * run.schedule.thinning >= run.schedule.warmup


def test_find_true_indices_matches_numpy_on_both_backends(monkeypatch):
    masks = np.random.default_rng(0).random((40, 9)) < np.linspace(0, 1, 40)[:, None]
    for backend in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        found = np.array(jax.vmap(lambda row: find_true_indices(row, 5))(masks))
        assert ((found >= 0) & (found < 9)).all()
        for row, indices in zip(masks, found, strict=True):
            np.testing.assert_array_equal(indices[: row.sum()], np.flatnonzero(row)[:5])


def test_batch_keeps_its_branches_and_loop_bounds_scalar(simulated_gpu):
    kernel = om.gibbs_kernel(om.LSBPMixture(3), joint_trajectory=True)
    arguments = (np.c_[np.ones(20), np.arange(20.0)], np.arange(20) % 3)
    keys = jax.random.split(jax.random.key(0), 37)
    states = jax.eval_shape(lambda: kernel.init(keys, 10, None, arguments, {}))
    jaxpr = jax.make_jaxpr(lambda each: kernel.sample(each, arguments, {}))(states)
    assert [eqn.primitive.name for eqn in jaxpr.eqns].count("cond") == 1
    (loop,) = (eqn for eqn in jaxpr.eqns if eqn.primitive.name == "while")
    assert loop.params["cond_jaxpr"].out_avals[0].shape == ()


def test_out_of_memory_error_names_options_to_reduce(short_fit, monkeypatch):
    def exhaust_memory(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 90GiB.")

    monkeypatch.setattr(Chains, "_run_block", exhaust_memory)
    with pytest.raises(MemoryError, match=r"while sampling\. Lower chains"):
        om.extend(short_fit, 1, progress=False)
    monkeypatch.setattr(predictor, "_sum_along", exhaust_memory)
    with pytest.raises(MemoryError, match="fewer chains or draws"):
        short_fit.predict_proba()
