"""The one folder whose `.tensorbin` files a binary may read and write."""

import os
from collections.abc import Sequence
from pathlib import Path

from ttbin.errors import Error
from ttbin.files import all_or_none, make_folder
from ttbin.formats.tensorbin.reading import read_tensorbin
from ttbin.formats.tensorbin.writing import write_tensorbin
from ttbin.model.tensor import TensorSpec
from ttbin.runtime.inputs import shape_problem, uploaded
from ttbin.runtime.options import Options
from ttbin.tensors.dtypes import Array


class TensorFolder:
    """Raises ValueError, so that the message gains the op's name and location."""

    def __init__(self, options: Options, mesh_shape: tuple[int, int]) -> None:
        if options.tensor_dir is None:
            raise ValueError("a binary reaches files only in a folder that you name, with --tensor-dir or tensor_dir=")
        self._root, self._mesh_shape = Path(os.path.realpath(options.tensor_dir)), mesh_shape
        if not self._root.is_dir():
            raise ValueError(f"the tensor folder {options.tensor_dir} is not a folder")
        self._names: dict[Path, Path] = {}

    def locate(self, name: str) -> Path:
        """An absolute path is one of the machine that compiled the binary: only its last part counts."""
        asked = Path(os.path.normpath(name))
        if asked.suffix != ".tensorbin":
            raise ValueError(f"{name!r} does not end in .tensorbin")
        path = self._inside(self._root / (asked.name if asked.is_absolute() else asked))
        if (other := self._names.setdefault(path, asked)) != asked:
            raise ValueError(f"{name!r} and {str(other)!r} would be the same file, {path}")
        return path

    def _inside(self, path: Path) -> Path:
        """Asked again at each use, because links may come and go while a session is open."""
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._root) or real.suffix != path.suffix:
            raise ValueError(f"{str(path)!r} leads away from the tensors in {self._root}")
        return real

    def read(self, path: Path, spec: TensorSpec) -> list[Array]:
        try:
            stored = read_tensorbin(self._inside(path))
        except Error as problem:
            raise ValueError(problem) from problem
        shards, devices = stored if isinstance(stored, list) else [stored], self._mesh_shape[0] * self._mesh_shape[1]
        if len(shards) not in (1, devices) or shape_problem(shards, spec):
            found = f"{len(shards)} of {list(shards[0].shape)}"
            raise ValueError(f"{path} holds {found}, but the binary declares {devices} of {spec}")
        distinct = {id(shard): shard for shard in shards}
        converted = {key: uploaded(shard, spec) for key, shard in distinct.items()}
        return [converted[id(shard)] for shard in shards]

    def write(self, path: Path, shards: Sequence[Array], spec: TensorSpec) -> None:
        try:
            with all_or_none():
                make_folder(self._inside(path).parent)
                write_tensorbin(path, list(shards), spec, self._mesh_shape if shards[1:] else None)
        except Error as problem:
            raise ValueError(problem) from problem
