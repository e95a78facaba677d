"""Executors of chains: CPU threads, one batch on an accelerator, or a device mesh."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ordmix.inference.schedule import SUPERCHAIN_COUNT, has_superchains
from ordmix.numerics.backend import is_cpu_backend

AXES = ("chains", "rows")


class Threads:
    """One thread for each group of chains, so that the running chain stays in one core's cache."""

    mesh: Mesh | None = None
    row_devices = chain_devices = 1

    def split(self, states: Any) -> list[Any]:
        """Split stacked `states` into groups that run concurrently, each with pooled adaptation."""
        chain_count = len(states.iteration.i)
        max_size = chain_count // SUPERCHAIN_COUNT if has_superchains(chain_count) else 1
        size = max(size for size in range(1, max_size + 1) if chain_count % size == 0)
        return [
            select_chains(states, slice(start, start + size))
            for start in range(0, chain_count, size)
        ]

    def join(self, groups: Any) -> Any:
        """Invert `split`, and return NumPy arrays."""
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *groups)

    def put_rows(self, data: Any) -> Any:
        """Transfer the rows of `data` to the devices."""
        return data

    def broadcast_value(self, value: int) -> int:
        """Return the `value` of process 0."""
        return value


class Batch(Threads):
    """All chains in one vectorized batch."""

    def split(self, states: Any) -> list[Any]:
        return [states]

    def join(self, groups: Any) -> Any:
        return jax.device_get(groups[0])


@dataclass(frozen=True)
class Sharded(Threads):
    """Chains and rows, each sharded along its axis of `mesh`."""

    mesh: Mesh

    @property
    def row_devices(self) -> int:  # type: ignore[override]
        return self.mesh.shape["rows"]

    @property
    def chain_devices(self) -> int:  # type: ignore[override]
        return self.mesh.shape["chains"]

    def split(self, states: Any) -> list[Any]:
        return [self._shard_tree(states, "chains")]

    def join(self, groups: Any) -> Any:
        return multihost_utils.process_allgather(groups[0], tiled=True)

    def put_rows(self, data: Any) -> Any:
        return self._shard_tree(data, "rows")

    def broadcast_value(self, value: int) -> int:
        return int(multihost_utils.broadcast_one_to_all(np.int32(value)))

    def _shard_tree(self, tree: Any, axis: str) -> Any:
        count, devices = len(jax.tree.leaves(tree)[0]), self.mesh.shape[axis]
        if count % devices:
            raise ValueError(f"{count:,} {axis} cannot be shared evenly among {devices} devices.")
        sharding = NamedSharding(self.mesh, PartitionSpec(axis))
        return jax.tree.map(
            lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__),
            jax.device_get(tree),
        )


def create_executor(mesh: Mesh | None = None) -> Threads:
    """Return the executor for `mesh` or, if it is None, for JAX's default device."""
    if mesh is None:
        return Threads() if is_cpu_backend() else Batch()
    if not isinstance(mesh, Mesh) or not set(mesh.axis_names) <= set(AXES):
        raise ValueError(
            "mesh must be a JAX mesh whose axes are 'chains', 'rows' or both, such as "
            f"jax.make_mesh((2,), ('chains',)), not {mesh!r}."
        )
    devices = mesh.devices.T if mesh.axis_names == AXES[::-1] else mesh.devices
    shape = [mesh.shape.get(axis, 1) for axis in AXES]
    return Sharded(Mesh(devices.reshape(shape), AXES, axis_types=(AxisType.Auto,) * 2))


def select_chains[T](stacked: T, index: int | slice | np.ndarray) -> T:
    """Apply `index` to the chain axis of every leaf of `stacked`."""
    return jax.tree.map(lambda leaf: leaf[index], stacked)
