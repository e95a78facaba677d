"""Migrate the JSON of an earlier format to the current one. All former names are here."""

from collections.abc import Callable
from typing import Any

_FORMAT_2_TAGS = {
    "Dataset": "dataset",
    "Design": "design",
    "Expansion": "expansion",
    "MixturePrior": "mixture_prior",
    "ProbitPrior": "probit_prior",
    "LSBPMixture": "lsbp_mixture",
    "DDPMixture": "ddp_mixture",
    "CommonAtomsMixture": "common_atoms_mixture",
    "ContinuationRatio": "continuation_ratio",
    "OrdinalProbit": "ordinal_probit",
    "MultinomialProbit": "multinomial_probit",
    "MixedProbit": "mixed_probit",
}
_FORMAT_2_METHODS = {
    "TemperedGibbs": "gibbs",
    "InformedProbitKernel": "gibbs",
    "ExtendedKernel": "gibbs",
    "BlockedGibbs": "plain",
    "PlainProbitKernel": "plain",
    "NutsKernel": "nuts",
    "VariationalKernel": "svi",
    "ModeKernel": "map",
    "PriorKernel": "prior",
}


def migrate_contents(contents: Any, version: int) -> Any:
    """Return the `contents` of a file of format `version` in the current format."""
    for migrate in (_migrate_format_1, _migrate_format_2)[version - 1 :]:
        contents = migrate(contents)
    return contents


def restore_instance(user_class: type, attributes: dict[str, Any], version: int) -> Any:
    """Return a subclass's instance. Format 1 holds only the arguments of its constructor."""
    if version == 1:
        return user_class(**attributes)
    instance: Any = object.__new__(user_class)
    vars(instance).update(attributes)
    return instance


def _migrate_format_1(contents: Any) -> Any:
    """Format 1 had no trend, named the sites of NUTS, and tagged a subclass as an object."""

    def migrate_object(name: str, fields: dict[str, Any]) -> Any:
        if name == "MixturePrior":
            fields = {"trend_scale": 0.0} | fields
        if name == "NutsKernel":
            fields = {"model": fields["model"]}
        is_builtin = name in _FORMAT_2_TAGS or name in _FORMAT_2_METHODS
        return {"object" if is_builtin else "instance": [name, _pack_fields(fields)]}

    return _map_objects(migrate_object, contents)


def _migrate_format_2(contents: Any) -> Any:
    """Format 2 named Python classes, and held the model within its kernel."""

    def migrate_object(name: str, fields: dict[str, Any]) -> Any:
        if name in _FORMAT_2_TAGS:
            return {"object": [_FORMAT_2_TAGS[name], _pack_fields(fields)]}
        model = fields.pop("model")
        ((_, attributes),) = model.values()
        if {"variance", "select", "forced"} <= dict(attributes["mapping"]).keys():
            # The kernel of a probit's subclass accepted num_rungs=1, and ignored it.
            fields.pop("num_rungs", None)
        return {"model": model, "method": _FORMAT_2_METHODS[name], "options": _pack_fields(fields)}

    parts = dict(_map_objects(migrate_object, contents)["mapping"])
    kernel, (sites, stats) = parts.pop("kernel"), parts.pop("draws")["tuple"]
    added = {"sites": sites, "stats": stats, "aggregates": _pack_fields({})}
    return _pack_fields(kernel | parts | added)


def _map_objects(function: Callable[[str, dict[str, Any]], Any], node: Any) -> Any:
    """Replace each built-in object, innermost first, by `function` of its name and fields."""
    if isinstance(node, list):
        return [_map_objects(function, item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {tag: _map_objects(function, content) for tag, content in node.items()}
    if "object" not in node:
        return node
    name, fields = node["object"]
    return function(name, dict(fields["mapping"]))


def _pack_fields(fields: dict[str, Any]) -> Any:
    return {"mapping": [list(item) for item in fields.items()]}
