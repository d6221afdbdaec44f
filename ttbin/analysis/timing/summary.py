"""A prediction as plain data."""

from collections import Counter
from typing import Any

from ttbin.analysis.timing.prediction import TimedLaunch, TimedOp, Timing
from ttbin.model.locations import describe_location
from ttbin.ops.costs import OTHER, family


def summarize(timing: Timing) -> dict[str, Any]:
    overflows = timing.placement.overflows if timing.placement else []
    return {
        "file": timing.binary.name,
        "program": timing.program.name,
        "program_index": timing.program_index,
        "arch": timing.hardware.arch,
        "cores": timing.hardware.cores,
        "predicted_device_ns": timing.device_ns,
        "const_eval_ns": timing.const_eval_ns,
        "predicted_ns_by_bound": timing.by_bound,
        "launches": sum(len(op.launches) * op.runs for op in timing.steady),
        "not_counted": Counter(kind for op in timing.ops if (kind := _not_counted(op))),
        "overflow": str(overflows[0]) if overflows else None,
        "ops": [_op(op) for op in timing.ops if op.launches and op.runs and (op.const_eval or not op.first_run_only)],
    }


def _not_counted(timed: TimedOp) -> str:
    if timed.op.is_cpu_call and not timed.first_run_only:
        return "CPU library call"
    return "custom kernel op" if timed.op.name == "ttnn.generic" and not timed.launches else ""


def _op(timed: TimedOp) -> dict[str, Any]:
    return {
        "op": timed.op.name,
        "function": timed.function,
        "location": describe_location(timed.op.location),
        "results": [str(value.type) for value in timed.op.results],
        "predicted_ns": timed.ns,
        "bound": timed.bound,
        "runs": timed.runs,
        "const_eval": timed.const_eval,
        "depends_on_data": timed.conditional,
        "guessed": any(family(launch.task.name) == OTHER for launch in timed.launches),
        "launches": [describe_launch(launch) for launch in timed.launches],
    }


def describe_launch(launch: TimedLaunch) -> dict[str, Any]:
    alone = {name: round(value) for name, value in launch.cost._asdict().items() if name.endswith("_ns")}
    task = launch.task
    return {"name": task.name, "cores": task.cores, "predicted_ns": launch.ns, "bound": launch.cost.bound, **alone}
