"""A fit on disk: one netCDF file, with ArviZ's groups and a group ``ordmix`` for the rest."""

import io
import json
import os
import shutil
import tempfile
from collections.abc import Buffer, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ordmix.data.messages import format_values, warn
from ordmix.data.safety import find_unsafe_expressions
from ordmix.storage.checksum import compute_checksum, verify_checksum
from ordmix.storage.codec import UnsupportedFileError, decode_value, encode_value
from ordmix.storage.migrations import migrate_contents, restore_instance
from ordmix.storage.schema import FORMAT
from ordmix.storage.text import to_netcdf_coords

_ENGINE: Any = "h5netcdf"
_FIRST_CHECKSUM_FORMAT = 3
_COMPRESSION = {"zlib": True, "complevel": 1, "shuffle": True}
# A compressed array has an index of its chunks, which takes a few kB.
_MIN_COMPRESSED_BYTES = 8192


def write_fit(
    path: str | os.PathLike[str], groups: Mapping[str, xr.Dataset], parts: dict[str, Any]
) -> None:
    """Write ArviZ's `groups` and a fit's `parts` to `path`, replacing any file atomically."""
    if unsafe := find_unsafe_expressions(parts["data"].design):
        warn(
            f"Loading will need trust_formula=True, because of {format_values(unsafe)}.",
            UserWarning,
        )
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The directory {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        error_type = IsADirectoryError if target.is_dir() else OSError
        raise error_type(f"path must name a regular file, and {target} is not one.")
    arrays: list[np.ndarray] = []
    attrs = {"format": FORMAT, "contents": json.dumps(encode_value(parts, arrays))}
    variables = {
        f"a{k}": ([f"a{k}_{axis}" for axis in range(a.ndim)], a) for k, a in enumerate(arrays)
    }
    nodes = {name: to_netcdf_coords(group) for name, group in groups.items()}
    nodes["ordmix"] = xr.Dataset(variables, attrs=attrs)
    encoding = {
        f"/{name}": {k: _COMPRESSION for k, v in node.items() if v.nbytes >= _MIN_COMPRESSED_BYTES}
        for name, node in nodes.items()
    }
    # HDF5 can crash the process after a failed write, so it only serialises, in memory.
    content = xr.DataTree.from_dict(nodes).to_netcdf(engine=_ENGINE, encoding=encoding)
    _replace_file(target, content, compute_checksum(content))


def _replace_file(target: Path, *blocks: Buffer) -> None:
    """Write `blocks` to `target` atomically, with the permissions of any file that it replaces."""
    with tempfile.TemporaryDirectory(prefix=".ordmix-", dir=target.parent) as directory:
        temporary_path = Path(directory, target.name)
        with temporary_path.open("wb") as file:
            file.writelines(blocks)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode and any access control list, and the owner and group where that is allowed."""
    status = source.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)) if os.name == "posix" else ():
        with suppress(OSError):
            os.chown(destination, owner, group)
    shutil.copystat(source, destination)
    destination.touch()


def read_fit(
    path: str | os.PathLike[str], classes: Iterable[type], trust_formula: bool
) -> dict[str, Any]:
    """Return the parts of the fit that is saved at `path`."""
    content = Path(path).expanduser().read_bytes()
    try:
        parts = _decode_file(content, {user_class.__name__: user_class for user_class in classes})
    except UnsupportedFileError as error:
        raise ValueError(f"{path} {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # without a checksum, damage can cause any exception
        raise ValueError(f"{path} is damaged, or is not a saved fit: {error}") from error
    if not trust_formula and (unsafe := find_unsafe_expressions(parts["data"].design)):
        raise ValueError(
            f"The formula in {path} would run {format_values(unsafe)}, which is not on the list of "
            "safe transformations. If you trust the file's author, pass trust_formula=True."
        )
    return parts


def _decode_file(content: bytes, classes: Mapping[str, type]) -> dict[str, Any]:
    has_checksum = verify_checksum(content)
    group = xr.load_dataset(io.BytesIO(content), engine=_ENGINE, group="ordmix", decode_times=False)
    version = int(group.attrs["format"])
    if version > FORMAT:
        raise UnsupportedFileError(
            f"has format {version}, and this ordmix reads up to {FORMAT}. Upgrade ordmix."
        )
    if version >= _FIRST_CHECKSUM_FORMAT and not has_checksum:
        raise ValueError("its checksum is missing, as after an edit by another program")

    def create_instance(name: str, attributes: dict[str, Any]) -> Any:
        if name not in classes:
            raise UnsupportedFileError(f"needs the class {name}. Pass it in classes=[...].")
        return restore_instance(classes[name], attributes, version)

    arrays = [group[f"a{k}"].values for k in range(len(group))]
    contents = migrate_contents(json.loads(group.attrs["contents"]), version)
    return decode_value(contents, arrays, create_instance)
