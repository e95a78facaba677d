"""SVI and MAP against the Laplace approximation, which is nearly exact for many rows."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, special

import ordmix as om

OPTIONS = {"seed": 0, "progress": False, "standardize": False, "chains": 2}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(20_000, 2)) @ np.array([[1, 0.8], [0, 0.6]])
Y = 1 * (X @ [1.0, -0.5] + 0.3 + RNG.normal(size=len(X)) > 0)
MODEL = om.OrdinalProbit(select=False)


@pytest.fixture(scope="module")
def laplace():
    signed = np.c_[np.ones(len(X)), X] * (2 * Y - 1)[:, None]
    precision = 1 / np.array([25, 6.25, 6.25])
    mode = optimize.minimize(
        lambda beta: precision @ beta**2 / 2 - special.log_ndtr(signed @ beta).sum(), np.zeros(3)
    ).x
    margin = signed @ mode
    ratio = np.exp(-(margin**2) / 2 - special.log_ndtr(margin)) / np.sqrt(2 * np.pi)
    return mode, np.linalg.inv(signed.T * ratio * (ratio + margin) @ signed + np.diag(precision))


def get_coefficients(fit):
    return fit.draws.sites["ordinal_coefficients"].reshape(-1, 3)


def test_minibatch_svi_recovers_mean_and_covariance(laplace, tmp_path):
    fit = om.fit(MODEL, X=X, y=Y, method="svi", draws=2000, **OPTIONS)
    white = np.linalg.solve(np.linalg.cholesky(laplace[1]), (get_coefficients(fit) - laplace[0]).T)
    # The error is minibatch noise. A wrong weight would change the variance by a factor of 20.
    np.testing.assert_allclose(white.mean(1), 0, atol=0.4)
    np.testing.assert_allclose(np.cov(white), np.eye(3), atol=0.2)
    assert fit.approximate
    assert "Approximate" in repr(fit)
    assert "r_hat" not in fit.summary()
    fit.save(tmp_path / "fit.nc")
    assert repr(om.load(tmp_path / "fit.nc")) == repr(fit)


def test_map_recovers_posterior_mode(laplace):
    options = {"warmup": 1000, "kernel_options": {"batch_size": len(X)}}
    fit = om.fit(MODEL, X=X, y=Y, method="map", **options, **OPTIONS)
    np.testing.assert_allclose(get_coefficients(fit), [laplace[0]], atol=1e-4)
    with pytest.raises(ValueError, match="one point"):
        fit.loo()


def test_unconverged_optimiser_warns():
    with pytest.warns(om.ConvergenceWarning, match="still increasing.*Raise warmup"):
        om.fit(MODEL, X=X, y=Y, method="svi", kernel_options={"learning_rate": 1e-5}, **OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["map", "svi"])
def test_a_mixture_finds_a_bend_and_does_not_overfit(method):
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, 600)
    truth = special.expit(2 - 2.5 * abs(x))
    data = pd.DataFrame({"x": x, "y": 1 * (rng.random(600) < truth)})
    fit = om.fit(om.LSBPMixture(6), "y ~ x", data, method=method, **OPTIONS)
    # Five free parameters would leave an error of about 0.04, and a straight line leaves 0.28.
    assert np.sqrt(((fit.predict_proba()[1] - truth) ** 2).mean()) < 0.07
    assert fit.idata.posterior.attrs["approximation"] in repr(fit)


@pytest.mark.parametrize("method", ["map", "svi"])
def test_fit_rejects_zero_optimiser_steps(method):
    with pytest.raises(ValueError, match="warmup=0 would return its random start"):
        om.fit(MODEL, X=X[:50], y=Y[:50], method=method, warmup=0, **OPTIONS)


@pytest.mark.slow
@pytest.mark.parametrize(("warmup", "learning_rate"), [(3, 0.05), (3000, 1e-6), (3000, 1e4)])
def test_an_optimiser_that_cannot_arrive_is_not_converged(warmup, learning_rate):
    """Two rows give gradients that are small anywhere near the start."""
    options = {"warmup": warmup, "kernel_options": {"learning_rate": learning_rate}}
    with pytest.warns(om.ConvergenceWarning, match="optimiser"):
        fit = om.fit(MODEL, X=[0.1, -0.1], y=[0, 1], method="svi", **options, **OPTIONS)
    assert not fit.convergence.converged


class FourierOffset(om.OrdinalProbit):
    def offset(self, part, X):
        sd = numpyro.sample("fourier_sd", dist.LogNormal(-1, 1))
        noise = numpyro.sample("fourier_noise", dist.Normal().expand([40]).to_event(1))
        return sd * (jnp.sin(2.0 * X[:, 1:2] * jnp.arange(1, 41)) @ noise)


@pytest.mark.slow
def test_map_holds_the_scale_of_a_subclasses_noncentred_term():
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = np.digitize(x + rng.normal(size=100), [-1, 1])
    fit = om.fit(FourierOffset(select=False), X=x, y=y, method="map", **OPTIONS)
    # The data have no such term. The joint mode would overfit, with an sd near 1.
    assert fit.draws.sites["fourier_sd"].item() < np.exp(-1)
