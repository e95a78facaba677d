"""The default sampler of a parametric model, and its costs."""

from dataclasses import dataclass, replace
from typing import Self

from ordmix.inference.moves import Sweep
from ordmix.inference.parametric.base import PartSampler, PartSites
from ordmix.inference.parametric.moves import MANY_ROWS, InformedMove, select_jump_settings
from ordmix.inference.parametric.space import Space
from ordmix.inference.parametric.term_move import TermMove
from ordmix.inference.sampler import Sampler
from ordmix.inference.schedule import DeviceCost, Schedule
from ordmix.models.observations import Observations
from ordmix.models.parametric import ParametricModel
from ordmix.numerics.backend import is_cpu_backend
from ordmix.validation import validate_integer

# A chain's default budget, in the operation count that `build_schedule` estimates.
_BUDGET = 6e11
_VALUE_SECONDS = 8e-12
# A term's trajectory, in operations and in stored values for each row.
_TERM_WORK, _TERM_TRAFFIC = 2000, 200


@dataclass(frozen=True)
class ParametricSampler(PartSampler):
    """Each sweep makes `num_jumps` moves between models, and then one Hamiltonian move."""

    num_jumps: int | None = None
    num_candidates: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_jumps is not None:
            validate_integer("num_jumps", self.num_jumps, maximum=10_000)
        if self.num_candidates is not None:
            validate_integer("num_candidates", self.num_candidates, maximum=256)

    def configure_batch(self, data: Observations) -> Self:
        # A GPU evaluates more candidates in parallel, in the same number of kernel launches.
        is_cheap = self.model.select and len(data.X) <= MANY_ROWS and not is_cpu_backend()
        return replace(self, num_candidates=self.num_candidates or (8 if is_cheap else None))

    def build_data_sweep(self, data: Observations) -> Sweep:
        spaces = self.list_spaces(data.X.shape[1], data.counts.shape[1])
        moves = [
            select_move(space)(space, data, self.num_jumps, self.num_candidates) for space in spaces
        ]
        return Sweep(PartSites(), moves, data)

    def build_schedule(self, data: Observations) -> Schedule:
        (row_count, column_count), level_count = data.X.shape, data.counts.shape[1]
        work = 0.0
        for space in self.list_spaces(column_count, level_count):
            settings, size = (
                select_jump_settings(space, row_count, self.num_jumps, self.num_candidates),
                space.part.width * space.capacity,
            )
            fits = settings.jumps * (settings.candidate_count + 1) * settings.newton_steps
            work += (row_count + 100) * (10 + fits) * (size**2 + 100 * space.part.width**2)
            work += len(space.terms) * _TERM_WORK * (row_count + 100) * space.part.width**2
            work += settings.jumps * row_count * column_count * size * space.part.width / 4
        pooled_warmup = 96 if self.model.select else 48
        return Schedule(300, 1, max(int(_BUDGET / work), 2000), pooled_warmup=pooled_warmup)

    def estimate_cost(self, data: Observations) -> DeviceCost:
        """Estimate the cost from the number of stored values, as the sweep is memory-bound."""
        (row_count, column_count), level_count = data.X.shape, data.counts.shape[1]
        row_count *= 1 if data.counts.dtype == bool else level_count
        traffic = peak = 0.0
        for space in self.list_spaces(column_count, level_count):
            settings, width = (
                select_jump_settings(space, row_count, self.num_jumps, self.num_candidates),
                space.part.width,
            )
            size = width * space.capacity
            per_fit = (
                row_count * (3 * width * size + 4 * level_count + 80 * (width**2 - 1)) + 4 * size**2
            )
            per_jump = (settings.candidate_count + 1) * per_fit + column_count * (width * size + 16)
            traffic += 4 * per_fit + settings.jumps * settings.newton_steps * per_jump
            traffic += len(space.terms) * _TERM_TRAFFIC * row_count * width
            peak = max(peak, per_jump if settings.jumps else per_fit)
        return DeviceCost(_VALUE_SECONDS * traffic, 16 * peak)


def select_move(space: Space) -> type[InformedMove]:
    """Return the class of a part's default move."""
    return TermMove if space.terms else InformedMove


def select_parametric_sampler(model: ParametricModel, is_plain: bool) -> type[Sampler]:
    """Return the sampler class of a built-in family that has no data-augmentation sampler."""
    if is_plain:
        raise ValueError(
            f"method='plain' is a data-augmentation Gibbs sampler, which {type(model).__name__} "
            "does not have. Use the default method, or method='nuts'."
        )
    return ParametricSampler
