"""Write a binary as text that can be edited and packed again

examples:
  ttbin unpack model.ttnn -o model.mlir
  ttbin unpack model.ttnn -o model.json

CPU libraries and goldens go beside the text, as model.mlir.cpu0.so and
model.mlir.goldens.safetensors. `ttbin pack` needs them there.
"""

import argparse

from ttbin.cli.flags import check_output
from ttbin.cli.output import ExitCode, human_bytes, plain, print_json
from ttbin.formats import suffixes
from ttbin.formats.loading import load
from ttbin.formats.unpacked import unpack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .ttnn binary, MLIR text or ttbin's JSON")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="a .json file, or else MLIR text")


def execute(arguments: argparse.Namespace) -> int:
    check_output(arguments, "text", suffixes.BINARY)
    written = unpack(load(arguments.file), arguments.output)
    if arguments.json:
        print_json({"written": [str(path) for path in written]})
    else:
        for path in written:
            print(f"Wrote {plain(str(path))}: {human_bytes(path.stat().st_size)}")
    return ExitCode.PASSED
