"""The two samplers of the continuation-ratio models: the paper's sweep, and the default."""

from dataclasses import dataclass, replace
from typing import Self

from ordmix.data.rows import Padding, WeightedRows
from ordmix.inference import tempering
from ordmix.inference.mixture import moves, schedule
from ordmix.inference.mixture.moves import MixturePosterior
from ordmix.inference.mixture.rows import Rows
from ordmix.inference.moves import Move, Sweep
from ordmix.inference.nuts import NutsSampler
from ordmix.inference.sampler import DataSampler, Sampler
from ordmix.inference.schedule import DeviceCost, Schedule
from ordmix.models.mixture import Mixture
from ordmix.models.observations import Observations
from ordmix.numerics.backend import is_cpu_backend


@dataclass(frozen=True)
class MixtureSampler(DataSampler):
    """The base class of the two mixture samplers."""

    model: Mixture

    def arrange_rows(self, rows: WeightedRows, padding: Padding) -> WeightedRows:
        if self.model.likelihood == "lnb":
            rows = rows.repeat_copies()
        # A weighted row costs more than an unweighted one, so merge only if that halves the row
        # count.
        elif 2 * len((merged := rows.merge_duplicates()).X) <= len(rows.X):
            rows = merged
        return rows.pad_rows(padding)

    def check_memory_limit(self, data: Observations) -> None:
        has_terms = bool(self.model.list_terms(data.X.shape[1]))
        schedule.check_memory_limit(self.model, data, all_logits=has_terms)

    def build_posterior(self, data: Observations) -> MixturePosterior:
        """Bind the model to the data."""
        if self.model.likelihood == "lnb" and data.weights is not None:
            raise ValueError(
                "weights must be None with likelihood='lnb', which samples one noise vector per "
                "row. Repeat the rows of X and counts instead."
            )
        return MixturePosterior(self.model, data, Rows.from_observations(self.model, data))


@dataclass(frozen=True)
class PolyaGammaSampler(MixtureSampler):
    """The blocked Pólya-Gamma sweep alone. It can be trapped in one mode of the posterior."""

    method = "plain"

    def build_schedule(self, data: Observations) -> Schedule:
        return Schedule(2000, 2, 4 * schedule.compute_max_sweeps(self.model, data))

    def build_data_sweep(self, data: Observations) -> Sweep:
        posterior = self.build_posterior(data)
        steps = [moves.PolyaGammaMove(posterior), moves.HyperparameterMove(posterior)]
        return Sweep(posterior, steps, data)


@dataclass(frozen=True)
class TemperedMixtureSampler(MixtureSampler):
    """Gibbs draws, trajectories, permutations and rescalings, with parallel tempering.

    With `joint_trajectory`, one trajectory replaces the paper's blocks and the two windows. That is
    the default for a batch of chains. If None, `num_rungs` depends on the size of the data, and
    `num_steps` is adapted in warm-up.
    """

    num_rungs: int | None = None
    num_steps: int | None = None
    joint_trajectory: bool | None = None

    def __post_init__(self) -> None:
        tempering.validate_options(self.num_rungs, self.num_steps)
        if not isinstance(self.joint_trajectory, bool | None):
            raise ValueError(
                f"joint_trajectory must be True, False or None, not {self.joint_trajectory!r}."
            )

    def count_rungs(self, data: Observations) -> int:
        """Return the number of temperatures."""
        return self.num_rungs or schedule.select_default_rungs(self.model, data)

    def build_schedule(self, data: Observations) -> Schedule:
        return schedule.build_mixture_schedule(self.model, data, self.count_rungs(data))

    def estimate_cost(self, data: Observations) -> DeviceCost:
        return schedule.estimate_mixture_cost(self.model, data, self.count_rungs(data))

    def configure_batch(self, data: Observations) -> Self:
        # A large litter's noise mixes only through the step that follows the paper's blocks.
        is_joint = self.joint_trajectory
        is_joint = self.model.likelihood != "lnb" if is_joint is None else is_joint
        gpu_rungs = None if is_cpu_backend() else schedule.select_gpu_rungs(self.model, data)
        return replace(self, num_rungs=self.num_rungs or gpu_rungs, joint_trajectory=is_joint)

    def build_data_sweep(self, data: Observations) -> Sweep:
        posterior = self.build_posterior(data)
        gibbs, trajectory = (
            (moves.HyperparameterMove, moves.JointTrajectoryMove)
            if self.joint_trajectory
            else (moves.CollapsedGibbsMove, moves.WindowedTrajectoryMove)
        )
        steps: list[Move] = [gibbs(posterior), trajectory(posterior, self.num_steps)]
        if self.model.truncation > 1:
            steps.append(moves.ReorderMove(posterior))
        rescales_components = self.model.prior.scale_spread > 0 and not self.joint_trajectory
        if rescales_components or posterior.rows.terms:
            steps.append(moves.RescaleMove(posterior, rescales_components))
        return Sweep(posterior, steps, data, self.count_rungs(data))


def select_mixture_sampler(model: Mixture, is_plain: bool) -> type[Sampler]:
    """Return the sampler class of a built-in continuation-ratio model."""
    if model.likelihood != "beta-binomial":
        return PolyaGammaSampler if is_plain else TemperedMixtureSampler
    if is_plain:
        raise ValueError("The beta-binomial has no conjugate sweep, and is sampled by NUTS.")
    return NutsSampler
