"""What is written as a .ttnn, .ttsys or .ttlm reads back the same, for seeded random content."""

import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ttbin
from ttbin.formats.systems.text import parse_system, print_system
from ttbin.formats.systems.writing import write_ttsys
from ttbin.formats.ttlm.json_form import write_json
from ttbin.formats.ttlm.writing import write_ttlm
from ttbin.formats.ttnn.canonical import canonical
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.model import commands, metal
from ttbin.model.attributes import Dense
from ttbin.model.binary import Binary, Golden
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.program import Op, Program, Value
from ttbin.model.system import Chip, Cpu, Link, System
from ttbin.model.tensor import (
    TILE,
    BufferType,
    DType,
    MemoryConfig,
    MemoryLayout,
    ShardOrientation,
    ShardSpec,
    TensorSpec,
)

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=HealthCheck)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("round_trips") / "file"


def several(elements, least=0, most=3):
    return st.lists(elements, min_size=least, max_size=most).map(tuple)


def one_of(*values):
    return st.sampled_from(values)


FLAGS, BYTES, WORDS, SIDES = st.booleans(), st.integers(0, 255), st.integers(0, 2**32 - 1), st.integers(1, 40)
SIZES = st.integers(0, 2**31 - 1)
PAIRS, SHAPES, NAMES = st.tuples(SIDES, SIDES), several(st.integers(1, 5), most=4), st.text(max_size=8)
DATA = several(st.binary(min_size=4, max_size=4)).map(b"".join)
DTYPES = one_of(
    *map(DType, ["float32", "float16", "bfloat16", "bfloat8_b", "bfloat4_b", "int32", "uint32", "uint16", "uint8"])
)
CORES = st.builds(CoreCoord, st.integers(0, 15), st.integers(0, 15))
RANGES = st.builds(lambda at, size: CoreRange(at, CoreCoord(at.x + size.x, at.y + size.y)), CORES, CORES)
RANGE_SETS = st.builds(CoreRangeSet, several(RANGES, least=1))
SHARDED = one_of(MemoryLayout.HEIGHT_SHARDED, MemoryLayout.WIDTH_SHARDED, MemoryLayout.BLOCK_SHARDED)
ORIENTATIONS = st.sampled_from(ShardOrientation)

CHIPS = st.builds(
    Chip,
    *(one_of("wormhole_b0", "blackhole"), PAIRS, *[WORDS] * 10, PAIRS, several(DTYPES), several(PAIRS)),
    *(*[WORDS] * 4, PAIRS, several(CORES), several(CORES)),
)
SYSTEMS = st.builds(
    System,
    *(several(CHIPS, least=1), several(WORDS), several(FLAGS), several(st.tuples(*[BYTES] * 4))),
    several(st.builds(Link, WORDS, CORES, WORDS, CORES)),
    several(st.builds(Cpu, one_of("host", "device"), one_of("x86_64-pc-linux", ""))),
)


@seeded
@given(SYSTEMS)
def test_a_system(path, system):
    write_ttsys(system, path)
    assert ttbin.load(path).system == system
    assert parse_system(print_system(system)) == system


ANY_CORES = CORES | RANGES | RANGE_SETS
SHARDINGS = st.builds(metal.Sharding, RANGE_SETS, PAIRS, PAIRS, ORIENTATIONS, SHARDED, PAIRS)
BUFFERS = st.builds(
    metal.BufferConfig, st.sampled_from(BufferType), SIZES, SIZES, st.none() | SHARDINGS, st.none() | FLAGS
)
FORMATS = st.builds(metal.CircularBufferFormat, st.none() | DTYPES, WORDS, PAIRS, FLAGS, FLAGS, st.none() | PAIRS)
CIRCULAR = st.builds(metal.CircularBufferConfig, WORDS, st.dictionaries(BYTES, FORMATS, max_size=3), st.none() | WORDS)
COMPILED, BITS = (several(WORDS), st.dictionaries(NAMES, NAMES, max_size=2)), st.integers(0, 1)
KERNELS = (
    st.builds(metal.DataMovementConfig, BITS, BITS, FLAGS, *COMPILED)
    | st.builds(metal.ComputeConfig, one_of("lofi", "hifi4"), FLAGS, FLAGS, several(FLAGS), FLAGS, FLAGS, *COMPILED)
    | st.builds(metal.EthernetConfig, one_of("sender", "receiver"), BITS, BITS, *COMPILED)
)
TRACED = st.one_of(
    st.builds(commands.EnqueueProgram, WORDS, BYTES, FLAGS),
    st.builds(commands.SetRuntimeArgsUint32, WORDS, WORDS, ANY_CORES, several(WORDS)),
    st.builds(commands.SetRuntimeArgsUint32VecPerCore, WORDS, WORDS, several(CORES), several(several(WORDS))),
    st.builds(commands.SetRuntimeArgs, WORDS, ANY_CORES, several(WORDS | st.builds(commands.AddressOf, WORDS))),
)
COMMANDS = st.one_of(
    TRACED,
    st.builds(commands.BufferCreate, WORDS, BUFFERS, st.none() | WORDS, BYTES, st.none() | BYTES),
    st.builds(commands.CreateKernel, WORDS, WORDS, NAMES, ANY_CORES, KERNELS),
    st.builds(commands.CreateCircularBuffer, WORDS, WORDS, ANY_CORES, CIRCULAR, st.none() | WORDS, FLAGS, WORDS, WORDS),
    st.builds(commands.EnqueueWriteBuffer, WORDS, DATA, BYTES, FLAGS),
    st.builds(commands.LightMetalCompare, WORDS, DATA, BYTES, FLAGS),
    st.builds(commands.Finish, BYTES, several(BYTES)),
    st.builds(commands.LoadTrace, WORDS, BYTES),
    *(st.builds(kind, WORDS, BYTES, FLAGS) for kind in (commands.EnqueueReadBuffer, commands.ReplayTrace)),
    *(st.builds(kind, WORDS) for kind in (commands.BufferDelete, commands.ProgramConstructor, commands.ReleaseTrace)),
)
TRACES = several(TRACED) | st.builds(commands.FirmwareTrace, DATA, several(st.tuples(*[BYTES] * 4)), several(BYTES))


@settings(seeded, max_examples=100)
@given(st.builds(commands.LightMetal, several(COMMANDS, 1, 4), st.dictionaries(WORDS, TRACES, max_size=1)))
def test_a_capture(path, capture):
    for write in (write_ttlm, write_json):
        write(capture, path)
        assert ttbin.load(path).light_metal == capture


@st.composite
def specs(draw):
    shape, dtype = draw(SHAPES), draw(DTYPES)
    memory = MemoryConfig(draw(one_of(BufferType.SYSTEM_MEMORY, BufferType.DRAM, BufferType.L1)))
    if draw(FLAGS):
        shard = ShardSpec(CoreRangeSet.filling(draw(st.integers(1, 20)), 8), (32 * draw(SIDES), 32 * draw(SIDES)))
        memory = MemoryConfig(BufferType.L1, MemoryLayout.HEIGHT_SHARDED, shard)
    return TensorSpec(shape, dtype, TILE if dtype.is_block or draw(FLAGS) else None, memory)


@st.composite
def tensors(draw):
    shape, dtype = draw(SHAPES), draw(one_of(DType.INT32, DType.UINT8, DType.UINT16))
    return Dense(shape, dtype, draw(st.randoms(use_true_random=True)).randbytes(math.prod(shape) * dtype.bits // 8))


OPS = {
    "ttnn.relu": (1, {}),
    "ttnn.add": (2, {}),
    "ttnn.concat": (3, {"dim": st.integers(-4, 4)}),
    "ttnn.permute": (1, {"permutation": several(st.integers(0, 4), least=1)}),
    "ttnn.leaky_relu": (1, {"parameter": st.floats(width=32, allow_nan=False)}),
    "ttnn.sum": (1, {"keep_dim": FLAGS, "dim_arg": several(st.integers(-4, 4), least=1)}),
    "ttnn.matmul": (2, {"transpose_a": FLAGS, "transpose_b": FLAGS}),
}


@st.composite
def programs(draw):
    values = [Value(*each) for each in enumerate(draw(several(specs(), least=1)))]
    inputs, ops = tuple(values), []
    for name in draw(several(st.sampled_from(sorted(OPS)), most=4)):
        count, attributes = OPS[name]
        operands = draw(several(st.sampled_from(tuple(values)), count, count))
        values.append(Value(len(values), draw(specs())))
        location = draw(one_of("", 'loc("model.py":3:8)'))
        ops.append(Op(name, operands, (values[-1],), draw(st.fixed_dictionaries(attributes)), location))
    return Program("main", False, inputs, draw(several(st.sampled_from(values))), tuple(ops))


@seeded
@given(
    program=programs(),
    goldens=st.dictionaries(NAMES, tensors(), max_size=2),
    libraries=st.dictionaries(WORDS, st.binary(), max_size=2),
    layout=one_of(None, "2026-03-01"),
)
def test_a_binary(path, program, goldens, libraries, layout):
    goldens = tuple(Golden(key, 0, value) for key, value in goldens.items())
    binary = Binary("test", (program,), goldens=goldens, cpu_libraries=libraries)
    write_ttnn(binary, path, layout)
    back, (expected,) = ttbin.load(path), canonical(binary).programs
    (found,) = back.programs
    assert back.origin.read_from == "payload"
    assert (found.inputs, found.ops, found.outputs) == (expected.inputs, expected.ops, expected.outputs)
    assert (back.goldens, back.cpu_libraries) == (goldens, libraries)
