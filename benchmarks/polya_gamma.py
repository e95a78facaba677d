"""Time `polya_gamma` against the `polyagamma` package: ``python -m benchmarks.polya_gamma``."""

import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from polyagamma import random_polyagamma

from ordmix.random import polya_gamma, truncated_normal

DRAWS = 100_000
REPEATS = 15


def measure_cpu_seconds(draw: Callable[[], object]) -> float:
    """Time one call, waiting for JAX to finish it."""
    start = time.process_time()
    jax.block_until_ready(draw())
    return time.process_time() - start


def measure_nanoseconds_per_draw(draw: Callable[[], object]) -> float:
    """Return the median time per draw over repeated calls, which excludes compilation."""
    return float(np.median([measure_cpu_seconds(draw) for _ in range(REPEATS)])) / DRAWS * 1e9


def main() -> None:
    """Print float64 timings, random bits included, for tilts z ~ N(0, 2²)."""
    rng, key = np.random.default_rng(0), jax.random.key(0)
    z = rng.normal(0, 2, DRAWS)
    shapes: dict[str, float | np.ndarray] = {
        "1": 1.0,
        "1, array": np.full(DRAWS, 1.0),
        "12": 12.0,
        "12, array": np.full(DRAWS, 12.0),
        "0.1 to 10,000, array": 10 ** rng.uniform(-1, 4, DRAWS),
    }
    print(f"{'b':<22}{'ordmix ns':>10}{'polyagamma ns':>15}{'ratio':>7}{'first call s':>14}")
    for label, b in shapes.items():
        draw = partial(polya_gamma, key, jnp.asarray(b), jnp.asarray(z))
        jax.clear_caches()
        first_call = measure_cpu_seconds(draw)
        ordmix_time = measure_nanoseconds_per_draw(draw)
        baseline_time = measure_nanoseconds_per_draw(
            partial(random_polyagamma, b, z, random_state=rng)
        )
        print(
            f"{label:<22}{ordmix_time:>10.1f}{baseline_time:>15.1f}"
            f"{baseline_time / ordmix_time:>7.1f}{first_call:>14.2f}"
        )

    bounds = jnp.asarray(z), jnp.asarray(z + rng.exponential(size=DRAWS))
    ordmix_time = measure_nanoseconds_per_draw(partial(truncated_normal, key, *bounds))
    baseline_time = measure_nanoseconds_per_draw(partial(jax.random.truncated_normal, key, *bounds))
    print(f"\ntruncated_normal: ordmix {ordmix_time:.1f} ns, jax.random {baseline_time:.1f} ns")


if __name__ == "__main__":
    with jax.enable_x64(True):
        main()
