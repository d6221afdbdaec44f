"""The arguments that several commands have."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ttbin.errors import Error
from ttbin.files import check_writable, refuse_overwriting


def _value(metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **more}


def _switch(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


_SHARED = {
    "file": _value("FILE", "a .ttnn binary, or TTNN MLIR text"),
    "--program-index": _value("N", "as `ttbin read` numbers them (default: the first public one)", type=int),
    "--threads": _value("N", "how many threads (default: one for each core)", type=int),
    "--inputs": _value("FILE", "safetensors or npz with the keys 0, 1, ..., or npy or tensorbin", nargs="+"),
    "--init": _value("KIND", "inputs to make without --inputs: randn (default), arange, zeros, ones"),
    "--seed": _value("N", "seed of the inputs that are made (default 0)", type=int),
    "--split": _value("N=DIM", "split input N over the mesh; N=DIM,DIM for each axis, - copies", nargs="+"),
    "--join": _value("N=DIM", "join the shards of output N, in the words of --split", nargs="+"),
    "--tensor-dir": _value("DIR", "the folder that the binary may load and dump tensors in"),
    "--enable-golden": _switch("use the goldens beside the binary too, as a suite does"),
    "--disable-golden": _switch("use no goldens"),
    "--pcc": _value("R", "least correlation, which sets all limits (default 0.99)", type=float),
    "--while-seconds": _value("S", "cap on a loop in the program (default 5, more for a large one)", type=float),
    "--system": _value("NAME", "a card's name or a .ttsys file (default: the binary's own, else p150)"),
    "--l1-small-size": _value("BYTES", "size of L1_SMALL (default 65536)", type=int),
    "--trust-cpu-library": _switch("run the binary's native code unconfined, as any program"),
    "--cpu-library-seconds": _value("S", "cap on a CPU call (default 15 + 2 per MiB of tensors)", type=float),
    "--cpu-library-mib": _value("N", "cap on its memory (default 2048 + 16 per MiB of tensors)", type=int),
}
CPU_LIBRARY = ("--trust-cpu-library", "--cpu-library-seconds", "--cpu-library-mib")


def share(add: Callable[..., object], *names: str, **overrides: Any) -> None:
    """`add` is the `add_argument` of a parser or a group."""
    for name in names:
        add(name, **_SHARED[name] | overrides)


def program_index(word: str) -> int | str:
    """The type of `--program-index`, where it can be `all`."""
    word = word.strip().lower()
    if word != "all" and not word.isdecimal():
        raise argparse.ArgumentTypeError(f"{word!r} is neither a number from 0 nor all")
    return word if word == "all" else int(word)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """For the commands that run a binary in order to analyse it."""
    add = parser.add_argument_group("as for `ttbin run`").add_argument
    add("--numerics", metavar="KIND", help="fast (default) or exact")
    share(add, "--inputs", "--init", "--seed", "--split", "--enable-golden", "--disable-golden", "--pcc")
    share(add, "--program-index", "--system", "--l1-small-size", "--tensor-dir", "--threads", "--while-seconds")
    share(add, *CPU_LIBRARY)


def run_options(arguments: argparse.Namespace) -> dict[str, Any]:
    from ttbin.analysis.opening import OPTIONS

    return {name: value for name, value in vars(arguments).items() if name in OPTIONS}


def check_output(arguments: argparse.Namespace, kind: str, misleading: tuple[str, ...]) -> None:
    """Refuse `--output` before the work starts. A name that suggests another kind of file is most likely a slip."""
    given, output = vars(arguments), arguments.output
    read = [arguments.file, given.get("system"), *(given.get("inputs") or ()), *given.get("goldens", ())]
    refuse_overwriting(filter(None, read), output)
    check_writable(output)
    if (suffix := Path(output).suffix.lower()) in misleading:
        raise Error(f"cannot write {output}: this command writes {kind}, which should not be named {suffix}")
