"""A model within NumPyro's handlers, as a model."""

import copy
from contextlib import ExitStack
from typing import Any

from numpyro.primitives import Messenger

from ordmix.models.base import Model
from ordmix.models.ownership import Extensible


def as_model(program: Any) -> Any:
    """Return a copy of a model, with any handlers around it made part of its call.

    A subclass's copy is recompiled, and so reflects the subclass's current state. Any other
    program is returned unchanged.
    """
    inner = program
    wrappers: list[Messenger] = []
    while type(inner).__call__ is Messenger.__call__:
        inner, wrappers = inner.fn, [*wrappers, inner]
    if not isinstance(inner, Model):
        return program
    parts = {k: copy.copy(v) for k, v in vars(inner).items() if isinstance(v, Extensible)}
    if not wrappers:
        return inner.replace_fields(**parts)

    model = _create_wrapped(type(inner))
    # Storing the handlers as state prevents saving the fit without them.
    vars(model).update(vars(inner) | parts, wrappers=[*wrappers, *vars(inner).get("wrappers", ())])
    return model


def _create_wrapped(base: type[Model]) -> Any:
    """Return an empty instance of a subclass of `base` that runs within its ``wrappers``."""
    base = getattr(base, "wrapped_class", base)

    def call_wrapped(self: Any, *args: Any, **kwargs: Any) -> None:
        with ExitStack() as stack:
            for wrapper in self.wrappers:
                stack.enter_context(wrapper)
            base.__call__(self, *args, **kwargs)

    def reduce_wrapped(self: Any) -> tuple[Any, ...]:
        return _create_wrapped, (base,), vars(self)

    members = {
        "__call__": call_wrapped,
        "__reduce__": reduce_wrapped,
        "wrapped_class": base,
    }
    return object.__new__(type(f"Wrapped{base.__name__}", (base,), members))
