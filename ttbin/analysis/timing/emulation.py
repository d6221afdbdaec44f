"""The emulator's own time, which says nothing of the chip's."""

import statistics
import warnings
from collections.abc import Callable
from typing import NamedTuple

from ttbin.analysis.timing.prediction import Timing
from ttbin.errors import OverflowWarning
from ttbin.model.tensor import TensorSpec

# Within these, compiling the kernels and running them takes about a second.
_FEW_LAUNCHES = 24
_FEW_ELEMENTS = 2_000_000
_WITH_EFFECTS = ("ttnn.load_tensor", "ttnn.dump_tensor", "debug.")


class EmulatorTime(NamedTuple):
    run_seconds: float  # the median
    preparing_seconds: float
    loops: int


def why_not_unasked(timing: Timing, loops: int = 1) -> str:
    """Why a prediction should not also run the program. It is empty if that is quick and has no effects."""
    if timing.binary.light_metal:
        return "`ttbin run` times a replay"
    if any(each.op.is_cpu_call for each in timing.ops):
        return "it would run the file's CPU library"
    if any(each.op.name.startswith(_WITH_EFFECTS) for each in timing.ops):
        return "it prints, or uses tensor files"
    if any(each.conditional for each in timing.ops):
        return "what it runs depends on its inputs"
    values = [(1, value) for value in timing.program.inputs]
    values += [(each.runs, value) for each in timing.ops for value in each.op.results]
    elements = sum(runs * value.spec.size for runs, value in values if isinstance(value.type, TensorSpec))
    chips = timing.binary.mesh_shape[0] * timing.binary.mesh_shape[1]
    launches = sum(each.runs for each in timing.ops if each.launches or each.runs > 1)
    small = launches <= _FEW_LAUNCHES and max(elements, 10_000) * chips * loops <= _FEW_ELEMENTS
    return "" if small else "that would take a while"


def emulator_time(timing: Timing, loops: int = 1, progress: Callable[[str, float], None] | None = None) -> EmulatorTime:
    """Run the program on seeded inputs."""
    from ttbin.runtime.session import Session

    with (
        warnings.catch_warnings(action="ignore", category=OverflowWarning),  # the prediction tells of it
        Session(timing.binary, program_index=timing.program_index, loops=loops, progress=progress, seed=0) as session,
    ):
        report = session.report()
    return EmulatorTime(statistics.median(report.loop_seconds), report.preparing_seconds, loops)
