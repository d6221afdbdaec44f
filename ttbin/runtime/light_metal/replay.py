"""Replays a .ttlm on a freshly opened device. It stands in a session where a `Runner` stands for a TTNN program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ttbin.device.interpreter import describe_command
from ttbin.errors import Error
from ttbin.formats.ttlm.writing import write_ttlm
from ttbin.metal.capture import Capture, carry_out, running_captures
from ttbin.metal.comparing import CompareError
from ttbin.model.binary import Binary
from ttbin.model.commands import BUILT_IN, NUMERICS, CreateKernel
from ttbin.model.program import Program, Value
from ttbin.ops.numerics import Numerics
from ttbin.runtime.inputs import Shards
from ttbin.runtime.light_metal.built_in import OUTPUT, BuiltIn
from ttbin.runtime.light_metal.checking import content_of, hardware_for
from ttbin.runtime.light_metal.deferring import DeferringMachine
from ttbin.runtime.options import Options
from ttbin.runtime.plan import Output
from ttbin.runtime.resources import Resources
from ttbin.tensors.dtypes import Array

_PROGRESS_EVERY = 256  # commands


@dataclass(slots=True)
class Tally:
    """How far the last replay came."""

    commands: int = 0  # that succeeded; after a failure, this is the index of the one that failed
    launches: int = 0
    compares: int = 0


class Replay:
    def __init__(self, binary: Binary, options: Options) -> None:
        self.content, self._options = content_of(binary), options
        self.hardware = hardware_for(binary, options.system, options.l1_small_size, options.memory_map)
        self.tally, self.resources, self._recording = Tally(), Resources(), Capture()
        kernels = [kernel for kernel in self.content.all_of(CreateKernel) if kernel.path.startswith(BUILT_IN)]
        self._has_built_ins = bool(kernels)
        recorded = {kernel.config.defines.get(NUMERICS) for kernel in kernels if "TTBIN_IN0" in kernel.config.defines}
        if options.numerics is Numerics.REFERENCE or (options.numerics is not Numerics.FAST and None in recorded):
            raise Error(f"{binary.name} cannot be replayed with {options.numerics} numerics: leave --numerics out")
        try:
            outputs = [
                BuiltIn.of(each.path, each.config.defines).op for each in kernels if each.path == BUILT_IN + OUTPUT
            ]
            values = tuple(Value(id, value.spec) for id, op in enumerate(outputs) for value in op.operands)
        except Error as error:
            raise Error(f"{binary.name}: {error}") from error
        # What a session needs to know: that it takes nothing, and what it gives.
        program = Program("main", False, (), values, ())
        self.binary = replace(binary, programs=(program,), mesh_shape=self.hardware.mesh_shape, light_metal=None)

    def seeded_inputs(self) -> list[Array]:
        return []

    def prepare(self, inputs: Sequence[Shards]) -> tuple["Replay", list[Array]]:
        if inputs:
            raise Error(f"{self.binary.name} holds its own data, and takes no inputs")
        return self, []

    def run(self, inputs: Sequence[Array], progress: Callable[[float], None] | None) -> list[Output]:
        hardware, commands = self.hardware, self.content.commands
        machine = DeferringMachine(hardware.memory_map, hardware.mesh_shape, self._options, self._has_built_ins)
        machine.traces, self._recording = self.content.traces, Capture()
        captures = running_captures() + [self._recording] * (self._options.capture is not None)
        for capture in captures:
            capture.is_of_replay = True
        try:
            try:
                for index, command in enumerate(commands):
                    carry_out(machine, command, captures)
                    if progress and not index % _PROGRESS_EVERY:
                        progress(index / len(commands))
            except Error:
                machine.finish()  # a compare that has waited may have failed before this
                raise
            outputs = machine.finish()
        except Error as error:
            self.tally = Tally(machine.position, machine.launches, machine.compares)
            place = f"{self.binary.name}: {describe_command(machine.position, commands[max(machine.position, 0)])}"
            error.args = (f"{place}: {error}{self._advice(error)}",)
            raise
        self.tally = Tally(len(commands), machine.launches, machine.compares)
        if len(outputs) != len(self.binary.programs[0].outputs):
            raise Error(f"{self.binary.name} does not launch each of its {BUILT_IN}{OUTPUT} kernels once")
        return [shards if len(shards) > 1 else shards[0] for shards in outputs]

    def _advice(self, error: Error) -> str:
        if not (isinstance(error, CompareError) and self.hardware.source == "inferred" and self.tally.launches):
            return ""
        layout = self.hardware.memory_map
        guess = f"{layout.arch} with dram_base={layout.dram_base},l1_top={layout.l1_top},alignment={layout.alignment}"
        return f"\n  The memory map was inferred as {guess}; --system and --memory-map give another."

    def capture(self, inputs: Sequence[Shards], outputs: Sequence[Output]) -> None:
        assert self._options.capture is not None
        write_ttlm(self._recording.content(), self._options.capture)
