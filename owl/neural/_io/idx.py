"""The IDX format, in which MNIST and its relatives come."""

import gzip
import math
import os
import struct
import zlib
from typing import IO, Any

import numpy as np

from owl._util.ranges import WHOLE

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK = 1 << 20


def read_idx(path: str | os.PathLike[str], *, max_bytes: int = 2**30) -> np.ndarray[Any, Any]:
    r"""Read an array in MNIST's file format.

    Parameters
    ----------
    path : path
        The file, gzipped or not.
    max_bytes : int, optional
        The size of the largest array to accept, 1 GiB by default. A small gzipped file can hold a
        thousand times its size.

    Returns
    -------
    array
        With the file's shape and element type.

    Raises
    ------
    ValueError
        If the file has another format, is damaged, or holds too large an array.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "labels")
    ...     _ = path.write_bytes(b"\0\0\x08\x01" + b"\0\0\0\x02" + b"\x07\x03")
    ...     owl.neural.read_idx(path)
    array([7, 3], dtype=uint8)
    """
    max_bytes = WHOLE.read("read_idx", "max_bytes", max_bytes)
    with open(os.fspath(path), "rb") as file:
        try:
            return _array(gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file, max_bytes)
        except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"read_idx: {os.fspath(path)}: {error}") from None


def _array(file: IO[bytes] | gzip.GzipFile, max_bytes: int) -> np.ndarray[Any, Any]:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
        raise ValueError("this is not an IDX file")
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise ValueError("the file ends within its header")
    shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_DTYPES[magic[2]])

    expected = math.prod(shape) * dtype.itemsize
    if expected > max_bytes:
        raise ValueError(
            f"shape {shape} takes {expected} bytes; if you expect so many, raise max_bytes from "
            f"{max_bytes}"
        )

    data = bytearray()  # it grows as data arrives, since a damaged header may promise far more
    while len(data) <= expected and (chunk := file.read(_CHUNK)):
        data += chunk
    if len(data) != expected:
        fault = "is truncated" if len(data) < expected else "has bytes to spare"
        raise ValueError(f"the file {fault}: shape {shape} takes {expected} bytes")
    array = np.frombuffer(data, dtype).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder("="))
