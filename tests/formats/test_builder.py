import ml_dtypes
import numpy as np
import pytest

import ttbin
from ttbin.analysis.check import check_file
from ttbin.formats.builder import HOST, Builder, tensor

RANDOM = np.random.default_rng(0)
X, W, BIAS = (RANDOM.standard_normal(shape, np.float32) for shape in ((8, 32), (16, 32), (16,)))
EXPECTED = np.maximum(X @ W.T + BIAS, 0)


@pytest.fixture
def builder():
    builder = Builder("n150")
    main = builder.program()
    x = main.input(tensor(X.shape, "float32"), "x")
    w = main.input(tensor(W.shape, np.float32), "w", kind="parameter")
    product = main.op("matmul", x, w, transpose_b=True, location="layer")
    main.returns(main.op("relu", main.op("add", product, main.constant(BIAS))))
    builder.golden("layer", X @ W.T)
    builder.golden("output_0", EXPECTED)
    return builder


def test_a_built_binary_runs(builder):
    (output,) = ttbin.run(builder.build(), [X, W], numerics="reference")
    np.testing.assert_allclose(output, EXPECTED, atol=1e-5)


@pytest.mark.parametrize("name", ["m.ttnn", "m.mlir", "m.json"])
def test_a_saved_binary_is_the_built_one(builder, tmp_path, name):
    builder.save(tmp_path / name)
    loaded, built = ttbin.load(tmp_path / name), builder.build()
    assert (loaded.programs, loaded.system, loaded.goldens) == (built.programs, built.system, built.goldens)
    assert loaded.goldens[0].key == loaded.programs[0].ops[0].location == 'loc("layer")'
    assert check_file(tmp_path / name).problems == ()


def test_a_cpu_library_is_embedded_under_its_number(builder, tmp_path):
    builder.cpu_library(b"\x7fELF and so on", 2)
    builder.save(tmp_path / "m.mlir")
    assert ttbin.load(tmp_path / "m.mlir").cpu_libraries == {2: b"\x7fELF and so on"}


def test_an_older_layout(builder, tmp_path):
    builder.save(tmp_path / "m.ttnn", layout="2026-01-15")
    assert "2026-01-01" < ttbin.load(tmp_path / "m.ttnn").origin.layout_date <= "2026-01-15"


def test_optional_operands_calls_and_attribute_types():
    builder = Builder()
    helper, main = builder.program("scale"), builder.program("main")
    helper.returns(helper.op("neg", helper.input(tensor([64]))))
    x, bias = main.input(tensor([32, 64])), main.input(tensor([64]))
    (negated,) = main.call(helper, bias, cached=True)
    main.returns(main.op("layer_norm", x, None, negated, epsilon=np.float64(1e-5)))
    built, callee = builder.build().programs
    assert (callee.name, callee.private) == ("scale", True)
    assert built.ops[1].attributes == {"epsilon": float(np.float32(1e-5)), "operandSegmentSizes": (1, 0, 1)}


def test_constants_keep_their_type_in_little_endian_order():
    main = Builder().program()
    values = [np.array([1, 2], ">i4"), np.array([1, 2], ml_dtypes.bfloat16)]
    main.returns(*(main.constant(each, HOST, tiled=False) for each in values))
    assert [op.attributes["value"].data for op in main.build().ops] == [b"\1\0\0\0\2\0\0\0", b"\x80\x3f\x00\x40"]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda main, x: main.op("matmul", x, x), r"@main: ttnn.matmul: \[2, 3\] cannot be multiplied by \[2, 3\]"),
        (lambda main, x: main.op("typecast", x), "give `result="),
        (lambda main, x: main.op("add", x, 1.0), "not a value of this program"),
        (lambda main, x: main.op("relu", Builder().program().input(x.spec)), "not a value of this program"),
        (lambda main, x: (main.op("relu", x), main.input(x.spec)), "add the inputs before the first op"),
        (lambda main, x: main.build(), "call its `returns`"),
        (lambda main, x: tensor([2], "half"), "half is not a data type"),
        (lambda main, x: Builder("n150", (1, 2)), "does not fit"),
    ],
)
def test_misuse_is_explained(misuse, message):
    main = Builder().program()
    with pytest.raises(ttbin.Error, match=message):
        misuse(main, main.input(tensor([2, 3])))


def test_a_location_may_begin_as_the_key_of_an_input_does(builder):
    builder.golden("input_layernorm", X)
    assert builder.build().goldens[-1].key == 'loc("input_layernorm")'
