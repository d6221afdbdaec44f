"""What surrounds the ops of a .ttnn or .ttm file. It changes seldom, so it can be read whatever the layout."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from ttbin.errors import FormatError
from ttbin.formats.flat import Table, open_root
from ttbin.formats.flat.reader import shared_tables
from ttbin.formats.layouts.identify import identify, read_with_nearest
from ttbin.formats.systems.tables import SYSTEM_TYPES, read_system
from ttbin.formats.ttnn.goldens import GOLDEN_TYPES, LazyGoldens, read_goldens
from ttbin.model.system import System

T = TypeVar("T")

MAX_PROGRAMS = 100_000
_CONTAINER_TYPES = ("TTNNBinary", "TTMetalBinary", "Program", "DebugInfo")


class Container:
    def __init__(self, data: bytes | memoryview, name: str, format: str = "ttnn") -> None:
        self.data, self.name = data, name
        self.origin, self.layout = identify(data, name, format)
        self.root = self._read(lambda root: root)
        if self.root.count("programs") > MAX_PROGRAMS:
            raise self.root.damaged(f"it has more than {MAX_PROGRAMS:,} programs")
        self.goldens = LazyGoldens(lambda: self._read(read_goldens, GOLDEN_TYPES))

    def _read(self, read: Callable[[Table], T], types: Sequence[str] = ()) -> T:
        if self.layout:
            return read(open_root(self.data, self.layout.schema, self.name))

        def read_if_it_fits(root: Table) -> T:
            if not root.count("programs") or not _module_text(root):
                raise FormatError(f"{self.name} embeds no module text")
            # Goldens once had the slot that the stages have now.
            debug_info = next(root.each("programs")).get("debug_info")
            if debug_info and not all("source" in stage for stage in debug_info.each("mlir_stages")):
                raise debug_info.damaged("a stage of the compiler has no text")
            return read(root)

        return read_with_nearest(self.data, self.name, self.origin.format, (*_CONTAINER_TYPES, *types), read_if_it_fits)

    @property
    def text(self) -> memoryview:
        """The module that the file was made from, in UTF-8. Empty if the file has none."""
        return _module_text(self.root)

    @cached_property
    def system(self) -> System | None:
        def read(root: Table) -> System | None:
            return read_system(root["system_desc"], self.layout is None) if "system_desc" in root else None

        return self._read(read, SYSTEM_TYPES)

    @property
    def mesh_shape(self) -> tuple[int, int] | None:
        """That of the first program, in files from June 2025 on."""
        first = next(self.root.each("programs"), None)
        shape = first.get("mesh_shape") if first else None
        return (shape["y"], shape["x"]) if shape and min(shape.values()) > 0 else None

    @cached_property
    def cpu_libraries(self) -> dict[int, memoryview]:
        libraries = shared_tables([self.root, *self.root.each("programs")], "dylibs")
        return {library["dylib_id"]: library["raw_file"] for library in libraries}

    def sizes(self) -> dict[str, int]:
        """Bytes of the file by what they hold. The last part is what the others leave: ops and their constants."""
        debug_infos = [program["debug_info"] for program in self.root.each("programs") if "debug_info" in program]
        modules = [info["mlir"] for info in (self.root, *debug_infos) if "mlir" in info]
        sizes = {
            "module text": _string_bytes(modules, "source"),
            "earlier stages": _string_bytes(shared_tables(debug_infos, "mlir_stages"), "source"),
            "C++ text": _string_bytes(debug_infos, "cpp"),
            "goldens": sum(len(golden.value.data) for golden in self.goldens),
            "CPU libraries": sum(map(len, self.cpu_libraries.values())),
        }
        return sizes | {"ops": max(len(self.data) - sum(sizes.values()), 0)}


def _string_bytes(tables: Iterable[Table], field: str) -> int:
    return sum({table.target(field): table.count(field) for table in tables}.values())


def _module_text(root: Table) -> memoryview:
    """Until August 2025 each program had the text, and not the root."""
    owner: Table | None = root
    if "mlir" not in root.type.fields:
        first = next(root.each("programs"), None)
        owner = first.get("debug_info") if first else None
    module: Table | None = owner.get("mlir") if owner else None
    return module.raw("source") if module else memoryview(b"")
