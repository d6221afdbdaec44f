"""Programs and their ops, in the words of the TTNN dialect."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ttbin.errors import Error
from ttbin.model.attributes import Attribute, Record
from ttbin.model.tensor import DType, Shape, TensorSpec

# How the names of attributes that refer to functions end: `capture_callee`, `body_program`, `branch_programs`.
FUNCTION_ATTRIBUTES = ("callee", "_program", "_programs", "d2m_func", "decomposition")
MOST_OPS = 2_000_000  # in a file, and in a program with its calls written out
MOST_NESTED_CALLS = 64


@dataclass(frozen=True, slots=True)
class Value:
    """A program input or an op's result. Ids count from 0 in each program, in order of definition."""

    id: int
    type: TensorSpec | str  # what is not a tensor has a name: "device", "trace_id", "global_semaphore"

    @property
    def spec(self) -> TensorSpec:
        if isinstance(self.type, str):
            raise Error(f"%{self.id} is a {self.type}, not a tensor")
        return self.type

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype


@dataclass(frozen=True, slots=True)
class Op:
    name: str  # "ttnn.matmul", "ttcore.load_cached", "func.call"
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: Mapping[str, Attribute]
    location: str = ""  # MLIR's text with aliases written out: 'loc("jit(f)/add"("model.py":3:8))'
    # How a text wrote each attribute, so that one whose type ttbin does not know can be written again.
    spellings: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def is_cpu_call(self) -> bool:
        """Whether this op calls a function of the binary's CPU library. The marker's name has changed over time."""
        return self.name == "func.call" and any("hoist" in name for name in self.attributes)

    @property
    def callees(self) -> tuple[str, ...]:
        """The functions that this op runs."""
        names: list[Attribute] = []
        for key, value in self.attributes.items():
            if key.endswith(FUNCTION_ATTRIBUTES):
                names += value if isinstance(value, tuple) else [value]
        return tuple(name for name in names if isinstance(name, str))

    @property
    def activations(self) -> dict[str, Attribute]:
        """The attributes that fuse a function of elements into it, also those in its configs."""
        configs = [
            each for key, each in self.attributes.items() if key.endswith("_config") and isinstance(each, Record)
        ]
        fields = (field for holder in (self.attributes, *configs) for field in holder.items())
        return {
            key: value for key, value in fields if key.endswith(("activation", "activations")) and _is_function(value)
        }


def _is_function(value: Attribute) -> bool:
    """`deallocate_activation` is a flag."""
    return bool(value) and isinstance(value, str | tuple | Record)


@dataclass(frozen=True, slots=True)
class Program:
    name: str
    private: bool
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    ops: tuple[Op, ...]
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    # One mapping per input and per output, or none at all: "ttcore.argument_type", "ttir.name", ...
    input_attributes: tuple[Mapping[str, Attribute], ...] = ()
    output_attributes: tuple[Mapping[str, Attribute], ...] = ()
    input_locations: tuple[str, ...] = field(default=(), compare=False)
    # As for an op. The keys of an input's or output's attributes are "input 0 ttir.name", "output 1 ...".
    spellings: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    def ports(self, side: str) -> list[tuple[Value, Mapping[str, Attribute]]]:
        """Each "input" or each "output", with its attributes."""
        values = self.inputs if side == "input" else self.outputs
        described = self.input_attributes if side == "input" else self.output_attributes
        return [(value, described[index] if index < len(described) else {}) for index, value in enumerate(values)]

    @property
    def input_kinds(self) -> list[str]:
        """For each input: "input", "parameter" or "constant"."""
        described = [attributes for _, attributes in self.ports("input")]
        return [str(each.get("ttcore.argument_type") or each.get("tt.argument_type") or "input") for each in described]

    def port_spellings(self, side: str, index: int, names: Iterable[str]) -> dict[str, str]:
        return {name: self.spellings.get(f"{side} {index} {name}", "") for name in names}

    def name_of(self, value: Value) -> str:
        """What ttbin's listings, messages and MLIR call a value."""
        return f"%arg{value.id}" if value.id < len(self.inputs) else f"%{value.id}"

    @property
    def callees(self) -> set[str]:
        distinct = {id(op.attributes): op for op in self.ops}  # ops that are written alike share their attributes
        return {name for op in distinct.values() for name in op.callees}


@dataclass(frozen=True, slots=True)
class Module:
    """What a module's text holds beside its programs. ttbin does not run it, and keeps it as MLIR to write it again."""

    name: str = ""
    attributes: tuple[tuple[str, str], ...] = ()  # names and spellings
    declarations: tuple[str, ...] = ()  # the device, CPU functions, kernels
    cpu_module: str = ""
