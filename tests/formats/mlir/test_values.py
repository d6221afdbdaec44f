import math
import struct

import ml_dtypes
import numpy as np
import pytest

import ttbin
from tests.texts import with_attribute, with_input
from ttbin.formats.mlir.parser import parse_module
from ttbin.model.attributes import Dense, Record
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.tensor import (
    BufferType,
    DType,
    MemoryConfig,
    MemoryLayout,
    Quantization,
    ShardOrientation,
    ShardSpec,
    TensorSpec,
)


def attribute(text, **around):
    return parse_module(with_attribute(text, **around), "m").programs[0].ops[0].attributes["a"]


def spec(text):
    return parse_module(with_input(text), "m").programs[0].inputs[0].type


def cores(*corners):
    return CoreRangeSet(tuple(CoreRange(CoreCoord(a, b), CoreCoord(c, d)) for a, b, c, d in corners))


ATTRIBUTES = {
    "-3 : si32": -3,
    "0x10 : i32": 16,
    "1 : i1": True,
    "0.1 : f32": float(np.float32(0.1)),
    "0.1 : f64": 0.1,
    "0.1 : bf16": float(ml_dtypes.bfloat16(0.1)),
    "1.0e+60 : f32": math.inf,
    "0xFF800000 : f32": -math.inf,
    "0x00000000 : f32": 0.0,
    r'"a\22b\n\C3\A9 // {"': 'a"b\né // {',
    "@callee": "callee",
    '@"odd name"': "odd name",
    "[1 : i32, [2, 3]]": (1, (2, 3)),
    "array<i64: 3, -2>": (3, -2),
    "array<i32>": (),
    "{x = 1, flag}": Record("", {"x": 1, "flag": True}),
    "#ttnn.shape<>": (),
    "#ttnn.shape<64>": (64,),
    "#ttnn.shape<0x3>": (0, 3),
    "#ttnn<mesh_offset 0x0>": (0, 0),
    "#ttnn<mesh_shape 2x4>": (2, 4),
    "#ttcore.reduce_type<sum>": "sum",
    "#tt.supportedDataTypes<bfp_bf8>": DType.BFLOAT8_B,
    "#ttcore.loop_bound<5>": 5,
    "#ttnn.core_coord<11, 10>": CoreCoord(11, 10),
    "#ttnn.core_range_set<>": CoreRangeSet(),
    "#ttnn.conv2d_slice_config<l1_full, 2>": Record("conv2d_slice_config", {"slice_type": "l1_full", "num_slices": 2}),
    "#ttnn.conv2d_config<weights_dtype = bf16, activation = <op_type = elu, params = [0.5 : f32]>>": Record(
        "conv2d_config",
        {
            "weights_dtype": DType.BFLOAT16,
            "activation": Record("unary_with_param", {"op_type": "elu", "params": (0.5,)}),
        },
    ),
    "#ttnn.memory_config<#l1, <interleaved>>": MemoryConfig(BufferType.L1),
    "#ttnn.memory_config<<interleaved>, <dram>>": MemoryConfig(BufferType.DRAM),
    "#ttnn.memory_config<#dram, <<2x4>>, <interleaved>>": MemoryConfig(BufferType.DRAM),
    "#ttnn.memory_config<#l1, <width_sharded>, #ttnn.shard_spec<<[#ttnn.core_range<(0,0), (3,1)>]>, <32x64>, "
    "<col_major>>>": MemoryConfig(
        BufferType.L1, MemoryLayout.WIDTH_SHARDED, ShardSpec(cores((0, 0, 3, 1)), (32, 64), ShardOrientation.COL_MAJOR)
    ),
    "#ttnn.future<a | b>": Record("ttnn.future", {"text": "<a | b>"}),
    "#sdy.sharding<@mesh, [{}, {?}]>": Record("sdy.sharding", {"text": "<@mesh, [{}, {?}]>"}),
    "dense<2> : tensor<4x4xsi32>": Dense((4, 4), DType.INT32, struct.pack("<i", 2)),
    "dense<[[1.0], [0xFF800000]]> : tensor<2x1xf32>": Dense((2, 1), DType.FLOAT32, struct.pack("<2f", 1, -math.inf)),
    'dense<"0x803F00C0"> : tensor<2xbf16>': Dense((2,), DType.BFLOAT16, np.array([1, -2], "bfloat16").tobytes()),
    "dense<[true, false]> : tensor<2xi1>": Dense((2,), DType.BOOL, b"\1\0"),
    'dense<"0x0501"> : tensor<9xi1>': Dense((9,), DType.BOOL, b"\1\0\1\0\0\0\0\0\1"),
    "dense<> : tensor<0xf32>": Dense((0,), DType.FLOAT32, b""),
}


@pytest.mark.parametrize("text", ATTRIBUTES)
def test_attribute(text):
    assert repr(attribute(text)) == repr(ATTRIBUTES[text])


def test_bfloat16_constants_round_as_numpy_does():
    values = np.random.default_rng(0).standard_normal(500).astype(np.float32)
    values[:2] = 1 + 2**-8, 1 + 3 * 2**-8  # ties
    constant = attribute(f"dense<{[float(value) for value in values]}> : tensor<500xbf16>")
    assert constant.data == values.astype(ml_dtypes.bfloat16).tobytes()


def test_a_resource_is_read_from_below_the_module():
    below = '{-#\n  dialect_resources: {\n    builtin: {\n      w: "0x040000000000803F00000040"\n    }\n  }\n#-}'
    first, second = attribute("[dense_resource<w> : tensor<2xf32>, dense_resource<w> : tensor<4xf16>]", below=below)
    assert first.data == struct.pack("<2f", 1, 2)
    assert first.data is second.data


@pytest.mark.parametrize("text", ["dense_resource<__elided__>", "dense_resource<lost>", "dense<...>"])
def test_an_elided_constant_opens(text):
    constant = attribute(f"{text} : tensor<8x8xf32>")
    assert (constant.elided, constant.shape) == (True, (8, 8))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dense<[1, 2, 3]> : tensor<2xsi32>", "has 3 values, but int32.2. has 2"),
        ("dense<[1]> : tensor<2xsi32>", "has 1 values"),
        ("dense<300> : tensor<2xui8>", "300 does not fit in uint8"),
        ("#nowhere", "`#nowhere` is not defined"),
        ("#ttnn.memory_config<#l1, <diagonal>>", "`diagonal` is not a buffer type or a memory layout"),
        ("#ttnn.conv2d_config<activation = ?>", "expected an attribute, found `\\?"),
        ("1, a = 2", "`a` is given twice"),
        ("18446744073709551616", "does not fit in 64 bits"),
        (f"array<i64: 0x{'F' * 5000}>", "does not fit in 64 bits"),
        (f"tensor<0x{'999999999x' * 60}i1>", r"at most 2\^59 elements"),
        ("#ttnn.shard_spec<<>, <1x-1>>", "cannot be negative"),
        (f"#ttnn.shape<{[2] * 65}>", "more than 64 entries"),
        ("tensor<2x!ttcore.tile<32, bf16>>", "a tile needs a height and a width"),
        ("tensor<2x!quant.uniform<i32>>", "expected `<storage:expressed"),
        ("#ttnn.shard_spec<<>, <1x1>, <diagonal>>", "`diagonal` is not a shard orientation"),
        ("[" * 100, "nested more than 64 deep"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_attribute_is_refused_with_its_place(text, message):
    with pytest.raises(ttbin.Error, match=rf"m:7:\d+: .*{message}"):
        attribute(text)


def doubling(times):
    return "#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(times))


BAD_ALIASES = {
    "grows by more than": ("#a60", doubling(60)),
    "should end here": ("#a30", doubling(30).replace("[", "(").replace("]", ")")),
    "in terms of itself": ("#a", "#a = [#b]\n#b = [#a]"),
    # Each is read before the next needs it, so the parser is never deep itself.
    "`#a2` is nested more than 64": (
        f"[{', '.join(f'#a{n}' for n in range(99))}]",
        "#a0 = 1\n" + "".join(f"#a{n + 1} = {'[' * 50}#a{n}{']' * 50}\n" for n in range(99)),
    ),
    "overlaps that of another": ("#a0", "".join(f"#a{n} = [\n" for n in range(300)) + "]" * 300),
    "m:4:9: expected an attribute": ("#ttnn.unknown<#a>", "#a = [1,?]"),
}


@pytest.mark.parametrize("message", BAD_ALIASES)
def test_aliases_that_would_expand_without_bound_are_refused(message):
    text, above = BAD_ALIASES[message]
    with pytest.raises(ttbin.Error, match=message):
        attribute(text, above=above)


MAP = "(d0, d1) -> (d0, d1)"
TILE_IN_L1 = "memref<1x2x!ttcore.tile<32x32, bf16>, #l1>"
SHARDS = {
    f"#ttnn.ttnn_layout<{MAP}, <3x1>, {TILE_IN_L1}, <height_sharded>, core_ranges = "
    "<[#ttnn.core_range<(2,1), (4,1)>]>>": (MemoryLayout.HEIGHT_SHARDED, cores((2, 1, 4, 1))),
    # Before `core_ranges`: rows of the worker grid, which is 8 wide.
    f"#ttnn.ttnn_layout<{MAP}, <10x1>, {TILE_IN_L1}, <height_sharded>>": (
        MemoryLayout.HEIGHT_SHARDED,
        cores((0, 0, 7, 0), (0, 1, 1, 1)),
    ),
    f"#ttnn.ttnn_layout<{MAP}, <1x6, (d0, d1) -> (0, d1 floordiv 4, d1 mod 4)>, {TILE_IN_L1}, <width_sharded>>": (
        MemoryLayout.WIDTH_SHARDED,
        cores((0, 0, 3, 0), (0, 1, 1, 1)),
    ),
    f"#ttnn.ttnn_layout<{MAP}, <2x3, (d0, d1) -> (0, d0, d1)>, {TILE_IN_L1}, <block_sharded>>": (
        MemoryLayout.BLOCK_SHARDED,
        cores((0, 0, 2, 1)),
    ),
    f"#tt.layout<{MAP}, undef, <2x3>, memref<1x2x!tt.tile<32x32, bf16>, #tt.memory_space<l1>>, block_sharded>": (
        MemoryLayout.BLOCK_SHARDED,
        cores((0, 0, 2, 1)),
    ),
    f"#ttnn.ttnn_nd_layout<<2x3>, {TILE_IN_L1}, <block_sharded>, <row_major>, <round_robin_1d>>": (
        MemoryLayout.ND_SHARDED,
        cores((0, 0, 2, 1)),
    ),
}


@pytest.mark.parametrize("layout", SHARDS)
def test_shard_specs_come_from_layouts_of_every_age(layout):
    kind, where = SHARDS[layout]
    memory = MemoryConfig(BufferType.L1, kind, ShardSpec(where, (32, 64)))
    assert spec(f"tensor<64x64xbf16, {layout}>") == TensorSpec((64, 64), DType.BFLOAT16, (32, 32), memory)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tensor<si32>", TensorSpec((), DType.INT32)),
        ("tensor<0x4xui16>", TensorSpec((0, 4), DType.UINT16)),
        (
            f"tensor<8x8xf32, #ttnn.ttnn_layout<{MAP}, <1x1>, memref<1x1x!ttcore.tile<32x32, bfp_bf8>, #dram>>>",
            TensorSpec((8, 8), DType.BFLOAT8_B, (32, 32), MemoryConfig(BufferType.DRAM)),
        ),
        (
            "tensor<2x!quant.uniform<i32:f32:0, {0.5:1, 0.25}>>",
            TensorSpec((2,), DType.INT32, quantization=Quantization((0.5, 0.25), (1, 0), 0)),
        ),
        ("!tt.device<#device>", "device"),
        ("tensor<ui32, #ttnn.trace_id>", "trace_id"),
        ("!ttnn.global_semaphore", "global_semaphore"),
    ],
)
def test_type(text, expected):
    assert spec(text) == expected


def test_a_dynamic_shape_is_refused():
    with pytest.raises(ttbin.Error, match="must be static"):
        spec("tensor<?x4xf32>")
