"""Independent draws from the prior."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxtyping import PRNGKeyArray

from ordmix.inference.moves import Context, Info, Move, Parametrization, Sweep, Update
from ordmix.inference.program import Program
from ordmix.inference.responses import ResponseLayout
from ordmix.inference.sampler import Arguments, Sampler
from ordmix.inference.schedule import Schedule
from ordmix.models.base import Sites
from ordmix.models.observations import Observations


@dataclass(frozen=True, eq=False)
class PriorMove(Move[Sites, tuple[()]], Parametrization[Sites]):
    """Runs the program forwards, for the initial state too."""

    program: Program

    @property
    def updates(self) -> list[Update]:
        return [Update("prior", tuple(self.program.latents))]

    def create_state(self, key: PRNGKeyArray, given: Sites, moves: Sequence[Move]) -> Sites:
        return self.program.sample_prior(key)

    def update_state(
        self, key: PRNGKeyArray, state: Sites, tuning: tuple[()], context: Context
    ) -> tuple[Sites, Info]:
        return self.program.sample_prior(key), {}


@dataclass(frozen=True)
class PriorSampler(Sampler):
    """Ignores the responses, so that every method of a `Fit` can show the prior."""

    method = "prior"

    def build_schedule(self, data: Observations) -> Schedule:
        return Schedule(0, 1, 0)

    def build_sweep(self, arguments: Arguments, layout: ResponseLayout | None) -> Sweep:
        move = PriorMove(Program.from_function(self.model, *arguments[0], **arguments[1]))
        if move.program.reweights_prior:
            raise ValueError(
                "The program has a factor, another observation or a scaled site, which draws "
                "from its prior would ignore."
            )
        return Sweep(move, [move], None)
