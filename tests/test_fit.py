import logging
import warnings
from dataclasses import replace

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import special

import ordmix as om
from ordmix.inference.chains import Chains, Draws
from ordmix.results import convergence
from ordmix.workflow import restarts

LEVELS = ["low", "$5 to $9", "_high"]
FORMULA = "grade ~ dose + site"
OPTIONS = {"seed": 0, "progress": False}


def simulate_data(seed, row_count=150):
    rng = np.random.default_rng(seed)
    dose, site = rng.uniform(0, 100, row_count), rng.choice(["a", "b", "c"], row_count)
    latent = ((dose - 50) / 20) ** 2 + (site == "b") + rng.logistic(size=row_count) / 2
    grade = pd.Categorical.from_codes(np.digitize(latent, [1, 3]), LEVELS, ordered=True)
    index = [f"row {k}" for k in range(row_count)]
    return pd.DataFrame({"grade": grade, "dose": dose, "site": site}, index)


DATA = simulate_data(0)


@pytest.fixture(scope="module")
def mixture():
    return om.fit(om.LSBPMixture(6), FORMULA, DATA, **OPTIONS)


@pytest.fixture(scope="module")
def parametric():
    return om.fit(om.ContinuationRatio(), FORMULA, DATA, **OPTIONS)


@pytest.mark.slow
def test_the_mixture_finds_a_curve_that_the_parametric_model_cannot(mixture, parametric):
    assert mixture.convergence.converged
    curve = mixture.curves("dose", grid=[5, 30, 50, 95], at={"site": "a"}).sel(level="low")
    truth = special.expit(2 * (1 - ((curve["dose"] - 50) / 20) ** 2))
    assert abs(curve["mean"] - truth).max() < 0.2
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        table = az.compare({"mixture": mixture.idata, "parametric": parametric.idata})
    assert table.index[0] == "mixture"
    assert abs(table.loc["parametric", "elpd_diff"]) > 3 * table.loc["parametric", "dse"]


def test_predictions_preserve_index_and_level_labels(mixture):
    new = DATA.iloc[[7, 3, 3]]
    table, draws = mixture.predict_proba(new), mixture.probabilities(new)
    assert table.index.equals(new.index)
    assert table.columns.tolist() == draws["level"].values.tolist() == LEVELS
    assert draws.dims == ("chain", "draw", "obs", "level")
    np.testing.assert_allclose(table, draws.mean(("chain", "draw")))
    np.testing.assert_allclose(table, mixture.predict_proba().iloc[[7, 3, 3]])
    assert mixture.predict(new).tolist() == table.idxmax(axis=1).tolist()
    assert mixture.predict_proba(DATA.iloc[:0]).shape == (0, 3)


def test_median_rule_predicts_median_level(parametric):
    median = (parametric.predict_proba().cumsum(axis=1) >= 0.5).idxmax(axis=1)
    assert parametric.predict(rule="median").tolist() == median.tolist()
    assert (median != parametric.predict()).any()


def test_conditional_probabilities_match_category_probabilities(mixture):
    category, cumulative, conditional = (
        mixture.probabilities(DATA[:5], kind).values for kind in om.results.quantities.KINDS
    )
    np.testing.assert_allclose(cumulative, category.cumsum(-1))
    np.testing.assert_allclose(conditional, category / category[..., ::-1].cumsum(-1)[..., ::-1])
    with pytest.warns(om.DataWarning, match="fitted range"):
        far = mixture.probabilities({"dose": 1e7, "site": "a"}, "conditional")
    assert np.isfinite(far).all()


def test_curves_fix_or_average_other_covariates(mixture):
    most_frequent = DATA["site"].mode()[0]
    conditional = mixture.curves("dose", grid=[20.0], prob=0.8).isel(dose=0)
    draws = mixture.probabilities({"dose": 20.0, "site": most_frequent}).isel(obs=0)
    np.testing.assert_allclose(conditional["upper"], draws.quantile(0.9, ("chain", "draw")))
    averaged = mixture.curves("site", average=True)["mean"].sel(site="b")
    np.testing.assert_allclose(averaged, mixture.predict_proba(DATA.assign(site="b")).mean())
    surface = mixture.curves(["dose", "site"], grid={"dose": [20.0, 70.0]})
    np.testing.assert_allclose(
        surface["mean"].sel(dose=20.0, site=most_frequent), conditional["mean"]
    )
    with pytest.raises(ValueError, match="'dos' is not among"):
        mixture.curves("dos")


def test_plots_render_labels_literally(mixture, tmp_path):
    curves, surfaces = mixture.plot_curves(), mixture.plot_surfaces("dose", "site")
    texts = curves.legends[0].get_texts()
    assert [text.get_text() for text in texts] == LEVELS
    assert not any(text.get_parse_math() for text in [*texts, surfaces.axes[1].title])
    line = curves.axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(line, mixture.curves("dose")["mean"].sel(level="low"))
    curves.savefig(tmp_path / "curves.png")
    plt.close("all")


def test_idata_is_compatible_with_arviz(mixture):
    assert az.summary(mixture.idata, round_to="none")["r_hat"].max() < 1.1
    chosen = np.take_along_axis(
        mixture.probabilities().values, DATA["grade"].cat.codes.to_numpy()[None, None, :, None], -1
    )
    np.testing.assert_allclose(
        mixture.idata.log_likelihood["y"], np.log(chosen[..., 0]), atol=1e-12
    )
    assert mixture.idata.log_likelihood["obs"].values.tolist() == DATA.index.tolist()
    assert "Converged" in repr(mixture)
    assert f"{mixture.last_stick_mass:.2%}" in repr(mixture)


def test_coefficients_use_original_units(parametric):
    beta = parametric.idata.posterior["coefficient"].sel(ratio="low")
    logit = beta.sel(feature="Intercept") + 30 * beta.sel(feature="dose")
    draws = parametric.probabilities({"dose": 30, "site": "a"}).sel(level="low").isel(obs=0)
    np.testing.assert_allclose(special.expit(logit), draws)
    assert "coefficient[low, dose]" in parametric.summary().index


def test_predictions_are_invariant_to_covariate_scale_and_shift(parametric):
    moved = DATA.assign(dose=1e6 + 1e3 * DATA["dose"])
    other = om.fit(om.ContinuationRatio(), FORMULA, moved, **OPTIONS)
    np.testing.assert_allclose(
        other.predict_proba(),
        parametric.predict_proba(),
        atol=4.5 * np.sqrt(2) * az.mcse(parametric.probabilities()).max().item(),
    )


def test_convergence_ignores_label_switching_but_detects_shifted_chain():
    fit = om.fit(om.DDPMixture(2), "grade ~ site", DATA, **OPTIONS)
    sites = {name: np.repeat(draws[:2], 2, 0) for name, draws in fit.draws.sites.items()}
    sites["atoms"][1::2], sites["sticks"][1::2] = (
        sites["atoms"][1::2, :, ::-1],
        -sites["sticks"][1::2],
    )
    copied = replace(fit, draws=Draws(sites, {}))
    np.testing.assert_allclose(*copied.probabilities(DATA[:3]).values[:2])
    assert copied.convergence.converged
    sites["atoms"][1] += 0.5
    assert "Not converged" in str(replace(fit, draws=Draws(sites, {})).convergence)


def test_divergences_prevent_convergence(parametric):
    stats = {"diverging": np.tile(np.arange(1000) % 50 == 0, (4, 1))}
    diagnostics = replace(parametric, draws=parametric.draws._replace(stats=stats)).convergence
    assert not diagnostics.converged
    assert "2.0% of the trajectories diverged" in str(diagnostics)
    assert "chains differ" not in str(diagnostics)


def test_short_run_warns_of_non_convergence():
    with pytest.warns(om.ConvergenceWarning, match="Not converged.*Raise draws"):
        fit = om.fit(om.ContinuationRatio(), FORMULA, DATA, draws=20, chains=1, **OPTIONS)
    assert fit.draws.shape == (1, 20)
    assert "Not converged" in repr(fit)


def test_slowly_mixing_run_continues_up_to_max_sweeps():
    separated = DATA.assign(grade=np.digitize(DATA["dose"], [30, 70]))
    model = om.ContinuationRatio(prior=om.MixturePrior.separate())
    with pytest.warns(om.ConvergenceWarning, match="Raise max_sweeps"):
        fit = om.fit(model, FORMULA, separated, method="plain", max_sweeps=9000, **OPTIONS)
    assert (fit.thinning, fit.draws.shape) == (4, (4, 2000))


@pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")
@pytest.mark.parametrize(("budget", "is_restarted"), [(1800, False), (2600, True)])
def test_restart_shares_sweep_budget(budget, is_restarted, monkeypatch):
    sweeps = []

    def count_sweeps(self, num_draws, thinning, on_block, run=Chains.run):
        sweeps.append(num_draws * thinning)
        run(self, num_draws, thinning, on_block)

    def propose_restart_once(fit, fixed):
        return fit.sampler if sum(sweeps) == 1000 else None

    monkeypatch.setattr(Chains, "run", count_sweeps)
    monkeypatch.setattr(restarts, "propose_longer_ladder", propose_restart_once)
    monkeypatch.setattr(convergence, "MIN_ESS", np.inf)
    fit = om.fit(
        om.ContinuationRatio(), FORMULA, DATA, warmup=0, thinning=1, max_sweeps=budget, **OPTIONS
    )
    assert (fit.sweeps, sum(sweeps)) == (1500, 1500 + 1000 * is_restarted)


@pytest.mark.parametrize(
    ("shift", "power", "fixed", "rungs"),
    [(2, 0.8, [], 8), (0, 0.8, [], None), (2, 0.97, [], None), (2, 0.8, ["num_rungs"], None)],
)
def test_long_ladder_requires_trapped_chains_and_effective_tempering(
    mixture, shift, power, fixed, rungs
):
    order = np.random.default_rng(0).permutation(np.prod(mixture.draws.shape))[:4000]
    sites = {
        name: np.concatenate(draws)[order.reshape(4, -1)]
        for name, draws in mixture.draws.sites.items()
    }
    sites["atoms"][0] += shift
    fit = replace(mixture, draws=Draws(sites, {"lowest_power": np.full(4, power)}), thinning=500)
    assert getattr(restarts.propose_longer_ladder(fit, fixed), "num_rungs", None) == rungs


@pytest.mark.parametrize(("shift", "thinning", "rungs"), [(2, 50, 8), (0, 50, None), (2, 1, None)])
def test_persistent_short_chains_get_long_ladder(mixture, shift, thinning, rungs):
    order = np.random.default_rng(0).permutation(np.prod(mixture.draws.shape))[:3200]
    sites = {
        name: np.concatenate(draws)[order.reshape(128, -1)]
        for name, draws in mixture.draws.sites.items()
    }
    sites["atoms"][::3] += shift
    fit = replace(mixture, draws=Draws(sites, {"lowest_power": 0.8}), thinning=thinning)
    assert getattr(restarts.propose_longer_ladder(fit, []), "num_rungs", None) == rungs


def test_loo_flags_rows_dominated_by_constant_chain(parametric):
    sites = {name: draws.copy() for name, draws in parametric.draws.sites.items()}
    sites["atoms"][0] = sites["atoms"][0, 0] + 1
    stuck = replace(parametric, draws=Draws(sites, {}))
    with pytest.warns(UserWarning, match="LOO is unreliable"):
        loo = stuck.loo()
    flagged = np.isinf(loo.pareto_k.values)
    harmonic = -np.log(np.exp(-stuck.log_likelihood()).mean((0, 1)))
    assert flagged.any()
    np.testing.assert_allclose(loo.elpd_i[flagged], harmonic[flagged])


def test_separated_data_give_a_finite_loo():
    separated = DATA.assign(grade=np.digitize(DATA["dose"], [30, 70]))
    fit = om.fit(om.ContinuationRatio(), FORMULA, separated, **OPTIONS)
    assert (fit.predict() == separated["grade"]).mean() > 0.95
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert -30 < az.loo(fit.idata).elpd < 0


def test_refit_does_not_recompile_or_change_jax_config(parametric, caplog):
    parametric.predict_proba()
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        repeated = om.fit(om.ContinuationRatio(), FORMULA, DATA, **OPTIONS)
        other = om.fit(om.ContinuationRatio(), FORMULA, simulate_data(1), draws=700, **OPTIONS)
        other.predict_proba(DATA[:3])
    assert not [record for record in caplog.messages if "Compiling" in record]
    assert not jax.config.jax_enable_x64
    atoms = repeated.draws.sites["atoms"]
    assert atoms.dtype == np.float64
    np.testing.assert_array_equal(atoms, parametric.draws.sites["atoms"])
    assert len(np.unique(atoms[:, 0, 0, 0, 0])) == 4


def test_interrupted_fit_returns_completed_draws(parametric, monkeypatch, capsys):
    def run_until_interrupt(self, num_draws, thinning, on_block, run=Chains.run):
        run(self, min(num_draws, 600), thinning, on_block)
        if num_draws > 600:
            raise KeyboardInterrupt

    monkeypatch.setattr(Chains, "run", run_until_interrupt)
    with pytest.warns(om.ConvergenceWarning, match="interrupted"):
        fit = om.fit(om.ContinuationRatio(), FORMULA, DATA, seed=0)
    np.testing.assert_array_equal(
        fit.draws.sites["atoms"], parametric.draws.sites["atoms"][:, :600]
    )
    assert "Sampling" in capsys.readouterr().err


def test_interrupted_restart_returns_previous_fit(parametric, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def propose_restart(fit, fixed):
        monkeypatch.setattr(Chains, "start", raise_interrupt)
        return fit.sampler

    monkeypatch.setattr(restarts, "propose_larger_model", propose_restart)
    with pytest.warns(om.ConvergenceWarning, match="interrupted"):
        fit = om.fit(om.ContinuationRatio(), FORMULA, DATA, **OPTIONS)
    np.testing.assert_array_equal(fit.draws.sites["atoms"], parametric.draws.sites["atoms"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")
def test_the_batched_path_of_accelerators_agrees(mixture, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    fit = om.fit(om.LSBPMixture(6), FORMULA, DATA, chains=2, draws=400, thinning=1, **OPTIONS)
    a, b = (each.probabilities(DATA[:4]) for each in (fit, mixture))
    difference = abs(a.mean(("chain", "draw")) - b.mean(("chain", "draw")))
    assert (difference < 4.5 * np.hypot(az.mcse(a), az.mcse(b))).all()


@pytest.mark.slow
def test_weighted_rows_are_individuals():
    table = pd.DataFrame({"x": np.repeat([0, 1, 2, 3], 3), "y": np.tile([1, 2, 3], 4)})
    table["n"] = [90, 40, 20, 30, 100, 20, 80, 30, 40, 10, 40, 100]
    people = table.loc[table.index.repeat(table["n"])]
    model = om.CommonAtomsMixture(4)
    fits = (
        om.fit(model, "y ~ x", table, weights="n", **OPTIONS),
        om.fit(model, "y ~ x", people, **OPTIONS),
    )
    a, b = (fit.probabilities(table[::3]) for fit in fits)
    assert (abs((a - b).mean(("chain", "draw"))) < 4.5 * np.hypot(az.mcse(a), az.mcse(b))).all()
    loos = [az.loo(fit.idata) for fit in fits]
    assert loos[0].n_data_points == loos[1].n_data_points == 600
    assert loos[0].elpd == pytest.approx(loos[1].elpd, abs=0.5)


@pytest.mark.parametrize("empty", [1, 3, 4])
def test_unobserved_level_has_small_positive_probability(empty):
    y = np.repeat([level for level in (1, 2, 3, 4) if level != empty], 100)
    x = np.random.default_rng(0).normal(size=300)
    with pytest.warns(om.DataWarning, match="no observations") as caught:
        fit = om.fit(om.ContinuationRatio(), X=x, y=y, levels=[1, 2, 3, 4], **OPTIONS)
    assert len(caught) == 1
    assert fit.predict_proba()[empty].between(0, 0.05, inclusive="neither").all()


@pytest.mark.slow
def test_the_truncation_grows_with_the_data():
    rng = np.random.default_rng(0)
    risks = np.linspace(0.02, 0.98, 24).repeat(3)
    events = rng.binomial(20_000, risks)
    with warnings.catch_warnings(action="ignore", category=om.ConvergenceWarning):
        fit = om.fit(
            om.DDPMixture(), "a + b ~ 1", {"a": events, "b": 20_000 - events}, draws=200, **OPTIONS
        )
    assert fit.model.truncation > om.DDPMixture().truncation
    assert fit.last_stick_mass < 0.005


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (om.LSBPMixture(), DATA.assign(dose=DATA["dose"].mask(DATA.index == "row 9")), {}, "row 9"),
        (om.LSBPMixture(), DATA.astype({"grade": str}), {}, "levels="),
        (om.LSBPMixture(), DATA, {"weights": -np.ones(150)}, "row 0"),
        (om.LSBPMixture(), DATA, {"chains": 0}, "chains"),
        (om.LSBPMixture(), DATA, {"draws": 10.5}, "draws"),
        (om.LSBPMixture(), DATA, {"seed": "a"}, "seed"),
        (om.LSBPMixture(), DATA, {"method": "magic"}, "method"),
        (om.LSBPMixture, DATA, {}, r"LSBPMixture\(\)"),
    ],
)
def test_fit_rejects_invalid_input_before_compilation(model, data, options, message, monkeypatch):
    monkeypatch.delattr(Chains, "start")
    with pytest.raises((ValueError, TypeError), match=message):
        om.fit(model, FORMULA, data, progress=False, **options)
