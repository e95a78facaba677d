"""Choose the class of a fit."""

from typing import Any

from ordmix.models import Mixture, Model, ParametricModel
from ordmix.results.fit import Fit
from ordmix.results.mixture import MixtureFit
from ordmix.results.parametric import ParametricFit

_FIT_CLASSES: dict[type, type[Fit]] = {
    Mixture: MixtureFit,
    ParametricModel: ParametricFit,
    Model: Fit,
}


def create_fit(**fields: Any) -> Fit:
    """Return the family's fit class, or `Fit` if a subclass lacks that family's sites."""
    fit = Fit(**fields)
    fit_class = next(_FIT_CLASSES[base] for base in type(fit.model).__mro__ if base in _FIT_CLASSES)
    return fit_class(**fields) if fit.model.is_builtin or fit_class.describes(fit) else fit
