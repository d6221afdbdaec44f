"""Files as views, so that opening one costs nothing for the parts that are not used."""

import mmap
import os
import stat

from ttbin.errors import Error
from ttbin.files import StrPath


def map_file(path: StrPath) -> memoryview:
    """The bytes of a file, which are read only as they are used."""
    try:
        with open(path, "rb") as stream:  # noqa: PTH123
            status = os.fstat(stream.fileno())
            if stat.S_ISCHR(status.st_mode):
                raise Error(f"cannot read {path}: it is a device, not a file")
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                return memoryview(stream.read())
            return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error


def forget_pages(data: memoryview) -> None:
    """Stop holding the pages of a mapped file in memory. They come back when they are used."""
    if isinstance(data.obj, mmap.mmap) and memoryview(data.obj).readonly:
        data.obj.madvise(mmap.MADV_DONTNEED)
