"""Geweke's joint-distribution test of both kernels. Each has a false-alarm rate of 0.1%."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import ordmix as om
from ordmix.inference.parametric import jumps, space, transport
from ordmix.models.terms import ScalePrior
from ordmix.testing import geweke

FALSE_POSITIVE_RATE = 1e-3
slow = pytest.mark.slow


def build_prior(**options):
    scales = {"slab_variance": 1.5, "intercept_variance": 0.7, "gap_mean": 0.8}
    return om.ProbitPrior(**scales, group_sd=0.8, noise_spread=0.6, **options)


def build_design(column_count, row_count=10):
    X = np.random.default_rng(1).normal(size=(row_count, column_count + 1))
    X[:, 0] = 1
    X[:, 2] += X[:, 1]
    return X


def build_mixed_probit(variance, nominal="ab", **options):
    return om.MixedProbit(list(nominal), [1, 2, 3], variance=variance, **options)


class NarrowGroups(om.CumulativeLogit):
    """Changes the slab and the prior of the groups' sd, unlike the built-in moves' prior."""

    def slab(self, part):
        return dist.Laplace()

    def list_terms(self, part, num_columns):
        return self.list_group_terms(num_columns, ScalePrior(0.5, 0.4), "ordinal_")


GROUPED = {"groups": [0, 1, 1, -1, 2, 3, 4, 4, 5], "prior": build_prior(inclusion_beta=(2, 3))}
CASES = {
    "known": (build_mixed_probit("known", prior=build_prior(inclusion=0.3)), 7, 5),
    "unknown": (build_mixed_probit("unknown", **GROUPED), 9, 5),
    "ordinal": (om.OrdinalProbit(variance="unknown", **GROUPED), 9, 4),
    "four classes": (
        om.MultinomialProbit(variance="unknown", select=False, prior=build_prior()),
        2,
        4,
    ),
    "logit": (om.CumulativeLogit(prior=build_prior()), 3, 4),
    "selecting logit": (om.CumulativeLogit(select=True, variance="unknown", **GROUPED), 9, 4),
}
INTERCEPT_CASES = {
    "crossed logit": (om.CumulativeLogit(prior=build_prior(), group_sizes=(3, 4)), 2, 4),
    "grouped ordinal": (om.OrdinalProbit(variance="unknown", group_sizes=(3,), **GROUPED), 9, 4),
    "grouped multinomial": (
        om.MultinomialProbit(variance="unknown", prior=build_prior(), group_sizes=(3,)),
        3,
        3,
    ),
    "grouped mixed": (
        build_mixed_probit("known", "a", select=False, prior=build_prior(), group_sizes=(3,)),
        2,
        4,
    ),
    "grouped subclass": (NarrowGroups(select=True, prior=build_prior(), group_sizes=(3,)), 3, 3),
}


def run_geweke(name, seed, plain=False, **options):
    model, column_count, level_count = (CASES | INTERCEPT_CASES)[name]
    codes = [np.arange(10) % size for size in model.group_sizes]
    X = np.column_stack([build_design(column_count), *codes])
    size = {"chains": 1500, "sweeps": 10} | options
    return geweke(om.gibbs_kernel(model, plain=plain), X, level_count, seed=seed, **size)


@pytest.mark.parametrize(
    "name",
    [
        "known",
        *(
            pytest.param(name, marks=slow)
            for name in ("unknown", "four classes", "logit", "selecting logit", *INTERCEPT_CASES)
        ),
    ],
)
def test_default_kernel(name, seed):
    result = run_geweke(name, seed)
    assert result.p_value > FALSE_POSITIVE_RATE, result


@slow
@pytest.mark.parametrize("name", ["known", "unknown"])
def test_plain_kernel(name, seed):
    result = run_geweke(name, seed, plain=True, sweeps=40)
    assert result.p_value > FALSE_POSITIVE_RATE, result


@slow
@pytest.mark.parametrize("rows", [{"total_count": 3}, {"copies": 3}], ids=["counts", "weights"])
def test_count_rows_and_weights(rows, seed):
    result = run_geweke("ordinal", seed, **rows)
    assert result.p_value > FALSE_POSITIVE_RATE, result


@slow
def test_a_jump_without_its_jacobian_is_caught(monkeypatch, seed):
    transport = jumps._transport_vector

    def transport_without_jacobian(*args):
        vectors, log_volumes = transport(*args)
        return vectors, 0 * log_volumes

    monkeypatch.setattr(jumps, "_transport_vector", transport_without_jacobian)
    assert run_geweke("ordinal", seed).p_value < 1e-6


@slow
def test_a_wrong_prior_on_the_gaps_is_caught(monkeypatch, seed):
    log_prior = space.Space.compute_shape_log_prior
    monkeypatch.setattr(
        space.Space,
        "compute_shape_log_prior",
        lambda self, shape: log_prior(self, shape) + shape[0] / 4,
    )
    assert run_geweke("ordinal", seed).p_value < 1e-6


@slow
def test_a_transport_without_its_jacobian_is_caught(monkeypatch, seed):
    compute_values = transport.Transport.compute_values
    monkeypatch.setattr(
        transport.Transport,
        "compute_values",
        lambda self, position: (*compute_values(self, position)[:2], jnp.zeros(())),
    )
    assert run_geweke("crossed logit", seed, chains=300).p_value < 1e-6
