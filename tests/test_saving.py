"""Saving: failed writes, permissions, and row labels of every type."""

import datetime as dt
import json
import os
import stat
import subprocess
import sys
import uuid
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ordmix as om
from ordmix.results.idata import build_obs_coords
from ordmix.storage import codec, files
from ordmix.storage.text import to_netcdf_labels

SAMPLE_PATH = Path(__file__).with_name("saved") / "format2_parametric.nc"
DAYS = pd.date_range("2020-03-28", periods=3)
EXACT_INDEXES = {
    "timestamp tuples": pd.MultiIndex.from_arrays([[1, 2, 3], DAYS]).to_flat_index(),
    "nested tuples": pd.Index(
        [
            ("a", (day, pd.Timedelta(days=1), pd.Period("2020-03")))
            for day in DAYS.tz_localize("Europe/Paris")
        ],
        tupleize_cols=False,
    ),
    "numpy scalars": pd.Index([(np.int8(1), day) for day in DAYS.values], tupleize_cols=False),
    "dates": pd.Index(DAYS.date),
    "decimals": pd.Index([Decimal("1.10"), Decimal("2"), Decimal("3")]),
    "text without UTF-8": pd.Index(["a\0b", "\udc80", "c"], dtype=object),
    "timestamp name": pd.Index([1, 2, 3], name=DAYS[0]),
    "fixed offset": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=5, minutes=30))),
    "durations": DAYS - DAYS[0],
    "integers above 64 bits": pd.Index([2**70, 1, 2]),
}
LOSSY_INDEXES = {
    "uuid tuples": pd.Index([(uuid.UUID(int=k), b"\0") for k in range(3)], tupleize_cols=False),
    "intervals": pd.interval_range(0, 3),
    "complex": pd.Index([1j, 2j, 3j]),
    "missing": pd.Index([(1, pd.NaT), (2, pd.NA), None], tupleize_cols=False),
    "dateutil zone": DAYS.tz_localize(dateutil.tz.tzoffset("X", 3600)),
    "arrow dates": pd.Index(DAYS.date, dtype="date32[pyarrow]"),
    "arrow timestamps": pd.Index(DAYS, dtype="timestamp[us, tz=UTC][pyarrow]"),
    "categorical": pd.CategoricalIndex(DAYS),
}


@pytest.fixture(scope="module")
def sample_fit():
    return om.load(SAMPLE_PATH)


def write_dataset(path, dataset):
    """Write `dataset` with a group that has its row labels, without evaluating any draw."""
    rows, coords = build_obs_coords(dataset)
    files.write_fit(
        path, {"observed_data": xr.Dataset({"y": ("obs", rows)}, coords)}, {"data": dataset}
    )


@pytest.mark.parametrize("name", [*EXACT_INDEXES, *LOSSY_INDEXES])
def test_any_index_can_be_saved(name, sample_fit, tmp_path):
    index = (EXACT_INDEXES | LOSSY_INDEXES)[name]
    dataset = sample_fit.data.take(np.arange(3), np.ones(3, int))
    dataset = replace(dataset, index=index, covariates=dataset.covariates.set_axis(index))
    write_dataset(tmp_path / "fit.nc", dataset)
    restored = files.read_fit(tmp_path / "fit.nc", (), False)["data"].index
    assert restored.is_unique
    assert len(restored) == 3
    if name in EXACT_INDEXES:
        assert restored.tolist() == index.tolist()
        assert restored.name == index.name


@pytest.mark.slow
@pytest.mark.parametrize("name", [*EXACT_INDEXES, *LOSSY_INDEXES])
def test_idata_with_any_labels_can_be_written(name, sample_fit, tmp_path):
    index = (EXACT_INDEXES | LOSSY_INDEXES)[name]
    dataset = sample_fit.data.take(np.arange(3), np.ones(3, int))
    fit = replace(sample_fit, data=replace(dataset, index=index, levels=(0, 1.5, "2+")))
    fit.idata.to_netcdf(tmp_path / "idata.nc")
    restored = xr.load_datatree(tmp_path / "idata.nc")
    assert restored.children.keys() == fit.idata.children.keys()
    np.testing.assert_array_equal(restored["log_likelihood/y"], fit.log_likelihood())


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (pd.Index([1, 2], dtype="Int64"), [1, 2]),
        (pd.CategoricalIndex([3, 5]), [3, 5]),
        (pd.Index([False, True]), [False, True]),
        (pd.Index([1, "a\0"]), ["1", "a\\x00"]),
        (DAYS, DAYS.tolist()),
    ],
)
def test_only_labels_that_netcdf_cannot_store_become_text(labels, expected):
    assert pd.Index(to_netcdf_labels(labels)).tolist() == expected


@pytest.mark.parametrize("row_count", [48, 5000])
def test_the_file_has_no_group_with_a_value_for_each_draw_and_row(row_count, sample_fit, tmp_path):
    dataset = sample_fit.data.take(np.arange(row_count) % 48, np.ones(row_count, int))
    replace(sample_fit, data=dataset).save(tmp_path / "fit.nc")
    tree = xr.load_datatree(tmp_path / "fit.nc")
    assert set(tree.children) == {"posterior", "sample_stats", "ordmix"}
    assert "coefficient" in tree["posterior"]
    assert ("total_log_likelihood" in tree["posterior"]) == (row_count == 48)
    loaded = om.load(tmp_path / "fit.nc")
    np.testing.assert_equal((loaded.draws, loaded.data.X), (sample_fit.draws, dataset.X))


def test_a_timestamp_keeps_its_zone_and_nanoseconds():
    expected = pd.Timestamp("2020-10-25 02:30:00.000000001+01:00").tz_convert("Europe/Paris")
    restored = codec.decode_value(
        json.loads(json.dumps(codec.encode_value(expected, []))), [], None
    )
    assert (restored, str(restored.tz)) == (expected, "Europe/Paris")


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_replacing_a_file_keeps_its_mode(mode, sample_fit, tmp_path):
    path = tmp_path / "fit.nc"
    path.touch()
    os.utime(path, (0, 0))
    path.chmod(mode)
    write_dataset(path, sample_fit.data)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert path.stat().st_mtime > 0


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_special_file_is_not_replaced(sample_fit, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="regular file"):
        write_dataset(tmp_path / "pipe", sample_fit.data)


@pytest.mark.skipif(os.name != "posix", reason="needs RLIMIT_FSIZE")
def test_a_write_that_fails_midway_raises_oserror(tmp_path):
    script = """
import resource, sys, pytest, ordmix as om
from ordmix.storage import files
fit = om.load(sys.argv[1])
for limit in (1000, 4000, 8000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    with pytest.raises(OSError, match="too large"):
        files.write_fit(sys.argv[2], {}, {"data": fit.data, "draws": tuple(fit.draws)})
"""
    path = tmp_path / "fit.nc"
    path.write_bytes(b"previous")
    subprocess.run([sys.executable, "-B", "-c", script, SAMPLE_PATH, path], check=True)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"previous")]
