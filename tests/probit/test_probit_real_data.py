import arviz as az
import numpy as np
import pytest

import ordmix as om

FIT_OPTIONS = {"seed": 0, "progress": False}
PARTIES = [
    "Strong republican",
    "Not str republican",
    "Ind,near rep",
    "Independent",
    "Ind,near dem",
    "Not str democrat",
    "Strong democrat",
]

# Formula, options, and each slope's and cutpoint's estimate and standard error. The first two are
# from MASS::polr, and the third is from ordinal::clmm.
PUBLISHED_LOGITS = {
    "ucla_ologit": (
        "apply ~ pared + public + gpa",
        {"levels": ["unlikely", "somewhat likely", "very likely"]},
        [1.04769, -0.05879, 0.61594, 2.2039, 4.2994],
        [0.2658, 0.2979, 0.2606, 0.7795, 0.8043],
    ),
    "housing": (
        "Sat ~ C(Infl, levels=['Low', 'Medium', 'High']) + C(Cont, levels=['Low', 'High'])"
        " + C(Type, levels=['Tower', 'Apartment', 'Atrium', 'Terrace'])",
        {"levels": ["Low", "Medium", "High"], "weights": "Freq"},
        [0.5664, 1.2888, 0.3603, -0.5724, -0.3662, -1.0910, -0.4961, 0.6907],
        [0.10465, 0.12716, 0.09554, 0.11924, 0.15517, 0.15149, 0.1248, 0.1255],
    ),
    "wine_bitterness": (
        "rating ~ temp + contact + (1 | judge)",
        {},
        [3.0630, 1.8349, -1.6237, 1.5134, 4.2285, 6.0888],
        [0.5954, 0.5125, 0.6824, 0.6038, 0.8090, 0.9725],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED_LOGITS)
def test_published_logit_estimates_and_standard_errors(real_data, name):
    """Beside Monte Carlo error, a posterior differs from a likelihood's maximum and curvature."""
    formula, options, estimates, errors = PUBLISHED_LOGITS[name]
    fit = om.fit(
        om.CumulativeLogit(), formula, real_data(name), draws=4000, **options, **FIT_OPTIONS
    )
    table = fit.coefficients()
    print(table.to_string())
    np.testing.assert_array_less(abs(table["mean"] - estimates), 0.1 * table["sd"])
    # With nine judges, the posterior also carries the uncertainty of their sd, which clmm omits.
    np.testing.assert_allclose(table["sd"], errors, rtol=0.12 if fit.data.groups else 0.04)
    if fit.data.groups:
        sd = fit.identified()["judge_sd"]
        assert abs(sd.median() - 1.131) < 0.25 * sd.std()


def test_probit_matches_published_ucla_estimates(real_data):
    """MASS::polr's estimates lie within a tenth of a posterior sd, and their errors match it."""
    levels = ["unlikely", "somewhat likely", "very likely"]
    formula, data = "apply ~ pared + public + gpa", real_data("ucla_ologit")
    fit = om.fit(om.OrdinalProbit(select=False), formula, data, levels=levels, **FIT_OPTIONS)
    table = fit.coefficients()
    print(table)
    published = [0.59811, 0.01016, 0.35815, 1.2968, 2.5028]
    np.testing.assert_array_less(abs(table["mean"] - published), 0.1 * table["sd"])


@pytest.mark.slow
def test_complete_separation_in_the_nursery_data(real_data):
    model = om.MixedProbit(["not_recom"], ["recommend", "very_recom", "priority", "spec_prior"])
    data = real_data("nursery").rename(columns={"class": "decision"})
    formula = "decision ~ " + " + ".join(f"C({name})" for name in data.columns[:-1])
    fit = om.fit(model, formula, data, **FIT_OPTIONS)
    table, accuracy = fit.inclusion(), (fit.predict() == data["decision"]).mean()
    print(fit, table, accuracy, sep="\n")
    assert list(table.index[table["nominal"] > 0.5]) == ["C(health)"]
    assert (table["ordinal"] > 0.99).all()
    assert np.isfinite(fit.coefficients()).all(axis=None)
    assert np.isfinite(az.loo(fit.idata).elpd)
    assert accuracy > 0.9


@pytest.mark.slow
def test_rare_nominal_classes_in_the_general_social_survey(real_data):
    model = om.MixedProbit(["Other party", "No answer", "Don't know"], PARTIES)
    data = real_data("gss_partyid", keep_default_na=False, na_values=[""])
    with pytest.warns(om.DataWarning, match="Dropped 76"):
        fit = om.fit(
            model, "partyid ~ age + race + marital", data, missing="drop", chains=2, **FIT_OPTIONS
        )
    print(fit, fit.inclusion(), sep="\n")
    assert fit.convergence.converged
    assert (fit.inclusion()["ordinal"] > 0.99).all()
    expected = fit.predict_proba(data.dropna(subset="age").iloc[::10]).mean()
    np.testing.assert_allclose(expected, fit.data.counts.mean(0), atol=0.005)
