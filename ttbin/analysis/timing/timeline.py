"""A predicted run with its loops written out, as the profiler's CSV and as a trace for Perfetto."""

import codecs
import csv
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ttbin.analysis.timing.prediction import TimedLaunch, TimedOp, Timing
from ttbin.analysis.timing.summary import describe_launch
from ttbin.analysis.wording import describe_type
from ttbin.errors import UnsupportedError
from ttbin.files import StrPath, atomic_write
from ttbin.formats.results import printable
from ttbin.model.locations import describe_location
from ttbin.model.metal import FIDELITIES
from ttbin.ops.costs.cells import spell_settings, spell_tensor

MOST_LAUNCHES = 1_000_000
MOST_TENSORS = 16  # of one launch that get columns; a concat can have thousands
_TENSOR_COLUMNS = (*(f"{axis}_PAD[LOGICAL]" for axis in "WZYX"), "LAYOUT", "DATATYPE", "MEMORY")
_FIDELITY_NAMES = dict(enumerate(FIDELITIES, 1))
_COLUMNS = (
    "OP CODE", "OP TYPE", "GLOBAL CALL COUNT", "DEVICE ID", "DEVICE ARCH", "ATTRIBUTES", "MATH FIDELITY", "CORE COUNT",
    "AVAILABLE WORKER CORE COUNT", "HOST START TS", "OP TO OP LATENCY [ns]", "DEVICE KERNEL DURATION [ns]",
    "PROGRAM HASH", "PM COMPUTE [ns]", "PM BANDWIDTH [ns]", "PREDICTED BOUND", "TTNN OP", "LOC", "CONST_EVAL_OP",
    "INPUT_LAYOUT_CONVERSION_OP", "PROGRAM_METADATA",
)  # fmt: skip


class Span(NamedTuple):
    op: TimedOp
    start: int
    end: int  # with the functions that it calls


def spans(timing: Timing, loops: int) -> Iterator[tuple[int, Span]]:
    """Each op that takes time, with the number of its run. A call comes after its ops. Only run 0 has const-eval."""
    per_run = sum(len(op.launches) * op.runs for op in timing.ops)
    if per_run * loops > MOST_LAUNCHES:
        raise UnsupportedError(
            f"{timing.binary.name}: with its loops written out, {timing.program.name} has {per_run * loops:,} "
            f"launches; a CSV or a trace holds at most {MOST_LAUNCHES:,}"
        )
    now, evaluated = 0, set[TimedOp]()

    def walk(plan: list[_Planned]) -> Iterator[Span]:
        nonlocal now
        for op, passes, inner in plan:
            if op.op.name == "ttcore.load_cached":  # even in a loop, it runs once
                if op in evaluated:
                    continue
                evaluated.add(op)
            start = now
            now += op.ns
            for _ in range(passes):
                yield from walk(inner)
            yield Span(op, start, now)

    first, later = _plan(timing.top, True), _plan(timing.top, False)
    for loop in range(loops if later else 1):
        yield from ((loop, span) for span in walk(later if loop else first))


class _Planned(NamedTuple):
    op: TimedOp
    passes: int
    inner: list["_Planned"]


def _plan(ops: list[TimedOp], with_const_eval: bool) -> list[_Planned]:
    """Without what takes no time, so that an empty loop costs nothing. A trace's warm-up is left out."""
    plan = []
    for op in ops:
        inner = _plan(op.called, with_const_eval) if op.called else []
        counts = op.launches and (with_const_eval and op.const_eval if op.first_run_only else True)
        if op.runs and (inner or counts):
            repeated = any(each.op.op.name != "ttcore.load_cached" for each in inner)
            passes = max(each.op.runs for each in inner) // op.runs if repeated else 0
            plan.append(_Planned(op, max(passes, 1), inner))
    return plan


def _op_code(name: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", name)
    return "".join(word[0].upper() + word[1:] for word in words) + "DeviceOperation"


def _as_text(cell: str) -> str:
    """One line that a spreadsheet does not take for a formula."""
    line = printable(cell).replace("\n", "\\n")
    return "'" + line if line.lstrip().startswith(("=", "+", "-", "@")) else line


def write_csv(timings: Sequence[Timing], path: StrPath, loops: int = 1, const_eval: bool = True) -> None:
    """ttrt's ops_perf_results.csv. Inputs are taken to come in the program's own layouts, so no row converts one."""
    tasks = [launch.task for timing in timings for op in timing.ops for launch in op.launches]
    counts = {
        "INPUT": [2, *(len(task.inputs) for task in tasks)],
        "OUTPUT": [1, *(len(task.outputs) for task in tasks)],
    }
    tensors = [f"{side}_{number}" for side in counts for number in range(min(max(counts[side]), MOST_TENSORS))]
    columns = [*_COLUMNS, *(f"{tensor}_{column}" for tensor in tensors for column in _TENSOR_COLUMNS)]
    with atomic_write(path) as stream:
        writer = csv.DictWriter(codecs.getwriter("utf-8")(stream), columns)
        writer.writeheader()
        rows, now = (row for timing in timings for row in _rows(timing, loops, const_eval)), 0
        for count, row in enumerate(rows, 1):
            writer.writerow(row | {"GLOBAL CALL COUNT": count, "HOST START TS": now})
            now += row["DEVICE KERNEL DURATION [ns]"]


def _rows(timing: Timing, loops: int, const_eval: bool) -> Iterator[dict[str, Any]]:
    spelled: dict[int, dict[str, Any]] = {}
    index = timing.program_index
    for loop, (op, _, _) in spans(timing, loops):
        for launch in op.launches if const_eval or not op.const_eval else ():
            if id(launch) not in spelled:
                spelled[id(launch)] = _launch_cells(launch, timing)
            yield spelled[id(launch)] | {
                "TTNN OP": _as_text(op.op.name),
                "LOC": _as_text(op.op.location or "loc(unknown)"),
                "CONST_EVAL_OP": str(op.const_eval).lower(),
                "PROGRAM_METADATA": {"program_index": index, "loop_number": loop},
            }


def _launch_cells(launch: TimedLaunch, timing: Timing) -> dict[str, Any]:
    task, cost = launch.task, launch.cost
    cells = {
        "OP CODE": _op_code(task.name),
        "OP TYPE": "tt_dnn_device",
        "DEVICE ID": 0,
        "DEVICE ARCH": timing.hardware.arch,
        "ATTRIBUTES": spell_settings(task),
        "MATH FIDELITY": _FIDELITY_NAMES.get(task.settings.phases, "HiFi2"),
        "CORE COUNT": task.cores,
        "AVAILABLE WORKER CORE COUNT": timing.hardware.cores,
        "OP TO OP LATENCY [ns]": 0,
        "DEVICE KERNEL DURATION [ns]": launch.ns,
        "PM COMPUTE [ns]": round(cost.math_ns),
        "PM BANDWIDTH [ns]": round(max(cost.dram_ns, cost.noc_ns, cost.ethernet_ns)),
        "PREDICTED BOUND": cost.bound,
        "INPUT_LAYOUT_CONVERSION_OP": "false",
    }
    for side, specs in (("INPUT", task.inputs), ("OUTPUT", task.outputs)):
        for number, spec in enumerate(specs[:MOST_TENSORS]):
            cells |= zip((f"{side}_{number}_{column}" for column in _TENSOR_COLUMNS), spell_tensor(spec), strict=True)
    return cells


def write_trace(timings: Sequence[Timing], path: StrPath, loops: int = 1) -> None:
    """In the Trace Event format, which ui.perfetto.dev opens."""
    with atomic_write(path) as stream:
        stream.write(b'{"displayTimeUnit": "ns", "traceEvents": [\n')
        events = ({"pid": each.program_index + 1, **event} for each in timings for event in _events(each, loops))
        for number, event in enumerate(events):
            stream.write(b",\n" * bool(number) + json.dumps(event).encode())
        stream.write(b"\n]}\n")


def _events(timing: Timing, loops: int) -> Iterator[dict[str, Any]]:
    title = f"{timing.program.name}: predicted for {timing.hardware.arch}, not measured"
    yield {"ph": "M", "name": "process_name", "args": {"name": title}}
    for track, name in enumerate(("Ops", "Programs on the chip"), 1):
        yield {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": name}}
    steps = dict(zip(timing.ops, timing.placement.steps, strict=True)) if timing.placement else {}
    for loop, (op, now, end) in spans(timing, loops):
        about = {"function": op.function, "location": describe_location(op.op.location), "run": loop}
        category = "const_eval" if op.const_eval else "op"
        yield _slice(1, op.op.name, category, now, end - now, about)
        if op in steps and op.launches:
            for name, size in (("DRAM bytes per bank", steps[op].dram), ("L1 bytes per core", steps[op].l1)):
                yield {"ph": "C", "name": name, "ts": now / 1000, "args": {"used": size}}
        for launch in op.launches:
            (task, cost, ns), details = launch, describe_launch(launch)
            details["inputs"] = "; ".join(map(describe_type, task.inputs[:MOST_TENSORS]))
            details["outputs"] = "; ".join(map(describe_type, task.outputs[:MOST_TENSORS]))
            yield _slice(2, task.name, cost.bound, now, ns, details)
            now += ns


def _slice(track: int, name: str, category: str, start: int, ns: int, details: dict[str, Any]) -> dict[str, Any]:
    return {
        "ph": "X",
        "tid": track,
        "name": name,
        "cat": category,
        "ts": start / 1000,
        "dur": ns / 1000,
        "args": details,
    }
