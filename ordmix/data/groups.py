"""The labels and codes of the groups in a formula's ``(1 | group)`` terms."""

import zlib
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from ordmix.data import labels
from ordmix.data.labels import Label
from ordmix.data.messages import format_rows, format_values
from ordmix.data.nonresponse import check_missing_markers

POPULATION = -1
"""The code that averages over all groups. Each lower code is a new group."""

type GroupRule = Literal["known", "new", "population"]


def learn_groups(table: pd.DataFrame) -> dict[str, tuple[Label, ...]]:
    """Return the labels in each column of complete rows, in any declared order."""
    groups = {}
    for name, column in table.items():
        is_categorical = labels.is_categorical(column)
        unique_labels = labels.find_unique(
            column.cat.remove_unused_categories() if is_categorical else column
        )
        remedy = "give the groups integer codes with pandas.factorize"
        labels.validate_spellings(unique_labels, str(name), remedy)
        labels.validate_identifier_precision(column)
        check_missing_markers(column, "rename it")
        is_sorted = labels.is_ordered(column) or not is_categorical
        groups[str(name)] = tuple(unique_labels if is_sorted else labels.sort_labels(unique_labels))
    return groups


def encode_groups(
    table: pd.DataFrame, groups: Mapping[str, tuple[Label, ...]], rule: GroupRule
) -> np.ndarray:
    """Return a column of codes for each grouping factor."""
    codes = np.full((len(table), len(groups)), float(POPULATION))
    if rule == "population":
        return codes
    remedy = "Use fit.for_groups('new') to allow new groups."
    if missing_columns := [name for name in groups if name not in table]:
        raise ValueError(
            f"The data has no column {format_values(missing_columns)}. Label the groups, or use "
            "fit.for_groups('population') to average over all."
        )
    for index, (name, known_labels) in enumerate(groups.items()):
        column = table[name]
        if (is_missing := labels.is_missing_label(column)).any():
            raise ValueError(
                f"The group {name!r} is missing in {format_rows(table.index[is_missing])}."
            )
        label_codes = labels.find_codes(column, known_labels)
        if (is_ambiguous := label_codes == labels.AMBIGUOUS).any():
            raise ValueError(
                f"{format_values(column[is_ambiguous].unique())} matches several groups in "
                f"{name!r}. Give the labels as text, exactly as they were fitted."
            )
        is_new = label_codes == labels.UNKNOWN
        inverse, new_labels = labels.factorize_labels(column[is_new])
        if new_labels and rule == "known":
            raise ValueError(
                f"The fit has no group {format_values(new_labels)} in {name!r}. {remedy}"
            )
        label_codes[is_new] = np.array([_compute_new_code(label) for label in new_labels], int)[
            inverse
        ]
        codes[:, index] = label_codes
    return codes


def _compute_new_code(label: Label) -> int:
    """Return a new group's code. It depends only on `label`, so it is equal in every batch."""
    label = int(label) if isinstance(label, float) and label.is_integer() else label
    return POPULATION - 1 - zlib.crc32(labels.normalize_text(label).encode()) % 2**30
