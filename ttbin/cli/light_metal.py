"""What `read` and `run` print for a .ttlm."""

from collections.abc import Iterator
from typing import Any

from ttbin.analysis.light_metal.summary import summary
from ttbin.analysis.size import Sizes
from ttbin.cli.lines import bold, columns, counted, fact, flow, styled, tail, terminal_width, wrapped
from ttbin.cli.output import human_bytes, human_loops, plain
from ttbin.formats.ttlm.schema import LATEST, LAUNCHING
from ttbin.model.binary import Binary
from ttbin.model.commands import BUILT_IN

_MOST_LISTED = 12
_VERSIONS = {LAUNCHING: LAUNCHING, LATEST: "upstream's latest, which cannot launch a program"}
Entry = dict[str, Any]


def summary_lines(binary: Binary, sizes: Sizes) -> Iterator[str]:
    about, note = summary(binary), binary.origin.note
    yield f"{bold(binary.name)}: LightMetal capture, {human_bytes(sizes.total)}"
    yield fact("Version", f"either: {note}" if note else _VERSIONS[about["schema_version"]])
    if about["unknown_table"]:
        yield fact("Note", f"a {about['unknown_table']} has fields that ttbin does not know, so it can only be read")
    device = (about["memory_map"] or "not stated").replace(",", ", ")
    yield fact("Device", f"a {about['mesh']} mesh of {device}" if about["mesh"] else device)
    buffers = [f"{count:,} in {kind.upper()}" for kind, count in about["buffers"].items()]
    yield fact("Buffers", ", ".join([*buffers, *[counted(about["views"], "view")] * bool(about["views"])]) or "none")
    for trace in about["traces"][:_MOST_LISTED]:
        firmware = f"{counted(trace.get('words', 0), 'word')} of firmware commands, which ttbin cannot run"
        yield fact(
            "Trace", f"{trace['id']}: {firmware if trace['firmware'] else counted(trace['launches'], 'program')}"
        )
    yield fact("Size", ", ".join(f"{name} {size / sizes.total:.0%}" for name, size in sizes.parts.items()))
    yield f"\n{bold(counted(about['command_count'], 'command'))}"
    yield from columns([(f"{count:,}", name) for name, count in about["commands"].items()], right=[0])
    yield from _kernel_lines(about["kernels"])


def _kernel_lines(paths: list[str]) -> Iterator[str]:
    built_in = [path.removeprefix(BUILT_IN) for path in paths if path.startswith(BUILT_IN)]
    if others := [path for path in paths if not path.startswith(BUILT_IN)]:
        yield f"\n{bold('Kernels')}"
        yield from ("  " + tail(path, terminal_width() - 2) for path in others)
    if built_in:
        yield f"\n{bold('Built-in kernels')}, which replay on ttbin and not on a card"
        yield flow("  ", built_in, terminal_width())


def replay_lines(result: Entry) -> list[str]:
    layout, (rows, across) = result["memory_map"], result["mesh"]
    chips = f"{rows}x{across} " * (rows * across > 1) + layout["arch"]
    lines = [f"{bold(result['file'])}: {counted(result['command_count'], 'command')} on {plain(chips)}"]
    settings = ",".join(f"{name}={layout[name]}" for name in ("dram_base", "l1_top", "alignment"))
    lines.append(fact("Memory", f"{settings} ({result['memory_map_is']})"))
    lines.append(
        fact("Done", f"{counted(result['launches'], 'program')}, {counted(result['compares'], 'compare')} passed")
    )
    if failure := result.get("failure"):
        for line in failure["message"].removeprefix(f"{result['file']}: ").splitlines():
            lines.append(wrapped(line, " " * (len(line) - len(line.lstrip())), hang=2, style="red"))
    else:
        lines += _result_lines(result)
    return [*lines, styled("PASSED", "green") if result["passed"] else styled("FAILED", "red")]


def _result_lines(result: Entry) -> Iterator[str]:
    outputs = result["outputs"]
    if outputs:
        kinds = [f"{each['dtype']}{list(each['shape'])}".replace(" ", "") for each in outputs[:_MOST_LISTED]]
        yield fact("Outputs", ", ".join(kinds) + ", ..." * (len(outputs) > _MOST_LISTED))
    for number, each in enumerate(outputs):
        if each.get("problem"):
            yield wrapped(f"Output {number}: {each['problem']}.", hang=2, style="red")
    yield f"Emulated in {human_loops(result['loop_seconds'])}."
    if result["saved"]:
        yield f"Wrote {plain(', '.join(result['saved']))}"
