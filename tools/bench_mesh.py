"""Time a transformer block, tensor-parallel on 1x8, beside the same block on one chip: `python -m tools.bench_mesh`."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

import ttbin
from ttbin.formats.builder import Builder, tensor
from ttbin.model.binary import Binary
from ttbin.model.program import Value

SIZES = [(1, 2048, 8192), (32, 512, 2048), (128, 1024, 4096), (512, 1024, 4096)]  # tokens, width, width of the MLP
_AXES = [1] * 5 + [0] * 2  # q, k, v, gate and up are split by columns; out and down by rows
SPLIT = dict(enumerate(_AXES, 3))
_HEAD = 64
Clock = Callable[[], float]


def shapes(tokens: int, width: int, inner: int, chips: int) -> list[tuple[int, ...]]:
    by_columns = [(width, width // chips)] * 3 + [(width, inner // chips)] * 2
    return [(1, tokens, width), (width,), (width,), *by_columns, (width // chips, width), (inner // chips, width)]


def block(tokens: int, width: int, inner: int, chips: int) -> Binary:
    builder = Builder("llmbox", (1, chips))
    main = builder.program()
    op = main.op
    x, *gains, q, k, v, gate, up, out, down = [main.input(tensor(each)) for each in shapes(tokens, width, inner, chips)]

    def heads(x: Value) -> Value:
        return op("permute", op("reshape", x, shape=(1, tokens, x.shape[-1] // _HEAD, _HEAD)), permutation=(0, 2, 1, 3))

    def summed(x: Value) -> Value:
        return op("all_reduce", x, reduce_type="sum", cluster_axis=1) if chips > 1 else x

    h = op("rms_norm", x, gains[0], epsilon=1e-5)
    qkv = [heads(op("matmul", h, weight)) for weight in (q, k, v)]
    attended = op("scaled_dot_product_attention", *qkv, is_causal=True, result=qkv[0].type)
    joined = op("concatenate_heads", attended, result=tensor((1, tokens, width // chips)))
    x = op("add", x, summed(op("matmul", joined, out)))
    h = op("rms_norm", x, gains[1], epsilon=1e-5)
    gated = op("multiply", op("silu", op("matmul", h, gate)), op("matmul", h, up))
    main.returns(op("add", x, summed(op("matmul", gated, down))))
    return builder.build()


def in_turns(calls: Sequence[Callable[[], object]], rounds: int, clock: Clock) -> list[float]:
    """The median seconds of each. Taking turns gives all the same share of the machine's other load."""
    seconds: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, seconds, strict=True):
            start = clock()
            call()
            own.append(clock() - start)
    return [statistics.median(own) for own in seconds]


def measure(size: tuple[int, int, int], clock: Clock) -> None:
    rng = np.random.default_rng(0)
    scaled = [
        rng.standard_normal(shape, np.float32) / (shape[0] ** 0.5 if len(shape) == 2 else 1)
        for shape in shapes(*size, 1)
    ]
    arrays = [each.astype(ml_dtypes.bfloat16) for each in scaled]
    one, eight = block(*size, 1), block(*size, 8)
    with ttbin.Session(one) as chip, ttbin.Session(eight, split=SPLIT) as mesh:
        inputs = [arrays[0], *map(chip.put, arrays[1:])]
        expected, got = np.asarray(chip.run(inputs)[0], np.float32), mesh.run(inputs)[0][0].astype(np.float32)
        assert np.linalg.norm(got - expected) < 0.02 * np.linalg.norm(expected)
        warm = in_turns([lambda: chip.run(inputs), lambda: mesh.run(inputs)], 21, clock)
        by_hand = [
            list(map(np.ascontiguousarray, np.split(each, 8, axis)))
            for each, axis in zip(arrays[3:], _AXES, strict=True)
        ]
        plain = in_turns([lambda: chip.run(arrays), lambda: mesh.run([*arrays[:3], *by_hand])], 11, clock)
    whole = in_turns([lambda: ttbin.run(one, arrays), lambda: ttbin.run(eight, arrays, split=SPLIT)], 5, clock)
    listed = in_turns([lambda: ttbin.run(one, arrays), lambda: ttbin.run(eight, [*arrays[:3], *by_hand])], 5, clock)
    figures = [
        f"{single * 1e3:9.2f}{meshed * 1e3:9.2f}{meshed / single:7.2f}"
        for single, meshed in (warm, plain, whole, listed)
    ]
    print("".join(f"{each:7}" for each in size), *figures)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu-time", action="store_true", help="on one thread, which is steady on a busy machine")
    if (arguments := parser.parse_args()).cpu_time:
        os.environ["TTBIN_THREADS"] = "1"
    print(
        " " * 21,
        *(f"{title + ', ms':>25}" for title in ("warm, put", "warm, lists", "one run, split", "one run, lists")),
    )
    print(" tokens  width    MLP", *["   1 chip      1x8  ratio"] * 4)
    for size in SIZES:
        measure(size, time.process_time if arguments.cpu_time else time.perf_counter)
