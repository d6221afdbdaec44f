"""Say whether a program fits the chip's L1 and DRAM

examples:
  ttbin memory model.ttnn
  ttbin memory model.ttnn --ops
  ttbin memory model.mlir --system n150 --l1-small-size 32768

exit codes: 0 it fits, 1 it does not, or the file is unreadable
"""

import argparse
from collections import Counter
from collections.abc import Sequence

from ttbin.analysis.memory.report import LiveTensor, MemoryReport, OpPlace, RegionUse, memory_report
from ttbin.cli.flags import share
from ttbin.cli.lines import bold, counted, flow, more, styled, table, terminal_width, wrapped
from ttbin.cli.output import ExitCode, human_bytes, plain, print_json
from ttbin.formats.loading import load
from ttbin.runtime.entry import choose_program
from ttbin.runtime.placement import L1_SMALL_SIZE

_MOST_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a .ttnn or .ttlm binary, or TTNN MLIR text")
    share(add, "--program-index", "--system")
    share(add, "--l1-small-size", default=L1_SMALL_SIZE)
    add("--keep-inputs", action="store_true", help="the caller keeps the inputs, so deallocating them frees nothing")
    add("--ops", action="store_true", help="list the memory in use at each op")


def execute(arguments: argparse.Namespace) -> int:
    binary = load(arguments.file)
    program = choose_program(binary, arguments.program_index)
    report = memory_report(binary, program, arguments.system, arguments.l1_small_size, arguments.keep_inputs)
    if arguments.json:
        print_json(_as_data(report))
    else:
        print("\n".join([*_summary(report), *(_op_table(report) if arguments.ops else ())]))
    return ExitCode.PASSED if report.fits else ExitCode.ERROR


def _as_data(value: object) -> object:
    if names := getattr(value, "__match_args__", None):
        return {name: _as_data(getattr(value, name)) for name in names}
    return [_as_data(item) for item in value] if isinstance(value, tuple) else value


def _mark(exact: bool) -> str:
    return "exact" if exact else "estimated"


def _where(site: OpPlace | None) -> list[str]:
    return [f"{site.op}, op {site.index} of {site.program}", site.location] if site else ["the upload of the inputs"]


def _summary(report: MemoryReport) -> list[str]:
    verdict = styled("fits", "green") if report.fits else styled("does not fit", "red")
    chip = f"{report.program} on {report.arch}, {report.grid[0]}x{report.grid[1]} cores"
    regions = {"L1": report.l1, "L1_SMALL": report.l1_small, "DRAM": report.dram}
    rows = [["per bank", "peak", "of", "headroom", "banks", ""]]
    for name, use in regions.items():
        rows.append([name, *map(human_bytes, (use.peak, use.capacity, use.headroom)), str(use.banks), _mark(use.exact)])
    lines = [f"{plain(report.file)}: {verdict}", f"  {plain(chip)}", "", *table(rows, right=(1, 2, 3, 4))]
    lines += _overflows(report)
    for name, use in regions.items():
        lines += _peak(name, use) if use.peak else []
    if report.leaks:
        held = "never deallocated, and so held until their function ends"
        lines += [
            "",
            f"{bold('Leaks')}: {counted(len(report.leaks), 'tensor')} {held}",
            *_tensors(report.leaks),
        ]
    return lines + _estimates(report)


def _overflows(report: MemoryReport) -> list[str]:
    lines, width = [], terminal_width()
    for failure in report.overflows[:_MOST_LISTED]:
        title = "Clash" if failure.kind == "cbs_clash_with_tensors" else "Overflow"
        message = f"{failure.message} ({human_bytes(failure.shortfall)} short, {_mark(failure.exact)})"
        lines += ["", styled(title, "red") + flow(f"{title} at ", _where(failure.at), width, 2).removeprefix(title)]
        lines.append(wrapped(message, "  "))
    return lines + more(report.overflows, _MOST_LISTED)


def _peak(name: str, use: RegionUse) -> list[str]:
    width = terminal_width()
    lines = ["", bold(name) + flow(f"{name} peaks at ", _where(use.at), width, 2).removeprefix(name)]
    if use.cbs:
        sizes = [f"{cb.name} {human_bytes(cb.size)}," for cb in sorted(use.cbs, key=lambda cb: -cb.size)]
        sizes[-1] = sizes[-1].rstrip(",")
        start = f"  {human_bytes(sum(cb.size for cb in use.cbs)):>10}  "
        lines.append(flow(start, [f"CBs of {use.launch}:", *sizes], width, gap=" "))
    return lines + _tensors(use.live)


def _tensors(tensors: Sequence[LiveTensor]) -> list[str]:
    width, rest = terminal_width(), tensors[_MOST_LISTED:]
    lines = [
        flow(
            f"  {human_bytes(tensor.bytes_per_bank):>10}  ",
            [
                tensor.name,
                tensor.type,
                f"from {tensor.made_by.op} in {tensor.made_by.program}" if tensor.made_by else "",
            ],
            width,
        )
        for tensor in tensors[:_MOST_LISTED]
    ]
    total = human_bytes(sum(tensor.bytes_per_bank for tensor in rest))
    return [*lines, f"  {total:>10}  in {counted(len(rest), 'other tensor')}"] if rest else lines


def _estimates(report: MemoryReport) -> list[str]:
    estimated = [use for use in report.ops if not use.exact]
    if not estimated:
        return []
    counts = Counter(use.at.op.removeprefix("ttnn.") for use in estimated).most_common()
    highest = human_bytes(max(use.l1 for use in estimated))
    title = f": {len(estimated):,} of {counted(len(report.ops), 'op')}, which reach about {highest} of L1"
    return [
        "",
        bold("Estimated") + title,
        flow("  ", [f"{op} x{count}" for op, count in counts], terminal_width()),
    ]


def _op_table(report: MemoryReport) -> list[str]:
    rows = [["op", "", "L1", "of it CBs", "DRAM", ""]]
    for use in report.ops:
        place = f"{use.at.index}" if use.at.program == report.program else f"{use.at.program}/{use.at.index}"
        sizes = map(human_bytes, (use.l1, use.cb_bytes, use.dram))
        rows.append([place, use.at.op.removeprefix("ttnn."), *sizes, _mark(use.exact)])
    return ["", *table(rows, right=(2, 3, 4))]
