import json
import platform

import numpy as np
import pytest

import ttbin
from tests.analysis.accuracy.models import chain, matmul, normal
from tests.meshes import function_of, main_of
from tests.paths import SAMPLES
from ttbin.formats.ttnn.writing import write_ttnn

X = normal(32, 64)
WEIGHTS = [normal(64, 64, scale=1 / 8, seed=seed) for seed in range(3)]


def results_of(binary, inputs, ops, **options):
    seen = []
    ttbin.Session(binary, on_op=lambda executed: seen.append(executed.results[0]), ops=ops, **options).report(inputs)
    return seen


def saved(extracted, folder):
    write_ttnn(extracted.binary, folder / "small.ttnn")
    return folder / "small.ttnn"


def test_a_loss_of_precision_is_reproduced(tmp_path):
    binary = chain("hifi4", "lofi", "hifi4").build()
    small = saved(extracted := ttbin.extract(binary, "1:1", [X, *WEIGHTS]), tmp_path)
    assert (extracted.inputs, extracted.outputs) == (["%4", "%arg2"], ["%5"])
    np.testing.assert_array_equal(ttbin.run(small)[0], results_of(binary, [X, *WEIGHTS], 1)[0])
    with pytest.raises(ttbin.Error, match="output 0"):
        ttbin.run(small, pcc=0.9999)
    ttbin.run(saved(ttbin.extract(binary, 2, [X, *WEIGHTS]), tmp_path), pcc=0.9999)


def test_a_wrong_attribute_is_reproduced_by_the_originals_goldens(tmp_path):
    builder, truth = chain("hifi4", "hifi4", "hifi4", transposed=1), X
    for number, array in enumerate([X, *WEIGHTS]):
        builder.golden(f"input_{number}", array)
    for line, w in enumerate(WEIGHTS, 10):
        builder.golden(f'loc("model.py":{line}:1)', truth := truth.astype(np.float32) @ w.astype(np.float32))
    with pytest.raises(ttbin.Error, match=r"first op that differs: 0 ttnn.matmul at model.py:11"):
        ttbin.run(saved(ttbin.extract(builder.build(), "1:2"), tmp_path))
    assert not ttbin.extract(builder.build(), 0).report.problems
    assert not ttbin.extract(builder.build(), "1:2", [-X, *WEIGHTS]).inherited  # they hold for their own inputs only


def test_each_trip_of_a_loop_can_be_cut_out():
    builder, main, x, w = main_of(X, WEIGHTS[0])
    body, state, weight = function_of(builder, "body", x, w)
    body.returns(matmul(body, state, weight, "lofi"))
    how = {"body_program": body, "state_count": 1, "output_indices": (0,), "initial": 0, "limit": 3, "step": 1}
    main.returns(*main.add("ttcore.while_loop", x, w, results=[x.type], **how))
    binary, inputs = builder.build(), [X, WEIGHTS[0]]
    trips = results_of(binary, inputs, "body/0")
    np.testing.assert_array_equal(ttbin.extract(binary, "body/0", inputs, trip=1).report.outputs[0], trips[1])
    np.testing.assert_array_equal(ttbin.extract(binary, 0, inputs).report.outputs[0], trips[2])
    with pytest.raises(ttbin.Error, match="run 3 times, so there is no trip 3"):
        ttbin.extract(binary, "body/0", inputs, trip=3)


def test_what_is_written_in_place_is_an_output():
    cache, prompt = normal(1, 2, 64, 32), normal(1, 2, 32, 32)
    builder, main, old, new = main_of(cache, prompt)
    main.add("fill_cache", old, main.op("neg", new), batch_offset=0)
    main.returns(main.op("abs", old))
    (filled,) = ttbin.extract(builder.build(), 1, [cache, prompt]).report.outputs
    np.testing.assert_array_equal(filled, np.concatenate([-prompt, cache[:, :, 32:]], 2))


@pytest.mark.parametrize(
    ("name", "op", "before"), [("mesh", "all_reduce", 3), ("sharded", "linear", 9), ("hoisted", "func.call", 2)]
)
def test_a_cut_of_a_real_binary_gives_the_same_bits(cli, tmp_path, name, op, before):
    if name == "hoisted" and platform.machine() != "x86_64":
        pytest.skip("its CPU library is for x86-64")
    binary = ttbin.load(SAMPLES / f"{name}.ttnn")
    last = max(number for number, each in enumerate(binary.programs[0].ops) if each.name.endswith(op))
    small = saved(ttbin.extract(binary, f"{max(last - before, 0)}:{last}", seed=1), tmp_path)
    np.testing.assert_array_equal(ttbin.run(small)[-1], results_of(binary, None, last, seed=1)[0])
    assert cli("check", small).code == 0


@pytest.mark.parametrize(
    ("ops", "message"), [("matmul", "0, 2 are not one stretch"), ("1", "compute nothing"), ("2:9", "runs no op")]
)
def test_cuts_that_make_no_sense(ops, message):
    builder, main, x, w = main_of(X, WEIGHTS[0])
    y = matmul(main, x, w, None)
    main.add("deallocate", x, force=False)
    main.returns(matmul(main, y, w, None))
    with pytest.raises(ttbin.Error, match=message):
        ttbin.extract(builder.build(), ops)


def test_the_command(cli, tmp_path):
    chain("hifi4", "lofi", "hifi4").save(model := tmp_path / "model.ttnn")
    small = tmp_path / "small.ttnn"
    assert "By itself, it fails" in cli("extract", model, "--ops", "1:2", "-o", small, "--pcc", 0.9999).out
    about = json.loads(cli("extract", model, "--ops", "1:2", "-o", small, "--json").out)
    assert (about["ops"], len(about["inputs"]), about["outputs"][0]["golden"]) == (2, 3, "reference")
    assert [cli("run", small, "--pcc", pcc).code for pcc in (0.99, 0.9999)] == [0, 42]
    assert "also an input" in cli("extract", model, "--ops", 1, "-o", model).err


def test_a_composite_takes_its_decomposition_along(tmp_path):
    (tmp_path / "m.mlir").write_text("""module {
        func.func private @square(%x: tensor<2xf32>) -> tensor<2xf32> {
          %0 = "ttnn.multiply"(%x, %x) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
          return %0 : tensor<2xf32>
        }
        func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {
          %0 = "ttcore.composite"(%x) <{decomposition = @square}> : (tensor<2xf32>) -> tensor<2xf32>
          return %0 : tensor<2xf32>
        }}""")
    small = ttbin.extract(tmp_path / "m.mlir", "0", [np.array([2, 3], np.float32)])
    assert ttbin.run(small.binary)[0].tolist() == [4, 9]
