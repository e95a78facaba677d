"""A damaged file raises one error, and a file of a newer release another."""

import json

import h5py
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ordmix as om
from ordmix.storage.checksum import compute_checksum, verify_checksum
from tests.saved import samples

CONTENT = (samples.DIRECTORY / "format3_shared_mixture.nc").read_bytes()
SIZE = len(CONTENT)
# The header and the checksum are small, and need their own share of the examples.
OFFSETS = st.integers(0, SIZE - 1) | st.integers(0, 96) | st.integers(SIZE - 64, SIZE - 1)


def delete_array(group):
    del group["a3"]


def delete_last_array(group):
    del group[f"a{sum('_' not in name for name in group) - 1}"]


def swap_arrays(group):
    for source, destination in [("a0", "spare"), ("a1", "a0"), ("spare", "a1")]:
        group.move(source, destination)


def edit_json(group):
    group.attrs["contents"] = group.attrs["contents"].replace("1.5", "2.5")


def truncate_json(group):
    group.attrs["contents"] = group.attrs["contents"][:-20]


def delete_json(group):
    del group.attrs["contents"]


def lower_format(group):
    group.attrs["format"] = 2


def write_edited_copy(name, edit, directory):
    path = directory / "fit.nc"
    path.write_bytes((samples.DIRECTORY / f"{name}.nc").read_bytes())
    with h5py.File(path, "r+") as file:
        edit(file["ordmix"])
    return path


@settings(max_examples=300)
@given(
    kind=st.sampled_from(["zero", "flip", "truncate", "delete", "insert"]),
    offset=OFFSETS,
    length=st.sampled_from([1, 8, 45, 512, 4096]),
    bit=st.integers(0, 7),
)
def test_any_changed_byte_is_detected(tmp_path_factory, kind, offset, length, bit):
    head, block, tail = CONTENT[:offset], CONTENT[offset:][:length], CONTENT[offset + length :]
    content = {
        "zero": head + bytes(len(block)) + tail,
        "flip": head + bytes(byte ^ 1 << bit for byte in block) + tail,
        "truncate": head,
        "delete": head + tail,
        "insert": head + bytes(length) + block + tail,
    }[kind]
    path = tmp_path_factory.getbasetemp() / "damaged.nc"
    path.write_bytes(content)
    if content != CONTENT:
        with pytest.raises(ValueError, match="is damaged"):
            om.load(path)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        *(
            (name, edit)
            for name in ("format1_mixture", "format2_parametric", "format3_shared_mixture")
            for edit in (delete_array, delete_last_array, truncate_json, delete_json)
        ),
        *(("format3_shared_mixture", edit) for edit in (swap_arrays, edit_json, lower_format)),
    ],
)
def test_an_edit_through_hdf5_is_detected(name, edit, tmp_path):
    with pytest.raises(ValueError, match="is damaged"):
        om.load(write_edited_copy(name, edit, tmp_path))


@pytest.mark.parametrize("size", [0, 5, 1000, -1, -45])
@pytest.mark.parametrize("name", ["format1_mixture", "format2_nuts", "format3_nuts"])
def test_a_truncated_file_is_detected(name, size, tmp_path):
    (tmp_path / "fit.nc").write_bytes((samples.DIRECTORY / f"{name}.nc").read_bytes()[:size])
    with pytest.raises(ValueError, match="is damaged"):
        om.load(tmp_path / "fit.nc")


def test_a_zeroed_heap_of_format_2_is_detected_before_hdf5_reads_it():
    content = bytearray((samples.DIRECTORY / "format2_nuts.nc").read_bytes())
    assert not verify_checksum(bytes(content))
    content[4096:8192] = bytes(4096)
    with pytest.raises(ValueError, match="strings are overwritten"):
        verify_checksum(bytes(content))


@pytest.mark.parametrize("key", ["lsbp_mixture", "stick_scale"])
def test_an_intact_file_with_an_unknown_key_asks_for_an_upgrade(key, tmp_path):
    def rename_key(group):
        group.attrs["contents"] = group.attrs["contents"].replace(json.dumps(key), '"future"')

    path = write_edited_copy("format3_shared_mixture", rename_key, tmp_path)
    path.write_bytes(path.read_bytes() + compute_checksum(path.read_bytes()))
    with pytest.raises(ValueError, match=r"unknown .*future.*Upgrade ordmix"):
        om.load(path)
