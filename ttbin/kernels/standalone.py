"""Compiles recorded tensors into object files that need nothing of ttbin: only malloc, free and libm.

Each function has the convention of tt-mlir's CPU libraries. It takes an array of records, one for each input, and
returns one of records for its outputs, or null if there is no memory. A record is four words: the block that malloc
gave, the first element, an offset in elements, and a pointer to the sizes followed by the strides.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from ttbin.kernels.arena import ALIGNMENT, lay_out
from ttbin.kernels.codegen.generate import generate
from ttbin.kernels.codegen.machine import object_code, target_machine
from ttbin.kernels.executable import own_nodes
from ttbin.kernels.fusion import fuse_graph
from ttbin.kernels.graph import Constant, HostCall, Node, in_dependency_order
from ttbin.kernels.loops import kernel_of
from ttbin.kernels.specs import Kernel
from ttbin.kernels.stages import Stage, make_stages
from ttbin.kernels.target import Target, host_target
from ttbin.kernels.tensor import Tensor
from ttbin.model.tensor import row_major_strides

_RECORD = 32
_LEVEL_3 = ("+avx", "+avx2", "+fma", "+bmi", "+bmi2", "+f16c", "+lzcnt", "+movbe")


class Graph(NamedTuple):
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


def portable_target() -> Target:
    """This architecture, for processors of the last decade. Without FMA instructions each product would call libm."""
    host = host_target()
    triple = f"{host.triple.partition('-')[0]}-unknown-linux-gnu"
    if not host.is_x86:
        return Target(triple, "generic", ())
    return Target(triple, "x86-64-v3", _LEVEL_3) if {*_LEVEL_3} <= {*host.features} else Target(triple, "x86-64", ())


def is_native(outputs: Sequence[Tensor]) -> bool:
    """Whether kernels alone compute these."""
    nodes = in_dependency_order([output.node for output in outputs], lambda node: node.sources)
    return not any(isinstance(node, HostCall) for node in nodes)


def object_files(functions: Mapping[str, Graph], target: Target) -> list[bytes]:
    """To be linked together. They define `functions` under their names, and the kernels that those share."""
    kernels: dict[Kernel, str] = {}
    callers = [str(_Caller(name, graph, target, kernels)) for name, graph in functions.items()]
    # A caller has nothing to optimise, and may be very long.
    objects = [target_machine(target).emit_object(llvm.parse_assembly(source)) for source in callers]
    return [*objects, *(object_code(generate(name, kernel, target), target) for kernel, name in kernels.items())]


def _global(name: str, data: bytes) -> str:
    text = "\\" + data.hex("\\") if data else ""
    return f'{name} = private constant [{len(data)} x i8] c"{text}", align {ALIGNMENT}'


class _Caller:
    """The LLVM module of a function that allocates, calls kernels in order, and describes its results."""

    def __init__(self, name: str, graph: Graph, target: Target, kernels: dict[Kernel, str]) -> None:
        self._name, self._graph, self._kernels = name, graph, kernels
        self._header = f'target triple = "{target.triple}"'
        self._roots = own_nodes([output.node for output in graph.outputs])
        fused = fuse_graph(self._roots, target, True)
        stages = make_stages(fused, self._roots, True)
        self._stages = [stage for stage in stages if isinstance(stage, Stage)]
        assert len(self._stages) == len(stages), "a graph that is not native cannot stand alone"
        self._constants = [node for node in fused.stored if isinstance(node, Constant)]
        self._bases: dict[Node, str] = {each.node: f"%input{index}" for index, each in enumerate(graph.inputs)}
        self._bases |= {node: f"%output{index}" for index, node in enumerate(self._roots)}
        self._bases |= {node: f"@constant{index}" for index, node in enumerate(self._constants)}
        sizes = {node: node.nbytes for node in fused.stored if node not in self._bases}
        uses = [(stage.writes, [region.node for region in stage.reads]) for stage in self._stages]
        self._starts, self._scratch_bytes = lay_out(sizes, uses)
        self._pointers = 0

    def __str__(self) -> str:
        called = [self._kernels.setdefault(kernel_of(each), f"kernel{len(self._kernels)}") for each in self._stages]
        most_pointers = max([1 + len(stage.reads) for stage in self._stages], default=1)
        lines = [
            self._header,
            *(_global(self._bases[node], node.array.tobytes()) for node in self._constants),
            "declare ptr @malloc(i64)",
            "declare void @free(ptr)",
            *(f"declare hidden void @{kernel}(ptr, i64, i64)" for kernel in dict.fromkeys(called)),
            f"define ptr @{self._name}(ptr %records) nounwind noinline optnone {{",
            f"%table = alloca [{most_pointers} x ptr]",
            *self._allocate(),
            *self._find_inputs(),
            *(line for stage, kernel in zip(self._stages, called, strict=True) for line in self._call(stage, kernel)),
            "call void @free(ptr %block)",
            *self._describe_outputs(),
            "ret ptr %results",
            "}",
        ]
        return "\n".join(lines)

    def _at(self, base: str, offset: int | str) -> tuple[str, str]:
        """A name for an address, and the line that defines it."""
        self._pointers += 1
        return f"%p{self._pointers}", f"%p{self._pointers} = getelementptr i8, ptr {base}, i64 {offset}"

    def _store(self, value: str, base: str, offset: int) -> Iterator[str]:
        address, line = self._at(base, offset)
        yield from (line, f"store {value}, ptr {address}")

    def _allocate(self) -> Iterator[str]:
        sizes = {
            "%block": self._scratch_bytes + ALIGNMENT,
            "%results": _RECORD * len(self._roots),
            "%dimensions": 16 * sum(output.ndim for output in self._graph.outputs),
            **{self._bases[node]: node.nbytes for node in self._roots},
        }
        failed = "false"
        for block, size in sizes.items():
            yield f"{block} = call ptr @malloc(i64 {max(size, 1)})"
            yield f"{block}.null = icmp eq ptr {block}, null"
            yield f"{block}.failed = or i1 {failed}, {block}.null"
            failed = f"{block}.failed"
        yield f"br i1 {failed}, label %full, label %compute\nfull:"
        yield from (f"call void @free(ptr {block})" for block in sizes)
        yield "ret ptr null\ncompute:"
        yield "%address = ptrtoint ptr %block to i64\n%negated = sub i64 0, %address"
        yield f"%gap = and i64 %negated, {ALIGNMENT - 1}\n%scratch = getelementptr i8, ptr %block, i64 %gap"

    def _find_inputs(self) -> Iterator[str]:
        for index, tensor in enumerate(self._graph.inputs):
            (data, first), (offset, second) = (self._at("%records", _RECORD * index + field) for field in (8, 16))
            yield from (
                first,
                second,
                f"{data}.value = load ptr, ptr {data}",
                f"{offset}.value = load i64, ptr {offset}",
            )
            yield f"%input{index} = getelementptr i{tensor.dtype.bits}, ptr {data}.value, i64 {offset}.value"

    def _call(self, stage: Stage, kernel: str) -> Iterator[str]:
        for index, region in enumerate((stage.output, *stage.reads)):
            start = self._starts.get(region.node, 0) + region.layout.offset
            pointer, line = self._at(self._bases.get(region.node, "%scratch"), start)
            yield line
            yield from self._store(f"ptr {pointer}", "%table", 8 * index)
        yield f"call void @{kernel}(ptr %table, i64 0, i64 {kernel_of(stage).units})"

    def _describe_outputs(self) -> Iterator[str]:
        written = 0
        for index, output in enumerate(self._graph.outputs):
            dimensions, line = self._at("%dimensions", written)
            yield line
            for field, value in enumerate([f"ptr %output{index}"] * 2 + ["i64 0", f"ptr {dimensions}"]):
                yield from self._store(value, "%results", _RECORD * index + 8 * field)
            for number in (*output.shape, *row_major_strides(output.shape)):
                yield from self._store(f"i64 {number}", "%dimensions", written)
                written += 8
