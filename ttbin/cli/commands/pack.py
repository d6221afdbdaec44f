"""Write a .ttnn file from MLIR text, ttbin's JSON or another .ttnn

examples:
  ttbin pack model.mlir -o model.ttnn
  ttbin pack model.json --goldens expected.safetensors -o model.ttnn
  ttbin pack model.ttnn --layout 2026-03-01 -o for_an_older_runtime.ttnn
  ttbin pack capture.json -o capture.ttlm      from an unpacked .ttlm
"""

import argparse
from dataclasses import replace
from pathlib import Path

from ttbin.cli.flags import check_output
from ttbin.cli.lines import counted, own_layout
from ttbin.cli.output import ExitCode, human_bytes, plain, print_json
from ttbin.errors import Error
from ttbin.formats import suffixes
from ttbin.model.commands import LightMetal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="TTNN MLIR text, ttbin's JSON, or a .ttnn binary")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the .ttnn file to write")
    parser.add_argument(
        "--layout",
        metavar="HASH_OR_DATE",
        help="the runtime to write for: its schema hash, or the date of its checkout (default: upstream's newest)",
    )
    parser.add_argument(
        "--goldens",
        metavar="FILE",
        action="append",
        default=[],
        help="embed the tensors of a safetensors file, whose keys are input_0, output_0, ... or the locations of ops",
    )
    parser.add_argument("--system", metavar="NAME", help="a card's name or a .ttsys file, to replace the file's own")


def execute(arguments: argparse.Namespace) -> int:
    from ttbin.formats.systems import system_named
    from ttbin.formats.ttnn.writing import with_goldens, write_ttnn
    from ttbin.formats.unpacked import read_unpacked

    check_output(arguments, "a binary", suffixes.TEXT)
    binary = read_unpacked(arguments.file)
    if binary.light_metal:
        return _pack_capture(binary.light_metal, arguments)
    for path in arguments.goldens:
        binary = with_goldens(binary, path)
    if arguments.system is not None:
        binary = replace(binary, system=system_named(arguments.system))
    layout, why_own = write_ttnn(binary, arguments.output, arguments.layout)
    about = {
        "output": arguments.output,
        "bytes": Path(arguments.output).stat().st_size,
        "programs": len(binary.programs),
        "ops": sum(len(program.ops) for program in binary.programs),
        "goldens": len(binary.goldens),
        "cpu_libraries": len(binary.cpu_libraries),
    }
    if arguments.json:
        identity = {"layout_date": layout.date, "schema_hash": layout.schema_hash}
        print_json({**about, **identity, "upstream_layout": not why_own, "note": why_own})
        return ExitCode.PASSED
    nouns = {"programs": "program", "ops": "op", "goldens": "golden"}
    counts = [counted(about[key], noun) for key, noun in nouns.items() if about[key]]
    counts += ["CPU code"] * bool(binary.cpu_libraries)
    print(f"Wrote {plain(arguments.output)}: {human_bytes(about['bytes'])} ({', '.join(counts)})")
    print(*own_layout(why_own) or [f"It has {layout}"])
    return ExitCode.PASSED


def _pack_capture(capture: LightMetal, arguments: argparse.Namespace) -> int:
    from ttbin.formats.ttlm.schema import LAUNCHING
    from ttbin.formats.ttlm.writing import write_ttlm

    if given := [name for name in ("layout", "goldens", "system") if getattr(arguments, name)]:
        raise Error(f"--{given[0]} is for a .ttnn, and {arguments.file} holds LightMetal commands")
    write_ttlm(capture, arguments.output)
    size, count = Path(arguments.output).stat().st_size, len(capture.commands)
    if arguments.json:
        print_json({"output": arguments.output, "bytes": size, "commands": count, "schema_version": LAUNCHING})
    else:
        holds = f"{counted(count, 'command')}, version {LAUNCHING}"
        print(f"Wrote {plain(arguments.output)}: {human_bytes(size)} ({holds})")
    return ExitCode.PASSED
