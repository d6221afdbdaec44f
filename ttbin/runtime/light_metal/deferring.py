"""A machine that also has ttbin's built-in kernels.

Their launches are added to one tensor graph, which is fused and run when something looks at the bytes. Until then a
buffer's content is held here, and not in the device's memory. That is exact because allocated buffers never overlap:
whatever could reach the memory in another way (a view, a tile kernel) first has everything written there.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from ttbin.device.buffer import Buffer
from ttbin.device.interpreter import Built, Placed
from ttbin.device.memory_map import MemoryMap
from ttbin.device.program import Kernel
from ttbin.errors import Error, UnsupportedError
from ttbin.kernels.tensor import Tensor
from ttbin.metal.comparing import CompareError, describe_values, find_mismatch, require_size
from ttbin.metal.library import Library
from ttbin.metal.machine import Machine
from ttbin.model.binary import Binary
from ttbin.model.commands import BufferCreate, Command, Data
from ttbin.model.program import Op, Program, Value
from ttbin.model.tensor import TensorSpec
from ttbin.ops.call import Slot, shards_in
from ttbin.ops.numerics import Numerics, held_as
from ttbin.runtime.light_metal.built_in import OUTPUT, BuiltIn, as_bytes, as_values, interleaved_config
from ttbin.runtime.light_metal.checking import buffers_of, built_in_kernel
from ttbin.runtime.light_metal.checksums import CHECKSUM, checksum, checksum_args
from ttbin.runtime.light_metal.values import evaluated, given
from ttbin.runtime.lowering import Lowering
from ttbin.runtime.options import Options
from ttbin.runtime.support import require_support
from ttbin.tensors.dtypes import Array, numpy_dtype

_LONGEST_GRAPH = 20_000  # launches
_NO_PROGRAM = Program("", True, (), (), ())


class Pending(NamedTuple):
    tensor: Tensor
    spec: TensorSpec


class _Compare(NamedTuple):
    command: int
    placed: Placed
    content: Pending
    golden: Data


class _Prepared(NamedTuple):
    built_in: BuiltIn
    specs: list[TensorSpec]
    sizes: list[int]
    lowering: Lowering


class DeferringMachine(Machine):
    def __init__(
        self, memory_map: MemoryMap, mesh_shape: tuple[int, int], options: Options, defers: bool = True
    ) -> None:
        """Without `defers`, every write goes to memory at once."""
        super().__init__(memory_map, mesh_shape, Library(options.kernel_path), options.numerics.value)
        self._options, self._defers = options, defers
        self.position = -1  # the index of the command that is being carried out, or of the compare that failed
        self._held: dict[Buffer, Data | Pending] = {}
        self._owners: dict[Buffer, Placed] = {}
        self._given: dict[tuple[int, TensorSpec], tuple[Data, Tensor]] = {}
        self._prepared: dict[tuple[str, int, int], _Prepared] = {}
        self._lowerings: dict[str, Lowering] = {}
        self._summed: dict[tuple[Buffer, int], int] = {}  # for a word that is a checksum, the id of its buffer
        self._sum_pages: dict[Buffer, memoryview] = {}  # the only held data that changes in place
        self._compares: list[_Compare] = []
        self._outputs: list[list[Pending | Array]] = []
        self._graph_size = 0

    def execute(self, command: Command) -> None:
        self.position += 1
        super().execute(command)
        if type(command) is BufferCreate:
            self._owners[self.buffers[command.id].buffer] = self.buffers[command.id]

    def write(self, placed: Placed, data: Data) -> None:
        if self._defers and placed.buffer.allocated:
            self._held[placed.buffer] = data
        else:
            self._store_all()
            super().write(placed, data)

    def read(self, placed: Placed) -> Array:
        if isinstance(self._held.get(placed.buffer), Pending):
            self._compute()
        if isinstance(data := self._held.get(placed.buffer), bytes | memoryview):
            return np.frombuffer(data, np.uint8, placed.buffer.config.size)
        if not placed.buffer.allocated:
            self._store_all()
        return super().read(placed)

    def compare(self, placed: Placed, golden: Data) -> None:
        if isinstance(content := self._held.get(placed.buffer), Pending):
            require_size(placed, golden)
            self._compares.append(_Compare(self.position, placed, content, golden))
            return
        try:
            super().compare(placed, golden)
        except CompareError as error:
            words = [(placed.buffer, each.word) for each in error.mismatch.differences[:1]]
            if not (words and words[0] in self._summed):
                raise
            changed = f"it is a checksum: the data written to buffer {self._summed[words[0]]} is not what was captured"
            raise CompareError(replace(error.mismatch, values=changed)) from None

    def deallocate(self, placed: Placed) -> None:
        if placed.buffer in self._held:
            self._store_all()
        super().deallocate(placed)

    def delete(self, placed: Placed) -> None:
        self._held.pop(placed.buffer, None)
        del self._owners[placed.buffer]
        super().delete(placed)

    def launch(self, built: Built) -> None:
        if not (kernel := built_in_kernel(built.program)):
            self._store_all()
            super().launch(built)
            return
        for device in built.devices:
            device.queue.launch(built.program)
        if kernel.path == CHECKSUM:
            self._sum(*checksum_args(kernel))
            return
        self._launch_built_in(kernel, len(built.devices))
        self._graph_size += 1
        if self._graph_size >= _LONGEST_GRAPH:
            self._compute()

    def finish(self) -> list[list[Array]]:
        """Do the compares that have waited. Gives each output, for each of its devices."""
        self._compute(buffers=False)
        return [[each for each in output if not isinstance(each, Pending)] for output in self._outputs]

    def _data(self, buffer: Buffer) -> Data:
        """Held data stays the same object, by which devices that share it are known."""
        content = self._held.get(buffer)
        if isinstance(content, bytes | memoryview) and len(content) == buffer.config.size:
            return content
        return self.read(self._owners[buffer]).data

    def _sum(self, sums: Buffer, word: int, buffers: Sequence[Buffer]) -> None:
        value = checksum(map(self._data, buffers))
        page = self._sum_pages.get(sums)
        if page is None or self._held.get(sums) is not page:
            is_fresh = page is None and sums not in self._held
            page = memoryview(bytearray(sums.config.size) if is_fresh else bytearray(self._data(sums)))
            self._held[sums] = self._sum_pages[sums] = page
        page[4 * word : 4 * word + 4] = value.to_bytes(4, "little")
        self._summed[sums, word] = self._owners[buffers[0]].id

    def _prepare(self, kernel: Kernel, devices: int) -> _Prepared:
        key = kernel.path, id(kernel.config), devices
        if key not in self._prepared:
            built_in = BuiltIn.of(kernel.path, kernel.config.defines)
            specs, lowering = built_in.specs(devices), self._lowering(built_in.numerics)
            _require_runnable(built_in, devices, len(self.mesh.devices))
            self._prepared[key] = _Prepared(
                built_in, specs, [interleaved_config(spec).size for spec in specs], lowering
            )
        return self._prepared[key]

    def _lowering(self, numerics: str) -> Lowering:
        if numerics not in self._lowerings:
            if numerics not in list(Numerics) or numerics == Numerics.REFERENCE:
                raise UnsupportedError(f"a built-in kernel cannot have the numerics {numerics!r:.40}")
            # Not the user's options: a capture reaches no folder.
            options = Options(numerics=Numerics(numerics), fuse=self._options.fuse, threads=self._options.threads)
            self._lowerings[numerics] = Lowering(Binary("a built-in kernel", (), mesh_shape=self.mesh.shape), options)
        return self._lowerings[numerics]

    def _launch_built_in(self, kernel: Kernel, devices: int) -> None:
        built_in, specs, sizes, lowering = self._prepare(kernel, devices)
        op, buffers = built_in.op, buffers_of(kernel, sizes)
        args, values = zip(buffers, specs, strict=True), (*op.operands, *op.results)
        parts = [[] if isinstance(value.type, str) else list(islice(args, devices)) for value in values]
        read = [[self._tensor(buffer, spec) for buffer, spec in each] for each in parts[: len(op.operands)]]
        if op.name == OUTPUT:
            self._outputs.append([Pending(tensor, spec) for tensor, spec in zip(read[0], specs, strict=True)])
            return
        operands = [Slot.of(shards) if shards else None for shards in read]
        before = shards_in(operands)
        results = _lowered(lowering, built_in, operands, self.position)
        changed = [
            slot if slot and slot.shards is not old else None for slot, old in zip(operands, before, strict=True)
        ]
        for slot, each in zip([*changed, *results], parts, strict=True):
            for device, (buffer, spec) in enumerate(each if slot else ()):
                assert slot
                if slot.on(device).shape != spec.shape:
                    raise Error(f"{op.name} gives device {device} {list(slot.on(device).shape)}, not {spec}")
                self._held[buffer] = Pending(slot.on(device), spec)

    def _tensor(self, buffer: Buffer, spec: TensorSpec) -> Tensor:
        content = self._held.get(buffer)
        if isinstance(content, Pending) and (content.spec is spec or content.spec == spec):
            return content.tensor
        data = self._data(buffer)
        if (key := (id(data), spec)) not in self._given:
            self._given[key] = data, given(as_values(data, spec), held_as(spec.dtype, Numerics.FAST))
        return self._given[key][1]

    def _compute(self, buffers: bool = True) -> None:
        """Run the graph: for the compares and outputs that wait and, with `buffers`, for all that buffers hold."""
        compares, self._compares, self._given, self._graph_size = self._compares, [], {}, 0
        held = {buffer: each for buffer, each in self._held.items() if buffers and isinstance(each, Pending)}
        outputs = [each for output in self._outputs for each in output if isinstance(each, Pending)]
        wanted = [*(each.content for each in compares), *outputs, *held.values()]
        values = dict(zip(wanted, evaluated([each.tensor for each in wanted], self._options), strict=True))
        data = {each: as_bytes(array, each.spec) for each, array in values.items()}
        for command, placed, content, golden in compares:
            if mismatch := find_mismatch(placed, data[content], golden):
                self.position, spec = command, content.spec
                sides = as_values(data[content], spec), as_values(golden, spec)
                raise CompareError(replace(mismatch, values=describe_values(spec, *sides)))
            self.compares += 1
        self._held.update({buffer: data[each] for buffer, each in held.items()})
        for output in self._outputs:
            output[:] = [
                values[each].astype(numpy_dtype(each.spec.dtype)) if isinstance(each, Pending) else each
                for each in output
            ]

    def _store_all(self) -> None:
        if self._held:
            self._compute()
        for buffer, data in self._held.items():
            assert not isinstance(data, Pending)
            Machine.write(self, self._owners[buffer], data)
        self._held.clear()


def _require_runnable(built_in: BuiltIn, devices: int, mesh_size: int) -> None:
    op = built_in.op
    tensors = [value for value in op.operands if not isinstance(value.type, str)]
    if op.name == OUTPUT:
        if len(op.operands) != 1 or op.results or not tensors:
            raise Error(f"{built_in.path} takes one tensor")
        return
    if op.callees or not tensors or devices != mesh_size:
        raise UnsupportedError(f"{built_in.path} must compute from buffers, on all devices, and call no function")
    launch = Program(built_in.path, False, (), (), (op,))
    require_support(Binary("a built-in kernel", (launch,)), launch)


def _lowered(
    lowering: Lowering, built_in: BuiltIn, operands: Sequence[Slot | None], command: int
) -> Sequence[Slot | None]:
    op = replace(built_in.op, location=f"command {command}")  # an error in its data shows only when the graph runs
    if built_in.identity:
        *callers, own = built_in.identity
        lowering.callers = [(Op("", (), (Value(id, ""),), {}), _NO_PROGRAM) for id in callers]
        op = replace(op, results=tuple(replace(value, id=own) for value in op.results))
    results = lowering.lower_op(op, operands)
    lowering.index_limits.clear()  # only seeded inputs need them, and they would keep every graph alive
    if lowering.effects:
        raise UnsupportedError(f"{built_in.path} does more than compute, which no built-in kernel may")
    return results
