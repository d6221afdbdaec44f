"""Makes parsers of the modules in `commands`, and says what may be meant where the words fit none."""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import ttbin
from ttbin.cli import commands
from ttbin.cli.lines import flow
from ttbin.errors import did_you_mean

GROUPS = {
    "look at a file": ("read", "check", "diff"),
    "run it on the emulator": ("run", "accuracy", "extract"),
    "predict what the chip does": ("memory", "perf", "report", "conv2d"),
    "make and change files": ("unpack", "pack", "hoist", "query"),
    "set up": ("schema", "completion"),
}
COMMANDS = [name for names in GROUPS.values() for name in names]
_EXAMPLES = """examples:
  ttbin read model.ttnn
  ttbin run model.ttnn --inputs in.safetensors --expect out.safetensors
  ttbin run --help                    a command's options, and more examples"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, formatter_class=argparse.RawDescriptionHelpFormatter)
        self.register("type", int, partial(_number, int, "a whole number"))
        self.register("type", float, partial(_number, float, "a number"))

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        sys.stdout.flush()  # while a closed pipe can still be handled
        super().exit(status, message)

    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ").replace("the following arguments are required:", "missing")
        raise ttbin.Error(f"{message}\n  usage: {self.usage}\n  `{self.prog} --help` has examples")


def _number(kind: type[float], description: str, word: str) -> float:
    try:
        return kind(word)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{word!r} is not {description}") from None


def parse(words: Sequence[str]) -> argparse.Namespace:
    """Only the chosen command is imported, since imports cost start-up time."""
    first, *others = words or ["help"]
    if first == "help":
        first, *others = [*others[:1], "--help"]
    if first in ("-h", "--help", "-V", "--version"):
        main_parser().parse_args([first])
    if first not in COMMANDS:
        raise ttbin.Error(_not_a_command(first))
    parser = command_parser(first)
    try:
        arguments, unknown = parser.parse_known_intermixed_args(others)
    except ttbin.Error as error:
        raise ttbin.Error(_with_advice(str(error), parser, others)) from None
    if unknown:
        word, flags = unknown[0], [flag for action in parser._actions for flag in action.option_strings]
        guess = did_you_mean(word.partition("=")[0], flags)
        parser.error(f"there is no option {word}{guess}" if word.startswith("-") else f"did not expect {word}")
    return arguments


def _with_advice(message: str, parser: argparse.ArgumentParser, words: Sequence[str]) -> str:
    greedy = [flag for each in parser._actions if each.nargs in ("+", "*") for flag in each.option_strings]
    if message.startswith(("missing FILE", "missing PATH")) and (used := [word for word in words if word in greedy]):
        return message.replace("\n", f"; put it first, since {used[-1]} takes all the words after it\n", 1)
    return message


def _not_a_command(word: str) -> str:
    if os.path.exists(word) and word[0] != "-":  # noqa: PTH110 (it never raises)
        return f"a command comes first, as in `ttbin read {word}`"
    problem = f"a command comes before {word}" if word.startswith("-") else f"there is no command {word}"
    return f"{problem}{did_you_mean(word, COMMANDS)}\n  `ttbin --help` lists the commands"


def main_parser() -> argparse.ArgumentParser:
    lines = [ttbin.__doc__ or ""]
    for title, names in GROUPS.items():
        lines += ["", f"{title}:", *(flow(f"  {name:12}", summary_of(name).split(), 80, gap=" ") for name in names)]
    parser = _Parser(prog="ttbin", usage="ttbin COMMAND ...", description="\n".join(lines), epilog=_EXAMPLES)
    parser.add_argument("-V", "--version", action="version", version=f"ttbin {ttbin.__version__}")
    return parser


def command_parser(name: str) -> argparse.ArgumentParser:
    module = import_module(f"{commands.__name__}.{name}")
    summary, _, examples = (module.__doc__ or "").partition("\n\n")
    parser = _Parser(prog=f"ttbin {name}", description=summary, epilog=examples)
    module.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print only JSON on standard output")
    parser.set_defaults(execute=module.execute)
    parser.usage = " ".join([parser.prog, *_needed(parser), "[options]"])
    return parser


def _needed(parser: argparse.ArgumentParser) -> Iterable[str]:
    """The operands, and the options that must be given."""
    for action in parser._actions:
        if not action.option_strings:
            yield {"+": "{}...", "?": "[{}]"}.get(str(action.nargs), "{}").format(action.metavar or action.dest.upper())
        elif action.required:
            yield f"{action.option_strings[0]} {action.metavar}"


def summary_of(name: str) -> str:
    """From the source, since importing every command takes several times as long."""
    import ast

    source = Path(commands.__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n\n")[0]
