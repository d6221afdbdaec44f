"""Which ops a user asks to hoist, and which of them can be."""

import re
from collections.abc import Hashable, Sequence

from ttbin.analysis.hoist.functions import cpu_function, graph_of, is_conversion, tensors
from ttbin.errors import Error, did_you_mean
from ttbin.kernels.standalone import is_native
from ttbin.model import kinds
from ttbin.model.binary import Binary
from ttbin.model.locations import describe_location
from ttbin.model.program import Op, Program
from ttbin.model.spellings import NAMES, modern
from ttbin.model.tensor import DType, TensorSpec
from ttbin.ops.definition import definitions
from ttbin.runtime.calls import reachable

_ALL = "ttnn.all"


def is_bookkeeping(op: Op) -> bool:
    return modern(op)[0] in kinds.BOOKKEEPING


def is_transfer(op: Op) -> bool:
    """Whether it changes only where or how a tensor is stored."""
    return is_conversion(op) and getattr(op.operands[0].type, "dtype", 0) is getattr(op.results[0].type, "dtype", 1)


def is_plain(op: Op) -> bool:
    """Whether it is known to write to nothing but its results."""
    definition = definitions().get(modern(op)[0])
    return is_conversion(op) or bool(definition and not definition.whole_mesh)


def _computes(op: Op) -> bool:
    return is_plain(op) and not is_transfer(op) and modern(op)[0] not in ("ttnn.empty", "ttnn.alloc")


class Choice:
    def __init__(self, binary: Binary, names: Sequence[str], const_eval: bool, at: str | None) -> None:
        if not (names or const_eval or at):
            raise Error("say what to hoist, with --op, --const-eval or --at")
        self._binary = binary
        self._names = [self._known(each) for name in names for each in name.replace(",", " ").split()]
        self._everything = _ALL in self._names or not (names or const_eval)
        self._cached = _const_eval_functions(binary) if const_eval else set()
        # `model.py:3` must not find line 30.
        self._place = at and re.compile(re.escape(at.strip()) + r"(?!\d)" * at.strip()[-1:].isdigit())
        self._obstacles: dict[Hashable, str] = {}
        self._kept: list[object] = []  # so that no other attributes get the ids in those keys

    def _known(self, name: str) -> str:
        full = name.lower() if "." in name else f"ttnn.{name.lower()}"
        if full == _ALL or full in NAMES or full in definitions():
            return NAMES.get(full, full)
        if any(op.name == full for program in self._binary.programs for op in program.ops):
            return full
        raise Error(f"there is no op {name}{did_you_mean(full, definitions(), 0.8)}")

    def absent(self) -> list[str]:
        ops = [op for program in self._binary.programs for op in program.ops if self._is_at_place(op)]
        present = {_ALL, *(name for op in ops for name in (op.name, modern(op)[0]))}
        return [name for name in self._names if name not in present]

    def wants(self, program: Program, op: Op) -> bool:
        """Ops that compute nothing are wanted only by name."""
        in_general = (self._everything or program.name in self._cached) and _computes(op)
        return (in_general or modern(op)[0] in self._names or op.name in self._names) and self._is_at_place(op)

    def _is_at_place(self, op: Op) -> bool:
        return not self._place or any(map(self._place.search, (op.location, describe_location(op.location))))

    def obstacle(self, op: Op) -> str:
        """Why an op of this kind cannot be hoisted, or nothing if it can."""
        key = op.name, id(op.attributes), *[tuple(each.type for each in side) for side in (op.operands, op.results)]
        if key not in self._obstacles:
            self._kept.append(op.attributes)
            self._obstacles[key] = self._obstacle(op)
        return self._obstacles[key]

    def _obstacle(self, op: Op) -> str:
        name, attributes = modern(op)
        if name not in definitions():
            return "ttbin does not know it"
        types = [value.type for value in (*tensors(op.operands), *op.results)]
        if not (op.results and (_computes(op) or is_transfer(op))):
            return "it is not a computation on one device's tensors"
        if not all(isinstance(each, TensorSpec) and not each.quantization for each in types):
            return "a CPU function takes and gives only plain tensors"
        if name.startswith("ttnn.prepare_") or (name.startswith("ttnn.conv") and _has_prepared_weights(op)):
            return "the form of prepared weights is the device's own"
        if strangers := definitions()[name].strangers(attributes):
            return f"ttbin does not know its attribute {strangers[0]}"
        if is_conversion(op) and not is_transfer(op) and not _converts_alike(op.operands[0].dtype, op.results[0].dtype):
            return "the host would convert to this type by other rules"
        try:
            graph = graph_of(cpu_function([op], list(dict.fromkeys(tensors(op.operands))), op.results), self._binary)
        except Error as error:
            return str(error).removeprefix(f"{self._binary.name}: {op.name}: ")
        return "" if is_native(graph.outputs) else "ttbin computes it in NumPy, not in generated code"


def _has_prepared_weights(op: Op) -> bool:
    return any(weights.spec.on_device for weights in tensors(op.operands)[1:2])


def _converts_alike(source: DType, target: DType) -> bool:
    return target in (DType.FLOAT32, DType.BFLOAT16) or (target is DType.INT32 and source is not DType.UINT32)


def _const_eval_functions(binary: Binary) -> set[str]:
    calls = [op for program in binary.programs for op in program.ops if op.name.endswith(".load_cached")]
    return set(reachable(binary, {name for op in calls for name in op.callees}))
