import gc
import multiprocessing
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

import ttbin
from tests.meshes import assert_equal, main_of
from tests.ops.test_control import countdown
from tests.paths import SAMPLES
from tests.programs import one_op, spec
from ttbin.formats.builder import tensor
from ttbin.kernels.executable import Executable
from ttbin.tensors.dtypes import BFLOAT16

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def adder(dtype="float32"):
    return one_op("ttnn.add", [spec((2, 3), dtype)] * 2, [spec((2, 3), dtype)])


def sample(name, kind):
    stored = load_file(SAMPLES / f"{name}.{kind}.safetensors")
    return [stored[str(number)] for number in range(len(stored))]


@pytest.mark.parametrize("name", ["mlp", "convnet", "transformer"])
@pytest.mark.parametrize(("numerics", "tolerance"), [("fast", 0.02), ("reference", 1e-3)])
def test_a_compiled_sample_gives_what_jax_gave(name, numerics, tolerance):
    outputs = ttbin.run(SAMPLES / f"{name}.ttnn", sample(name, "inputs"), numerics=numerics)
    for actual, expected in zip(outputs, sample(name, "expected"), strict=True):
        assert actual.dtype == (BFLOAT16 if numerics == "fast" else np.float32)
        assert np.linalg.norm(actual.astype(np.float32) - expected) <= tolerance * np.linalg.norm(expected)


def test_a_matmul_with_a_program_config_and_no_compute_config_loses_what_lofi_loses():
    (expected,) = sample("sharded", "expected")
    fast, reference = (
        np.linalg.norm(ttbin.run(SAMPLES / "sharded.ttnn", sample("sharded", "inputs"), numerics=each)[0] - expected)
        / np.linalg.norm(expected)
        for each in ("fast", "reference")
    )
    assert reference < 1e-3
    assert 0.02 < fast < 0.12


def test_put_changes_no_bits():
    x, *weights = sample("transformer", "inputs")
    with ttbin.Session(SAMPLES / "transformer.ttnn") as session:
        (plain,) = session.run([x, *weights])
        for inputs in ([x, *map(session.put, weights)], list(map(session.put, [x, *weights]))):
            assert session.run(inputs)[0].tobytes() == plain.tobytes()


def test_put_is_a_copy_and_a_plain_array_is_read_afresh():
    a, b = X.copy(), X.copy()
    with ttbin.Session(adder()) as session:
        resident = session.put(b)
        (first,) = session.run([a, resident])
        a += 100
        b += 1000
        np.testing.assert_array_equal(session.run([a, resident])[0], 2 * X + 100)
        np.testing.assert_array_equal(session.run([a, session.put(b)])[0], 2 * X + 1100)
        np.testing.assert_array_equal(session.run([resident, a])[0], 2 * X + 100)
    np.testing.assert_array_equal(first, 2 * X)


def test_work_on_put_tensors_is_done_once(monkeypatch):
    prepared, prepare = [], Executable.prepare
    monkeypatch.setattr(Executable, "prepare", lambda *arguments: prepared.append(1) or prepare(*arguments))
    with ttbin.Session(adder()) as session:
        resident = session.put(X)
        for step in range(3):
            np.testing.assert_array_equal(session.run([X + step, resident])[0], 2 * X + step)
    assert len(prepared) == 1


@pytest.mark.parametrize(
    "given",
    [
        *(X.astype(dtype) for dtype in ("f8", "f2", "i8", "u1", ">f4", ">i4", ">i8", BFLOAT16)),
        np.asfortranarray(X),
        X.tolist(),
        np.tile(X, 2)[:, :3],
        X[::-1].copy()[::-1],
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3),
    ],
    ids=[
        *["f8", "f2", "i8", "u1", ">f4", ">i4", ">i8", "bf16"],
        "fortran",
        "lists",
        "strided",
        "reversed",
        "read-only",
    ],
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "int32"])
def test_inputs_are_converted_to_the_programs_type(given, dtype):
    (output,) = ttbin.run(adder(dtype), [given, X])
    assert output.dtype == np.dtype(dtype)
    np.testing.assert_array_equal(output, 2 * X)


@pytest.mark.parametrize("dtype", ["bfloat16", "int32"])
def test_truth_values_are_ones_and_zeros(dtype):
    np.testing.assert_array_equal(ttbin.run(adder(dtype), [X > 2, X])[0], X + (X > 2))


def test_an_input_is_rounded_as_an_upload_rounds_it():
    (output,) = ttbin.run(adder("bfloat16"), [np.full((2, 3), 257.0), np.full((2, 3), -256.0)])
    assert not output.any()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X], r"takes 2 inputs but was given 1. It takes: int32\[2, 3\], int32\[2, 3\]"),
        ([X.T, X[0]], r"input 0 has the shape \[3, 2\], but must be int32\[2, 3\]\n  input 1 has the shape \[3\]"),
        ([X, X.astype(complex)], "input 1 holds complex128"),
        ([X, X.astype(str)], "input 1 holds <U"),
        ([X, [X, X]], "input 1 is a list of 2 arrays, but the program runs on 1 device"),
        ([X, X + 0.5], "input 1 of main: it holds 0.5, which int32 cannot"),
        ([X, np.full((2, 3), 2**40)], "holds 1099511627776, which int32 cannot"),
        ([X, [[1], [2, 3]]], "could not be read as an array"),
        (X, "must come as a list"),
    ],
)
def test_inputs_that_do_not_fit(inputs, message):
    with pytest.raises(ttbin.Error, match=message):
        ttbin.run(adder("int32"), inputs)


@pytest.mark.parametrize(("dtype", "given"), [("int8", np.int32(300)), ("uint16", np.int16(-1))])
def test_a_narrow_integer_input_refuses_what_it_cannot_hold(dtype, given):
    with pytest.raises(ttbin.Error, match=f"it holds {given}, which {dtype} cannot"):
        ttbin.run(adder(dtype), [X, np.full((2, 3), given)])


def test_a_wrong_shape_is_refused_on_later_runs_too():
    with ttbin.Session(adder()) as session:
        session.run([X, X])
        with pytest.raises(ttbin.Error, match="input 1 has the shape"):
            session.run([X, X.reshape(3, 2)])


def test_every_missing_op_and_attribute_is_listed_before_anything_runs():
    binary = adder()
    (program,) = binary.programs
    (add,) = program.ops
    ops = [replace(add, name=name) for name in ("ttnn.warp", "ttnn.weft", "ttnn.warp")]
    ops.append(replace(add, attributes={"saturate": True}))
    with pytest.raises(ttbin.Error) as caught:
        ttbin.Session(replace(binary, programs=(replace(program, ops=tuple(ops)),)))
    for part in ("test.ttnn", 'ttnn.warp, 2 times, first at loc("model.py":1:1)', "ttnn.weft", "attribute saturate"):
        assert part in str(caught.value)


def test_a_result_of_another_shape_than_declared_names_its_op():
    with pytest.raises(ttbin.Error, match=r'ttnn.add at loc\("model.py":1:1\).*\[2, 3\].*declares \[3, 2\]'):
        ttbin.run(one_op("ttnn.add", [spec((2, 3))] * 2, [spec((3, 2))]), [X, X])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"numerics": "quick"}, "numerics is 'quick'; it can be fast"),
        ({"loops": 0}, "loops is 0"),
        ({"seed": "1"}, "seed is '1'"),
        ({"pcc": 99}, "pcc is 99"),
        ({"program_index": 3}, r"no public program 3; it has 0 \(main\)"),
        ({"sead": 1}, "no option 'sead'"),
        ({"save_outputs": "out.txt"}, "must end in .safetensors"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ttbin.Error, match=message):
        ttbin.Session(adder(), **options)


def test_program_index_chooses_the_program():
    builder = ttbin.Builder()
    for name in ("neg", "relu"):
        program = builder.program(name)
        program.returns(program.op(name, program.input(tensor((2, 3), "float32"))))
    np.testing.assert_array_equal(ttbin.run(builder.build(), [X])[0], -X)
    np.testing.assert_array_equal(ttbin.run(builder.build(), [X - 2], program_index=1)[0], np.maximum(X - 2, 0))


def test_expect_raises_on_wrong_numbers():
    ttbin.run(adder(), [X, X], expect=[2 * X])
    with pytest.raises(ttbin.Error, match="output 0: its relative error"):
        ttbin.run(adder(), [X, X], expect=[3 * X])


def test_a_closed_session_says_so():
    with ttbin.Session(adder()) as session:
        pass
    with pytest.raises(ttbin.Error, match="closed"):
        session.run([X, X])


def test_threads_share_a_session():
    with ttbin.Session(adder()) as session, ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda step: session.run([X, X + step])[0], range(200)))
    np.testing.assert_array_equal(outputs, [2 * X + step for step in range(200)])


def test_a_child_forked_while_another_thread_plans_and_runs_can_use_the_session():
    compiling, forked = threading.Event(), threading.Event()

    def progress(activity, fraction):
        if threading.current_thread() is not threading.main_thread():
            compiling.set()
            forked.wait()

    with ttbin.Session(adder(), progress=progress) as session, ThreadPoolExecutor(1) as pool:
        running = pool.submit(session.run, [X, X])
        compiling.wait()
        child = multiprocessing.get_context("fork").Process(target=lambda: assert_equal(session.run([X, X]), [2 * X]))
        child.start()
        forked.set()
        child.join(60)
        child.kill()
        assert child.exitcode == 0
        assert_equal(running.result(), [2 * X])


def sorter():
    builder, main, x = main_of(X)
    main.returns(*main.add("sort", x, dim=1, descending=False, stable=True, results=[x.type, spec((2, 3), "uint16")]))
    return builder.build()


@pytest.mark.parametrize(
    ("binary", "inputs", "options"),
    [
        (SAMPLES / "mlp.ttnn", sample("mlp", "inputs"), {}),
        (SAMPLES / "mesh.ttnn", sample("mesh", "inputs"), {"split": {1: 1, 2: 0}}),
        (countdown(-1), [np.int32(2), np.int32(0)], {}),
        (sorter(), [X], {}),
    ],
    ids=["plain", "mesh", "loop", "numpy"],
)
def test_runs_leave_nothing_behind(binary, inputs, options):
    with ttbin.Session(binary, **options) as session:
        sizes = []
        tracemalloc.start()
        for _ in range(2):  # the first round fills the free lists and caches of Python and NumPy
            for _ in range(150):
                session.run([session.put(inputs[0]), *inputs[1:]])
            gc.collect()
            sys._clear_type_cache()  # it keeps the names that NumPy looks up
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 150 * 16, "less than one small object a run"
