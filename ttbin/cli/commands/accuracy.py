"""Find the op at which accuracy is lost, and say why

examples:
  ttbin accuracy model.ttnn --inputs in.safetensors
  ttbin accuracy model.ttnn --inputs in.safetensors --expect out.safetensors
  ttbin accuracy model.ttnn --ops 340:420          list these ops too
  ttbin accuracy model.ttnn --what-if 351 fidelity=hifi4 accumulator=fp32
  ttbin accuracy model.ttnn --what-if weights=bfp8 --what-if 2014 weights=bf16

OPS are numbers as `ttbin read --ops` shows them, FIRST:LAST, FUNCTION/NUMBER,
op names such as matmul, or parts of a location such as model.py:42.

exit codes: 0 passed, 42 an output is under the threshold, 1 anything else
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from ttbin.cli.flags import add_run_arguments, run_options, share
from ttbin.cli.lines import bold, columns, counted, more, styled, table, tail, terminal_width, wrapped
from ttbin.cli.output import ExitCode, error_and_pcc, human_error, plain, print_json
from ttbin.cli.progress import progress_bar
from ttbin.errors import Error

_MOST_LISTED = 10
_LEAST_SOURCE = 14  # columns
_paragraph = partial(wrapped, hang=2)
Found = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    share(add, "file")
    add("--expect", nargs="+", metavar="FILE", help="the true outputs, to tell graph from precision")
    share(add, "--join")
    settings = "fidelity=lofi|hifi2|hifi3|hifi4, accumulator=bf16|fp32, weights=bfp4|bfp8|bf16|fp32"
    add(
        "--what-if", nargs="+", action="append", default=[], metavar="WORD", help=f"OPS (default: all), then {settings}"
    )
    add("--effect-of", nargs="+", metavar="OPS", help="also measure what these ops do to the outputs: one run each")
    add("--ops", nargs="*", metavar="OPS", help="list these ops in running order; given alone, all")
    add("--top", type=int, default=_MOST_LISTED, metavar="N", help="contributors to list (default 10)")
    add_run_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    from ttbin.analysis.accuracy import accuracy
    from ttbin.formats.loading import load
    from ttbin.runtime.entry import choose_program
    from ttbin.runtime.watching import select

    if arguments.top < 0:
        raise Error(f"--top is {arguments.top}; it must be at least 0")
    binary, listed = load(arguments.file), set()
    if arguments.ops is not None:
        program = choose_program(binary, arguments.program_index)
        listed = {site.label for site in select(binary, program, arguments.ops or None)}
    with progress_bar() as progress:
        asked = {"what_if": [" ".join(words) for words in arguments.what_if], "effect_of": arguments.effect_of}
        asked |= {"expect": arguments.expect, "join": arguments.join}
        result = accuracy(binary, **asked, **run_options(arguments), progress=progress)
    found = {"cause": result.cause, "passed": result.cause is None} | asdict(result)
    if arguments.json:
        print_json(found)
    else:
        print(*_lines(found, arguments.top, [label for label in result.ops if label in listed]), sep="\n")
    return ExitCode.WRONG_NUMBERS if result.cause else ExitCode.PASSED


def _lines(found: Found, top: int, listed: Sequence[str]) -> Iterator[str]:
    yield f"{bold(found['file'])}: {plain(found['program'])}, {found['numerics']} against reference"
    yield from _outputs(found)
    shown = [*found["contributors"][:top], *listed]
    if worst := found["contributors"][:top]:
        yield f"\nWorst contributors, of {counted(len(found['ops']), 'op')}"
        yield from _table(found, worst)
    if listed:
        yield "\nIn running order"
        yield from _table(found, listed)
    if any(found["ops"][label]["is_optimistic"] for label in shown):
        yield styled("  * Optimistic: the chip's error in this op is over twice ours.", "dim")
    if any(found["ops"][label]["is_nested"] for label in shown):
        yield styled("  ~ In a loop or branch: accumulated from the start of its function.", "dim")
    yield ""
    yield from _thresholds(found)
    yield from _oddities(found)
    yield from _verdict(found)


def _outputs(found: Found) -> Iterator[str]:
    before, outputs = found["unchanged_outputs"], found["outputs"]
    if before is not None:
        changed = found["changed"]
        yield _paragraph(f"With {counted(len(changed), 'op') if changed[1:] else 'op ' + changed[0]} changed:")
    rows = [["Output", "Error", "PCC", *["Error before", "PCC before"] * (before is not None)]]
    worst_first = sorted(range(len(outputs)), key=lambda number: not outputs[number]["problem"])[:_MOST_LISTED]
    for number in sorted(worst_first):
        sides = [outputs[number], *([before[number]] if before else [])]
        rows.append([str(number), *(cell for side in sides for cell in error_and_pcc(side, "relative_error"))])
    yield from (*table(rows, right=range(1, 5)), *more(outputs, _MOST_LISTED))
    for number in worst_first:
        if problem := outputs[number]["problem"]:
            yield _paragraph(f"Output {number}: {problem}.", "  ", style="red")


def _table(found: Found, labels: Sequence[str]) -> Iterator[str]:
    ops = [found["ops"][label] for label in labels]
    has_effects = any(op["effect"] is not None for op in ops)
    rows = [["Op", "", "Alone", "Effect" * has_effects, "Accum.", "PCC"]]
    for op in ops:
        name = op["name"].removeprefix("ttnn.") + "*" * op["is_optimistic"] + "~" * op["is_nested"]
        alone, (accumulated, pcc) = error_and_pcc(op["alone"])[0], error_and_pcc(op["accumulated"])
        alone = "NaN/inf" if op["alone"] and op["alone"]["broken"] else alone
        accumulated = "NaN/inf" if op["accumulated"]["broken"] else accumulated
        rows.append([op["label"], name, alone, human_error(op["effect"]) * has_effects, accumulated, pcc])
    header, *lines = columns(rows, right=range(2, 6))
    if len(header) + 2 + _LEAST_SOURCE > terminal_width():  # long names of functions push the PCC out
        header, *lines = columns([row[:-1] for row in rows], right=range(2, 5))
    yield styled(f"{header}  Source", "dim")
    room = max(terminal_width() - len(header) - 2, _LEAST_SOURCE)
    for line, op in zip(lines, ops, strict=True):
        yield f"{line}  {_shortened(op['source'], room)}".rstrip()


def _shortened(source: str, room: int) -> str:
    return tail(source if len(source) <= room else source.rpartition(" ")[2], room)


def _named(found: Found, label: str) -> str:
    op = found["ops"][label]
    return f"op {label}, {op['name']}" + f" at {op['source']}" * bool(op["source"])


def _thresholds(found: Found) -> Iterator[str]:
    first, lasting = found["first_under"], found["lasting_from"]
    if first is None:
        yield f"No op is under the threshold of PCC {found['pcc']}."
    else:
        error, pcc = error_and_pcc(accumulated := found["ops"][first]["accumulated"])
        figures = "NaN or infinity" if accumulated["broken"] else f"error {error}, PCC {pcc}"
        yield _paragraph(f"First under the threshold of PCC {found['pcc']}: {_named(found, first)} ({figures}).")
    if lasting is None and any(output["problem"] for output in found["outputs"]):
        yield "  The outputs fail by a bias or a local error: see the contributors."
    elif lasting is None and first:
        yield "  Later ops recover from it."
    elif lasting != first:
        yield _paragraph(f"The loss that lasts to the outputs starts at {_named(found, lasting)}.", "  ")


def _oddities(found: Found) -> Iterator[str]:
    for each in found["oddities"]:
        kind = "NaN" if each["kind"] == "nan" else "infinity"
        if each["op"] is None:
            yield _paragraph(f"Input {each['input']} has {kind}.", style="yellow")
        elif each["in_reference"]:
            yield _paragraph(f"First {kind}: {_named(found, each['op'])}. The reference has it too.", style="yellow")
        else:
            yield _paragraph(f"First {kind} that the reference lacks: {_named(found, each['op'])}.", style="red")


def _verdict(found: Found) -> Iterator[str]:
    if found["cause"] == "graph":
        yield _paragraph("FAILED: it is the graph, or its inputs. Float32 misses the goldens too:", style="red")
    elif found["golden_problems"]:
        yield _paragraph(
            "FAILED: it is the precision. Float32 meets the goldens, and these numerics do not:", style="red"
        )
    elif found["cause"]:
        yield styled("FAILED: precision is lost.", "red")
    else:
        yield (
            styled("PASSED", "green") + " against the reference" + " and the goldens" * (found["golden_problems"] == [])
        )
    for problem in (found["reference_problems"] or found["golden_problems"] or [])[:_MOST_LISTED]:
        yield _paragraph(problem, "  ")
