"""Say how much L1 a convolution takes, and how to make it fit

examples:
  ttbin conv2d --input 8x56x56x64 --out-channels 64 --kernel 3 --padding 1
  ttbin conv2d --input 1x512x512x128 --out-channels 128 --kernel 3 --padding 1 \\
      --arch wormhole_b0 --shard-layout height_sharded --fp32-dest-acc-en

exit codes: 0 it fits, 1 it does not, or ttnn refuses these settings
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

from ttbin.analysis.memory.conv import Conv2dUsage, Suggestion, suggestions, usage_on
from ttbin.analysis.memory.conv_params import ARCHITECTURES, CHOICES, ConvParams, chip_named
from ttbin.cli.flags import share
from ttbin.cli.lines import bold, counted, flow, styled, table, terminal_width, wrapped
from ttbin.cli.output import ExitCode, human_bytes, print_json
from ttbin.runtime.placement import L1_SMALL_SIZE

# Each option of the shape: the parameters that it sets, and how many numbers may stand for them.
_SHAPE = {
    "input": (("batch", "input_height", "input_width", "in_channels"), (4,), "NxHxWxC"),
    "out_channels": (("out_channels",), (1,), "N"),
    "kernel": (("kernel_h", "kernel_w"), (1, 2), "H[xW]"),
    "stride": (("stride_h", "stride_w"), (1, 2), "H[xW]"),
    "padding": (("pad_top", "pad_bottom", "pad_left", "pad_right"), (1, 2, 4), "ALL|HxW|T,B,L,R"),
    "dilation": (("dilation_h", "dilation_w"), (1, 2), "H[xW]"),
}
_MEANINGS = {
    "input": "batch, height, width and channels",
    "out_channels": "the number of filters",
    "kernel": "a filter's height and width",
    "stride": "the step between windows (default 1)",
    "padding": "on all sides, on each axis, or on each side (default 0)",
    "dilation": "the step between a filter's taps (default 1)",
}
_REQUIRED = ("input", "out_channels", "kernel")
_SETTINGS = [field for field in fields(ConvParams) if not any(field.name in names for names, _, _ in _SHAPE.values())]
_MAY_BE_AUTOMATIC = ("shard_layout", "slice_config")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _numbers(counts: tuple[int, ...], form: str) -> Callable[[str], list[int]]:
    """The last count is the full one; fewer numbers are each repeated."""

    def parse(text: str) -> list[int]:
        words = re.split(r"\s*[x,]\s*|\s+", text.strip().lower())
        if len(words) not in counts or not all(re.fullmatch("[0-9]{1,10}", word) for word in words):
            raise argparse.ArgumentTypeError(f"expected {form}, not {text!r}")
        return [int(word) for word in words for _ in range(counts[-1] // len(words))]

    return parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the convolution").add_argument
    for name, (_, counts, form) in _SHAPE.items():
        add(_flag(name), type=_numbers(counts, form), metavar=form, required=name in _REQUIRED, help=_MEANINGS[name])
    add = parser.add_argument_group("the chip").add_argument
    add("--arch", default="blackhole", help=f"{' or '.join(ARCHITECTURES)} (default blackhole)")
    add("--grid", type=_numbers((2,), "XxY"), metavar="XxY", help="worker cores (default: a P150's or an N150's)")
    share(add, "--l1-small-size", default=L1_SMALL_SIZE)
    add = parser.add_argument_group("settings, named as in ttnn").add_argument
    for field in _SETTINGS:
        default = "(optional)" if field.default is None else f"(default {str(field.default).lower()})"
        if field.type in (bool, bool | None):
            add(_flag(field.name), action=argparse.BooleanOptionalAction, help=default)
        else:
            choices = ", ".join((*CHOICES.get(field.name, ()), *(["auto"] * (field.name in _MAY_BE_AUTOMATIC))))
            kind, metavar = (int, "N") if field.type is int else (str, "NAME")
            add(_flag(field.name), type=kind, metavar=metavar, help=f"{choices} {default}".lstrip())


def execute(arguments: argparse.Namespace) -> int:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    params: dict[str, Any] = {field.name: given[field.name] for field in _SETTINGS if field.name in given}
    params |= {name: None for name in _MAY_BE_AUTOMATIC if params.get(name, "").strip().lower() == "auto"}
    for option, (names, _, _) in _SHAPE.items():
        params |= zip(names, given.get(option, ()), strict=False)
    problem = chip_named(arguments.arch, arguments.grid), arguments.l1_small_size, ConvParams.checked(params)
    usage = usage_on(*problem)
    remedies = [] if usage.fits else suggestions(*problem)
    if arguments.json:
        print_json(
            _as_data(usage) | {"suggestions": [{"changes": each.changes, **_as_data(each.usage)} for each in remedies]}
        )
    else:
        print("\n".join(_lines(usage) + ([] if usage.fits else _remedy_lines(remedies))))
    return ExitCode.PASSED if usage.fits else ExitCode.ERROR


def _as_data(usage: Conv2dUsage) -> dict[str, Any]:
    return asdict(usage) | {"cbs": [cb._asdict() for cb in usage.cbs]}


def _lines(usage: Conv2dUsage) -> list[str]:
    verdict = styled("Fits", "green") if usage.fits else styled("Does not fit", "red")
    peak = f"{human_bytes(usage.peak_l1_per_core)} of {human_bytes(usage.l1_capacity)} on each core"
    lines = [f"{verdict}: L1 peaks at {peak} ({'exact' if usage.exact else 'estimated'})"]
    lines += [wrapped(note, "  ") for note in (usage.problem, usage.doubt) if note]
    shards = ", in shards of {}x{}".format(*usage.output_shard_shape) if usage.output_shard_shape else ""
    as_matmul = ", as a matmul" * (usage.path == "matmul")
    lines += [f"  {usage.shard_layout} on {counted(usage.num_cores, 'core')}{shards}{as_matmul}", ""]
    rows = [[cb.name, f"{cb.size:,}", "inside a tensor" * cb.aliased] for cb in usage.cbs]
    rows.append(["all CBs", f"{usage.cb_bytes_per_core:,}", ""])
    rows.append(["output shard", f"{usage.output_bytes_per_core:,}", ""])
    rows.append(["L1_SMALL", f"{usage.l1_small_bytes_per_core:,}", ""])
    lines += table([["bytes on each core", "", ""], *rows], right=(1,))
    steps = [
        [each.name, str(each.num_cores), f"{each.cb_bytes_per_core:,}", f"{each.tensor_bytes_per_core:,}"]
        for each in dict.fromkeys(usage.programs)
    ]
    return [*lines, "", *table([["program", "cores", "CBs", "tensors"], *steps], right=(1, 2, 3))]


def _remedy_lines(remedies: list[Suggestion]) -> list[str]:
    if not remedies:
        return ["", "No change of up to three settings makes it fit: split the batch or the channels."]
    lines = ["", bold("It fits with any of these")]
    for remedy in remedies:
        options = [
            _flag(name if value else f"no_{name}") if isinstance(value, bool) else f"{_flag(name)} {value}"
            for name, value in remedy.changes.items()
        ]
        peak = f"{'~' * (not remedy.usage.exact)}{human_bytes(remedy.usage.peak_l1_per_core)}"
        lines.append(flow(f"  {peak:>11}  ", options, terminal_width(), gap=" "))
    return lines
