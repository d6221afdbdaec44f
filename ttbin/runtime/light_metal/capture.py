"""Records a run of a TTNN program as LightMetal commands, which are replayed as they are made."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ttbin.device.memory_map import MemoryMap, parse_settings
from ttbin.errors import Error, UnsupportedError
from ttbin.formats.flat.writer import MAX_SIZE
from ttbin.formats.ttlm.writing import write_ttlm
from ttbin.metal.comparing import CompareError
from ttbin.metal.recording import described
from ttbin.model import commands
from ttbin.model.binary import Binary
from ttbin.model.commands import BUILT_IN, DEVICES, AddressOf, Command, LightMetal
from ttbin.model.cores import CoreCoord, CoreRangeSet
from ttbin.model.metal import BufferConfig, CircularBufferConfig, ComputeConfig
from ttbin.model.program import Op, Program
from ttbin.model.tensor import BufferType, TensorSpec
from ttbin.ops.call import Slot
from ttbin.ops.numerics import Numerics, held_as
from ttbin.runtime.capacity import chip_for
from ttbin.runtime.inputs import Shards, uploaded
from ttbin.runtime.light_metal.built_in import OUTPUT, as_bytes, declared_config, interleaved_config
from ttbin.runtime.light_metal.checking import launches_of
from ttbin.runtime.light_metal.checksums import CHECKSUM, checksum
from ttbin.runtime.light_metal.deferring import DeferringMachine
from ttbin.runtime.light_metal.following import Follower, Resident, Run, Transfer
from ttbin.runtime.light_metal.values import given
from ttbin.runtime.options import Options
from ttbin.runtime.plan import Output, shards_of
from ttbin.runtime.resources import Resources

_CORE = CoreCoord(0, 0)


def capture_run(
    binary: Binary,
    program: Program,
    options: Options,
    resources: Resources,
    inputs: Sequence[Shards],
    outputs: Sequence[Output],
) -> None:
    """`outputs` are those that the run has given. No file is written unless its replay gives the same."""
    assert options.capture is not None
    if options.numerics is Numerics.REFERENCE:
        raise UnsupportedError(
            "a capture holds tensors in the device's formats, which reference numerics do not keep to"
        )
    follower = Follower(binary, options, resources)
    slots = []
    for value, shards in zip(program.inputs, inputs, strict=True):
        tensors = [given(uploaded(array, value.spec), held_as(value.dtype, Numerics.FAST)) for array in shards.arrays]
        slots.append(Slot.of([tensors[number] for number in shards.sharing]))
    for value, slot, output in zip(program.outputs, follower.lower(program, slots), outputs, strict=True):
        assert slot
        follower.output(value, slot, shards_of(output))
    try:
        _require_room(follower.steps)
        follower.compute()
        content = _Queue(binary, options).play(follower.steps)
    except CompareError as error:
        raise UnsupportedError(
            f"cannot capture {binary.name}: a replay would not give this run's bits: {error}"
        ) from error
    except Error as error:
        raise type(error)(f"cannot capture {binary.name}: {error}") from error
    write_ttlm(content, options.capture)


def _specs(resident: Resident) -> list[TensorSpec]:
    return [
        resident.spec if shape == resident.spec.shape else replace(resident.spec, shape=shape)
        for shape in resident.shapes
    ]


def _residents(step: Transfer | Run) -> list[Resident]:
    return step.residents if isinstance(step, Run) else [step.resident]


def _require_room(steps: Sequence[Transfer | Run]) -> None:
    """Before any data is made."""
    total = 0
    for step in steps:
        for resident in _residents(step):
            if (size := interleaved_config(resident.spec).size) > MAX_SIZE:
                raise UnsupportedError(f"{resident.spec} takes {size:,} bytes, and a .ttlm's buffers have under 2 GiB")
        if isinstance(step, Transfer):
            total += interleaved_config(step.resident.spec).size * len(step.tensors or step.arrays)
    if total > MAX_SIZE:
        raise UnsupportedError(f"its data takes {total:,} bytes, and a .ttlm file has under 2 GiB")


class _Queue:
    def __init__(self, binary: Binary, options: Options) -> None:
        memory_map = MemoryMap.of(chip_for(binary, options.system), options.l1_small_size)
        parse_settings(str(memory_map))  # refuses a chip that a replay would refuse
        self._machine = DeferringMachine(memory_map, binary.mesh_shape, options)
        self._commands: list[Command] = []
        self._ids = itertools.count()
        self._sums = next(self._ids)  # the buffer of checksums
        self._checksums: list[int] = []
        self._buffers: dict[Resident, list[int]] = {}
        self._programs: dict[object, tuple[int, int]] = {}  # ids of a program and its kernel, as ttnn caches them
        self._footprints: dict[object, tuple[CoreCoord | CoreRangeSet, list[int]]] = {}

    def _submit(self, command: Command) -> None:
        self._machine.execute(command)
        self._commands.append(command)

    def play(self, steps: Sequence[Transfer | Run]) -> LightMetal:
        """A buffer lives from its first use to its last."""
        last_use = {resident: step for step in steps for resident in _residents(step)}
        size = 4 * max(sum(isinstance(step, Transfer) and not step.is_read for step in steps), 1)
        self._submit(commands.BufferCreate(self._sums, BufferConfig(BufferType.DRAM, size, size)))
        for step in steps:
            for resident in _residents(step):
                if resident not in self._buffers:
                    self._buffers[resident] = [
                        self._allocate(spec, device) for device, spec in enumerate(_specs(resident))
                    ]
            if isinstance(step, Run):
                self._launch(step)
            else:
                self._transfer(step)
            for resident in _residents(step):
                for id in self._buffers.pop(resident, ()) if last_use[resident] is step else ():
                    self._submit(commands.BufferDelete(id))
        if self._checksums:
            self._submit(commands.LightMetalCompare(self._sums, np.array(self._checksums, "<u4").tobytes()))
        self._submit(commands.BufferDelete(self._sums))
        self._submit(commands.Finish())
        self._machine.finish()
        return described(self._commands, self._machine)

    def _allocate(self, spec: TensorSpec, device: int) -> int:
        id = next(self._ids)
        try:
            self._submit(commands.BufferCreate(id, declared_config(spec), device=device))
        except Error:  # as a run does, carry on where a chip would have no room, or not these cores
            self._submit(commands.BufferCreate(id, interleaved_config(spec), device=device))
        return id

    def _transfer(self, step: Transfer) -> None:
        data: dict[int, memoryview] = {}  # devices that hold the same values share them in the file
        parts = zip(self._buffers[step.resident], _specs(step.resident), itertools.cycle(step.arrays))
        for buffer, spec, array in parts:
            if id(array) not in data:
                data[id(array)] = as_bytes(array, spec)
            if step.is_read:
                self._submit(commands.EnqueueReadBuffer(buffer))
                self._submit(commands.LightMetalCompare(buffer, data[id(array)]))
            else:
                self._submit(commands.EnqueueWriteBuffer(buffer, data[id(array)]))
        if not step.is_read:
            buffers = self._buffers[step.resident]
            self._run(CHECKSUM, {}, _CORE, (), [AddressOf(self._sums), len(self._checksums), *map(AddressOf, buffers)])
            self._checksums.append(checksum(data[id(array)] for _, array in zip(buffers, itertools.cycle(step.arrays))))
        step.arrays = []  # a model's weights are not held twice

    def _launch(self, step: Run) -> None:
        path, defines, devices = step.built_in.path, step.built_in.defines(), range(len(step.residents[0].shapes))
        l1 = [device.regions[BufferType.L1] for device in self._machine.mesh.devices]
        room = min(region.lowest_occupied for region in l1)
        if (key := (path, *defines.items(), room, l1[0].allocated, l1[0].lowest_occupied)) not in self._footprints:
            self._footprints[key] = self._fullest_launch(step.built_in.op, room)
        args = [AddressOf(id) for resident in step.residents for id in self._buffers[resident]]
        self._run(path, defines, *self._footprints[key], args, devices)

    def _run(
        self,
        path: str,
        defines: dict[str, str],
        cores: CoreCoord | CoreRangeSet,
        cb_sizes: Sequence[int],
        args: Sequence[int | AddressOf],
        devices: Sequence[int] = (0,),
    ) -> None:
        if len(self._machine.mesh.devices) > 1:
            defines = defines | {DEVICES: ",".join(map(str, devices))}
        key = (path, *defines.items(), cores, *cb_sizes)
        if key not in self._programs or path == BUILT_IN + OUTPUT:
            self._programs[key] = self._create_program(path, defines, cores, cb_sizes)
        program, kernel = self._programs[key]
        first = cores.ranges[0].start if isinstance(cores, CoreRangeSet) else cores
        self._submit(commands.SetRuntimeArgs(kernel, first, tuple(args)))
        self._submit(commands.EnqueueProgram(program))

    def _fullest_launch(self, op: Op, room: int) -> tuple[CoreCoord | CoreRangeSet, list[int]]:
        """The cores and CB sizes of the program whose CBs take most, among those of ttnn's for the op that fit."""
        launches = launches_of(op, self._machine.mesh.devices[0])
        fitting = [launch for launch in launches if launch.program.cb_end(self._machine.chip) <= room]
        launch = max(fitting, key=lambda launch: launch.cb_bytes, default=None)
        return (launch.cores, [cb.size for cb in launch.cbs if not cb.aliased]) if launch else (_CORE, [])

    def _create_program(
        self, path: str, defines: dict[str, str], cores: commands.Cores, cb_sizes: Sequence[int]
    ) -> tuple[int, int]:
        program, kernel = next(self._ids), next(self._ids)
        self._submit(commands.ProgramConstructor(program))
        self._submit(commands.CreateKernel(kernel, program, path, cores, ComputeConfig(defines=defines)))
        if cb_sizes:
            config = CircularBufferConfig(sum(cb_sizes))
            self._submit(commands.CreateCircularBuffer(next(self._ids), program, cores, config))
        return program, kernel
