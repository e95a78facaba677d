"""Compile and run ordmix's JAX code without changing any global setting."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial, update_wrapper
from typing import Any

import jax
import numpy as np
from jax.stages import Compiled, Lowered, Wrapped
from joblib import cpu_count

from ordmix.concurrency import check_runtime_not_forked

# LLVM stops at 256-bit vectors by default. Never add XLA's FAST_COMPILE preset: under
# JAX 0.12.2 it can pass a matrix to a triangular solve in the wrong layout.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": 1}
# Autotuning and Triton's kernels dominate compilation, and merging products copies their operands.
_GPU_OPTIONS = {
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_dot_merger_threshold_mb": 0,
    "xla_disable_hlo_passes": "triton-softmax-rewriter",
}
KEY_IMPL = "threefry2x32"
"""The PRNG implementation for seeds, so that draws do not depend on `jax_default_prng_impl`."""


class BoundedJit:
    """`jax.jit` that keeps the code of only the `max_size` most recently used signatures.

    The first `static_count` arguments are static. JAX retains code until its function is garbage
    collected, so each signature gets a separate function, which eviction releases.
    """

    def __init__(self, function: Callable[..., Any], static_count: int, max_size: int) -> None:
        def build_jitted(static_args: tuple[Any, ...], _signature: Any) -> Wrapped:
            specialized = update_wrapper(partial(function, *static_args), function, updated=())
            del specialized.__wrapped__
            return jax.jit(specialized)

        self._static_count, self._specialize = static_count, lru_cache(max_size)(build_jitted)

    def __call__(self, *args: Any) -> Any:
        return self._get_jitted(args)(*args[self._static_count :])

    def lower(self, *args: Any) -> Lowered:
        """Lower the function for `args`, as the method of `jax.jit` does."""
        return self._get_jitted(args).lower(*args[self._static_count :])

    def _get_jitted(self, args: tuple[Any, ...]) -> Wrapped:
        leaves, structure = jax.tree.flatten(args[self._static_count :])
        types = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
        signature: Any = (structure, types)
        return self._specialize(args[: self._static_count], signature)


def compile_function(function: Wrapped | BoundedJit, *args: Any) -> Compiled:
    """Compile the jitted `function` for `args`, or fetch it from JAX's cache."""
    return function.lower(*args).compile(get_compiler_options())


def get_compiler_options() -> dict[str, Any]:
    """Return XLA's options for this thread's default device."""
    return _CPU_OPTIONS if is_cpu_backend() else _GPU_OPTIONS


def get_device() -> jax.Device:
    """Return this thread's default device, which `jax.default_device` may have set."""
    device = jax.config.jax_default_device
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def is_cpu_backend() -> bool:
    """Return whether JAX uses the CPU, where loops are faster than batches above the cache size."""
    is_overridden = jax.config.jax_default_device is not None
    return (get_device().platform if is_overridden else jax.default_backend()) == "cpu"


def get_free_bytes() -> float:
    """Return the memory that JAX may still allocate on the device. A CPU reports no limit."""
    stats = get_device().memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else float("inf")


def are_rows_sharded() -> bool:
    """Return whether the code that is being traced will have its rows sharded across devices."""
    return jax.sharding.get_abstract_mesh().shape.get("rows", 1) > 1


def map_batch[A, B](function: Callable[[A], B], stacked: A) -> B:
    """Map over the leading axis: in a loop on a CPU, for its cache, and otherwise vectorised."""
    return jax.lax.map(function, stacked) if is_cpu_backend() else jax.vmap(function)(stacked)


@contextmanager
def use_full_precision() -> Iterator[None]:
    """Prevent a GPU from rounding the matrix products that this thread traces."""
    with jax.default_matmul_precision("highest"):
        yield


@contextmanager
def use_float64() -> Iterator[None]:
    """Compute in float64 on this thread, with matrix products at full precision."""
    check_runtime_not_forked()
    with jax.enable_x64(True), use_full_precision():
        yield


@contextmanager
def explain_out_of_memory(task: str, remedy: str) -> Iterator[None]:
    """Convert XLA's allocation failure to a MemoryError that names `task` and `remedy`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise MemoryError(f"The device ran out of memory while {task}. {remedy}") from error


@contextmanager
def open_thread_pool() -> Iterator[Callable[..., list[Any]]]:
    """Yield a map over threads. An exception or interrupt does not wait for running calls."""
    device, pool = jax.config.jax_default_device, ThreadPoolExecutor(cpu_count())

    def call_function(function: Callable[[Any], Any], item: Any) -> Any:
        with use_float64(), jax.default_device(device):
            return jax.block_until_ready(function(item))

    try:
        yield lambda function, items: list(pool.map(partial(call_function, function), items))
        pool.shutdown()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_threads[A, B](function: Callable[[A], B], items: Iterable[A]) -> list[B]:
    """Map a function over the threads of a new pool."""
    with open_thread_pool() as map_items:
        return map_items(function, items)
