"""Writing the payload. flatc reads what is written, and real compilers' files say what it should be."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import ttbin
from tests.flatc import FBS, schema_file, to_json
from tests.paths import SAMPLES
from tests.programs import one_op, spec
from ttbin.formats.builder import Builder, tensor
from ttbin.formats.flat.schema import Scalar, StructType, TableType, Union, Vector
from ttbin.formats.layouts import layout_named, own_layout, upstream_layouts
from ttbin.formats.ttnn.binding import Binding
from ttbin.formats.ttnn.canonical import canonical
from ttbin.formats.ttnn.container import Container
from ttbin.formats.ttnn.fields import RECORD_KINDS
from ttbin.formats.ttnn.forms import OP_LINES, form_named
from ttbin.formats.ttnn.reading import read_ttnn
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.formats.wire_names import keyword
from ttbin.model.attributes import Dense, Record
from ttbin.model.binary import Binary, Golden
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.program import Module, Op, Program, Value
from ttbin.model.spellings import CPU_CALL
from ttbin.model.tensor import BufferType, DType, MemoryConfig, MemoryLayout, ShardOrientation, ShardSpec

NEWEST = upstream_layouts("ttnn")[-1]
CORES = CoreRangeSet((CoreRange(CoreCoord(1, 2), CoreCoord(3, 2)),))
VECTOR = spec([4])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.ttnn"


def tables(path):
    """The tables of the first program's ops, as flatc reads them."""
    return [op["type"] for op in to_json(FBS / "ttnn.fbs", path)["programs"][0]["operations"]]


def assert_keeps_programs(binary, path, layout=None):
    written = write_ttnn(binary, path, layout)
    payload, text = (read_ttnn(path.read_bytes(), "out", prefer) for prefer in ("payload", "text"))
    assert payload.origin.read_from == "payload", payload.origin.note
    assert payload.programs == text.programs == canonical(binary).programs
    return written


@pytest.mark.parametrize("name", ["mlp", "convnet", "transformer", "mesh", "sharded"])
def test_a_sample_keeps_its_programs_and_its_bytes(name, path, tmp_path):
    binary = ttbin.load(SAMPLES / f"{name}.ttnn")
    layout, why_own = assert_keeps_programs(binary, path)
    assert (layout, "ttnn.rows_gather" in why_own) == (
        (own_layout(), True) if name == "transformer" else (NEWEST, False)
    )
    again = ttbin.load(path)
    assert (again.system, again.mesh_shape) == (binary.system, binary.mesh_shape)
    write_ttnn(ttbin.load(SAMPLES / f"{name}.ttnn"), tmp_path / "again.ttnn")
    assert (tmp_path / "again.ttnn").read_bytes() == path.read_bytes()
    tree = to_json(FBS / "ttnn.fbs", path)
    assert tree["schema_hash"] == layout.schema_hash
    assert [len(each["operations"]) for each in tree["programs"]] == [len(each.ops) for each in binary.programs]


def test_every_small_case_of_the_corpus_keeps_its_programs(shared, path):
    for case in sorted((shared / "corpus").glob("compiled/*/model.ttnn")):
        binary = ttbin.load(case)
        write_ttnn(binary, path)
        again = ttbin.load(path)
        assert (again.origin.read_from, again.programs) == ("payload", binary.programs), case


def differences(theirs, ours, place=""):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        names = (theirs.keys() | ours.keys()) - {"global_id", "debug_info", "program_hash"}
        return {found for name in names for found in differences(theirs.get(name), ours.get(name), name)}
    if isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        return {found for pair in zip(theirs, ours, strict=True) for found in differences(*pair, place)}
    return set() if theirs == ours else {(place, theirs is None)}


@pytest.mark.parametrize("name", ["groupnorm-dylib-2026-05", "groupnorm-fused-2026-05", "llama-prefill-mesh-2025-11"])
def test_every_field_is_what_upstreams_compiler_wrote(shared, name, path):
    original = shared / "corpus/public" / f"{name}.ttnn"
    binary = ttbin.load(original)
    write_ttnn(binary, path, binary.origin.schema_hash)
    theirs, ours = (Container(each.read_bytes(), "").root.to_dict() for each in (original, path))
    assert theirs["system_desc"] == ours["system_desc"]
    # Compilers of that time left out the result's memory on some ops. Today's always states it, and so do we.
    assert differences(theirs["programs"], ours["programs"]) <= {("memory_config", True), ("memcfg", True)}


def example(table, name, kind, numbers):
    """A value for a field that differs from all others, and from its default."""
    match kind:
        case Scalar(name="DataType"):
            return DType.UINT16
        case Scalar() if kind.values:
            return keyword(list(kind.values)[-1])
        case Scalar(code="?"):
            return not table.fields[name].default
        case Scalar():
            number = next(numbers)
            is_real = kind.code in "fd" and table.name != "ArangeOp"
            return {"reduce_type": "max", "mask_type": "none"}.get(name, number + 0.5 if is_real else number)
        case Vector():
            return tuple(example(table, name, kind.element, numbers) for _ in range(2))
        case Union():
            return example(table, name, kind.member(len(kind.members)), numbers)
        case StructType(name="Placement"):
            return Record("placement", {"type": "shard", "dim": next(numbers)})
        case StructType():
            pair = next(numbers), next(numbers)
            return pair if kind.name == "Dim2d" or table.name == "Conv3dConfig" else CoreCoord(*pair)
        case TableType(name="MemoryConfig"):
            return MemoryConfig(BufferType.L1, MemoryLayout.WIDTH_SHARDED, ShardSpec(CORES, (32, 64)))
        case TableType(name="CoreRangeSet"):
            return CORES
        case TableType():
            fields = {name: example(kind, name, field.type, numbers) for name, field in kind.fields.items()}
            return Record(RECORD_KINDS[kind.name], fields) if kind.name in RECORD_KINDS else fields.popitem()[1]
    return f"text{next(numbers)}"


def program_with_every_part(name):
    form, numbers = form_named(name), itertools.count(2)
    binding = Binding(form, NEWEST.schema.table(f"tt.target.ttnn.{form.table}"))

    def kinds(parts):
        others = {
            "DeviceRef": "device",
            "GlobalSemaphoreRef": "global_semaphore",
            "[tt.target.ttnn.GlobalSemaphoreRef]": "global_semaphore",
        }
        stored = [binding.owner(field).fields[field].type.name if field else "DeviceRef" for _, field in parts]
        return [
            others.get(kind, "trace_id" if field == "trace_id" else spec([next(numbers)]))
            for kind, (_, field) in zip(stored, parts, strict=True)
        ]

    taken = kinds(binding.operands)
    order = sorted(range(len(taken)), key=lambda index: {"global_semaphore": 1, "device": 2}.get(taken[index], 0))
    operands = tuple(Value(order.index(index), kind) for index, kind in enumerate(taken))
    results = tuple(Value(*each) for each in enumerate(kinds(binding.results), len(operands)))
    attributes = {
        part.name: "callee"
        if part.name.endswith("callee")
        else example(table, field, table.fields[field].type, numbers)
        for part, field in binding.attributes
        if field and (table := binding.owner(field))
    }
    if name == "ttnn.constant":
        attributes["value"] = Dense(
            results[0].shape, DType.INT32, np.arange(results[0].shape[0], dtype="<i4").tobytes()
        )
    inputs = tuple(sorted((value for value in operands if value.type != "device"), key=lambda value: value.id))
    ops = [Op("ttnn.get_device", (), (value,), {}) for value in operands if value.type == "device"]
    ops += [Op("ttnn.deallocate", operands[:1], (), {})] if name.startswith("debug.") else []
    main = Program("main", False, inputs, (), (*ops, Op(name, operands, results, attributes)))
    return Binary("test", (main, Program("callee", True, (), (), ())))


RETIRED = ["ttnn.mesh_shard", "ttnn.moreh_cumsum", "ttnn.pow", "ttnn.slice", "ttnn.to_dtype"]
QUANTIZED = ["ttnn.quantize", "ttnn.dequantize", "ttnn.requantize"]


@pytest.mark.parametrize("name", sorted(OP_LINES.keys() - {CPU_CALL, *RETIRED, *QUANTIZED}))
def test_every_part_of_every_op_has_a_field_of_its_own(name, path):
    assert assert_keeps_programs(program_with_every_part(name), path).why_own == ""


def test_every_table_of_the_newest_layout_has_an_op():
    tables = {form_named(name).table for name in OP_LINES}
    assert NEWEST.schema.type("tt.target.ttnn.OpType").tags.keys() - tables == {"GenericOp"}


def test_fields_as_flatc_sees_them(path):
    builder = Builder("n300", (1, 2))
    main = builder.program()
    x = main.input(tensor([2, 32]))
    main.op("rms_norm", x, None, x, result=x.spec, epsilon=0.25)
    main.op("all_reduce", x, result=x.spec, reduce_type="max", cluster_axis=1, topology="ring")
    main.op("full", main.device, result=tensor([3], "int32"), shape=[3], fill_value=-7)
    main.returns(main.op("to_layout", x, result=tensor([2, 32], tiled=False)))
    builder.save(path)
    norm, reduce, device, full, to_layout = tables(path)
    assert ("weight" in norm, norm["bias"]["global_id"], norm["epsilon"]) == (False, norm["input"]["global_id"], 0.25)
    assert (reduce["reduce_type"], reduce["topology"], reduce.get("num_links")) == (2, "Ring", None)
    assert (device["mesh"], device["chip_ids"]) == ({"y": 1, "x": 2}, [0, 1])
    assert (full["fill_value_type"], full["fill_value"], full["dtype"], full["layout"]) == (
        "I32",
        {"value": -7},
        "Int32",
        "Tile",
    )
    assert (to_layout["layout"], to_layout.get("dtype"), to_layout["memcfg"]["buffer_type"]) == (
        "RowMajor",
        None,
        "DRAM",
    )


@pytest.mark.parametrize(
    "memory",
    [
        MemoryConfig(BufferType.L1_SMALL),
        MemoryConfig(BufferType.L1, MemoryLayout.HEIGHT_SHARDED, ShardSpec(CORES, (32, 64))),
        MemoryConfig(
            BufferType.L1, MemoryLayout.ND_SHARDED, ShardSpec(CORES, (32, 64), ShardOrientation.COL_MAJOR, "grid_2d")
        ),
    ],
)
def test_memory_configs(memory, path):
    result = replace(spec([96, 64], "bfloat8_b"), memory=memory)
    binary = one_op("ttnn.to_memory_config", [spec([96, 64])], [result])
    write_ttnn(binary, path)
    assert ttbin.load(path).programs[0].outputs[0].spec == result


def test_one_value_for_all_is_written_out_for_the_runtime(path):
    assert_keeps_programs(one_op("ttnn.constant", [], [VECTOR], value=Dense((4,), DType.FLOAT32, b"\0\0\x80?")), path)
    assert bytes(tables(path)[0]["input"]) == np.ones(4, "<f4").tobytes()


def test_a_scale_for_the_whole_tensor_is_stored_as_a_number(path):
    builder = Builder()
    main = builder.program()
    x, zero_points = main.input(tensor([4], "float32")), main.input(tensor([4], "int32"))
    scale = main.op("full", main.device, result=tensor([1], "float32"), shape=[1], fill_value=0.5)
    main.returns(main.op("quantize", x, scale, zero_points, result=tensor([4], "int32")))
    builder.save(path)
    params = tables(path)[-1]["params"]
    assert (params["scale_type"], params["scale"], params["zero_point_type"]) == (
        "PerTensorScale",
        {"scale": 0.5},
        "PerAxisZeroPoint",
    )
    assert ttbin.load(path).programs == builder.build().programs


@pytest.mark.parametrize(
    ("name", "attributes", "problem"),
    [
        ("ttnn.mulhi", {}, "it has no table for this op"),
        ("ttnn.remainder", {"fmod": True}, "EltwiseBinaryCompositeOp has no field fmod"),
        ("ttnn.gather", {"dim": 2**40}, "GatherOp.dim cannot hold 1099511627776"),
        ("ttnn.matmul", {"ttnn.fused_swiglu": True}, "MatmulOp has no field ttnn.fused_swiglu"),
        ("ttnn.gather", {}, "GatherOp.dim needs a value"),
        ("ttnn.relu", {}, "EltwiseUnaryOp has no place for 2 values"),
    ],
)
def test_what_upstream_cannot_hold_gets_our_hash_or_a_refusal(name, attributes, problem, path):
    binary = one_op(name, [VECTOR, VECTOR], [VECTOR], **attributes)
    with pytest.raises(
        ttbin.Error, match=rf'test.ttnn: the layout of 2026-08-19 .* {name} loc\("model.py":1:1\): {problem}'
    ):
        write_ttnn(binary, path, "2026-08-19")
    assert not path.exists()
    assert problem in assert_keeps_programs(binary, path).why_own
    assert ttbin.load(path).origin.schema_hash == own_layout().schema_hash
    assert tables(path)[0]["name"] == name


def test_an_integer_that_float32_would_round_is_not_rounded(path):
    binary = one_op("ttnn.arange", [], [spec([2], "int32")], start=2**24 + 1, end=2**24 + 3, step=1)
    assert "would round 16777217" in assert_keeps_programs(binary, path).why_own


def simple_binary():
    builder = Builder("n150")
    main = builder.program()
    x, w = main.input(tensor([32, 64])), main.input(tensor([64, 64]))
    y = main.op("matmul", main.op("relu", x), w, transpose_b=True)
    main.returns(main.op("sum", main.op("add", y, x), dim_arg=[1], keep_dim=True))
    builder.golden("output_0", np.ones((32, 1), np.float32))
    return builder.build()


def test_every_layout_since_april_2025(path):
    binary = simple_binary()
    for layout in upstream_layouts("ttnn"):
        if layout.date >= "2025-04-09":
            write_ttnn(binary, path, layout.schema_hash or layout.commit)
            again = read_ttnn(path.read_bytes(), "")
            assert (again.origin.read_from, again.origin.schema_hash) == ("payload", layout.schema_hash)
            assert (again.programs, again.goldens) == (binary.programs, binary.goldens)


@pytest.mark.parametrize("date", ["2025-04-20", "2025-07-01", "2026-02-01"])
def test_flatc_reads_older_layouts(date, path, tmp_path):
    write_ttnn(simple_binary(), path, date)
    ops = to_json(schema_file(layout_named("ttnn", date).schema, tmp_path), path)["programs"][0]["operations"]
    assert [op["type"].get("type", op["type_type"]) for op in ops] == ["Relu", "MatmulOp", "Add", "Sum"]
    assert (ops[1]["type"]["transpose_b"], ops[3]["type"]["dim_arg"]) == (True, [1])


@pytest.mark.parametrize(
    ("sample", "date", "message"),
    [
        ("mlp", "2025-10-01", r"ttnn.linear loc\(.*: LinearOp has no field matmul_program_config"),
        ("mesh", "2025-11-01", "ttnn.matmul .* has no field"),
        ("mlp", "2025-01-01", "choose one from 2025-04-09 on"),
    ],
)
def test_an_older_layout_that_cannot_hold_the_program(sample, date, message, path):
    with pytest.raises(ttbin.Error, match=message):
        write_ttnn(ttbin.load(SAMPLES / f"{sample}.ttnn"), path, date)


def test_goldens_of_several_devices(path):
    goldens = tuple(Golden("input_0", device, Dense((4,), DType.UINT8, bytes([device, 2, 3, 4]))) for device in (0, 1))
    binary = replace(one_op("ttnn.relu", [VECTOR], [VECTOR]), goldens=goldens)
    write_ttnn(binary, path)
    (entry,) = to_json(FBS / "ttnn.fbs", path)["programs"][0]["debug_info"]["golden_info"]["golden_map"]
    assert [(shard["device"], shard["value"]["data"]) for shard in entry["value"]] == [
        (0, [0, 2, 3, 4]),
        (1, [1, 2, 3, 4]),
    ]
    assert ttbin.load(path).goldens == goldens
    with pytest.raises(ttbin.Error, match=r"GoldenKV\.value holds one tensor"):
        write_ttnn(binary, path, "2025-09-01")


def test_a_cpu_call_goes_only_to_runtimes_of_its_convention(path):
    call = one_op("func.call", [VECTOR], [spec([2])], callee="f", **{"ttir.cpu_hoist_call": True})
    with pytest.raises(ttbin.Error, match="CPU library, which is missing"):
        write_ttnn(call, path)
    binary = replace(call, cpu_libraries={0: b"\x7fELF"})
    assert_keeps_programs(binary, path)
    assert (tables(path)[0]["func_name"], ttbin.load(path).cpu_libraries) == ("f_helper", {0: b"\x7fELF"})
    with pytest.raises(ttbin.Error, match="changed on 2025-12-23"):
        write_ttnn(binary, path, "2025-12-10")


def test_a_cpu_call_of_the_time_when_it_had_one_result(path):
    call = one_op("func.call", [VECTOR, VECTOR], [VECTOR], callee="f", **{"ttir.cpu_hoist_call": True})
    source = "ttcore.cpu_module {\n  llvm.func @f_helper(%arg0: !llvm.ptr) {\n  }\n}"
    binary = replace(call, cpu_libraries={0: b"\x7fELF"}, module=Module(cpu_module=source))
    assert_keeps_programs(binary, path, "2025-10-01")
    assert "changed on 2025-12-23" in write_ttnn(binary, path).why_own


def test_the_key_of_the_runtimes_cache_follows_the_function(path):
    def key(number):
        builder = Builder()
        main, cached = builder.program(), builder.program("cached", private=True)
        cached.returns(cached.constant(np.full(100, number, np.float32) + np.arange(100, dtype=np.float32)))
        main.returns(*main.call(cached, cached=True))
        builder.save(path)
        return tables(path)[0]["program_hash"]

    assert key(1) == key(1) != key(2)
