"""All that the page shows, as data for its script."""

from collections.abc import Callable, Hashable
from pathlib import PurePath
from typing import Any, Generic, TypeVar

from ttbin.analysis.report.graph import Node, graph_of
from ttbin.analysis.timing import TimedOp, Timing
from ttbin.analysis.timing.summary import describe_launch
from ttbin.analysis.wording import describe, describe_type, plain_attributes
from ttbin.errors import Error, UnsupportedError
from ttbin.formats.results import printable
from ttbin.model.locations import describe_location
from ttbin.model.program import Op
from ttbin.model.tensor import BufferType, TensorSpec
from ttbin.runtime.placement import Allocation, Placement, Step
from ttbin.tensors.pages import paging
from ttbin.tensors.shards import buffer_config

MOST_OPS = 200_000
_LONGEST_TEXT = 2000
_MOST_SHARDS = 1 << 20
T = TypeVar("T")


class _Table(Generic[T]):
    """What many nodes share is written once, and they refer to it by its number."""

    def __init__(self, describe_one: Callable[[T], object], key: Callable[[T], Hashable]) -> None:
        self.entries: list[object] = []
        self._describe, self._key, self._numbers = describe_one, key, dict[Hashable, int]()

    def __call__(self, item: T) -> int:
        key = self._key(item)
        if key not in self._numbers:
            self._numbers[key] = len(self.entries)
            self.entries.append(self._describe(item))
        return self._numbers[key]


def content_of(timing: Timing) -> dict[str, Any]:
    placement = timing.placement
    if placement is None:
        raise UnsupportedError(
            f"{timing.binary.name} has no graph of ops to report on; `ttbin perf` lists its launches"
        )
    if len(timing.ops) > MOST_OPS:
        raise UnsupportedError(f"{timing.binary.name} has {len(timing.ops):,} ops; a report holds {MOST_OPS:,}")
    nodes = graph_of(timing)
    numbers = {node: number for number, node in enumerate(nodes)}
    positions = {id(op): index for program in timing.binary.programs for index, op in enumerate(program.ops)}
    steps = dict(zip(timing.ops, placement.steps, strict=True))
    inputs = dict(zip(timing.program.inputs, placement.inputs, strict=True))
    overflows = {overflow.step: str(overflow.error) for overflow in reversed(placement.overflows)}
    types = _Table[TensorSpec | str](_tensor, lambda kind: kind)
    launches = _Table[TimedOp](_launches, lambda op: id(op.launches))
    attributes = _Table[Op](_attributes, lambda op: id(op.attributes))

    def entry(node: Node) -> dict[str, Any]:
        fields = {
            "kind": node.kind,
            "label": _text(node.label),
            "note": _text(node.note),
            "parent": numbers[node.parent] if node.parent else -1,
            "types": [types(value.type) for value in node.values],
            "sources": [(numbers[source], which) for source, which in node.sources],
        }
        if node.op:
            step = steps[node.op]
            fields |= _op(node.op, step) | {"launches": launches(node.op), "attributes": attributes(node.op.op)}
            fields["number"] = _text(f"op {positions[id(node.op.op)]} of {node.op.function}")
            fields["overflow"] = overflows.get(step, "")
        elif node.kind == "input":
            fields["buffers"] = [_buffer(inputs[node.values[0]])]
        return fields

    drawn = {node.op: numbers[node] for node in nodes if node.kind == "op"}
    return _heading(timing, placement) | {
        "nodes": list(map(entry, nodes)),
        "order": [drawn[op] for op in timing.ops if op in drawn],
        "types": types.entries,
        "launches": launches.entries,
        "attributes": attributes.entries,
    }


def _heading(timing: Timing, placement: Placement) -> dict[str, Any]:
    chip, regions = placement.device.chip, placement.device.regions
    return {
        "file": _text("/".join(PurePath(timing.binary.name).parts[-2:])),  # a page is passed on, so not the whole path
        "program": _text(timing.program.name),
        "arch": _text(chip.arch),
        "grid": chip.grid,
        "mesh": timing.binary.mesh_shape,
        "ns": timing.device_ns,
        "constEvalNs": timing.const_eval_ns,
        "bounds": timing.by_bound,
        "overflow": _text(str(placement.overflows[0])) if placement.overflows else "",
        "memory": {
            kind: {
                "banks": regions[kind].banks,
                "capacity": regions[kind].capacity,
                "peak": placement.peaks[kind].bytes_per_bank,
            }
            for kind in (BufferType.L1, BufferType.DRAM)
        },
    }


def _op(timed: TimedOp, step: Step) -> dict[str, Any]:
    return {
        "name": _text(timed.op.name),
        "where": _text(describe_location(timed.op.location)),
        "ns": timed.ns,
        "runs": timed.runs,
        "once": timed.first_run_only,
        "bound": timed.bound,
        "l1": step.l1,
        "dram": step.dram,
        "cbs": max((launch.cb_bytes for launch in step.launches), default=0),
        "doubt": _text(step.footprint.doubt),
        "buffers": list(map(_buffer, step.results)),
    }


def _launches(timed: TimedOp) -> list[dict[str, Any]]:
    return [describe_launch(launch) | {"name": _text(launch.task.name)} for launch in timed.launches]


def _text(text: str) -> str:
    """A control of direction would turn the page's own words around."""
    return printable(text[:_LONGEST_TEXT])


def _buffer(allocation: Allocation | None) -> tuple[int, int] | None:
    return (allocation.buffer.address, allocation.buffer.bytes_per_bank) if allocation else None


def _attributes(op: Op) -> list[tuple[str, str]]:
    shown = plain_attributes(op).items()
    return [(_text(name), _text(describe(value))) for name, value in shown if value not in (None, ())]


def _tensor(spec: TensorSpec | str) -> dict[str, Any]:
    """Shards are dealt to `cores` in turn. `extent` and `shard` are in elements, with an entry for each axis."""
    if isinstance(spec, str):
        return {"short": _text(spec), "text": _text(spec)}
    short = f"{'×'.join(map(str, spec.shape)) or 'scalar'} {spec.dtype}"  # noqa: RUF001
    pages, memory = paging(spec), spec.memory
    fields: dict[str, Any] = {
        "short": short,
        "text": describe_type(spec),
        "memory": memory.buffer_type,
        "layout": memory.layout,
    }
    fields |= {"pages": pages.num_pages, "pageBytes": pages.page_size, "tiled": bool(spec.tile)}
    try:
        sharding = buffer_config(spec).sharding if spec.on_device else None
    except Error as error:
        return fields | {"problem": str(error)}
    if sharding is None:
        return fields
    if sharding.cores.num_cores > 4096 or sharding.pages_per_core > _MOST_SHARDS:
        return fields | {"problem": "it has too many shards to draw"}
    page = (1,) * (len(sharding.tensor_pages) - 2) + sharding.page_shape
    extent, shard = (
        [count * size for count, size in zip(counts, page, strict=True)]
        for counts in (sharding.tensor_pages, sharding.shard_pages)
    )
    return fields | {"cores": sharding.core_positions(), "extent": extent, "shard": shard}
