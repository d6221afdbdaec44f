"""The flags of `ttbin run`. Each is the keyword of the same name on `ttbin.run`, or else on `ttbin.run_suite`."""

import argparse
from functools import partial

from ttbin.cli.flags import CPU_LIBRARY, program_index, share
from ttbin.formats.ttrt_flags import IGNORED_FLAGS


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running").add_argument
    add("--numerics", metavar="KIND", help="fast (default), exact (the chip's own arithmetic) or reference (float32)")
    add("--program-index", type=program_index, metavar="N", help="a number or all (default: the first; in suites, all)")
    add("--loops", type=int, metavar="N", help="run N times (default 1)")
    share(add, "--threads", "--while-seconds")
    for add_group in (_tensors, _comparing, _suites, _device, _captures, _ttrt):
        add_group(parser)


def _tensors(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("inputs and outputs").add_argument
    share(add, "--inputs", "--init", "--seed", "--split", "--join")
    add("-o", "--save-outputs", metavar="FILE", help="write the outputs as .safetensors, .npz, .npy or .tensorbin")
    add("--save-ops", metavar="DIR", help="write each op's results there as .npy")
    add("--ops", nargs="+", metavar="OP", help="with --save-ops, only these: 12, 12:20, matmul, model.py:3")
    share(add, "--tensor-dir")


def _comparing(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "comparing", "A binary's embedded goldens are used unless inputs are chosen."
    ).add_argument
    add("--expect", nargs="+", metavar="FILE", help="compare the outputs with these")
    share(add, "--enable-golden", "--disable-golden", "--pcc")


def _suites(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("suites: a folder, or several files").add_argument
    add("-j", "--jobs", type=int, metavar="N", help="run N binaries at once (default 1)")
    add("--timeout", type=float, metavar="S", help="fail a binary after S seconds (default 1800; inf for never)")
    add("--scheduler", metavar="ADDRESS", help="run them on this Dask cluster")
    add("--junit", metavar="FILE", help="write a JUnit report")


def _device(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the device and the CPU library").add_argument
    share(add, "--system", "--l1-small-size")
    add("--enforce-memory", action="store_true", help="fail, as the chip would, where memory is predicted to overflow")
    share(add, *CPU_LIBRARY)


def _captures(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("LightMetal captures").add_argument
    add("--capture", metavar="FILE", help="record the run as a .ttlm file, which replays on ttbin")
    add("--kernel-path", action="append", metavar="PATH", help="a folder or file of Python kernels, for a .ttlm")
    add("--memory-map", metavar="MAP", help="as a .ttlm was captured with: dram_base=32,l1_top=1499136,alignment=32")


def _ttrt(parser: argparse.ArgumentParser) -> None:
    about = "Its flags for hardware, such as --fabric-config, are accepted and ignored."
    add = parser.add_argument_group("as in ttrt", about).add_argument
    switch = partial(add, action="store_true")
    add("--result-file", metavar="FILE", help="write the verdicts as JSON")
    add("--log-file", metavar="FILE", help="write them as text")
    add("--artifact-dir", metavar="DIR", help="the folder for artifacts (default ttrt-artifacts)")
    switch("--save-artifacts", help="keep the binary, its inputs and its outputs there")
    switch("--save-golden-tensors", help="keep intermediates beside their goldens")
    switch("--memory", help="keep the allocator's state after each op")
    switch("--clean-artifacts", help="first delete those of earlier runs")
    switch("--check-memory-leak", help="fail if a tensor is neither deallocated nor returned")
    switch("--benchmark", help="at least two loops, and no goldens")
    switch("--disable-ttrt-callbacks", help="compare no intermediates")
    add("--atol", type=float, metavar="X", help="tolerance of constant goldens and --identity (default 1e-8)")
    add("--rtol", type=float, metavar="X", help="the relative tolerance for them (default 1e-5)")
    add("--golden-diff-topk", type=int, metavar="N", help="how many of the worst values to list (default 10)")
    add("--ones-density", type=int, metavar="N", help="with --init ones, one value in N is 1")
    add("--dirty-tensor-schedule", metavar="INPUT:LOOP,...", help="upload inputs again before those loops")
    switch("--print-input-output-tensors", help="print the inputs and outputs")
    switch("--identity", help="warn if output N is not close to input N")
    switch("--non-zero", help="warn if an output is all zeros")
    switch("--debugger", help="enter pdb after each op")
    for name, takes_value in IGNORED_FLAGS.items():
        add(f"--{name.replace('_', '-')}", action="store" if takes_value else "store_true", help=argparse.SUPPRESS)
