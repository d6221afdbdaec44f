"""Gives chosen ops another fidelity, accumulator or weight format. Ops keep their numbers and their result types."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ttbin.analysis.accuracy.streams import Operands, Shards, Stream
from ttbin.errors import Error
from ttbin.model import kinds
from ttbin.model.attributes import Attribute, Record
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program
from ttbin.model.spellings import modern
from ttbin.model.tensor import DType
from ttbin.ops.definition import definitions
from ttbin.ops.numerics import ADJUSTMENT, LEVELS, rounded
from ttbin.runtime.lowering import Slots
from ttbin.runtime.watching import Site, select
from ttbin.tensors.rounding import Rounding

_FLOATS = {"bf16": DType.BFLOAT16, "fp32": DType.FLOAT32, "f32": DType.FLOAT32}
_WEIGHTS = _FLOATS | {"bfp8": DType.BFLOAT8_B, "bfp4": DType.BFLOAT4_B, "bfp2": DType.BFLOAT2_B}
_VALUES: Mapping[str, Mapping[str, str]] = {
    "fidelity": {level: level for level in LEVELS},
    "accumulator": _FLOATS | {dtype: dtype for dtype in _FLOATS.values()},
    "weights": _WEIGHTS | {dtype: dtype for dtype in _WEIGHTS.values()},
}
_FORM = "ops, then fidelity=lofi|hifi2|hifi3|hifi4, accumulator=bf16|fp32 or weights=bfp4|bfp8|bf16|fp32"


@dataclass(slots=True)
class Change:
    site: Site
    settings: dict[str, str] = field(default_factory=dict)

    @property
    def op(self) -> Op:
        """With its new fidelity and accumulator."""
        fields: dict[str, Attribute] = {}
        if "fidelity" in self.settings:
            fields["math_fidelity"] = self.settings["fidelity"]
        if "accumulator" in self.settings:
            fields["fp32_dest_acc_en"] = self.settings["accumulator"] == DType.FLOAT32
        return _with_fields(self.site.op, "compute_config", ADJUSTMENT, fields) if fields else self.site.op

    def operands(self, device: Operands, reference: Operands) -> list[Shards | None]:
        """Weights start again from the reference's, which no earlier conversion has rounded."""
        return [reference[1] if at == 1 and "weights" in self.settings else own for at, own in enumerate(device)]

    def lowered(self, stream: Stream, slots: Slots, operands: Operands) -> list[Shards | None]:
        """As `Stream.again`."""
        op, operands = self.op, list(operands)
        if "weights" in self.settings:
            dtype = DType(self.settings["weights"])
            if "conv2d_config" in definitions()[modern(op)[0]].attributes:  # it cuts its weights into blocks itself
                op, dtype = _with_fields(op, "conv2d_config", "conv2d_config", {"weights_dtype": dtype}), DType.FLOAT32
            first, weight, *others = op.operands
            op = replace(op, operands=(first, replace(weight, type=replace(weight.spec, dtype=dtype)), *others))
            operands[1] = tuple(rounded(shard, dtype, stream.numerics, Rounding.HOST) for shard in operands[1] or ())
        return stream.again(op, slots, operands)


def _with_fields(op: Op, name: str, kind: str, fields: Mapping[str, Attribute]) -> Op:
    old = op.attributes.get(name)
    new = Record(old.kind, {**old, **fields}) if isinstance(old, Record) else Record(kind, fields)
    return replace(op, attributes={**op.attributes, name: new})


def _weighted(program: Program) -> Iterator[int]:
    """The numbers of the products whose second operand does not itself come from a product, as attention's keys do."""
    computed: set[int] = set()
    for number, op in enumerate(program.ops):
        is_product = op.name in kinds.PRODUCTS and len(op.operands) > 1
        if is_product and op.operands[1].id not in computed:
            yield number
        if is_product or any(value.id in computed for value in op.operands):
            computed.update(value.id for value in op.results or op.operands[:1])


def _parsed(request: str) -> tuple[list[str], dict[str, str]]:
    words, settings = re.sub(r"\s*=\s*", "=", request).replace(",", " ").split(), {}
    for word in (word for word in words if "=" in word):
        name, _, value = word.lower().partition("=")
        if value not in _VALUES.get(name, ()):
            raise Error(f"what_if cannot set {word}: give {_FORM}")
        settings[name] = _VALUES[name][value]
    if not settings:
        raise Error(f"what_if {request!r} changes nothing: give {_FORM}")
    return [word for word in words if "=" not in word], settings


def changes_of(binary: Binary, program: Program, requests: Sequence[str]) -> dict[str, Change]:
    """By the label of their op. A request is ops and settings: `12 40:80 fidelity=lofi`. With no ops, it means all."""
    changes: dict[str, Change] = {}
    weighted = {(each.name, number) for each in binary.programs for number in _weighted(each)} if requests else set()

    def has(site: Site, setting: str) -> bool:
        if setting == "weights":
            return (site.function, site.number) in weighted
        return "compute_config" in definitions()[modern(site.op)[0]].attributes

    for selectors, settings in map(_parsed, requests):
        chosen = select(binary, program, selectors or None)
        for setting, value in settings.items():
            if not (able := [site for site in chosen if has(site, setting)]):
                among = f"among {' '.join(selectors)}" if selectors else f"of {program.name}"
                raise Error(f"{binary.name}: no op {among} has {setting} to set, as matmuls and convolutions do")
            for site in able:
                changes.setdefault(site.label, Change(site)).settings[setting] = value
    return changes
