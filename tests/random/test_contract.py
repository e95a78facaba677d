"""The contract of both samplers for shapes, dtypes and JAX transformations."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ordmix.random import polya_gamma, truncated_normal

parametrize_samplers = pytest.mark.parametrize("sampler", [polya_gamma, truncated_normal])


@parametrize_samplers
def test_parameters_broadcast_into_distinct_draws(sampler, key):
    draws = sampler(key, np.ones((3, 1), int), [2.0, 2.0])
    assert draws.shape == (3, 2)
    assert np.unique(draws).size == 6
    assert sampler(key, np.ones(0), 2).shape == (0,)


@parametrize_samplers
@pytest.mark.usefixtures("float64")
def test_dtype_follows_the_parameters(sampler, key):
    assert sampler(key, 1, 2).dtype == np.float64
    assert sampler(key, jnp.int64(1), jnp.float32(2)).dtype == np.float32
    assert sampler(key, jnp.float32(1), jnp.float64(2)).dtype == np.float64
    assert sampler(key, True, jnp.bfloat16(2)).dtype == np.float32
    with pytest.raises(TypeError, match="must be real"):
        sampler(key, 1, 2j)


@parametrize_samplers
def test_vmap_under_jit_matches_separate_calls(sampler, key):
    keys, first = jax.random.split(key, 3), jnp.array([0.0, 0.5, 12.0])
    batched = jax.jit(jax.vmap(sampler, (0, 0, None)))(keys, first, 13.0)
    separate = [sampler(*pair, 13.0) for pair in zip(keys, first, strict=True)]
    np.testing.assert_allclose(batched, separate, rtol=1e-5)


@pytest.mark.parametrize("order", [(False, True, False), (True, False, True)])
def test_new_process_can_switch_precision(order):
    script = f"""
import jax, numpy as np
settings = dict(jax.config.values)
from ordmix.random import polya_gamma, truncated_normal
assert all(jax.config.values[name] == value for name, value in settings.items())
# This raises once any array has been made.
jax.config.update("jax_num_cpu_devices", 2)
parameters = np.array([1.0, 2.0]), np.array([3.0, 4.0])
for is_x64 in {order}:
    with jax.enable_x64(is_x64):
        for sampler in polya_gamma, truncated_normal:
            draws = sampler(jax.random.key(0), *parameters)
            assert draws.dtype == ("float64" if is_x64 else "float32") and (draws > 0).all()
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
