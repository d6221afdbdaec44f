"""An opened file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ttbin.model.attributes import Dense
from ttbin.model.program import Module, Program
from ttbin.model.system import System

if TYPE_CHECKING:
    from ttbin.model.commands import LightMetal


def port_key(side: str, number: int) -> str:
    """The key of the golden of an "input" or an "output"."""
    return f"{side}_{number}"


def op_key(label: str) -> str:
    """The key for the golden of an op that has no location of its own."""
    return f"op_{label}"


def side_of(key: str) -> str:
    """Whether a golden is for an "input" or an "output". It is empty for an op's."""
    side, _, number = key.partition("_")
    return side if side in ("input", "output") and number.isdecimal() else ""


@dataclass(frozen=True, slots=True)
class Golden:
    """A tensor that the file expects to see."""

    key: str  # "input_0", "output_0", or the location of the op whose result it is
    device: int
    value: Dense


@dataclass(frozen=True, slots=True)
class Origin:
    """Who wrote a file, and how it was read."""

    format: str = ""  # "ttnn", "ttm", "ttsys", ...; empty for a binary that was made in memory
    version: str = ""  # the compiler's
    schema_hash: str = ""
    git_hash: str = ""
    layout_date: str = ""  # when upstream introduced the file's layout; empty if it is unknown
    layout_commit: str = ""
    read_from: str = "payload"  # or "text"
    note: str = ""  # why the text was used, or what is special about the layout


@dataclass(frozen=True, slots=True)
class Binary:
    name: str  # the path that it was opened by, for messages
    programs: tuple[Program, ...]
    system: System | None = None
    mesh_shape: tuple[int, int] = (1, 1)
    module: Module = field(default=Module(), compare=False, repr=False)
    origin: Origin = field(default=Origin(), compare=False)
    text: bytes | memoryview = field(default=b"", compare=False, repr=False)  # the module that it embeds, in UTF-8
    goldens: Sequence[Golden] = field(default=(), repr=False)
    cpu_libraries: Mapping[int, bytes | memoryview] = field(default_factory=dict, repr=False)  # ELF files by their id
    light_metal: "LightMetal | None" = field(default=None, repr=False)  # of a .ttlm, whose one program lists it
