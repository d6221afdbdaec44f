"""Writes what `torch.save` would, without PyTorch. The format holds a pickle, so ttbin never reads it."""

import pickle
import zipfile
from collections import OrderedDict

from ttbin.files import StrPath, atomic_write
from ttbin.model.attributes import Dense
from ttbin.model.tensor import row_major_strides
from ttbin.tensors.dtypes import Array


def _plain(*values: object) -> bytes:
    """Pickles without their first and last opcodes, to be parts of a larger one."""
    return b"".join(pickle.dumps(value, protocol=2)[2:-1] for value in values)


def _named(module: str, name: str) -> bytes:
    """`pickle` would import the module to write this."""
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*parts: bytes) -> bytes:
    return pickle.MARK + b"".join(parts) + pickle.TUPLE


def _tensor(key: int, array: Array) -> bytes:
    storage = _tuple(
        _plain("storage"), _named("torch.storage", "UntypedStorage"), _plain(str(key), "cpu", array.nbytes)
    )
    strides = tuple(row_major_strides(array.shape))
    view = _plain(0, array.shape, strides, False, OrderedDict())  # no offset, no gradient and no hooks
    arguments = _tuple(storage, pickle.BINPERSID, view, _named("torch", array.dtype.name))
    return _named("torch._utils", "_rebuild_tensor_v3") + arguments + pickle.REDUCE


def write_torch(path: StrPath, tensors: Array | list[Array]) -> None:
    arrays = tensors if isinstance(tensors, list) else [tensors]
    pickled = b"".join(_tensor(key, array) for key, array in enumerate(arrays))
    pickled = pickle.EMPTY_LIST + pickle.MARK + pickled + pickle.APPENDS if isinstance(tensors, list) else pickled
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.PROTO + b"\2" + pickled + pickle.STOP)
        archive.writestr("archive/byteorder", "little")
        archive.writestr("archive/version", "3\n")
        for key, array in enumerate(arrays):
            archive.writestr(f"archive/data/{key}", Dense.of(array).data)
