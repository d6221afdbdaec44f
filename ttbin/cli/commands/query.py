"""Describe a card, or write the descriptor that a compiler needs

examples:
  ttbin query n300
  ttbin query --system p150 -o p150.ttsys
  ttbin query --system llmbox --schema-hash jax-tt-plugin-0.1.3 -o llmbox.ttsys
"""

import argparse
from dataclasses import asdict

from ttbin.cli.output import ExitCode, plain, print_json
from ttbin.cli.reading import describe_chips
from ttbin.files import refuse_overwriting
from ttbin.formats.systems import system_named
from ttbin.formats.systems.cards import CARDS
from ttbin.formats.systems.writing import descriptor_layout, write_ttsys
from ttbin.model.system import System


def add_arguments(parser: argparse.ArgumentParser) -> None:
    systems = f"{', '.join(CARDS)} or a .ttsys file (default p150)"
    parser.add_argument("card", nargs="?", default="p150", metavar="NAME", help=systems)
    parser.add_argument("--system", metavar="NAME", help="the same, as the other commands spell it")
    parser.add_argument(
        "--schema-hash",
        metavar="HASH",
        help="the compiler that is to read the file: the schema hash of its descriptors or binaries, a date, "
        "or a release such as jax-tt-plugin-0.1.3 (default: upstream's newest)",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write the descriptor, as a .ttsys file")
    parser.add_argument("--quiet", action="store_true", help="do not describe the system")


def execute(arguments: argparse.Namespace) -> int:
    name = arguments.card if arguments.system is None else arguments.system
    system = system_named(name)
    layout, schema_hash = descriptor_layout(arguments.schema_hash)
    if arguments.output is not None:
        refuse_overwriting([name], arguments.output)
        write_ttsys(system, arguments.output, arguments.schema_hash)
    if arguments.json:
        about = {"output": arguments.output, "layout_date": layout.date, "schema_hash": schema_hash}
        print_json({**about, "system": asdict(system)})
    elif not arguments.quiet:
        _describe(name, system)
        if arguments.output is not None:
            print(f"Wrote {plain(arguments.output)} in the layout of {layout.date}")
            print(f"  schema hash  {schema_hash or 'none, as in all files of that time'}")
    return ExitCode.PASSED


def _describe(name: str, system: System) -> None:
    print(plain(name))
    for line in describe_chips(system):
        print(f"  {plain(line)}")
    if len(system.chips) > 1:
        print(f"  {sum(system.host_attached)} on the host's bus; Ethernet links: {len(system.links)}")
