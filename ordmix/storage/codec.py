"""Serialise a fit's objects to JSON and arrays, and back, without running code from the file."""

import dataclasses
import datetime as dt
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import jax
import numpy as np
import pandas as pd

from ordmix.numerics.backend import use_float64
from ordmix.storage.schema import CLASSES, TAGS

# Labels of these types are stored exactly. A Timestamp is a date, and a Timedelta a timedelta.
_EXACT_LABELS = (str, int, float, Decimal, dt.date, dt.timedelta, pd.Period)


class UnsupportedFileError(ValueError):
    """A file is intact, but needs a user's class or a newer release."""


def encode_value(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return a value as JSON. Numeric arrays are appended to `arrays`, and referred to by index."""

    def encode_item(item: Any) -> Any:
        return encode_value(item, arrays)

    match value:
        case np.datetime64() | np.timedelta64():
            return encode_item(pd.array([value])[0])
        case np.generic():
            return encode_item(value.item())
        case None | bool() | int() | float() | str():
            return value
        case dt.datetime():
            time = pd.Timestamp(value)
            return {"timestamp": [time.isoformat(), _get_zone_name(time.tz)]}
        case dt.date():
            return {"date": value.isoformat()}
        case dt.timedelta():
            return {"timedelta": str(pd.Timedelta(value))}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case Decimal():
            return {"decimal": str(value)}
        case list():
            return [encode_item(item) for item in value]
        case tuple():
            return {"tuple": encode_item(list(value))}
        case Mapping():
            return {
                "mapping": [[encode_item(key), encode_item(item)] for key, item in value.items()]
            }
        case jax.Array():
            return {"jax_array": encode_item(np.array(value))}
        case np.ndarray() if value.dtype.kind in "biuf":
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case pd.MultiIndex():
            return {
                "multiindex": [encode_item(value.get_level_values(k)) for k in range(value.nlevels)]
            }
        case pd.Index():
            return {"index": encode_item([*_get_index_values(value), _as_storable(value.name)])}
        case pd.Categorical():
            return {"categorical": encode_item([value.codes, value.categories, value.ordered])}
        case pd.DataFrame():
            numbers = value.select_dtypes("number")
            factors = {
                name: value[name].array for name in value.columns.difference(numbers.columns)
            }
            parts = [value.columns, value.index, numbers.columns, numbers.to_numpy(float), factors]
            return {"frame": encode_item(parts)}
    if dataclasses.is_dataclass(value) and type(value) not in TAGS:
        # A subclass may have a custom __init__, and attributes that are not fields.
        return {"instance": [type(value).__name__, encode_item(vars(value))]}
    if dataclasses.is_dataclass(value):
        fields = {name: getattr(value, name) for name in list_fields(type(value))}
        return {"object": [TAGS[type(value)], encode_item(fields)]}
    raise TypeError(
        f"A fit that holds {type(value).__name__} cannot be saved: {value!r}. A subclass may hold "
        "numbers, text and arrays; create other objects in its methods."
    )


def decode_value(
    value: Any, arrays: list[np.ndarray], create_instance: Callable[[str, dict[str, Any]], Any]
) -> Any:
    """Invert `encode_value`. `create_instance` restores a subclass from its name and attributes."""
    if isinstance(value, list):
        return [decode_value(item, arrays, create_instance) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    match tag, decode_value(content, arrays, create_instance):
        case "tuple", items:
            return tuple(items)
        case "timestamp", [text, zone]:
            return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
        case "date", text:
            return dt.date.fromisoformat(text)
        case "timedelta", text:
            return pd.Timedelta(text)
        case "period", [ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case "decimal", text:
            return Decimal(text)
        case "mapping", pairs:
            return dict(pairs)
        case "array", array_index:
            return arrays[array_index]
        case "jax_array", values:
            with use_float64():
                return jax.device_put(values)
        case "multiindex", levels:
            return pd.MultiIndex.from_arrays(levels)
        case "index", [values, dtype, name]:
            return pd.Index(values, dtype=dtype, name=name, tupleize_cols=False)
        case "categorical", [codes, categories, ordered]:
            return pd.Categorical.from_codes(codes, categories, ordered)
        case "frame", [columns, index, numeric, numbers, factors]:
            frame = pd.concat(
                [pd.DataFrame(numbers, columns=numeric), pd.DataFrame(factors)], axis=1
            )
            return frame.reindex(range(len(index)), columns=columns).set_axis(index)
        case "object", [name, fields]:
            return _create_builtin(name, fields)
        case "instance", [name, attributes]:
            return create_instance(name, attributes)
    raise ValueError(f"it holds a value of the unknown kind {tag!r}")


def list_fields(builtin_class: type) -> list[str]:
    """Return the keys under which a file holds an instance of `builtin_class`."""
    return [field.name for field in dataclasses.fields(builtin_class) if field.init]


def _create_builtin(tag: str, fields: dict[str, Any]) -> Any:
    if tag not in CLASSES:
        raise UnsupportedFileError(f"holds the unknown type {tag!r}. Upgrade ordmix.")
    if unknown := fields.keys() - list_fields(CLASSES[tag]):
        raise UnsupportedFileError(f"holds the unknown field {tag}.{min(unknown)}. Upgrade ordmix.")
    return CLASSES[tag](**fields)


def _get_index_values(index: pd.Index) -> tuple[Any, str]:
    """Return the labels of `index`, and the dtype that restores them. Other types become text."""
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf":
        return index.to_numpy(), str(index.dtype)
    if isinstance(index, pd.DatetimeIndex) and index.tz and not _get_zone_name(index.tz):
        index = index.tz_convert("UTC")
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex | pd.PeriodIndex):
        return [None if pd.isna(label) else str(label) for label in index], str(index.dtype)
    is_restorable = isinstance(index.dtype, pd.StringDtype) and index.dtype != "str"
    return list(map(_as_storable, index)), str(index.dtype) if is_restorable else "object"


def _as_storable(label: Any) -> Any:
    """Return a label that `encode_value` accepts: itself, None if missing, or else its text."""
    if isinstance(label, tuple):
        return tuple(map(_as_storable, label))
    if isinstance(label, np.generic) and label.dtype.kind not in "Mm":
        label = label.item()
    if not isinstance(label, float) and pd.isna(label) is True:
        return None
    is_exact = isinstance(label, (*_EXACT_LABELS, np.datetime64, np.timedelta64))
    return label if is_exact else str(label)


def _get_zone_name(zone: dt.tzinfo | None) -> str | None:
    """Return the name from which pandas restores a time zone, or None if it has none."""
    is_named = isinstance(zone, dt.timezone) and str(zone).startswith("UTC")
    return str(zone) if is_named else getattr(zone, "key", None)
