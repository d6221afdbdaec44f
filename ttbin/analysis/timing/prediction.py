"""Prices every launch of a placed program."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ttbin.errors import UnsupportedError
from ttbin.files import StrPath
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program
from ttbin.ops.costs import Bound, Cost, Hardware, Task, cost
from ttbin.ops.costs.launches import task_of
from ttbin.runtime.capacity import chip_for
from ttbin.runtime.entry import choose_program
from ttbin.runtime.placement import L1_SMALL_SIZE, Placement, Step, place
from ttbin.runtime.submeshes import on_its_mesh


class TimedLaunch(NamedTuple):
    task: Task
    cost: Cost
    ns: int  # whole, as the profiler's are, so that sums agree in whatever order they are taken


@dataclass(eq=False, slots=True)
class TimedOp:
    op: Op
    function: str
    launches: tuple[TimedLaunch, ...] = ()
    runs: int = 1  # how often it runs in one run of the program; 0 in a branch that is not the longest
    first_run_only: bool = False
    const_eval: bool = False
    conditional: bool = False  # whether and how often it runs depends on data
    called: list["TimedOp"] = field(default_factory=list)  # the ops of the functions that it enters

    @property
    def ns(self) -> int:
        """Of running once, without the functions that it calls."""
        return sum(launch.ns for launch in self.launches)

    @property
    def bound(self) -> Bound | None:
        return max(self.launches, key=lambda launch: launch.ns).cost.bound if self.launches else None


@dataclass(frozen=True, slots=True)
class Timing:
    """Times are those of one chip. On a mesh, the chips work side by side."""

    binary: Binary
    program: Program
    hardware: Hardware
    ops: list[TimedOp]  # in the order of running, a call before the ops that it runs
    top: list[TimedOp]  # those of the program itself
    placement: Placement | None = None  # its steps pair up with `ops`

    @property
    def program_index(self) -> int:
        return [program.name for program in self.binary.programs].index(self.program.name)

    @property
    def steady(self) -> Iterator[TimedOp]:
        """The ops that launch something in every run."""
        return (op for op in self.ops if op.launches and op.runs and not op.first_run_only)

    @property
    def device_ns(self) -> int:
        """The kernels' time in each run after the first. The gaps between kernels depend on the host."""
        return sum(op.ns * op.runs for op in self.steady)

    @property
    def const_eval_ns(self) -> int:
        return sum(op.ns * op.runs for op in self.ops if op.const_eval)

    @property
    def by_bound(self) -> dict[Bound, int]:
        totals: Counter[Bound] = Counter()
        for op in self.steady:
            for launch in op.launches:
                totals[launch.cost.bound] += launch.ns * op.runs
        return dict(totals.most_common())


def timed(tasks: Iterable[Task], hardware: Hardware) -> tuple[TimedLaunch, ...]:
    costs = ((task, cost(task, hardware)) for task in tasks)
    return tuple(TimedLaunch(task, each, round(each.ns)) for task, each in costs)


def predict(
    binary: Binary, program_index: int | None = None, system: StrPath | None = None, l1_small_size: int | None = None
) -> Timing:
    """`system` names a card, in place of the binary's own."""
    if binary.origin.format == "ttm":
        raise UnsupportedError(f"{binary.name} is a TTMetal binary: the time of its C++ kernels cannot be predicted")
    program = choose_program(binary, program_index)
    small = L1_SMALL_SIZE if l1_small_size is None else l1_small_size
    if binary.light_metal:
        from ttbin.analysis.light_metal.timing import time_commands

        return time_commands(binary, system, small)
    return _time_placement(binary, program, place(binary, program, chip_for(binary, system), small))


def _time_placement(binary: Binary, program: Program, placement: Placement) -> Timing:
    hardware, mesh_shape = Hardware.of(placement.device.chip), on_its_mesh(binary, program).mesh_shape
    priced: dict[int, tuple[TimedLaunch, ...]] = {}  # equal ops share a footprint
    ops: dict[Step, TimedOp] = {}
    top: list[TimedOp] = []
    for step in placement.steps:
        if id(step.footprint) not in priced:
            tasks = (task_of(step.op, launch, mesh_shape, hardware.arch) for launch in step.launches)
            priced[id(step.footprint)] = timed(tasks, hardware)
        scope = step.scope
        caller = scope.caller and ops[scope.caller]
        const_eval = bool(caller and (caller.const_eval or caller.op.name == "ttcore.load_cached"))
        how = scope.repeats, scope.first_run_only, const_eval, scope.conditional
        ops[step] = TimedOp(step.op, scope.function, priced[id(step.footprint)], *how)
        (caller.called if caller else top).append(ops[step])
    _keep_longest_branches(top)
    return Timing(binary, program, hardware, list(ops.values()), top, placement)


def _keep_longest_branches(ops: list[TimedOp]) -> int:
    """Gives the time of what is kept."""
    total = 0
    for op in ops:
        total += op.ns * op.runs
        if op.op.name == "ttcore.case" and op.called:
            branches: defaultdict[str, list[TimedOp]] = defaultdict(list)
            for inner in op.called:
                branches[inner.function].append(inner)
            times = {name: _keep_longest_branches(branch) for name, branch in branches.items()}
            total += times.pop(max(times, key=times.__getitem__))
            for name in times:
                _skip(branches[name])
        elif op.called:
            total += _keep_longest_branches(op.called)
    return total


def _skip(ops: list[TimedOp]) -> None:
    for op in ops:
        op.runs = 0
        _skip(op.called)
