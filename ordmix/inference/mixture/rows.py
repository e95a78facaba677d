"""The mixture sampler's representation of the data, and blockwise reductions over rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ordmix.inference.terms import TermMap
from ordmix.models.mixture import Mixture
from ordmix.models.observations import Observations
from ordmix.numerics.backend import are_rows_sharded, is_cpu_backend
from ordmix.numerics.stick_breaking import compute_events_and_trials

PerRow = Float[Array, " obs"]

_SIMD_ROWS, _BLOCK_ROWS, _MAX_UNBLOCKED_ROWS = 16, 1024, 3072


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows:
    """The data as a sequence of binomials, one for each continuation ratio.

    `spans` marks the ratios at which an interval-censored row may stop. They count as passed in
    `events` and `trials`.
    `start` is the index of the first row, if this is a block of a larger `Rows`.
    """

    stick_design: Float[Array, "stick_feature obs"]
    atom_design: Float[Array, "feature obs"]
    events: Float[Array, "ratio obs"]
    trials: Float[Array, "ratio obs"]
    weights: PerRow
    terms: tuple[TermMap, ...]
    spans: Float[Array, "ratio obs"] | None
    offset: Float[Array, "#ratio #obs"]
    start: Int[Array, ""]
    is_single: bool = field(metadata={"static": True})
    is_weighted: bool = field(metadata={"static": True})
    has_constant_atoms: bool = field(metadata={"static": True})

    @classmethod
    def from_observations(cls, model: Mixture, data: Observations) -> Self:
        """Convert `data` for `model`, padded with empty rows to a full SIMD vector or block."""
        counts, spans = data.counts.astype(float), None
        weights = counts.any(-1) * (1.0 if data.weights is None else data.weights)

        row_multiple = _BLOCK_ROWS if _is_blocked(len(data.X)) else _SIMD_ROWS

        def transpose_and_pad(values: Array) -> Array:
            return jnp.pad(
                values.T, [(0, 0)] * (values.ndim - 1) + [(0, -len(data.X) % row_multiple)]
            )

        weights = transpose_and_pad(weights)
        events, trials = compute_events_and_trials(transpose_and_pad(counts))
        if data.ranges is not None:
            range_mask = transpose_and_pad(data.ranges)
            below = jnp.cumsum(range_mask, 0)[:-1] == 0
            # A range that includes the top level implies only that the earlier ratios were passed.
            spans = (range_mask[:-1] & ~range_mask[-1]).astype(float)
            events, trials = (
                jnp.where(range_mask.any(0), 0, events),
                jnp.where(range_mask.any(0), below + spans, trials),
            )
        return cls(
            transpose_and_pad(model.stick_design(data.X)),
            transpose_and_pad(model.atom_design(data.X)),
            events,
            trials,
            weights=weights,
            terms=tuple(
                TermMap(data.X, term, len(events), len(weights))
                for term in model.list_terms(data.X.shape[1])
            ),
            spans=spans,
            offset=jnp.zeros(()),
            start=jnp.array(0),
            is_single=data.counts.dtype == jnp.bool,
            is_weighted=data.weights is not None,
            has_constant_atoms=model.atoms.is_constant and not model.overrides("atom_design"),
        )

    def fix_terms(self, effects: tuple[Array, ...]) -> Self:
        """Add the contributions of `effects` to `offset`, and remove the terms."""
        offsets = (term.compute_offset(effects[index]) for index, term in enumerate(self.terms))
        return replace(self, terms=(), offset=sum(offsets, self.offset))

    def map_blocks(
        self, function: Callable[..., tuple[Any, Any]], *per_row: Any
    ) -> tuple[Any, Any]:
        """Call ``function(rows, *per_row)``, which returns sums over the rows and values by row.

        On a CPU, large data are processed in blocks, so that intermediate arrays fit in the cache.
        Arrays have the rows on their last axis, and scalars apply to all rows.
        """
        inputs, count = (replace(self, terms=()), *per_row), len(self.weights)
        if not _is_blocked(count):
            return function(*inputs)

        def evaluate_block(start: Array) -> tuple[Any, Any]:
            def slice_block(leaf: Array) -> Array:
                return (
                    jax.lax.dynamic_slice_in_dim(leaf, start, _BLOCK_ROWS, -1)
                    if leaf.ndim
                    else leaf
                )

            rows, *others = jax.tree.map(slice_block, inputs)
            return function(replace(rows, start=start), *others)

        def accumulate_block(carry: tuple[Any, Any], start: Array) -> tuple[tuple[Any, Any], None]:
            def update_block(buffer: Array, part: Array) -> Array:
                return (
                    jax.lax.dynamic_update_slice_in_dim(buffer, part, start, -1)
                    if part.ndim
                    else part
                )

            sums, parts = evaluate_block(start)
            return (
                jax.tree.map(jnp.add, carry[0], sums),
                jax.tree.map(update_block, carry[1], parts),
            ), None

        def allocate_buffer(part: Any) -> Array:
            return jnp.zeros((*part.shape[:-1], count) if part.ndim else (), part.dtype)

        evaluate_block, starts = jax.jit(evaluate_block), jnp.arange(0, count, _BLOCK_ROWS)
        sums, parts = jax.eval_shape(evaluate_block, starts[0])
        initial = jax.tree.map(jnp.zeros_like, sums), jax.tree.map(allocate_buffer, parts)
        return jax.lax.scan(accumulate_block, initial, starts)[0]

    def sum_blocks(self, function: Callable[..., Any], *per_row: Any) -> Any:
        """Call `map_blocks` with a `function` that returns only sums over the rows."""
        return self.map_blocks(lambda *block: (function(*block), None), *per_row)[0]


def _is_blocked(num_rows: int) -> bool:
    return num_rows > _MAX_UNBLOCKED_ROWS and is_cpu_backend() and not are_rows_sharded()
