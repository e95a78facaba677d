import jax
import numpy as np
import pytest
from scipy import stats

from ordmix.random import sweep_key
from ordmix.random._splitmix import SPLITMIX


@pytest.mark.parametrize("shape", [(), (3, 5), (65,), (600,)])
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_sweep_key_draws_are_uniform_and_unique(shape, backend, seed, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)

    def draw_uniforms(key):
        first, second = jax.random.split(sweep_key(key))
        keys = [first, jax.random.fold_in(second, 1), *jax.random.split(first, (3, 3))[:, 2]]
        return [jax.random.uniform(subkey, shape, "float64") for subkey in keys]

    with jax.enable_x64(True):
        values = np.array(
            jax.jit(jax.vmap(draw_uniforms))(jax.random.split(jax.random.key(seed), 200))
        )
    assert values.shape == (5, 200, *shape)
    assert len(np.unique(values)) == values.size
    assert stats.kstest(values.ravel(), "uniform").pvalue > 1e-3


@pytest.mark.usefixtures("float64")
def test_splitmix_gives_the_reference_sequence():
    bits = jax.random.bits(jax.random.key(1234567, impl=SPLITMIX), (3,), "uint64")
    assert bits.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]
