"""The tensors that a binary is meant to take and give: those that it embeds, or those in files beside it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ttbin.errors import Error
from ttbin.formats.beside import Beside
from ttbin.formats.golden_file import load_goldens
from ttbin.formats.tensor_files import Stored, names_of, read_tensors
from ttbin.model.binary import Binary, Golden, op_key, port_key, side_of
from ttbin.model.program import Program
from ttbin.model.tensor import Shape, TensorSpec
from ttbin.ops import mesh
from ttbin.runtime.comparison import Comparison, Tolerance, compare
from ttbin.runtime.inputs import Shards
from ttbin.runtime.plan import Output, shards_of
from ttbin.runtime.runner import run_watched
from ttbin.runtime.watching import Executed, Site, Watcher, sites
from ttbin.tensors.dtypes import Array, dense_array

if TYPE_CHECKING:
    from ttbin.runtime.session import Session

ByDevice = dict[int, Array]


class OpGolden(NamedTuple):
    site: Site
    key: str
    result: int  # among the op's tensors
    shards: ByDevice


class OpCheck(NamedTuple):
    golden: OpGolden
    actual: ByDevice  # kept only if they are to be saved
    comparisons: dict[int, Comparison]  # by device

    @property
    def worst(self) -> Comparison:
        return max(self.comparisons.values(), key=lambda each: (bool(each.problem), each.relative_error or 0))


@dataclass(slots=True)
class Goldens:
    source: str  # "embedded" or "beside"
    inputs: list[Stored] | None = None  # None if it is not known what the others were computed from
    outputs: dict[int, Stored | ByDevice] = field(default_factory=dict)
    ops: dict[str, OpGolden] = field(default_factory=dict)  # by the op's label
    op_keys: frozenset[str] = frozenset()  # also those that fit no op
    is_seeded: bool = False  # they were recorded with seeded inputs


def find_goldens(binary: Binary, program: Program, beside: Beside | None, infer_split: bool) -> Goldens | None:
    """Files beside a binary come before what it embeds, but may rely on its inputs."""
    if beside and beside.has_tensors:
        goldens = _from_files(binary, program, beside)
    elif binary.goldens:
        goldens = _sorted_out(binary, program, binary.goldens, "embedded")
    else:
        return None
    if infer_split and goldens.inputs and len(goldens.inputs) == len(program.inputs):
        goldens.inputs = [
            _shared_out(each, value.shape, binary.mesh_shape) if isinstance(each, np.ndarray) else each
            for each, value in zip(goldens.inputs, program.inputs, strict=True)
        ]
    return goldens


def _from_files(binary: Binary, program: Program, beside: Beside) -> Goldens:
    stored = load_goldens(beside.recorded) if beside.recorded.is_file() else ()
    goldens = _sorted_out(binary, program, stored, "beside")
    if beside.inputs.is_file():
        goldens.inputs = read_tensors([beside.inputs], names_of(program.input_attributes))
    elif goldens.inputs is None:
        goldens.inputs = _sorted_out(binary, program, binary.goldens, "embedded").inputs
    goldens.is_seeded = goldens.inputs is None and bool(stored) and not beside.expected.is_file()
    if beside.expected.is_file():
        goldens.outputs = dict(enumerate(read_tensors([beside.expected], names_of(program.output_attributes))))
    if (beside.expected.is_file() or stored) and len(goldens.outputs) != len(program.outputs):
        counts = f"{len(program.outputs)} outputs, but the goldens beside it have {len(goldens.outputs)}"
        raise Error(f"{binary.name}: {program.name} has {counts}")
    return goldens


def _sorted_out(binary: Binary, program: Program, stored: Iterable[Golden], source: str) -> Goldens:
    by_key: dict[str, ByDevice] = {}
    for golden in stored:
        by_key.setdefault(golden.key, {})[golden.device] = dense_array(golden.value)
    goldens = Goldens(source)
    inputs = [by_key.pop(port_key("input", number), {}) for number in range(len(program.inputs))]
    if any(inputs) or not inputs:
        if lacking := [n for n, shards in enumerate(inputs) if not shards or max(shards) >= len(shards)]:
            advice = "give inputs, or --disable-golden"
            raise Error(f"{binary.name}: its goldens have inputs, but not all of input_{lacking[0]}; {advice}")
        goldens.inputs = [[each[n] for n in range(len(each))] if len(each) > 1 else each[0] for each in inputs]
    keys = (port_key("output", number) for number in range(len(program.outputs)))
    goldens.outputs = {number: by_key.pop(key) for number, key in enumerate(keys) if key in by_key}
    if stray := next(filter(side_of, by_key), None):
        raise Error(
            f"{binary.name} has the golden {stray}, and {program.name} has no such tensor; see --disable-golden"
        )
    if by_key:
        goldens.ops = _paired_with_ops(sites(binary, program), by_key, math.prod(binary.mesh_shape))
        goldens.op_keys = frozenset(by_key)
    return goldens


def _paired_with_ops(among: Sequence[Site], by_key: Mapping[str, ByDevice], devices: int) -> dict[str, OpGolden]:
    """A compiler gives one location to all the ops that it makes of one. The last of them has the result."""
    last: dict[str, OpGolden] = {}
    for site in _in_running_order(among):
        specs = [value.type for value in site.op.results if isinstance(value.type, TensorSpec)]
        for key in filter(by_key.__contains__, (site.op.location, op_key(site.label))):
            array = by_key[key][min(by_key[key])]
            fitting = [number for number, spec in enumerate(specs) if spec.size == array.size]
            fitting.sort(key=lambda number: specs[number].dtype.is_float == (array.dtype.kind in "biu"))
            if fitting and max(by_key[key]) < devices:
                last[key] = OpGolden(site, key, fitting[0], by_key[key])
    return {each.site.label: each for each in last.values()}


def _in_running_order(among: Sequence[Site]) -> Iterator[Site]:
    unvisited: dict[str, list[Site]] = {}
    for site in among:
        unvisited.setdefault(site.function, []).append(site)

    def visit(function: str) -> Iterator[Site]:
        for site in unvisited.pop(function, ()):
            for callee in site.op.callees:
                yield from visit(callee)
            yield site

    return visit(next(iter(unvisited), ""))


def check_ops(session: "Session", goldens: Goldens, supplied: Sequence[Shards]) -> list[OpCheck]:
    """In a run of their own, which leaves the timed one fused. Of a loop's trips, the last counts."""
    checks: dict[str, OpCheck] = {}

    def check(executed: Executed) -> None:
        golden = goldens.ops[executed.site.label]
        checks[golden.site.label] = _check_op(golden, executed, session.tolerance, session.options.keeps_artifacts)

    watcher = Watcher([golden.site for golden in goldens.ops.values()], check)
    run_watched(session.binary, session.program, session.options, supplied, watcher)
    return list(checks.values())


def _check_op(golden: OpGolden, executed: Executed, tolerance: Tolerance, keep: bool) -> OpCheck:
    """As in ttrt, an intermediate need only have the golden's number of values, not its shape."""
    result = executed.results[golden.result]
    actual = {device: result[device] if isinstance(result, list) else result for device in golden.shards}
    comparisons = {
        device: compare(array, wanted.reshape(array.shape) if wanted.size == array.size else wanted, tolerance)
        for (device, array), wanted in zip(actual.items(), golden.shards.values(), strict=True)
    }
    return OpCheck(golden, actual if keep else {}, comparisons)


def check_output(
    output: Output, wanted: Stored | ByDevice, mesh_shape: tuple[int, int], tolerance: Tolerance
) -> Comparison:
    """A golden may be for some devices only, or be the whole of what the devices share out."""
    shards = shards_of(output)
    if isinstance(wanted, dict) and (set(wanted) != {0} or wanted[0].shape == shards[0].shape):
        if max(wanted) >= len(shards):
            return Comparison(f"it has a golden for device {max(wanted)}, which does not hold it")
        if isinstance(output, list):
            return compare([shards[device] for device in wanted], list(wanted.values()), tolerance)
    whole = wanted[0] if isinstance(wanted, dict) else wanted
    if isinstance(output, list) and isinstance(whole, np.ndarray):
        return compare(output, _shared_out(whole, shards[0].shape, mesh_shape), tolerance)
    return compare(output, whole, tolerance)


def _shared_out(whole: Array, shard: Shape, mesh_shape: tuple[int, int]) -> Stored:
    """Each device's part, if just one way of splitting gives parts of that shape. Otherwise `whole` itself."""
    ways = mesh.ways_to_split(whole.shape, shard, mesh_shape)
    return mesh.split(whole, *ways[0]) if len(ways) == 1 else whole
