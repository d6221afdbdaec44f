"""How a footprint is written down: the buffers that an op allocates and frees, and the programs that it launches."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

from ttbin.device.allocator import cb_base
from ttbin.device.program import MetalProgram
from ttbin.errors import Error
from ttbin.model.attributes import Attribute
from ttbin.model.cores import CoreRangeSet
from ttbin.model.metal import BufferConfig, CircularBufferConfig, ComputeConfig
from ttbin.model.system import Chip
from ttbin.model.tensor import BufferType, MemoryConfig, TensorSpec
from ttbin.ops.numerics import Fidelity
from ttbin.tensors.shards import buffer_config

DRAM = MemoryConfig(BufferType.DRAM)
_PLAIN = Fidelity(4)
T = TypeVar("T")


class RejectedError(Error):
    """ttnn refuses these settings, whatever memory is free."""


class CB(NamedTuple):
    name: str
    size: int  # bytes on each core
    aliased: bool = False  # it lies inside a tensor, and costs nothing


class Tensor(NamedTuple):
    slot: int  # operands come first, then what the op allocates
    spec: TensorSpec


class Allocate(NamedTuple):
    spec: TensorSpec
    config: BufferConfig
    role: str
    cache_key: Hashable = None  # given if the program cache keeps the buffer, for every op with this key


class Free(NamedTuple):
    slot: int


@dataclass(frozen=True)
class Launch:
    name: str  # of ttnn's device operation, in short: "Matmul", "Halo"
    cores: CoreRangeSet
    cbs: tuple[CB, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    program: MetalProgram = field(compare=False, repr=False)
    blocking: Mapping[str, int] = field(compare=False)  # in tiles, under the profiler's names: "in0_block_w"

    @cached_property
    def cb_bytes(self) -> int:
        return sum(cb.size for cb in self.cbs if not cb.aliased)


Event = Allocate | Free | Launch


class Footprint(NamedTuple):
    """What is neither freed nor a result is freed when the op ends."""

    events: tuple[Event, ...] = ()
    results: tuple[int | None, ...] = ()  # a slot for each result on the device; an operand's slot makes a view
    launches: tuple[Launch, ...] = ()
    doubt: str = ""  # why the figures are estimates; empty if they are exact
    depends_on_l1: bool = False  # whether ttnn would choose otherwise with more or less free L1


class L1State(NamedTuple):
    free: int  # bytes in each bank
    lowest_occupied: int  # an address


class Settings:
    """An op's attributes, read with the type that they must have."""

    def __init__(self, fields: Mapping[str, Attribute], kind: str = "") -> None:
        self._fields, self.kind = fields, kind

    def __bool__(self) -> bool:
        return bool(self._fields)

    def optional(self, name: str, kind: type[T]) -> T | None:
        value = self._fields.get(name)
        if value is not None and not isinstance(value, kind):
            raise Error(f"its attribute {name} is not of the usual kind")
        return value

    def integer(self, name: str, default: int | None = None) -> int:
        value = self.optional(name, int)
        if (value := default if value is None else value) is None:
            raise Error(f"it has no attribute {name}")
        return value

    def integers(self, name: str) -> tuple[int, ...]:
        value = self._fields.get(name)
        return tuple(item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, int))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def has(self, name: str) -> bool:
        return self._fields.get(name) not in (None, ())

    def record(self, name: str) -> "Settings":
        value = self._fields.get(name)
        return Settings(value, value.kind) if isinstance(value, Mapping) else Settings({})


class Script:
    """What a footprint function works on. `operands` and `results` leave out what is not a tensor."""

    def __init__(
        self,
        chip: Chip,
        l1: L1State,
        name: str = "",
        operands: Sequence[TensorSpec] = (),
        results: Sequence[TensorSpec] = (),
        attributes: Mapping[str, Attribute] | None = None,
        fidelity: Fidelity = _PLAIN,
    ) -> None:
        self.chip, self.name, self.settings, self.fidelity = chip, name, Settings(attributes or {}), fidelity
        self.operands = [Tensor(slot, spec) for slot, spec in enumerate(operands)]
        self.results = list(results)
        self._l1, self._asked_l1 = l1, False
        self._events: list[Event] = []
        self._slots, self._doubt = len(operands), ""

    @property
    def num_cores(self) -> int:
        return self.chip.grid[0] * self.chip.grid[1]

    @property
    def l1(self) -> L1State:
        """L1 as it was when the op began."""
        self._asked_l1 = True
        return self._l1

    @property
    def cb_room(self) -> int:
        """The bytes below the lowest L1 tensor when the op began."""
        return self.l1.lowest_occupied - cb_base(self.chip)

    def estimate(self, why: str) -> None:
        self._doubt = self._doubt or why

    def allocate(self, spec: TensorSpec, role: str = "result", cache_key: Hashable = None) -> Tensor:
        self._events.append(Allocate(spec, buffer_config(spec), role, cache_key))
        self._slots += 1
        return Tensor(self._slots - 1, spec)

    def free(self, tensor: Tensor) -> None:
        """Free a buffer now, even an operand's."""
        self._events.append(Free(tensor.slot))

    def drop(self, tensor: Tensor) -> None:
        """Free a buffer unless it is the caller's."""
        if tensor.slot >= len(self.operands):
            self.free(tensor)

    def launch(
        self,
        name: str,
        cores: CoreRangeSet | int,
        cbs: Iterable[CB],
        inputs: Iterable[Tensor],
        *outputs: Tensor,
        **blocking: int,
    ) -> None:
        """`cores` may be a count of work items, of which each core takes at least one."""
        if isinstance(cores, int):
            cores = _first_cores(min(max(cores, 1), self.num_cores), self.chip.grid[0])
        used = tuple([cb for cb in cbs if cb.size])
        program = _program(name, cores, tuple([cb.size for cb in used if not cb.aliased]))
        program.cb_end(self.chip)  # refuses cores that the chip lacks
        specs = tuple(tensor.spec for tensor in inputs), tuple(tensor.spec for tensor in outputs)
        self._events.append(Launch(name, cores, used, *specs, program, blocking))

    def finish(self, results: Sequence[Tensor | None]) -> Footprint:
        launches = tuple(event for event in self._events if isinstance(event, Launch))
        slots = tuple(tensor and tensor.slot for tensor in results)
        return Footprint(tuple(self._events), slots, launches, self._doubt, self._asked_l1)


_first_cores = lru_cache(maxsize=1024)(CoreRangeSet.filling)


@lru_cache(maxsize=1024)
def _program(name: str, cores: CoreRangeSet, cb_sizes: tuple[int, ...]) -> MetalProgram:
    program = MetalProgram(name)
    program.add_kernel(f"ttbin/builtin/{name}", cores, ComputeConfig())
    for size in cb_sizes:
        program.add_circular_buffer(cores, CircularBufferConfig(size))
    return program


# Returns the op's tensor results in order: None for one on the host.
Rule = Callable[[Script], Sequence[Tensor | None]]
