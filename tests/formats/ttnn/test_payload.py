"""Reading the payload. Real compilers' files are the reference, and flatc writes the edited ones."""

import mmap
import random

import pytest

import ttbin
from tests.flatc import FBS, from_json, to_json
from tests.paths import SAMPLES
from tests.programs import one_op, spec
from ttbin.formats.flat.writer import build
from ttbin.formats.ttnn import decoding
from ttbin.formats.ttnn.container import Container
from ttbin.formats.ttnn.outline import outline
from ttbin.formats.ttnn.reading import read_ttnn
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.model.attributes import Dense
from ttbin.model.tensor import BufferType, DType, MemoryConfig

PUBLIC = [
    "groupnorm-dylib-2026-05",
    "groupnorm-fused-2026-05",
    "llama-prefill-mesh-2025-11",
    "vae-decoder-dylib-2026-05",
]


@pytest.mark.parametrize("name", PUBLIC)
def test_payload_and_text_give_equal_programs(shared, name):
    data = (shared / "corpus/public" / f"{name}.ttnn").read_bytes()
    payload, text = read_ttnn(data, name), read_ttnn(data, name, prefer="text")
    origin = payload.origin
    anonymous = read_ttnn(
        data.replace(origin.schema_hash.encode(), b"f" * 64).replace(origin.git_hash.encode(), b"f" * 40), name
    )
    assert [each.origin.read_from for each in (payload, text, anonymous)] == ["payload", "text", "text"]
    assert origin.layout_date.startswith(name[-7:])
    assert payload == text == anonymous


@pytest.mark.parametrize("name", ["eltwise-2024-08", "matmul-2024-09", "unlisted-commit"])
def test_files_of_2024_are_read_from_their_text(shared, name):
    binary = ttbin.load(shared / "corpus/public" / f"{name}.ttnn")
    assert (binary.origin.read_from, binary.origin.layout_date[:4]) == ("text", "" if "unlisted" in name else "2024")


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    path = tmp_path_factory.mktemp("payload") / "mlp.ttnn"
    write_ttnn(ttbin.load(SAMPLES / "mlp.ttnn"), path)
    return path


@pytest.fixture
def tree(packed):
    return to_json(FBS / "ttnn.fbs", packed)


def first(tree, kind):
    return next(op for op in tree["programs"][0]["operations"] if op["type_type"] == kind)


def read(tree):
    return read_ttnn(from_json(FBS / "ttnn.fbs", tree), "edited.ttnn")


def op_named(binary, name):
    return next(op for op in binary.programs[0].ops if op.name == name)


def test_it_reads_what_flatc_writes(tree):
    binary = read(tree)
    assert binary.origin.read_from == "payload"
    assert binary.programs == ttbin.load(SAMPLES / "mlp.ttnn").programs


def test_the_payload_counts_where_the_text_differs(tree):
    first(tree, "EltwiseUnaryOp")["type"].update(type="Tanh", memory_config={"buffer_type": "L1"})
    assert op_named(read(tree), "ttnn.tanh").attributes == {"memory_config": MemoryConfig(BufferType.L1)}


@pytest.mark.parametrize("text", ["", "module { this is not MLIR"])
def test_the_payload_needs_no_text(tree, text):
    tree["mlir"]["source"] = text
    binary, original = read(tree), ttbin.load(SAMPLES / "mlp.ttnn")
    assert [(each.name, each.private, each.ops) for each in binary.programs] == [
        (each.name, each.private, each.ops) for each in original.programs
    ]
    assert ("cannot be read" in binary.origin.note) == bool(text)


def test_an_op_with_no_mapping_sends_the_reader_to_the_text(tree):
    first(tree, "DeallocateOp").update(type_type="GenericOp", type={})
    origin = read(tree).origin
    assert (origin.read_from, origin.note) == ("text", "ttbin has no mapping for GenericOp")
    del tree["mlir"]
    with pytest.raises(ttbin.Error, match=r"no module text.*GenericOp"):
        read(tree)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        ("LinearOp", lambda op: op.pop("b"), "a LinearOp has no b"),
        ("LinearOp", lambda op: op["a"].update(global_id=999), "value 999 is used, but nothing before defines it"),
        ("LinearOp", lambda op: op["out"]["desc"].update(shape=[-1]), "cannot be negative"),
        ("LinearOp", lambda op: op["out"]["desc"].update(shape=[999_999_999] * 60), "at most 2.59 elements"),
        ("LinearOp", lambda op: op["compute_config"].update(math_fidelity=9), "math_fidelity has the unknown value 9"),
        ("EltwiseUnaryOp", lambda op: op.update(type=99), "EltwiseUnaryOp.type has the unknown value 99"),
        ("LoadCachedOp", lambda op: op.update(program_idx=77), "runs program 77"),
    ],
)
def test_damage_is_reported_with_its_place(tree, kind, change, message):
    change(first(tree, kind)["type"])
    with pytest.raises(ttbin.Error, match=rf"edited.ttnn is damaged at byte [\d,]+: .*{message}"):
        read(tree)


def test_random_damage_causes_only_errors(packed):
    container = Container(packed.read_bytes(), "")
    tree = {**container.root.to_dict(), "mlir": None}
    for op in (op for program in tree["programs"] for op in program["operations"]):
        del op["debug_info"], op["loc_info"]
    data, rng, refused = bytes(build(container.layout.schema, tree)), random.Random(0), 0
    for _ in range(600):
        damaged = bytearray(data)
        damaged[rng.randrange(len(data))] = rng.choice([0, 1, 4, 8, 255, rng.randrange(256)])
        try:
            read_ttnn(bytes(damaged), "damaged.ttnn")
        except ttbin.Error:
            refused += 1
    assert refused > 100


def test_programs_that_share_one_long_list_of_ops_are_refused(packed):
    container = Container(packed.read_bytes(), "")
    tree = container.root.to_dict()
    ops = [{"type_type": "GetDeviceOp", "type": {"out": {}}}] * 1000
    tree["programs"] = [{"name": f"f{number}", "operations": ops} for number in range(1000)]
    with pytest.raises(ttbin.Error, match="shared offsets expand"):
        read_ttnn(bytes(build(container.layout.schema, tree)), "bomb.ttnn")


def test_too_many_ops(packed, monkeypatch):
    monkeypatch.setattr(decoding, "MOST_OPS", 5)
    with pytest.raises(ttbin.Error, match="more than 5 ops"):
        ttbin.load(packed)


def test_the_outline_drops_only_the_values_of_constants():
    values = "AB" * 5000
    lines = [
        '%0 = "ttnn.constant"() <{{value = dense<"0x{}"> : tensor<5000xui8>}}>',
        f'llvm.mlir.global @table(dense<"0x{values}">) loc("0x1")',
        f'ttcore.cpu_module %0 = "ttnn.constant"() dense<"0x{values}">',
        '      weights_0: "0x{}",',
    ]
    text = "\n".join(lines)
    assert outline(memoryview(text.format(values, values).encode())).decode() == text.format("", "")


def test_a_constant_is_a_view_of_the_file(tmp_path):
    values = bytes(range(256)) * 4
    write_ttnn(
        one_op("ttnn.constant", [], [spec([256], "int32")], value=Dense((256,), DType.INT32, values)),
        tmp_path / "a.ttnn",
    )
    data = ttbin.load(tmp_path / "a.ttnn").programs[0].ops[0].attributes["value"].data
    assert (data, type(data.obj)) == (values, mmap.mmap)
