"""Random programs, made with the builder, through MLIR text and JSON and back."""

import math

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.texts import read
from ttbin.formats.builder import DRAM, HOST, L1, Builder
from ttbin.formats.json_form import print_json_form
from ttbin.formats.mlir.printer import print_module
from ttbin.model.attributes import Dense, Record
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.tensor import (
    TILE,
    BufferType,
    DType,
    MemoryConfig,
    MemoryLayout,
    Quantization,
    ShardOrientation,
    ShardSpec,
    TensorSpec,
)

SCALARS = [dtype for dtype in DType if not dtype.is_block]
AWKWARD = ["#loc", "// -----", "// -----// IR Dump", '" loc(#', "}\n", "\\", "a::b", "#tt.x", "true", "(", "->", "{-#"]

texts = st.text(max_size=6) | st.sampled_from(AWKWARD)
names = texts.filter(bool)
small = st.integers(0, 7)
shapes = st.lists(st.integers(0, 70), max_size=5).map(tuple)
coords = st.builds(CoreCoord, small, small)
ranges = st.builds(lambda a, b: CoreRange(a, CoreCoord(a.x + b.x, a.y + b.y)), coords, coords)
cores = st.lists(ranges, min_size=1, max_size=3).map(lambda parts: CoreRangeSet(tuple(parts)))
whole_tiles = st.integers(1, 4).map(lambda tiles: 32 * tiles)
shards = st.builds(ShardSpec, cores, st.tuples(whole_tiles, whole_tiles), st.sampled_from(ShardOrientation))
sharded = st.sampled_from([layout for layout in MemoryLayout if layout.endswith("sharded")])
memories = st.sampled_from([DRAM, L1, HOST]) | st.builds(MemoryConfig, st.just(BufferType.L1), sharded, shards)
quantizations = st.builds(Quantization, st.tuples(st.floats(0.001, 9)), st.tuples(small), st.none() | st.just(0))
specs = st.one_of(
    st.builds(TensorSpec, shapes, st.sampled_from(DType), st.just(TILE), memories),
    st.builds(TensorSpec, shapes, st.sampled_from(SCALARS), st.none(), memories),
    st.builds(TensorSpec, shapes, st.just(DType.INT32), st.just(TILE), memories, quantizations),
)


@st.composite
def constants(draw):
    shape, dtype = draw(st.sampled_from([(), (1,), (2, 3), (0, 2), (5, 14)])), draw(st.sampled_from(SCALARS))
    data = np.random.default_rng(draw(small)).bytes(draw(st.sampled_from([1, math.prod(shape)])) * dtype.bits // 8)
    return Dense(shape, dtype, bytes(byte & 1 for byte in data) if dtype is DType.BOOL else data)


def structures(inner):
    return st.lists(inner, max_size=3).map(tuple) | st.builds(
        Record, st.just(""), st.dictionaries(names, inner, max_size=2)
    )


numbers = st.integers(-(2**63), 2**64 - 1) | st.floats(width=32).map(lambda x: math.nan if math.isnan(x) else x)
leaves = st.one_of(st.booleans(), numbers, texts, st.sampled_from(DType), coords, ranges, cores, memories, constants())
attributes = st.dictionaries(names.map("x{}".format), st.recursive(leaves, structures, max_leaves=4), max_size=3)


@st.composite
def builders(draw):
    builder = Builder(*draw(st.sampled_from([("p150", (1, 1)), ("n300", (1, 2))])))
    programs = []
    for name in draw(st.lists(names, min_size=1, max_size=2, unique=True)):
        program = builder.program(name)
        values = [program.input(spec, draw(texts)) for spec in draw(st.lists(specs, min_size=1, max_size=3))]
        for callee in programs:
            values += program.call(callee, values[0], cached=draw(st.booleans()))
        for _ in range(draw(st.integers(1, 3))):
            operands = draw(st.lists(st.sampled_from(values), max_size=3))
            results = draw(st.lists(specs | st.sampled_from(["device", "trace_id"]), max_size=2))
            values += program.add("example", *operands, results=results, location=draw(texts), **draw(attributes))
        program.returns(*draw(st.lists(st.sampled_from(values), max_size=3)))
        programs.append(program)
    return builder, [program.build() for program in programs]


def parts(programs):
    return {each.name: (each.inputs, each.input_attributes, each.ops, each.outputs) for each in programs}


@settings(max_examples=50, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(builders())
def test_what_was_built_comes_back_from_either_text(made):
    builder, programs = made
    binary = builder.build()
    assert parts(binary.programs) == parts(programs)
    for text in (print_module(binary), print_json_form(binary)):
        assert read(text, binary.name) == binary
