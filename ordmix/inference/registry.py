"""The mapping from models to samplers, and the public constructors of kernels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

from numpyro.infer.gibbs import latent_sample_sites

from ordmix.inference.kernel import ChainState, Kernel
from ordmix.inference.mixture.extended import ExtendedMixtureSampler
from ordmix.inference.mixture.samplers import select_mixture_sampler
from ordmix.inference.moves import Move
from ordmix.inference.nuts import GenericSampler, NutsSampler
from ordmix.inference.parametric.extended import ExtendedParametricSampler
from ordmix.inference.parametric.samplers import select_parametric_sampler
from ordmix.inference.prior import PriorSampler
from ordmix.inference.probit.plain import select_probit_sampler
from ordmix.inference.program import Program
from ordmix.inference.program_sampler import ProgramSampler
from ordmix.inference.sampler import Sampler
from ordmix.inference.variational import ModeSampler, VariationalSampler
from ordmix.models import (
    CommonAtomsMixture,
    ContinuationRatio,
    CumulativeLogit,
    DDPMixture,
    LSBPMixture,
    MixedProbit,
    Mixture,
    Model,
    MultinomialProbit,
    OrdinalProbit,
    ParametricModel,
)
from ordmix.models.base import CALL
from ordmix.models.wrapping import as_model
from ordmix.validation import validate_choice


class Family(NamedTuple):
    """The samplers of a model class.

    `select_sampler` maps a model and whether `method` is "plain" to a sampler that is
    exact for that class alone. `extended` is the sampler of its subclasses.
    """

    select_sampler: Callable[[Any, bool], type[Sampler]]
    extended: type[ProgramSampler]


_MIXTURE = Family(select_mixture_sampler, ExtendedMixtureSampler)
_PARAMETRIC = Family(select_parametric_sampler, ExtendedParametricSampler)
_PROBIT = Family(select_probit_sampler, ExtendedParametricSampler)
FAMILIES: dict[type, Family] = {
    Mixture: _MIXTURE,
    LSBPMixture: _MIXTURE,
    DDPMixture: _MIXTURE,
    CommonAtomsMixture: _MIXTURE,
    ContinuationRatio: _MIXTURE,
    ParametricModel: _PARAMETRIC,
    CumulativeLogit: _PARAMETRIC,
    OrdinalProbit: _PROBIT,
    MultinomialProbit: _PROBIT,
    MixedProbit: _PROBIT,
}
_GENERAL_SAMPLERS: dict[str, type[Sampler]] = {
    sampler.method: sampler
    for sampler in (NutsSampler, VariationalSampler, ModeSampler, PriorSampler)
}
METHODS = ("gibbs", "plain", *_GENERAL_SAMPLERS)


def build_sampler(model: Any, method: str, options: dict[str, Any]) -> Sampler:
    """Return the sampler of a model or another program, for a `method` of `ordmix.fit`."""
    validate_choice("method", method, METHODS)
    if method in _GENERAL_SAMPLERS:
        return _GENERAL_SAMPLERS[method].create(model, options)
    if type(model) in FAMILIES and model.is_builtin:
        return FAMILIES[type(model)].select_sampler(model, method == "plain").create(model, options)
    if method == "plain":
        raise ValueError(
            "method='plain' is exact only for built-in models, and this program may have "
            "another posterior. Use the default sampler."
        )
    if isinstance(model, Model):
        return _find_extended_sampler(model).create(model, options)
    return EmbeddedSampler.create(model, options)


def _find_extended_sampler(model: Any) -> type[ProgramSampler]:
    bases = [base for base in type(model).__mro__ if base in FAMILIES]
    return FAMILIES[bases[0]].extended if bases else GenericSampler


@dataclass(frozen=True)
class EmbeddedSampler(GenericSampler):
    """The sampler of a function, whose family is known only once its arguments are."""

    family_options: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def create(cls, model: Any, options: dict[str, Any]) -> Self:
        family_options = tuple(item for item in options.items() if item[0] != "num_rungs")
        return cls(model, options.get("num_rungs"), family_options)

    def build_moves(self, program: Program) -> list[Move]:
        model = program.call.model if program.call and program.data is not None else self.model
        # A family without tempering has no such option, and so rejects num_rungs > 1.
        tempering = {"num_rungs": self.num_rungs} if self.count_rungs(None) > 1 else {}
        options = dict(self.family_options) | tempering
        return _find_extended_sampler(model).create(model, options).build_moves(program)


@dataclass(frozen=True)
class BlockKernel(Kernel):
    """The kernel as a block of NumPyro's `Gibbs`."""

    def refresh(self, state: ChainState, model_args: Any, model_kwargs: Any) -> ChainState:
        """Return `state` unchanged, as no density is cached between sweeps."""
        return state

    def wrap_model(self, wrapper: Callable[[Any], Any]) -> Self:
        return replace(self, sampler=replace(self.sampler, model=wrapper(self.model)))


def gibbs_kernel(model: Any, *, plain: bool = False, **options: Any) -> Kernel:
    """Return a NumPyro `MCMCKernel` that samples a program's posterior.

    Run it with the program's own arguments: ``MCMC(kernel, ...).run(key, X, counts, weights)``.
    ``kernel.updates(X, counts)`` lists which update moves which sites.

    Parameters
    ----------
    model
        One of ordmix's models, a subclass, either within NumPyro's handlers, or a function that
        calls one. Except for the first, each step is tested on the program's density.
    plain
        Whether to run the source paper's sweep alone, without the moves that improve mixing. It
        is supported only for built-in models.
    **options
        For the mixtures, `num_rungs` of tempering and `num_steps` of a trajectory, which by default
        follow the data; a function that calls a mixture gets one rung, and the beta-binomial takes
        neither. For the logit and the probits, `capacity`, the maximum active columns, and
        `num_jumps` between models in a sweep; the built-in classes also take `num_candidates`, the
        models that one jump fits. A built-in mixture takes `joint_trajectory`, the GPU default.
    """
    if isinstance(model, type) or not callable(model):
        raise TypeError(f"The model must be an instance, such as LSBPMixture(), not {model!r}.")
    return Kernel(build_sampler(as_model(model), "plain" if plain else "gibbs", options))


def gibbs_block(
    program: Any, scope: str = "", **options: Any
) -> tuple[Kernel, Callable[[Any], list[str]]]:
    """Return a block for NumPyro's `Gibbs` that samples an ordmix model's sites in `program`.

    Use it as ``Gibbs([gibbs_block(program), (NUTS(program), None)])``. The block samples its sites'
    conditional under the whole program, whatever else depends on them.

    Parameters
    ----------
    program
        A NumPyro program that calls an ordmix model with its responses.
    scope
        The prefix, if that call is within ``numpyro.handlers.scope``.
    **options
        As for `gibbs_kernel`, except `num_rungs`.
    """
    if "num_rungs" in options:
        raise ValueError(
            "A block cannot temper. To use num_rungs, pass the program to gibbs_kernel."
        )

    return BlockKernel(EmbeddedSampler.create(program, options)), partial(
        _select_model_sites, scope
    )


def _select_model_sites(scope: str, trace: Any) -> list[str]:
    """Return the latent site names of the model in `scope`, including nested scopes."""
    call = trace.get(f"{scope}/y" if scope else "y", {}).get("infer", {}).get(CALL)
    latents = latent_sample_sites(trace)
    if call and (
        model_sites := [name for name in latents if trace[name]["infer"].get(CALL) is call]
    ):
        return model_sites
    raise ValueError(f"The program calls no ordmix model in the scope {scope!r}.")
