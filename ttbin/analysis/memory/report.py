"""How much of a chip's memory a program takes, where it peaks, and what goes wrong. Sizes are bytes in each bank."""

from dataclasses import dataclass

from ttbin.analysis.wording import describe_type
from ttbin.errors import Error
from ttbin.files import StrPath
from ttbin.model.binary import Binary
from ttbin.model.locations import describe_location
from ttbin.model.program import Program
from ttbin.model.tensor import BufferType
from ttbin.ops.footprints.script import CB
from ttbin.runtime.capacity import chip_for
from ttbin.runtime.placement import L1_SMALL_SIZE, Allocation, Overflow, Placement, Step, place


@dataclass(frozen=True, slots=True)
class OpPlace:
    program: str
    index: int  # among that program's ops
    op: str
    location: str


@dataclass(frozen=True, slots=True)
class LiveTensor:
    name: str  # "%3", "%arg0", or what a temporary tensor is for
    type: str
    bytes_per_bank: int
    address: int
    made_by: OpPlace | None


@dataclass(frozen=True, slots=True)
class RegionUse:
    banks: int
    capacity: int
    peak: int  # for L1: tensors, and the CBs of the program that is running
    headroom: int  # negative for an overflow
    exact: bool
    at: OpPlace | None  # None if the inputs alone make the peak
    launch: str
    cbs: tuple[CB, ...]
    live: tuple[LiveTensor, ...]  # largest first


@dataclass(frozen=True, slots=True)
class Failure:
    kind: str  # "buffer_allocation", "cbs_exceed_l1", "cbs_clash_with_tensors"
    memory: str
    message: str
    shortfall: int
    exact: bool
    at: OpPlace | None


@dataclass(frozen=True, slots=True)
class OpUse:
    at: OpPlace
    dram: int
    l1: int
    l1_small: int
    cb_bytes: int
    exact: bool
    doubt: str


@dataclass(frozen=True, slots=True)
class MemoryReport:
    file: str
    program: str
    arch: str
    grid: tuple[int, int]
    fits: bool
    l1: RegionUse
    l1_small: RegionUse
    dram: RegionUse
    overflows: tuple[Failure, ...]  # in order; a card stops at the first
    leaks: tuple[LiveTensor, ...]  # neither deallocated nor returned, so held until their function ends
    ops: tuple[OpUse, ...]  # those that allocate or launch, in the order of running


def memory_report(
    binary: Binary,
    program: Program,
    system: StrPath | None = None,
    l1_small_size: int = L1_SMALL_SIZE,
    keep_inputs: bool = False,
) -> MemoryReport:
    """The first run of `program`, on one chip."""
    if binary.origin.format == "ttm":
        raise Error(f"{binary.name}: memory is not predicted for a .ttm binary; give a .ttnn, a .ttlm or TTNN MLIR")
    chip = chip_for(binary, system)
    if binary.light_metal:  # it describes no chip, but its addresses tell
        from ttbin.runtime.light_metal.checking import hardware_for

        memory_map = hardware_for(binary, system, l1_small_size).memory_map
        chip, l1_small_size = memory_map.chip(), memory_map.l1_small_size
    placement = place(binary, program, chip, l1_small_size, keep_inputs)
    describe = _Describer(binary, placement)
    return MemoryReport(
        file=binary.name,
        program=program.name,
        arch=chip.arch,
        grid=chip.grid,
        fits=not placement.overflows,
        l1=describe.region(BufferType.L1),
        l1_small=describe.region(BufferType.L1_SMALL),
        dram=describe.region(BufferType.DRAM),
        overflows=tuple(map(describe.failure, placement.overflows)),
        leaks=tuple(map(describe.tensor, placement.leaks)),
        ops=tuple(map(describe.op, filter(_takes_memory, placement.steps))),
    )


def _takes_memory(step: Step) -> bool:
    is_maker = any(result and result.maker is step for result in step.results)
    return bool(step.footprint.events or step.launches or is_maker or not step.exact)


class _Describer:
    def __init__(self, binary: Binary, placement: Placement) -> None:
        self._placement = placement
        self._programs = {program.name: program for program in binary.programs}
        self._indices = {id(op): index for program in binary.programs for index, op in enumerate(program.ops)}

    def site(self, step: Step) -> OpPlace:
        return OpPlace(
            step.scope.function, self._indices[id(step.op)], step.op.name, describe_location(step.op.location)
        )

    def op(self, step: Step) -> OpUse:
        cb_bytes = max((launch.cb_bytes for launch in step.launches), default=0)
        return OpUse(self.site(step), step.dram, step.l1, step.l1_small, cb_bytes, step.exact, step.footprint.doubt)

    def tensor(self, allocation: Allocation) -> LiveTensor:
        name, maker, buffer = allocation.name or allocation.role, allocation.maker, allocation.buffer
        if maker and allocation in maker.results:
            name = self._programs[maker.scope.function].name_of(maker.op.results[maker.results.index(allocation)])
        site = self.site(maker) if maker else None
        return LiveTensor(name, describe_type(allocation.spec), buffer.bytes_per_bank, buffer.address, site)

    def region(self, kind: BufferType) -> RegionUse:
        region, peak = self._placement.device.regions[kind], self._placement.peaks[kind]
        live = [
            each for each in self._placement.allocations if each.buffer.region is region and each.alive_at(peak.moment)
        ]
        live.sort(key=lambda each: -each.buffer.bytes_per_bank)
        return RegionUse(
            banks=region.banks,
            capacity=region.capacity,
            peak=peak.bytes_per_bank,
            headroom=region.capacity - peak.bytes_per_bank,
            exact=self._is_exact(peak.step, live),
            at=self.site(peak.step) if peak.step else None,
            launch=peak.launch.name if peak.launch else "",
            cbs=tuple(cb for cb in peak.launch.cbs if not cb.aliased) if peak.launch else (),
            live=tuple(map(self.tensor, live)),
        )

    def failure(self, overflow: Overflow) -> Failure:
        error, step = overflow.error, overflow.step
        site = self.site(step) if step else None
        return Failure(error.kind, error.memory.value, str(error), error.shortfall, self._is_exact(step, []), site)

    @staticmethod
    def _is_exact(step: Step | None, live: list[Allocation]) -> bool:
        """A result's size is declared, so it is exact whoever made it. What else an op leaves is as sure as the op."""
        leftovers = (each.maker for each in live if each.role != "result")
        return all(maker.exact for maker in (step, *leftovers) if maker)
