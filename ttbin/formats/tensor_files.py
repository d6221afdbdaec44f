"""A program's inputs or outputs in files: safetensors and npz with the keys `0`, `1`, ..., or an npy or tensorbin each.

The shard that device 3 holds of tensor 1 has the key `1.3`.
"""

import copy
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

import numpy as np
import safetensors.numpy

from ttbin.errors import Error, FormatError
from ttbin.files import StrPath, all_or_none, atomic_write, check_writable
from ttbin.formats.flat import map_file
from ttbin.formats.golden_file import map_safetensors
from ttbin.tensors.dtypes import BFLOAT16, Array, dense_array

Stored = Array | list[Array]
SUFFIXES = (".safetensors", ".npz", ".npy", ".tensorbin")
_KEY = re.compile(r"(?:arr_)?(\d{1,9})(?:\.(\d{1,9}))?")
_NUMPY_START = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_PICKLE_START = b"\x80"
_NO_PICKLES = "ttbin opens no pickle, since one can run code: save the tensors with safetensors or np.savez"
_LISTED_NAMES = 8


def _of_numbers(stored: object) -> Array:
    array = np.asarray(stored)
    if array.dtype == np.dtype("V2"):  # NumPy's formats have no name for bfloat16, and write it as two raw bytes
        array = array.view(BFLOAT16)
    elif array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype.name}, not real numbers")
    return np.asarray(array, array.dtype.newbyteorder("="))


def _read_numpy(path: StrPath) -> Mapping[str, Array] | Array:
    try:
        with Path(path).open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return _of_numbers(loaded)
            if any(name.endswith(".pkl") for name in loaded):
                raise ValueError(_NO_PICKLES)
            if other := next((name for name in loaded.zip.namelist() if not name.endswith(".npy")), None):
                raise ValueError(f"it is a zip file with {other!r} in it")
            return {key: _of_numbers(loaded[key]) for key in loaded}
    except Exception as problem:  # NumPy passes on whatever zipfile, three decompressors and Python's parser raise
        raise FormatError(f"cannot read {path} as npy or npz: {str(problem) or type(problem).__name__}") from problem


def _read_file(path: StrPath) -> Mapping[str, Array] | Stored:
    from ttbin.formats.tensorbin import header, reading

    data = map_file(path)
    start = bytes(data[:9])
    if not Path(path).is_file():
        raise Error(f"cannot read {path}: tensors must be in a file, not in a pipe")
    if start.startswith(_NUMPY_START):
        return _read_numpy(path)
    if Path(path).suffix.lower() == ".tensorbin" or header.is_tensorbin(data):
        return reading.read_tensorbin(path)
    if start[8:] != b"{":
        other = f"it is not one of {', '.join(SUFFIXES)}" if start else "it is empty"
        raise FormatError(f"cannot read {path}: {_NO_PICKLES if start.startswith(_PICKLE_START) else other}")
    return {key: dense_array(value) for key, value in map_safetensors(path).items()}


def _by_position(path: StrPath, arrays: Mapping[str, Array], names: Sequence[str], first: int) -> dict[int, Stored]:
    """A key that is a number counts from `first`. One that is a name stands for that name's position."""
    counts = Counter(names)
    positions = {name: position for position, name in enumerate(names) if name and counts[name] == 1}
    found: dict[int, dict[int | None, Array]] = {}
    for key, array in arrays.items():
        if match := _KEY.fullmatch(key.strip()):
            position, device = first + int(match[1]), int(match[2]) if match[2] else None
        elif key in positions or len(arrays) == 1:  # the name of a lone tensor matters no more than its file's
            position, device = positions.get(key, first), None
        else:
            listed = ", ".join([*positions][:_LISTED_NAMES] + ["..."] * (len(positions) > _LISTED_NAMES))
            named = f" or the program's names: {listed}" if positions else ", as the program gives no names"
            raise FormatError(f"{path} has the key {key!r}; keys must be the positions 0, 1, ...{named}")
        if device in found.setdefault(position, {}):
            raise FormatError(f"{path} has tensor {position} twice, the second time as {key!r}")
        found[position][device] = array
    for position, shards in found.items():
        if set(shards) not in ({None}, set(range(len(shards)))):
            raise FormatError(f"{path} lacks tensor {position} for some device")
    return {at: each[None] if None in each else [each[n] for n in range(len(each))] for at, each in found.items()}


def names_of(attributes: Sequence[Mapping[str, object]]) -> list[str]:
    """Of a program's inputs or outputs."""
    return [str(each.get("ttir.name", "")) for each in attributes]


def read_tensors(paths: Sequence[StrPath], names: Sequence[str] = ()) -> list[Stored]:
    """The tensors of each file in turn. `names` may stand for the positions as keys, in any of the files."""
    tensors: dict[int, Stored] = {}
    for path in paths:
        content, first = _read_file(path), next(position for position in count() if position not in tensors)
        found = _by_position(path, content, names, first) if isinstance(content, Mapping) else {first: content}
        if both := found.keys() & tensors.keys():
            raise FormatError(f"{path} has tensor {min(both)}, and so has a file before it")
        tensors |= found
    if missing := set(range(len(tensors))) - tensors.keys():
        name = "".join(f" ({name})" for name in names[min(missing) :][:1] if name)
        raise FormatError(f"{' with '.join(map(str, paths))} lacks tensor {min(missing)}{name}")
    return [tensors[position] for position in range(len(tensors))]


def load_tensor(path: StrPath) -> Stored:
    """The one tensor in a file: an array, or for a mesh a list with one for each device."""
    tensors = read_tensors([path])
    if len(tensors) != 1:
        raise Error(f"{path} holds {len(tensors)} tensors, not one")
    return copy.deepcopy(tensors[0])  # not a view of the file, which may change


def check_destination(path: StrPath) -> None:
    """Refuse now what could not be written after a long run."""
    if Path(path).suffix.lower() not in SUFFIXES:
        raise Error(f"cannot tell the format of {path} from its name; it must end in {', '.join(SUFFIXES)}")
    check_writable(path)


def _one_file_each(path: Path, tensors: Mapping[str, Stored]) -> dict[Path, Stored]:
    return {path if len(tensors) == 1 else path.with_suffix(f".{key}{path.suffix}"): tensors[key] for key in tensors}


@all_or_none()
def write_tensors(path: StrPath, tensors: Sequence[Stored], mesh_shape: tuple[int, int] | None = None) -> list[Path]:
    """Returns the files written: several tensors for `out.npy` go to `out.0.npy`, `out.1.npy`, ..."""
    check_destination(path)
    path, arrays = Path(path), {}
    if path.suffix.lower() == ".tensorbin":
        from ttbin.formats.tensorbin.writing import write_tensorbin

        files = _one_file_each(path, {str(number): tensor for number, tensor in enumerate(tensors)})
        for file, tensor in files.items():
            write_tensorbin(file, tensor, mesh_shape=mesh_shape if isinstance(tensor, list) else None)
        return list(files)
    for number, tensor in enumerate(tensors):
        shards = (
            {f"{number}.{device}": shard for device, shard in enumerate(tensor)} if isinstance(tensor, list) else None
        )
        arrays.update(shards or {str(number): np.asarray(tensor)})
    if path.suffix.lower() == ".safetensors":
        with atomic_write(path) as stream:
            # The library takes an array's memory as it lies, whatever its strides.
            stream.write(safetensors.numpy.save({key: np.asarray(array, order="C") for key, array in arrays.items()}))
        return [path]
    arrays = {key: array.astype(np.float32) if array.dtype == BFLOAT16 else array for key, array in arrays.items()}
    if path.suffix.lower() == ".npz":
        with atomic_write(path) as stream:
            np.savez(stream, allow_pickle=False, **arrays)
        return [path]
    files = _one_file_each(path, arrays)
    for file, tensor in files.items():
        with atomic_write(file) as stream:
            np.save(stream, tensor, allow_pickle=False)
    return list(files)
