"""Read a table of litters in the usual laboratory layout."""

from typing import Any

import pandas as pd

from ordmix.data.messages import format_rows, format_values, validate_columns
from ordmix.data.numeric import as_counts
from ordmix.data.tables import as_frame

FORMULA = "dead + malformed + normal ~ dose"


def litters(
    table: Any,
    *,
    dose: str = "dose",
    implants: str = "implants",
    dead: str = "dead",
    malformed: str = "malformed",
) -> pd.DataFrame:
    """Validate a table with a row for each dam, and return it with the columns of `FORMULA`.

    The keywords name the table's columns, which may differ from them in case and outer spaces.
    `dead` includes resorptions, and `malformed` counts live fetuses. The result has the columns
    under the keywords' names, a column ``normal``, and the table's other columns and index.
    A missing `malformed` is read as 0 in a litter with no live fetus; other values stay missing.
    """
    frame = as_frame(table, "The table")
    requested = {"dose": dose, "implants": implants, "dead": dead, "malformed": malformed}
    column_names = {role: _find_column(frame, name) for role, name in requested.items()}
    if len(set(column_names.values())) < len(column_names):
        raise ValueError(
            f"Each of {format_values(column_names)} needs a separate column, not {column_names}."
        )
    others = frame.drop(columns=list(column_names.values()))
    if conflicts := [name for name in column_names if name in others]:
        raise ValueError(
            f"The table has another column named {format_values(conflicts)}. Rename or drop it."
        )

    implant_counts, dead_counts, malformed_counts = as_counts(
        frame[list(column_names.values())[1:]], "Counts"
    ).T
    malformed_counts[pd.isna(malformed_counts) & (implant_counts == dead_counts)] = 0
    normal = implant_counts - dead_counts - malformed_counts
    if (is_excess := (normal < 0) | (dead_counts > implant_counts)).any():
        raise ValueError(
            f"{dead!r} and {malformed!r} add up to more than {implants!r} in "
            f"{format_rows(frame.index[is_excess])}. Count as malformed only the live fetuses."
        )
    if "normal" in others:
        reported = as_counts(others[["normal"]], "Counts")[:, 0]
        if (is_mismatch := abs(reported - normal) > 0).any():
            raise ValueError(
                "'normal' is not implants − dead − malformed in "
                f"{format_rows(frame.index[is_mismatch])}."
            )
    counts = {
        "implants": implant_counts,
        "dead": dead_counts,
        "malformed": malformed_counts,
        "normal": normal,
    }
    result = pd.DataFrame(counts, frame.index).astype("Int64")
    result.insert(0, "dose", frame[column_names["dose"]].array)
    return pd.concat([result, others.drop(columns="normal", errors="ignore")], axis=1)


def _find_column(frame: pd.DataFrame, name: str) -> str:
    matches = [column for column in frame if column.strip().casefold() == name.strip().casefold()]
    if name not in frame and len(matches) == 1:
        return matches[0]
    validate_columns([name], frame.columns.tolist())
    return name
