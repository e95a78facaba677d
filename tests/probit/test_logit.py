"""The cumulative logit: its distribution, its prior, and the interfaces that it shares."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import ordmix as om
from ordmix.distributions import CumulativeCounts, OrderedLogit, OrderedProbit
from ordmix.distributions.latent import UNBOUNDED
from ordmix.sklearn import OrdinalClassifier

pytestmark = pytest.mark.filterwarnings("ignore::ordmix.ConvergenceWarning")

FIT_OPTIONS = {"seed": 0, "progress": False}
CUTPOINTS = np.array([-1.0, 0.2, 2.5])


class Unchanged(om.CumulativeLogit):
    pass


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "noise"])
    return table.assign(y=np.digitize(1.5 * table["x"] + rng.logistic(size=200), CUTPOINTS))


@pytest.mark.usefixtures("float64")
def test_cumulative_logits_are_cutpoints_minus_the_predictor():
    predictor = np.array([-3.0, 0.0, 4.0])
    cumulative = np.cumsum(OrderedLogit(predictor, CUTPOINTS).probs, axis=1)
    assert_allclose(special.logit(cumulative[:, :-1]), CUTPOINTS - predictor[:, None])
    assert_allclose(cumulative[:, -1], 1)


def test_log_probs_and_derivatives_are_accurate_in_float32_tails():
    log_probs = OrderedLogit(jnp.array([-200.0, 200.0]), CUTPOINTS).log_probs
    assert_allclose([log_probs[0, -1], log_probs[1, 0]], [-202.5, -201], rtol=1e-6)
    lower, upper = jnp.array([-UNBOUNDED, 200, 200]), jnp.array([-200, 201, UNBOUNDED])
    gradient, slopes = OrderedLogit.differentiate_log_mass(lower, upper)
    assert_allclose(sum(gradient), [1, -1, -1], rtol=1e-5)
    assert_allclose(slopes, 0, atol=1e-6)


@pytest.mark.usefixtures("float64")
def test_autodiff_matches_analytic_probit_derivatives():
    class AutodiffProbit(CumulativeCounts):
        @staticmethod
        def compute_log_mass(lower, upper):
            return jnp.log(jax.scipy.special.ndtr(upper) - jax.scipy.special.ndtr(lower))

    bounds = jnp.array([-3.0, -0.5, 1.0]), jnp.array([-1.0, 0.7, 4.0])
    assert_allclose(*(d.differentiate_log_mass(*bounds) for d in (OrderedProbit, AutodiffProbit)))


def test_default_prior_is_rescaled_probit_prior():
    logit, probit = om.CumulativeLogit().prior, om.ProbitPrior()
    for select in (False, True):
        assert logit.slab(select) == pytest.approx(1.7**2 * probit.slab(select))
    assert (logit.intercept_variance, logit.gap_mean) == pytest.approx((72.25, 3.4))
    assert om.LogitPrior(slab_variance=2.0).slab(False) == 2.0


def test_fit_rejects_plain_method(table):
    with pytest.raises(ValueError, match=r"method='plain'.*CumulativeLogit does not have"):
        om.fit(om.CumulativeLogit(), "y ~ x", table, method="plain")


def test_subclass_uses_proposals_of_its_base_family():
    sampler, moves = om.gibbs_kernel(Unchanged()).sampler, []
    arguments = (np.ones((3, 1)), np.eye(3, dtype=bool)), {}
    jax.eval_shape(lambda: moves.extend(sampler.build_sweep(arguments, None).moves))
    assert moves[0].space.model.ordered_distribution is OrderedLogit
    assert moves[0].space.part.prior == om.LogitPrior()


@pytest.mark.slow
def test_odds_ratios_summarise_the_exponentiated_draws(table, tmp_path):
    options = {"method": "prior", "draws": 100, **FIT_OPTIONS}
    fit = om.fit(om.CumulativeLogit(select=True), "y ~ x + noise", table, **options)
    draws = fit.identified()["ordinal_coefficient"].sel(ordinal_column="x")
    logits, ratios = fit.coefficients(), fit.coefficients(exponentiate=True)
    assert (logits.columns.name, ratios.columns.name) == ("logit", "exp(logit)")
    assert list(logits) == ["mean", "sd", "lower", "upper", "inclusion", "p_positive"]
    expected = [np.exp(draws).mean(), (draws != 0).mean(), (draws > 0).mean()]
    assert_allclose(ratios.iloc[0][["mean", "inclusion", "p_positive"]], expected)
    fit.save(tmp_path / "fit.nc")
    assert om.load(tmp_path / "fit.nc").model == fit.model
    with pytest.raises(ValueError, match="odds ratios, which probit coefficients do not have"):
        om.fit(om.OrdinalProbit(), "y ~ x", table, **options).coefficients(exponentiate=True)


@pytest.mark.slow
def test_methods_subclasses_and_many_chains_agree(table):
    # Every fifth response is known only to lie in two neighbouring levels.
    table = table.assign(top=np.minimum(table["y"] + (table.index % 5 == 0), 3))

    def fit_table(model=None, **options):
        return om.fit(
            model or om.CumulativeLogit(), "y ~ x", table, upper="top", **options, **FIT_OPTIONS
        )

    reference, subclass = fit_table(), fit_table(Unchanged())
    expected = reference.coefficients()
    for fit in (subclass, fit_table(method="nuts"), fit_table(chains=64)):
        error = 4 * np.sqrt(1 / fit.convergence.ess + 1 / reference.convergence.ess)
        difference = (fit.coefficients() - expected)[["mean", "sd"]].div(expected["sd"], axis=0)
        np.testing.assert_array_less(abs(difference), error)
    for method in ("svi", "map"):
        difference = fit_table(method=method).coefficients()["mean"] - expected["mean"]
        np.testing.assert_array_less(abs(difference), 0.5 * expected["sd"])


@pytest.mark.slow
def test_selection_through_scikit_learn(table):
    classifier = OrdinalClassifier(om.CumulativeLogit(select=True), random_state=0)
    classifier.fit(table[["x", "noise"]], table["y"])
    assert list(classifier.fit_.selected().index) == ["x0"]
    assert classifier.score(table[["x", "noise"]], table["y"]) > 0.4


class ProbitNoise(om.CumulativeLogit):
    ordered_distribution = OrderedProbit


def test_odds_ratios_require_the_logistic_distribution(table):
    fit = om.fit(ProbitNoise(), "y ~ x", table, method="prior", draws=10, **FIT_OPTIONS)
    assert fit.capacity == 2
    with pytest.raises(ValueError, match="probit coefficients"):
        fit.coefficients(exponentiate=True)


def test_forced_terms_are_validated_without_selection(table):
    with pytest.raises(ValueError, match="forced has 'typo'"):
        om.fit(om.CumulativeLogit(forced=["typo"]), "y ~ x", table, **FIT_OPTIONS)
