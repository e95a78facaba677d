"""The distinction between built-in classes and users' subclasses."""

from dataclasses import fields
from typing import Any

BUILTIN_CLASSES: dict[str, type] = {}
"""The built-in models and priors, by the tag that names each in a saved fit."""


class Extensible:
    """A class that users may subclass. A built-in one declares a ``storage_tag`` as a keyword.

    Equal models share compiled code, so any other class is equal only to itself: it can hold state
    that no field shows.
    """

    def __init_subclass__(cls, storage_tag: str | None = None) -> None:
        if storage_tag is None:
            cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]
        else:
            BUILTIN_CLASSES[storage_tag] = cls


def is_builtin_class(candidate: type) -> bool:
    """Return whether `candidate` itself, not a base class, declared a storage tag."""
    return candidate in BUILTIN_CLASSES.values()


def find_builtin_class(candidate: type) -> Any:
    """Return the nearest of a class and its bases that declared a storage tag."""
    return next(filter(is_builtin_class, candidate.__mro__))


def copy_as_builtin[T](instance: T, builtin_class: type[T]) -> T:
    """Return an instance of `builtin_class` with the values of its fields in `instance`."""
    copy: Any = object.__new__(builtin_class)
    vars(copy).update({field.name: getattr(instance, field.name) for field in fields(copy)})
    return copy
