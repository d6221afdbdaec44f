"""What came of a run: as arrays, and as plain data."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttbin.model.locations import describe_location
from ttbin.runtime.comparison import Comparison, describe
from ttbin.runtime.plan import Output, shards_of

if TYPE_CHECKING:
    from ttbin.runtime.goldens import OpCheck
    from ttbin.runtime.session import Session
    from ttbin.runtime.watching import Site

Summary = dict[str, Any]


@dataclass(slots=True)
class Report:
    outputs: list[Output]
    preparing_seconds: float
    loop_seconds: list[float]
    were_inputs_given: bool = False
    golden_source: str = ""  # "embedded" or "beside", if goldens were used
    expected: dict[int, Any] = field(default_factory=dict)  # this and the next: by output, for those that have one
    comparisons: dict[int, Comparison] = field(default_factory=dict)
    op_checks: "Sequence[OpCheck]" = ()  # in the order of running
    unchecked: Sequence[str] = ()  # the keys of goldens for which no op ran
    printed: Sequence[str] = ()
    saved: list[Path] = field(default_factory=list)

    @property
    def problems(self) -> list[str]:
        if not (self.comparisons or self.op_checks):
            return []
        outputs = [f"output {number}: {each.problem}" for number, each in self.comparisons.items() if each.problem]
        failed = any(check.worst.problem for check in self.op_checks)
        return [*outputs, *self._differing_ops()] if outputs or failed else []

    def _differing_ops(self) -> Iterator[str]:
        failed = [check for check in self.op_checks if check.worst.problem]
        inexact = next((check for check in self.op_checks if check.worst.relative_error != 0), None)
        # Goldens from other arithmetic differ a little from the start. After equal ones, a little means something.
        if inexact and not inexact.worst.problem and (inexact is not self.op_checks[0] or not failed):
            error = f"its relative error is {inexact.worst.relative_error:.2g}, which alone would pass"
            yield f"first op that is not equal to its golden: {name_site(inexact.golden.site)}: {error}"
        if failed:
            others = f" ({len(failed) - 1:,} later ones differ too)" * (len(failed) > 1)
            yield f"first op that differs: {name_site(failed[0].golden.site)}: {failed[0].worst.problem}{others}"


def name_site(site: "Site") -> str:
    place = describe_location(site.op.location)
    return f"{site.label} {site.op.name}{place and ' at '}{place}"


def summarize(session: "Session", report: Report) -> Summary:
    outputs = [
        {"shape": shards[0].shape, "dtype": value.dtype, "devices": len(shards)} | asdict(describe(shards))
        for value, shards in zip(session.program.outputs, map(shards_of, report.outputs), strict=True)
    ]
    for number, comparison in report.comparisons.items():
        outputs[number] |= asdict(comparison)
    ops = [
        {"op": site.label, "name": site.op.name, "location": site.op.location} | asdict(check.worst)
        for check in report.op_checks
        for site in [check.golden.site]
    ]
    options, problems = session.options, report.problems
    return {
        "file": session.binary.name,
        "program": session.program.name,
        "program_index": session.program_index,
        "numerics": options.numerics,
        "inputs": _origin_of_inputs(session, report),
        "outputs": outputs,
        "ops": ops,
        "passed": not problems if report.comparisons or ops else None,
        "problems": problems,
        "notes": list(_notes(session, report)),
        "printed": report.printed,
        "preparing_seconds": report.preparing_seconds,
        "loop_seconds": report.loop_seconds,
        "saved": [str(path) for path in report.saved],
    }


def _origin_of_inputs(session: "Session", report: Report) -> str:
    if report.were_inputs_given:
        return "given inputs"
    if session.goldens and session.goldens.inputs is not None:
        return "embedded inputs" if session.goldens.source == "embedded" else "the inputs beside it"
    return f"{session.options.init} inputs, seed {session.options.seed}"


def _notes(session: "Session", report: Report) -> Iterator[str]:
    """Whatever goes unchecked is said."""
    if report.unchecked:
        count, first = len(report.unchecked), report.unchecked[0]
        yield f"No op that ran has the location and size of {count:,} of its goldens, such as {first}."
    if not (report.golden_source or report.were_inputs_given) and session.goldens:
        yield "Its goldens are not compared, as their inputs are not known: give --inputs and --enable-golden."
    elif not report.golden_source and session.binary.goldens:
        yield "Its goldens are not compared; --enable-golden does that, without --init."
