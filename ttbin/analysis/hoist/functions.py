"""The function in the CPU module that stands for some ops: the same ops on the host, in float32."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from ttbin.analysis.hoist.drafts import Draft, on_cpu
from ttbin.errors import UnsupportedError
from ttbin.formats.cpu_calls import helper_symbol
from ttbin.formats.mlir.layouts import tensor_type
from ttbin.formats.mlir.printer import Printer
from ttbin.formats.ttnn.forms import SEGMENTS
from ttbin.kernels.standalone import Graph
from ttbin.kernels.tensor import Tensor, placeholder
from ttbin.model import kinds
from ttbin.model.attributes import Attribute
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program, Value
from ttbin.model.spellings import modern
from ttbin.model.tensor import DType, TensorSpec
from ttbin.ops.call import Slot
from ttbin.ops.numerics import Numerics
from ttbin.runtime.lowering import Lowering
from ttbin.runtime.options import Options

_ONLY_FOR_A_DEVICE = ("memory_config", "layout", "dtype", "output_dtype", "compute_config", "sub_device_id")


def is_conversion(op: Op) -> bool:
    return modern(op)[0] in kinds.CONVERSIONS and len(tensors(op.operands)) == len(op.results) == 1


def tensors(values: Sequence[Value]) -> list[Value]:
    return [value for value in values if value.type != "device"]


def cpu_function(ops: Sequence[Op], inputs: Sequence[Value], outputs: Sequence[Value]) -> Program:
    """It has no name yet. Only ops whose purpose is a narrow float type keep that type, for as long as they need it."""
    draft = Draft()

    def cast(value: Value, dtype: DType) -> Value:
        wanted = TensorSpec(value.shape, dtype)
        return value if value.dtype is dtype else draft.add("ttnn.typecast", [value], [wanted], "")[0]

    crossing = [draft.input(on_cpu(value.spec)) for value in inputs]
    values = {value.id: cast(new, _widened(value.dtype)) for value, new in zip(inputs, crossing, strict=True)}
    for op in ops:
        originals = tensors(op.operands)
        operands = [values[value.id] for value in originals]
        if is_conversion(op):
            same = originals[0].dtype is op.results[0].dtype
            results = operands if same else [cast(operands[0], op.results[0].dtype)]
        else:
            by_bits = op.name == "ttnn.bitcast_convert"
            operands = [cast(operands[0], originals[0].dtype)] if by_bits else operands
            types = [TensorSpec(each.shape, each.dtype if by_bits else _widened(each.dtype)) for each in op.results]
            results = list(draft.add(op.name, operands, types, "", _attributes(op)))
        values |= {old.id: cast(new, _widened(new.dtype)) for old, new in zip(op.results, results, strict=True)}
    returned = tuple([cast(values[value.id], on_cpu(value.spec).dtype) for value in outputs])
    return Program("", False, tuple(crossing), returned, tuple(draft.ops), {"tt.function_type": "forward_cpu"})


def _widened(dtype: DType) -> DType:
    """Integers keep their width, and so wrap as they did."""
    return DType.FLOAT32 if dtype.is_float else dtype


def _attributes(op: Op) -> Mapping[str, Attribute]:
    kept = {name: value for name, value in op.attributes.items() if name not in _ONLY_FOR_A_DEVICE and "." not in name}
    if isinstance(segments := kept.get(SEGMENTS), tuple) and set(segments) <= {0, 1}:
        operands = iter(op.operands)
        kept[SEGMENTS] = tuple(int(bool(size) and len(tensors([*islice(operands, 1)])) == 1) for size in segments)
    return kept


def graph_of(function: Program, binary: Binary) -> Graph:
    wide, narrow = (Lowering(binary, Options(numerics=each)) for each in (Numerics.REFERENCE, Numerics.FAST))
    inputs = [placeholder(value.shape, value.dtype) for value in function.inputs]
    known: dict[int, Tensor] = {value.id: tensor for value, tensor in zip(function.inputs, inputs, strict=True)}
    for op in function.ops:
        rounds = any(each.dtype is not _widened(each.dtype) for each in (*op.operands, *op.results))
        results = (narrow if rounds else wide).lower_op(op, [Slot((known[value.id],)) for value in op.operands])
        known |= {value.id: slot.on(0) for value, slot in zip(op.results, results, strict=True) if slot}
    if wide.effects or narrow.effects:
        raise UnsupportedError("it does more than compute its results")
    return Graph(inputs, [known[value.id] for value in function.outputs])


class _HostPrinter(Printer):
    def type(self, kind: TensorSpec | str) -> str:
        return kind if isinstance(kind, str) else tensor_type(kind)


def named(function: Program, binary: Binary) -> Program:
    """After what it does, so that equal functions have one name."""
    digest = hashlib.sha256(_HostPrinter(binary).function(function).encode()).hexdigest()
    first = next((op.name for op in function.ops if op.name != "ttnn.typecast"), "ttnn.typecast")
    return replace(function, name=f"cpu_hoisted_{first.replace('.', '_')}_{digest[:16]}")


def module_text(functions: Sequence[Program], binary: Binary) -> str:
    """The binary's CPU module with these functions added. A helper's declaration tells its convention."""
    members = [
        line
        for function in functions
        for line in (
            *_HostPrinter(binary).function(function).split("\n"),
            f"llvm.func @{helper_symbol(function.name)}(!llvm.ptr) -> !llvm.ptr",
        )
    ]
    text = binary.module.cpu_module or "ttcore.cpu_module {\n  builtin.module {\n  }\n}"
    end = text.rfind("}", 0, text.rfind("}"))
    return "\n    ".join([text[:end].rstrip(), *members]) + "\n  " + text[end:]
