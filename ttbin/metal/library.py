"""Finds the Python function that stands for a kernel's source path. A file only ever names a kernel."""

import os
import re
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ttbin.errors import Error, UnsupportedError
from ttbin.files import StrPath
from ttbin.metal.stock import STOCK, Stock

KernelFunction = Callable[[Any], None]
_DEFINES_A_KERNEL = re.compile(r"^def kernel_main\(", re.MULTILINE)
_LONGEST_PATH = 32  # parts


def _parts(path: str) -> list[str]:
    """Without any that could lead out of a folder."""
    return [part for part in re.split(r"[/\\\0]", path) if part.strip(".")][-_LONGEST_PATH:]


def stock_kernel(path: str) -> Stock | None:
    """The path may start anywhere above tt-metal's own folder."""
    parts = _parts(path)
    return next(filter(None, (STOCK.get("/".join(parts[start:])) for start in range(len(parts)))), None)


class Library:
    """The user's kernels come before the stock ones. Each of `places` is a folder of kernels, or one Python file."""

    def __init__(self, places: StrPath | Sequence[StrPath] = ()) -> None:
        given = [places] if isinstance(places, str | os.PathLike) else places
        self._places = [Path(place) for place in given]
        for place in self._places:
            if not os.path.exists(place):  # noqa: PTH110 (`Path.exists` can raise)
                raise Error(f"the kernel path {place} does not exist")
        self._modules: dict[Path, dict[str, Any]] = {}
        self.found: dict[str, KernelFunction] = {}

    def find(self, path: str) -> KernelFunction:
        if path not in self.found:
            stock = stock_kernel(path)
            own = filter(None, (self._in_place(place, _parts(path) or ["kernel"]) for place in self._places))
            if not (function := next(own, stock.function if stock else None)):
                raise UnsupportedError(unknown_kernel(path))
            self.found[path] = function
        return self.found[path]

    def _in_place(self, place: Path, parts: list[str]) -> KernelFunction | None:
        stem = Path(parts[-1]).stem
        if not place.is_dir():
            module = self._module(place)
            return _own_function(module, stem) or (module.get("kernel_main") if place.stem == stem else None)
        for start in range(len(parts)):
            file = place.joinpath(*parts[start:-1], f"{stem}.py")
            # A .ttlm chooses the name, so it must not be able to start any other script that lies there.
            if os.path.isfile(file) and _DEFINES_A_KERNEL.search(_source(file)):  # noqa: PTH113 (`is_file` can raise)
                return self._module(file).get("kernel_main")
        return None

    def _module(self, file: Path) -> dict[str, Any]:
        if file not in self._modules:
            try:
                self._modules[file] = runpy.run_path(str(file))
            except Exception as problem:
                raise Error(f"cannot load the kernels of {file}: {type(problem).__name__}: {problem}") from problem
        return self._modules[file]


def _source(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", "replace")
    except OSError as error:
        raise Error(f"cannot read {file}: {error.strerror}") from error


def _own_function(module: dict[str, Any], name: str) -> KernelFunction | None:
    """What the file only imports is no kernel."""
    function = module.get(name)
    return function if callable(function) and getattr(function, "__module__", None) == module["__name__"] else None


def unknown_kernel(path: str) -> str:
    stem = Path((_parts(path) or ["kernel"])[-1]).stem
    return (
        f"ttbin has no equivalent of the kernel {path}. Write one in Python, as `def kernel_main(k)` in "
        f"FOLDER/{stem}.py, and give it with --kernel-path FOLDER"
    )
