"""The tags by which a saved fit names the built-in classes. A test pins them and their fields."""

from ordmix.data import Dataset, Design
from ordmix.data.expansion import Expansion
from ordmix.data.redaction import OmittedLabels, OmittedRows
from ordmix.models.ownership import BUILTIN_CLASSES

FORMAT = 3
CLASSES: dict[str, type] = {
    "dataset": Dataset,
    "design": Design,
    "expansion": Expansion,
    "omitted_rows": OmittedRows,
    "omitted_labels": OmittedLabels,
    **BUILTIN_CLASSES,
}
TAGS = {value: tag for tag, value in CLASSES.items()}
