"""How long a .ttlm's launches would take on the chip.

A built-in kernel is priced as its TTNN op is. Stock kernels are run, and what they move and compute is priced by the
same constants. Of a kernel that ttbin does not have, only the start is counted.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from ttbin.analysis.timing.prediction import TimedLaunch, TimedOp, Timing, timed
from ttbin.device.interpreter import Built, describe_command
from ttbin.device.memory_map import MemoryMap
from ttbin.device.program import MetalProgram
from ttbin.errors import Error
from ttbin.files import StrPath
from ttbin.metal.arithmetic import fidelity_of
from ttbin.metal.context import Context
from ttbin.metal.launch import Launch
from ttbin.metal.library import Library, stock_kernel
from ttbin.metal.machine import Machine
from ttbin.model.binary import Binary
from ttbin.model.metal import ComputeConfig
from ttbin.model.program import Op
from ttbin.ops.costs import Hardware, Settings, Task
from ttbin.ops.costs.hardware import FITTED, PHASE_CYCLES
from ttbin.ops.costs.launches import task_of
from ttbin.ops.costs.vector import apply_functions
from ttbin.ops.costs.work import Work, price
from ttbin.runtime.light_metal.built_in import BuiltIn
from ttbin.runtime.light_metal.checking import built_in_kernel, content_of, hardware_for, launches_of, without_firmware
from ttbin.runtime.light_metal.checksums import CHECKSUM

_OPERAND_KIB = 2


def time_commands(binary: Binary, system: StrPath | None, l1_small_size: int) -> Timing:
    """Launches count one after the other, also those on different chips of a mesh."""
    content, target = content_of(binary), hardware_for(binary, system, l1_small_size)
    timer = _Timer(target.memory_map, target.mesh_shape)
    timer.traces = without_firmware(content)
    for index, command in enumerate(content.commands):
        timer.location = f'loc("command {index}")'
        try:
            timer.execute(command)
        except Error as error:
            raise Error(f"{binary.name}: {describe_command(index, command)}: {error}") from error
    return Timing(binary, binary.programs[0], timer.hardware, timer.ops, timer.ops)


class _Timer(Machine):
    """No stock kernel's work depends on its data, so none is written or compared."""

    def __init__(self, memory_map: MemoryMap, mesh_shape: tuple[int, int]) -> None:
        super().__init__(memory_map, mesh_shape, Library())
        self.hardware, self.location = Hardware.of(self.chip), ""
        self.ops: list[TimedOp] = []
        self._priced: dict[int, tuple[Op, tuple[TimedLaunch, ...]]] = {}

    def write(self, *_: object) -> None:
        pass

    def compare(self, *_: object) -> None:
        pass

    def launch(self, built: Built) -> None:
        if all(kernel.path == CHECKSUM for kernel in built.program.kernels):  # no part of the workload
            return
        if kernel := built_in_kernel(built.program):
            if id(kernel.config) not in self._priced:
                op = BuiltIn.of(kernel.path, kernel.config.defines).op
                tasks = [
                    task_of(op, each, self.mesh.shape, self.chip.arch) for each in launches_of(op, built.devices[0])
                ]
                self._priced[id(kernel.config)] = op, timed(tasks, self.hardware)
            op, launches = self._priced[id(kernel.config)]
        else:
            launches = (self._tile_kernels(built),)
            op = Op(launches[0].task.name, (), (), {})
        self.ops.append(TimedOp(replace(op, location=self.location), "main", launches))

    def _tile_kernels(self, built: Built) -> TimedLaunch:
        program, contexts = built.program, []
        if is_known := all(stock_kernel(kernel.path) for kernel in program.kernels):
            built.devices[0].queue.launch(program)
            launch = Launch(built.devices[0], program, self.library)
            launch.run()
            contexts = launch.contexts
        work = _work(_task(program, is_known), self.hardware, contexts)
        cost = price(work, FITTED)
        return TimedLaunch(work.task, cost, round(cost.ns))


def _task(program: MetalProgram, is_known: bool) -> Task:
    kernel = max(program.kernels, key=lambda each: isinstance(each.config, ComputeConfig))
    phases = fidelity_of(kernel.config).phases if isinstance(kernel.config, ComputeConfig) else 0
    cores = {core for each in program.kernels for core in each.cores.cores()}
    name = PurePosixPath(kernel.path).stem if is_known else "unknown kernels"
    return Task(name, max(len(cores), 1), (), (), Settings(phases))


def _work(task: Task, hardware: Hardware, contexts: Sequence[Context]) -> Work:
    """Each of the reader, the writer and the engine has the work of its busiest core."""
    work, steps = Work(task, hardware), Counter[str]()
    for context in contexts:
        counts = context.counts
        if isinstance(context.config, ComputeConfig):
            steps |= counts.steps
            continue
        mover = work.reader if context.config.processor else work.writer
        work.dram_bytes += counts.dram_bytes
        mover.all_cores_bytes += counts.l1_bytes
        if (moved := counts.dram_bytes + counts.l1_bytes) > mover.bytes:
            mover.dram_trips, mover.l1_trips = counts.dram_transfers, counts.l1_transfers
            mover.commands, mover.bytes = counts.dram_transfers + counts.l1_transfers, moved
    work.engine.tile, products = steps.pop("pack", 0), steps.pop("matmul", 0)
    work.steps = max(work.engine.tile, products, 1)
    work.engine.known_cycles = products * PHASE_CYCLES * task.settings.phases
    work.engine.operand_kib = products * _OPERAND_KIB
    for function, count in steps.items():
        apply_functions(work, count, () if function in ("add", "subtract", "multiply") else (function,))
    return work
