"""Convert a formula and a table, or arrays, to the validated arrays that the models take."""

from ordmix.data.dataset import Dataset, prepare
from ordmix.data.design import Design
from ordmix.data.messages import DataWarning

__all__ = ["DataWarning", "Dataset", "Design", "prepare"]
