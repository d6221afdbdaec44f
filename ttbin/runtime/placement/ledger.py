"""Plays ops on a device one at a time, and keeps the books: who holds which buffer, the peaks and the overflows."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from ttbin.device.device import Device
from ttbin.device.errors import OutOfMemoryError
from ttbin.errors import Error
from ttbin.model.metal import BufferConfig
from ttbin.model.program import Op
from ttbin.model.tensor import BufferType, MemoryConfig, TensorSpec
from ttbin.ops.footprints import footprint_of
from ttbin.ops.footprints.script import Allocate, Footprint, Free, L1State, Launch
from ttbin.runtime.placement.records import Allocation, Overflow, Peak, Scope, Step
from ttbin.tensors.shards import buffer_config

_NOTHING = Footprint()


@dataclass(eq=False, slots=True)
class Handle:
    """A tensor as the runtime holds it. A buffer lives until the last of its handles is released."""

    allocation: Allocation
    retained: bool = False  # `deallocate` ignores it
    released: bool = False


class Ledger:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.steps: list[Step] = []
        self.allocations: list[Allocation] = []
        self.overflows: list[Overflow] = []
        self.peaks = dict.fromkeys(device.regions, Peak())
        self.step: Step | None = None
        self._dram, self._l1, self._small = (
            device.regions[kind] for kind in (BufferType.DRAM, BufferType.L1, BufferType.L1_SMALL)
        )
        self._moment = 0
        self._footprints: dict[Hashable, Footprint] = {}
        self._cached: dict[Hashable, Allocation] = {}
        device.on_overflow = self._overflowed

    def begin(self, op: Op, scope: Scope, operands: Sequence[Handle | None]) -> Step:
        """Start the step of an op that takes no memory itself."""
        used = self._dram.allocated, self._l1.allocated, self._small.allocated
        self.step = Step(op, scope, _NOTHING, allocations_of(operands), (), *used)
        self.steps.append(self.step)
        return self.step

    def run(
        self, op: Op, scope: Scope, operands: Sequence[Handle | None], given: Footprint | None = None
    ) -> list[Handle | None]:
        """Allocate for an op and launch its programs. Handles pair up with the op's operands and results."""
        step = self.begin(op, scope, operands)
        step.footprint = self._footprint_of(op) if given is None else given
        slots = [held for held, value in zip(step.operands, op.operands, strict=True) if type(value.type) is not str]
        first_own = len(slots)
        for event in step.footprint.events:
            if type(event) is Allocate:
                slots.append(self._allocate_for(event))
            elif type(event) is Free:
                self._free(slots[event.slot])
            elif type(event) is Launch:
                self.launch(event, step)
        held = iter([None if slot is None else self.hold(slots[slot]) for slot in step.footprint.results])
        results = [None if type(value.type) is str else next(held) for value in op.results]
        for allocation in slots[first_own:]:
            if allocation and not allocation.holders:
                self._free(allocation)
        step.results = allocations_of(results)
        return results

    def upload(self, spec: TensorSpec | str, role: str, name: str = "") -> Handle | None:
        """A new buffer for `spec`, if that is a tensor on the device."""
        if isinstance(spec, str) or spec.memory.buffer_type not in self.device.regions:
            return None
        try:
            config = buffer_config(spec)
        except Error:  # `ttbin check` reports an impossible shard spec; here it only makes the figures rougher
            config = buffer_config(replace(spec, memory=MemoryConfig(spec.memory.buffer_type)))
        allocation = self.allocate(spec, config, role)
        allocation.name = name
        return self.hold(allocation)

    def hold(self, allocation: Allocation | None, retained: bool = False) -> Handle | None:
        if allocation is None:
            return None
        allocation.holders += 1
        return Handle(allocation, retained)

    def release(self, handle: Handle | None, force: bool = False) -> None:
        """What `ttnn.deallocate` does. With `force`, the buffer goes even if other tensors share it."""
        if handle is None or handle.retained or handle.released:
            return
        handle.released = True
        handle.allocation.holders -= 1
        if force or not handle.allocation.holders:
            self._free(handle.allocation)

    def l1_state(self) -> L1State:
        return L1State(max(self._l1.capacity - self._l1.allocated, 0), max(self._l1.lowest_occupied, self._l1.base))

    def _footprint_of(self, op: Op) -> Footprint:
        # Readers share equal types and attributes, and identity is far cheaper to hash.
        types = [id(value.type) for value in op.operands + op.results if type(value.type) is not str]
        key = (op.name, id(op.attributes), len(op.results), *types)
        if known := self._footprints.get(key):
            return known
        l1 = self.l1_state()
        if known := self._footprints.get((key, l1)):
            return known
        known = footprint_of(self.device.chip, l1, op)
        self._footprints[(key, l1) if known.depends_on_l1 else key] = known
        return known

    def _allocate_for(self, event: Allocate) -> Allocation | None:
        if event.config.buffer_type not in self.device.regions:
            return None
        if event.cache_key is None:
            return self.allocate(event.spec, event.config, event.role)
        if event.cache_key not in self._cached:
            self._cached[event.cache_key] = self.allocate(event.spec, event.config, event.role)
            self.hold(self._cached[event.cache_key])
        return self._cached[event.cache_key]

    def allocate(self, spec: TensorSpec, config: BufferConfig, role: str) -> Allocation:
        self._moment += 1
        buffer = self.device.allocate(config)
        allocation = Allocation(buffer, spec, role, self.step, self._moment)
        self.allocations.append(allocation)
        region, step = buffer.region, self.step
        if region.allocated > self.peaks[region.kind].bytes_per_bank:
            self.peaks[region.kind] = Peak(region.allocated, step, self._moment)
        if step:
            if region is self._dram:
                step.dram = max(step.dram, region.allocated)
            elif region is self._l1:
                step.l1 = max(step.l1, region.allocated)
            else:
                step.l1_small = max(step.l1_small, region.allocated)
        return allocation

    def _free(self, allocation: Allocation | None) -> None:
        if allocation and allocation.died is None:
            self._moment += 1
            allocation.died = self._moment
            self.device.deallocate(allocation.buffer)

    def launch(self, launch: Launch, step: Step) -> None:
        self.device.queue.launch(launch.program)
        used = self._l1.allocated + launch.cb_bytes
        step.l1 = max(step.l1, used)
        if used > self.peaks[BufferType.L1].bytes_per_bank:
            self.peaks[BufferType.L1] = Peak(used, step, self._moment, launch)

    def _overflowed(self, error: OutOfMemoryError) -> None:
        last = self.overflows[-1] if self.overflows else None
        if last is None or last.step is not self.step or last.error.memory is not error.memory:
            self.overflows.append(Overflow(error, self.step, self._moment))


def allocations_of(handles: Sequence[Handle | None]) -> tuple[Allocation | None, ...]:
    return tuple([handle.allocation if handle else None for handle in handles])
