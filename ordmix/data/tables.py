"""Convert frames, dicts and arrays from any library to pandas."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.dependencies import get_pyarrow, is_into_dataframe, is_into_series
from scipy import sparse

from ordmix.data.messages import format_values


def has_named_columns(table: Any) -> bool:
    """Return True for a frame or a dict of columns, and False for a vector or a matrix."""
    return isinstance(table, Mapping) or is_into_dataframe(table)


def as_frame(table: Any, argument: str) -> pd.DataFrame:
    """Convert a table to a pandas frame with distinct column names, all of them text."""
    if not has_named_columns(table):
        raise TypeError(
            f"{argument} must be a pandas or polars DataFrame or a dict of columns, "
            f"not {type(table).__name__}."
        )
    if isinstance(table, Mapping):
        table = _from_mapping(table, argument)
    elif not isinstance(table, pd.DataFrame):
        table = _from_narwhals(nw.from_native(table, eager_only=True))
    table = _convert_dictionaries(table)
    names = pd.Index([str(name) for name in table.columns.tolist()], dtype=object)
    if names.has_duplicates:
        duplicates = format_values(names[names.duplicated()].unique())
        raise ValueError(f"{argument} has several columns named {duplicates}. Rename or drop them.")
    return table.set_axis(names, axis=1)


def as_columns(array: Any, argument: str) -> pd.DataFrame:
    """Convert a vector or an unnamed matrix to a frame whose columns are numbered from 0."""
    if sparse.issparse(array):
        array = array.toarray()
    if (pyarrow := get_pyarrow()) and isinstance(array, pyarrow.Array):
        array = pyarrow.chunked_array([array])
    if is_into_series(array) and not isinstance(array, pd.Series):
        array = _from_narwhals(nw.from_native(array, series_only=True).to_frame()).iloc[:, 0]
    if isinstance(array, pd.Series | pd.Categorical | pd.Index | pd.api.extensions.ExtensionArray):
        return _convert_dictionaries(pd.Series(array).to_frame(0))
    if isinstance(array, pd.DataFrame):
        return _convert_dictionaries(array).set_axis(range(array.shape[1]), axis=1)
    # Lists use dtype object, as NumPy would convert [1.5, "a", nan] to three strings.
    values = np.array(array, object) if isinstance(array, list | tuple) else np.asanyarray(array)
    if values.ndim not in (1, 2):
        raise TypeError(
            f"{argument} must be a vector, matrix or frame with a row per observation, "
            f"not {type(array).__name__} with {values.ndim} dimensions."
        )
    if values.dtype != object:
        return pd.DataFrame(values)
    if values.ndim == 1 and not all(map(pd.api.types.is_hashable, values)):
        raise ValueError(f"The rows of {argument} must be lists of one length, or single values.")
    frame = pd.DataFrame(values.tolist())
    # A None turns integers into floats, which cannot distinguish those above 2**53.
    magnitudes = frame.select_dtypes(float).abs().max()
    for column_index in magnitudes.index[magnitudes >= 2**53]:
        frame[column_index] = pd.array(values.reshape(len(values), -1)[:, column_index].tolist())
    return frame


def as_vector(vector: Any, argument: str) -> pd.DataFrame:
    """Convert a vector to a frame with the one column 0."""
    column = as_columns(vector, argument)
    if column.shape[1] > 1:
        raise ValueError(f"{argument} must be a vector, but its shape is {column.shape}.")
    return column.reindex(columns=[0])


def align_indexes(tables: Mapping[str, pd.DataFrame], originals: Mapping[str, Any]) -> pd.Index:
    """Return the index that `tables` share, and raise ValueError if their rows are not aligned."""
    if len({len(table) for table in tables.values()}) > 1:
        sizes = ", ".join(f"{argument} has {len(table):,}" for argument, table in tables.items())
        raise ValueError(f"The numbers of rows differ: {sizes}. Give one row per observation.")
    labelled = [name for name in tables if isinstance(originals[name], pd.Series | pd.DataFrame)]
    first, *others = labelled or list(tables)[:1]
    index = tables[first].index
    for other in others:
        if index.tolist() != tables[other].index.tolist() and not index.equals(tables[other].index):
            raise ValueError(
                f"{first} and {other} have different indexes: {format_values(index)} against "
                f"{format_values(tables[other].index)}. Pair the rows by label with "
                f"{other}.loc[{first}.index], or by position with {other}.to_numpy()."
            )
    return index


def _from_mapping(table: Mapping[Any, Any], argument: str) -> pd.DataFrame:
    vectors = {name: value for name, value in table.items() if pd.api.types.is_list_like(value)}
    if not vectors:
        return pd.DataFrame(dict(table), index=pd.RangeIndex(1))
    described = {f"{argument}[{name!r}]": vector for name, vector in vectors.items()}
    columns = {name: as_vector(vector, name) for name, vector in described.items()}
    index = align_indexes(columns, described)
    arrays = dict(zip(vectors, (column[0].array for column in columns.values()), strict=True))
    return pd.DataFrame({**table, **arrays}, index=index)


def _from_narwhals(table: nw.DataFrame[Any]) -> pd.DataFrame:
    # Narwhals' own to_pandas needs pyarrow. Copying numbers in blocks is faster for wide data.
    numbers, others = defaultdict(list), {}
    for name, dtype in table.schema.items():
        if dtype.is_float() or (dtype.is_integer() and not table[name].null_count()):
            numbers[dtype].append(name)
        else:
            others[name] = _from_series(table[name])
    blocks = [pd.DataFrame(table[:, names].to_numpy(), columns=names) for names in numbers.values()]
    return pd.concat([*blocks, pd.DataFrame(others)], axis=1)[table.columns]


def _from_series(column: nw.Series[Any]) -> Any:
    if isinstance(column.dtype, nw.Enum):
        return pd.Categorical(column.to_list(), column.dtype.categories, ordered=True)
    if column.dtype == nw.Categorical:
        is_arrow = column.implementation.is_pyarrow()
        return (
            column.to_native().to_pandas().array if is_arrow else pd.Categorical(column.to_list())
        )
    # Nullable integers, since floats cannot distinguish those above 2**53.
    return pd.array(column.to_list()) if column.dtype.is_integer() else column.to_list()


def _convert_dictionaries(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert columns of Arrow dictionaries to Categoricals, with any declared order."""
    frame = frame.copy(deep=False)
    for column_index, dtype in enumerate(frame.dtypes.tolist()):
        if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "ordered"):
            values = get_pyarrow().chunked_array(frame.iloc[:, column_index])
            frame.isetitem(column_index, values.to_pandas().array)
    return frame
