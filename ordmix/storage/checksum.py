"""The SHA-256 digest that follows a file's HDF5 content, where other readers ignore it.

HDF5's own checksums miss zeroed chunks and do not cover strings, and HDF5 can hang on damaged
metadata. So this one covers every byte, and is verified before HDF5 reads any.
"""

import hashlib
import re
import struct
from collections.abc import Buffer

_MARKER = b"ordmix-sha256"
_CHECKSUM_SIZE = hashlib.sha256().digest_size + len(_MARKER)
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
# The offset of the end-of-file address, by the version of the superblock.
_END_ADDRESS_OFFSETS = {b"\0": 40, b"\1": 44, b"\2": 28, b"\3": 28}
_HEAP_HEADER = struct.Struct("<H6xQ")


def compute_checksum(content: Buffer) -> bytes:
    """Return the bytes to append to HDF5 `content`."""
    return hashlib.sha256(content).digest() + _MARKER


def verify_checksum(content: bytes) -> bool:
    """Return whether a file's `content` has a checksum, and raise ValueError if it is damaged."""
    if content.endswith(_MARKER):
        if not content.endswith(compute_checksum(memoryview(content)[:-_CHECKSUM_SIZE])):
            raise ValueError("its checksum does not match")
        return True
    # The declared size distinguishes a file without a checksum from one whose end is damaged.
    offset = _END_ADDRESS_OFFSETS.get(content[8:9])
    if not content.startswith(_HDF5_SIGNATURE) or offset is None:
        raise ValueError("it has no HDF5 header")
    size = int.from_bytes(content[offset : offset + 8], "little")
    if size != len(content):
        raise ValueError(f"it has {len(content):,} bytes and no checksum, but declares {size:,}")
    _validate_heaps(content)
    return False


def _validate_heaps(content: bytes) -> None:
    """Raise ValueError for a zeroed entry in a global heap, on which HDF5 loops forever."""
    for heap in re.finditer(b"GCOL\x01\0\0\0", content):
        offset = heap.start() + _HEAP_HEADER.size
        end = heap.start() + _HEAP_HEADER.unpack_from(content, heap.start())[1]
        while offset + _HEAP_HEADER.size <= end:
            index, size = _HEAP_HEADER.unpack_from(content, offset)
            if index == size == 0:
                raise ValueError("its strings are overwritten")
            # Index 0 is the free space, whose size includes its header.
            offset += _HEAP_HEADER.size + size + -size % 8 if index else size
