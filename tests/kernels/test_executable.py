import gc
import multiprocessing
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.kernels.running import assert_same_bits, compiled, evaluate, normal
from ttbin.kernels.arena import Arena
from ttbin.kernels.executable import Executable
from ttbin.kernels.folding import matmul
from ttbin.kernels.tensor import host, placeholder
from ttbin.model.tensor import DType

A, B = normal(151, 130), normal(130, 203)


def test_static_work_is_done_once_for_each_prepare():
    calls = []
    weight, x = placeholder((4,), DType.FLOAT32, static=True), placeholder((4,), DType.FLOAT32)
    _, (doubled,) = host(lambda w: calls.append(1) or [2 * w], [weight + 1], [((4,), DType.FLOAT32)])
    executable = Executable([weight, x], [doubled * x, doubled])
    for count, value in enumerate((1.0, 5.0), 1):
        executable.prepare([np.full(4, value, np.float32)])
        for factor in (2.0, 3.0):
            product, constant = executable([np.full(4, factor, np.float32)])
            assert product.tolist() == [2 * (value + 1) * factor] * 4
            constant[:] = 0
        assert len(calls) == count


def test_an_effect_happens_on_every_run_and_cannot_write_its_operand():
    seen = []
    x = placeholder((2,), DType.INT32)
    call, _ = host(lambda value: seen.append((value.tolist(), value.flags.writeable)) or [], [x + 1], [], pure=False)
    executable = Executable([x], [], [call])
    for start in (0, 10):
        executable([np.arange(start, start + 2, dtype=np.int32)])
    assert seen == [([1, 2], False), ([11, 12], False)]


def test_an_array_of_the_wrong_size_never_reaches_a_kernel():
    with pytest.raises(ValueError, match="input 1"):
        compiled(matmul, A, B)([A, B[:-1]])


def test_executables_run_from_many_threads_at_once():
    expected = evaluate(matmul, A, B, threads=1)

    def repeat(threads):
        executable = compiled(matmul, A, B, threads=threads)
        for _ in range(20):
            assert_same_bits(executable([A, B])[0], expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(repeat, [2, 2, 4, 7]))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_executable_works_on_both_sides_of_a_fork():
    executable = compiled(matmul, A, B, threads=2)
    (expected,) = executable([A, B])
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_same_bits(executable([A, B])[0], expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert_same_bits(executable([A, B])[0], expected)


def test_the_arena_never_overlaps_buffers_and_reuses_all_that_is_freed():
    rng, arena, live = random.Random(0), Arena(), {}
    for _ in range(2000):
        if live and rng.random() < 0.5:
            arena.give_back(start := rng.choice(list(live)))
            del live[start]
        else:
            size = rng.randrange(1, 1000)
            start = arena.take(size)
            assert start + size <= arena.size
            assert all(start + size <= other or other + length <= start for other, length in live.items())
            live[start] = size
    for start in live:
        arena.give_back(start)
    assert arena.take(arena.size) == 0


def test_weights_go_with_their_executable_without_a_collection():
    weight, x = placeholder(B.shape, DType.BFLOAT16, static=True), placeholder(A.shape, DType.BFLOAT16)
    executable, array = Executable([weight, x], [matmul(x, weight)]), B.copy()
    executable.prepare([array])
    executable([A])
    held = weakref.ref(array)
    gc.disable()
    try:
        del executable, array
        assert held() is None
    finally:
        gc.enable()
