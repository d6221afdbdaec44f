"""What `ttbin perf` prints, as lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ttbin.cli.lines import UNLIMITED, bold, columns, counted, styled, table, tail, terminal_width, wrapped
from ttbin.cli.output import human_seconds, plain

if TYPE_CHECKING:
    from ttbin.analysis.timing.profile import Errors, Profile

_MOST_LISTED = 8
Entry = dict[str, Any]


def _time(ns: float) -> str:
    return human_seconds(ns / 1e9)


def _table(rows: Sequence[Sequence[str]], right: Sequence[int], in_a_pipe: int = 80) -> list[str]:
    """The last column keeps only as much of its end as there is room for."""
    room = max(terminal_width(in_a_pipe) - 2 - max(map(len, columns([row[:-1] for row in rows], right))), 12)
    return ["", *table([[*row[:-1], tail(row[-1], room)] for row in rows], right)]


def timing_lines(summary: Entry, every_op: bool) -> Iterator[str]:
    total, steady = summary["predicted_device_ns"], [op for op in summary["ops"] if not op["const_eval"]]
    yield f"{bold(summary['file'])}: {plain(summary['program'])}"
    chip = f"{plain(summary['arch'])}, {summary['cores']} cores, {summary['launches']:,} launches"
    yield f"\n{bold('Predicted on the chip')}   {bold(_time(total))}  ({chip})"
    if total:
        shares = [f"{bound} {ns / total:.0%}" for bound, ns in summary["predicted_ns_by_bound"].items()]
        yield wrapped(", ".join(shares), "  bound by              ")
    if summary["const_eval_ns"]:
        yield f"  first run only        {_time(summary['const_eval_ns'])} more, for const-eval"
    yield from _emulator_lines(summary)
    if every_op and summary["ops"]:
        yield from _op_table(summary["ops"], total, in_full=True)
    elif steady:
        if len(steady) > _MOST_LISTED:
            yield from _kind_table(steady, total)
        yield from _op_table(_slowest(steady), total, in_full=False)
    yield ""
    yield from map(wrapped, _notes(summary, steady))
    yield from (f"Wrote {plain(path)}" for path in summary.get("saved", ()))


def _spent(op: Entry) -> int:
    return int(op["predicted_ns"] * op["runs"])


def _slowest(ops: list[Entry]) -> list[Entry]:
    """Equal ops from one line of source, such as those of every layer, are listed together."""
    equal: dict[object, Entry] = {}
    for op in ops:
        key = op["op"], op["location"], op["predicted_ns"]
        equal[key] = op | {"runs": op["runs"] + equal.get(key, {"runs": 0})["runs"]}
    return sorted(equal.values(), key=_spent, reverse=True)[:_MOST_LISTED]


def _emulator_lines(summary: Entry) -> Iterator[str]:
    label = "Emulator on this CPU    "
    if emulator := summary["emulator"]:
        each, preparing = human_seconds(emulator["run_seconds"]), human_seconds(emulator["preparing_seconds"])
        yield f"{label}{each}  (measured here, after {preparing} of planning)"
    elif summary["emulator_skipped"] != "not wanted":
        yield wrapped(f"not timed, as {summary['emulator_skipped']} (see --emulate)", label)


def _kind_table(ops: list[Entry], total: int) -> list[str]:
    kinds: defaultdict[str, list[Entry]] = defaultdict(list)
    for op in ops:
        kinds[op["op"]].append(op)
    rows = [("predicted", "share", "count", "kind of op")]
    spent = {name: sum(map(_spent, group)) for name, group in kinds.items()}
    for name in sorted(spent, key=spent.__getitem__, reverse=True)[:_MOST_LISTED]:
        count = sum(op["runs"] for op in kinds[name])
        rows.append((_time(spent[name]), f"{spent[name] / total:.0%}", f"{count:,}", name.removeprefix("ttnn.")))
    return _table(rows, (0, 1, 2))


def _op_table(ops: list[Entry], total: int, in_full: bool) -> list[str]:
    rows = [("predicted", "share", "bound", "op" if in_full else "slowest ops", "result" * in_full, "from")]
    for op in ops:
        name = op["op"].removeprefix("ttnn.")[: None if in_full else 30] + f" x{op['runs']:,}" * (op["runs"] > 1)
        share = "once" if op["const_eval"] else f"{_spent(op) / total:.1%}"
        results = ", ".join(op["results"][:1])
        where = op["location"] if in_full else op["location"] or results
        rows.append((_time(_spent(op)), share, op["bound"], name, results * in_full, where))
    return _table(rows, (0, 1), UNLIMITED if in_full else 80)


def _notes(summary: Entry, steady: list[Entry]) -> Iterator[str]:
    yield "This is the kernels' time alone, without the host's gaps between them."
    if not summary["ops"]:
        yield "The file records no launch that can be timed."
    if any(op["depends_on_data"] for op in steady):
        yield "A loop whose length depends on data counts once, and of branches the longest."
    if guessed := [op for op in steady if op["guessed"]]:
        names = ", ".join(dict.fromkeys(op["op"].removeprefix("ttnn.") for op in guessed))
        share = sum(map(_spent, guessed)) / summary["predicted_device_ns"]
        yield f"Only the data traffic is counted for {names} ({share:.0%} of the time)."
    if left := summary["not_counted"]:
        yield f"Not counted: {' and '.join(counted(count, kind) for kind, count in left.items())}."
    if summary["overflow"]:
        yield "The program would not fit the chip's memory: see `ttbin memory`."


def profile_lines(name: str, profile: "Profile", every_op: bool) -> Iterator[str]:
    yield f"{bold(name)}: {counted(len(profile.ops), 'device op')} on {plain(profile.hardware.arch)}"

    def row(label: str, errors: "Errors") -> tuple[str, ...]:
        times = _time(errors.measured_ns), _time(errors.predicted_ns)
        return label, f"{errors.ops:,}", *times, f"{errors.total_error:+.0%}", f"{errors.median_error:.0%}"

    rows = [row(*entry) for entry in (*profile.by_family.items(), ("all", profile.errors))]
    *lines, last = _table([("", "ops", "measured", "predicted", "error", "median op"), *rows], range(1, 6))
    yield from (*lines, styled(last, "bold"))

    ops = profile.ops
    if not every_op:
        distinct = {(op.op, op.predicted_ns): op for op in reversed(ops) if op.measured_ns}.values()
        ops = sorted(distinct, key=lambda op: -abs(op.predicted_ns - (op.measured_ns or 0)))[:_MOST_LISTED]
    rows = [("line", "measured", "predicted", "error", "bound", "op" if every_op else "largest misses")]
    for op in ops:
        measured, error = (_time(ns), f"{op.predicted_ns / ns - 1:+.0%}") if (ns := op.measured_ns) else ("-", "-")
        rows.append(
            (str(op.line), measured, _time(op.predicted_ns), error, op.bound, op.op.removesuffix("DeviceOperation"))
        )
    yield from _table(rows, range(4))
    if lost := len(profile.ops) - profile.errors.ops:
        yield f"\nLeft out of the errors: {counted(lost, 'op')} without a measured time."
