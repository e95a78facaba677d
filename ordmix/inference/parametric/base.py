"""Base classes of the parametric samplers: independent parts, initial values, sparse storage."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ordmix.data.rows import Padding, WeightedRows
from ordmix.inference.moves import Context, Info, Move, Parametrization, Update, replace_sites
from ordmix.inference.parametric.likelihoods import Likelihood, as_cells, build_likelihood
from ordmix.inference.parametric.space import Point, Space
from ordmix.inference.program import impute_censored_levels
from ordmix.inference.program_sampler import select_start
from ordmix.inference.sampler import DataSampler
from ordmix.models.base import Sites
from ordmix.models.observations import Observations
from ordmix.models.parametric import ParametricModel
from ordmix.validation import validate_integer

_START_JITTER = 0.25


@dataclass(frozen=True)
class PartSampler(DataSampler):
    """A sampler that updates each part in turn.

    A model may hold at most `capacity` columns. The statistics ``nominal_full`` and
    ``ordinal_full`` are 1 in the sweeps where that limit binds.
    """

    model: ParametricModel
    capacity: int | None = None

    def __post_init__(self) -> None:
        if self.capacity is not None:
            validate_integer("capacity", self.capacity, maximum=10**6)

    def list_spaces(self, num_columns: int, num_levels: int) -> list[Space]:
        """Return the parameter space of each part, for an X of `num_columns` columns."""
        parts, num_columns = (
            self.model.parts(num_levels),
            self.model.count_design_columns(num_columns),
        )
        return [Space(self.model, part, num_columns, self.capacity) for part in parts]

    def compute_capacity(self, num_columns: int, num_levels: int) -> int:
        """Return the largest number of columns in one model, the intercept included."""
        return max(space.capacity for space in self.list_spaces(num_columns, num_levels))

    def arrange_rows(self, rows: WeightedRows, padding: Padding) -> WeightedRows:
        return rows.split_by_level().merge_duplicates().pad_rows(padding)

    def record_sites(self, sites: Sites) -> Sites:
        """Store a selecting part by slot: ``columns`` (−1 if empty) and their ``coefficients``."""
        sites = dict(sites)
        for part in self.model.list_named_parts():
            space = Space(
                self.model, part, sites[part.site("coefficients")].shape[1], self.capacity
            )
            if space.num_groups:
                site = space.part.site
                slots = space.find_slots(sites.pop(site("included")).astype(bool))
                sites[site("coefficients")] = slots.gather(sites[site("coefficients")])
                sites[site("columns")] = jnp.where(slots.is_used, slots.columns, -1)
        return sites


@dataclass(frozen=True, eq=False)
class PartMove[Tuning](Move[Sites, Tuning]):
    """An update of one part's sites, after a level is drawn for each censored response."""

    space: Space
    data: Observations

    part_stat_names: ClassVar[tuple[str, ...]] = ("jump_rate",)

    @abstractmethod
    def update_point(
        self,
        key: PRNGKeyArray,
        state: Sites,
        likelihood: Likelihood,
        X: Array,
        tuning: Tuning,
        context: Context,
    ) -> tuple[Point, dict[str, Any], Info]:
        """Return the part's new parameters, any other entries of the state, and the info."""

    @property
    def updates(self) -> list[Update]:
        part, site = self.space.part, self.space.part.site
        names = jax.eval_shape(self.create_initial_sites, jax.random.key(0)).keys() - {
            site("included")
        }
        jumps = Update(
            f"{part.name} jumps", (site("included"), site("coefficients")), site("jump_rate")
        )
        rate = site("acceptance") if "acceptance" in self.part_stat_names else None
        within = Update(f"{part.name} parameters", tuple(sorted(names)), rate)
        return [jumps, within] if self.space.num_groups else [within]

    @property
    def stat_names(self) -> tuple[str, ...]:
        return tuple(map(self.space.part.site, (*self.part_stat_names, "full")))

    def bind_likelihood(self, data: Observations) -> tuple[Likelihood, Array]:
        """Return the part's likelihood of `data`, and the design of its cells."""
        cells = as_cells(data)
        return build_likelihood(self.space, cells), self.space.model.remove_group_codes(cells.X)

    def create_initial_sites(self, key: PRNGKeyArray) -> Sites:
        (point_key, key), likelihood = jax.random.split(key), self.bind_likelihood(self.data)[0]
        sites = self.space.write_point(key, create_initial_point(point_key, likelihood))
        for index, term in enumerate(likelihood.terms):
            sd_key, noise_key = jax.random.split(jax.random.fold_in(point_key, index))
            sd = term.create_initial_sd()
            sd *= jnp.exp(
                term.term.sd_prior.spread * jax.random.uniform(sd_key, sd.shape, minval=-1) / 2
            )
            noise = _START_JITTER * jax.random.normal(noise_key, term.shape)
            sites |= term.write_sites(sd * noise, sd)
        return sites

    def update_state(
        self, key: PRNGKeyArray, state: Sites, tuning: Tuning, context: Context
    ) -> tuple[Sites, Info]:
        key, data = impute_censored_levels(self.space.model, key, self.data, state)
        space, (write_key, key) = self.space, jax.random.split(key)
        likelihood, X = self.bind_likelihood(data)
        point, auxiliary, info = self.update_point(key, state, likelihood, X, tuning, context)
        info |= {"full": space.is_full(point.included)}
        written = {
            k: v.astype(state[k].dtype) for k, v in space.write_point(write_key, point).items()
        }
        return state | written | auxiliary, {space.part.site(k): v for k, v in info.items()}


class PartSites(Parametrization[Sites]):
    """The sites of a built-in parametric model."""

    def create_state(self, key: PRNGKeyArray, given: Sites, moves: Sequence[Any]) -> Sites:
        keys = jax.random.split(key, len(moves))
        defaults = [move.create_initial_sites(keys[index]) for index, move in enumerate(moves)]
        sites = replace_sites({k: v for part in defaults for k, v in part.items()}, given)
        for move, default in zip(moves, defaults, strict=True) if given else ():
            (likelihood, X), point = move.bind_likelihood(move.data), move.space.read_point(sites)
            mean = point.coefficients @ X.T + likelihood.compute_offset(sites)
            value = likelihood.compute_log_likelihood(mean, point.shape)
            part_sites, class_count = (
                {k: sites[k] for k in default},
                max(move.space.part.classes) + 1,
            )
            sites |= select_start(part_sites, default, value, likelihood.weights.sum(), class_count)
        return sites


def create_initial_point(key: PRNGKeyArray, likelihood: Likelihood) -> Point:
    """Return the smallest model, with jittered intercepts and cutpoints from the class totals."""
    space, part = likelihood.space, likelihood.space.part
    totals = 0.5 + jnp.zeros(max(part.classes) + 1).at[likelihood.classes].add(likelihood.weights)
    totals *= jnp.exp(_START_JITTER * jax.random.normal(key, totals.shape))
    probabilities = totals[0] / (totals[0] + totals[1:])
    if part.width == 1:
        probabilities = jnp.cumsum(totals)[:-1] / totals.sum()
    cutpoints = space.model.ordered_distribution.compute_quantile(probabilities)
    coefficients = jnp.zeros((part.width, space.num_columns)).at[:, 0].set(-cutpoints[: part.width])
    shape = space.build_shape(jnp.diff(cutpoints)[: part.num_gaps], jnp.eye(part.width))
    return Point(jnp.zeros(space.num_groups, bool), coefficients, shape)
