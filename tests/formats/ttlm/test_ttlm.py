import json
import random
import runpy
from collections import Counter
from contextlib import suppress

import pytest

import ttbin
from tests.light_metal import FOLDER, SAMPLE, decoded_by_flatc, each_listed_file
from tests.paths import ROOT
from ttbin.formats.flat import Schema
from ttbin.formats.flat.writer import build
from ttbin.formats.loading import load_bytes
from ttbin.formats.ttlm import schema
from ttbin.formats.ttlm.writing import as_tree, write_ttlm
from ttbin.model import commands as c
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.metal import (
    BufferConfig,
    CircularBufferConfig,
    CircularBufferFormat,
    ComputeConfig,
    DataMovementConfig,
    EthernetConfig,
    Sharding,
)
from ttbin.model.tensor import BufferType, DType, MemoryLayout, ShardOrientation

ONE, OTHER = CoreCoord(0, 0), CoreCoord(2, 1)
RANGE = CoreRange(ONE, OTHER)
SET = CoreRangeSet((CoreRange(ONE, ONE), CoreRange(OTHER, OTHER)))
BLOCKS = Sharding(SET, (2, 4), (2, 2), ShardOrientation.COL_MAJOR, MemoryLayout.BLOCK_SHARDED, (32, 32))
FORMATS = {
    0: CircularBufferFormat(DType.BFLOAT8_B, 1088),
    3: CircularBufferFormat("Tf32", 2048, (16, 32), transposed=True, remote=True, face_geometry=(8, 2)),
}
EVERYTHING = c.LightMetal(
    (
        c.BufferCreate(0, BufferConfig(BufferType.L1, 16384, 2048, BLOCKS, bottom_up=False), 0, 3, 0),
        c.BufferCreate(
            1, BufferConfig(BufferType.DRAM, 64, 8, Sharding(SET, (2, 2, 2), (1, 2, 1), layout=MemoryLayout.ND_SHARDED))
        ),
        c.ProgramConstructor(2),
        c.CreateKernel(3, 2, "a.cpp", ONE, DataMovementConfig(1, 1, True, (1, 2), {"A": "", "B": "é"})),
        c.CreateKernel(4, 2, "b.cpp", RANGE, ComputeConfig("lofi", True, True, (False, True), True, True, (7,))),
        c.CreateKernel(5, 2, "c.cpp", SET, EthernetConfig("idle", 1, 1)),
        c.CreateCircularBuffer(6, 2, SET, CircularBufferConfig(4096, FORMATS, 0), 0, True, 8192, 16384),
        c.CreateCircularBuffer(7, 2, ONE, CircularBufferConfig(64)),
        c.SetRuntimeArgs(3, ONE, (0, c.AddressOf(0), 2**32 - 1)),
        c.SetRuntimeArgsUint32(2, 4, RANGE, ()),
        c.SetRuntimeArgsUint32VecPerCore(2, 4, (ONE, OTHER), ((1,), (2, 3))),
        c.EnqueueWriteBuffer(1, bytes(range(64)), 1, True),
        c.EnqueueProgram(2, 1, True),
        c.EnqueueReadBuffer(1, 1, False),
        c.LightMetalCompare(1, bytes(range(64)), 1, True),
        *(c.LoadTrace(4, 1), c.ReplayTrace(4, 1, True), c.EnqueueTrace(4), c.ReleaseTrace(4)),
        *(c.BufferDeallocate(0), c.BufferDelete(0), c.Finish(1, (0, 1))),
    ),
    {9: c.FirmwareTrace(bytes(8), ((0, 64, 1, 0),), (0,)), 4: (c.SetRuntimeArgs(3, ONE, (5,)), c.EnqueueProgram(2))},
)


@pytest.fixture
def everything(tmp_path):
    write_ttlm(EVERYTHING, tmp_path / "capture.bin")
    return tmp_path / "capture.bin"


def loaded(tree, layout=None):
    return load_bytes(memoryview(bytes(build(layout or schema.schema_of(schema.LAUNCHING), tree))), "test.ttlm")


def test_the_sample_is_what_its_script_makes(tmp_path):
    runpy.run_path(str(ROOT / "samples/light_metal.py"))["capture"](tmp_path / "again.ttlm")
    assert ttbin.load(tmp_path / "again.ttlm").light_metal == ttbin.load(SAMPLE).light_metal


def test_every_field_survives_whatever_the_extension(everything):
    assert ttbin.load(everything).light_metal == EVERYTHING
    assert {type(each) for each in EVERYTHING.commands} == {c.BufferCreate, c.CreateCircularBuffer, *schema.FIELDS}


def test_flatc_tells_a_zero_from_an_absent_value(everything):
    tree = decoded_by_flatc(everything)
    commands = [each["cmd"] for each in tree["commands"]]
    assert commands[0]["address"] == {"value": 0} and "address" not in commands[1]
    assert commands[6]["config"]["shadow_buf_global_id"] == {"value": 0}
    assert "shadow_buf_global_id" not in commands[7]["config"]
    assert commands[8]["args"][1] == {"value_type": "BufferGlobalId", "value": {"id": 0}}
    assert commands[11]["src"][:2] == [0x03020100, 0x07060504]
    assert [each["trace_id"] for each in tree["trace_descriptors"]] == [4, 9]


def test_what_flatc_prints_can_be_packed(everything, tmp_path):
    tree = decoded_by_flatc(everything)
    (tmp_path / "flatc.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(tree, indent=1).replace("\n", "\r\n").encode())
    assert ttbin.load(tmp_path / "flatc.json").light_metal == EVERYTHING


@pytest.mark.parametrize("first", [3, 6, 9, 10, 12, 14])
def test_the_first_high_tag_tells_the_version(first):
    content = c.LightMetal((EVERYTHING.commands[first],))
    for version in [schema.LAUNCHING] + [schema.LATEST] * (first not in (10, 12)):
        if (first, version) == (10, schema.LAUNCHING):
            continue  # never first in a real file: it needs a kernel
        binary = loaded(as_tree(content), schema.schema_of(version))
        assert (binary.origin.layout_date, binary.light_metal) == (version, content)


@each_listed_file
def test_a_listed_file_has_its_commands(entry):
    binary = ttbin.load(FOLDER / entry["file"])
    assert Counter(op.name for op in binary.programs[0].ops) == entry["commands"]
    assert len(binary.light_metal.commands) == entry["command_count"]
    assert binary.origin.layout_date == entry["schema_version"] or "alike" in binary.origin.note
    if "decoded" in entry:  # by flatc, with upstream's own schema
        assert ttbin.load(FOLDER / entry["decoded"]).light_metal == binary.light_metal


def test_the_layout_of_february_2025_is_named():
    types = {
        "Root": {"table": [["commands", "[Command]"]]},
        "Command": {"table": [["tag", "u8"], ["body", "Buffer"]]},
        "Buffer": {"table": [["id", "u32"], ["config", "Root"], ["address", "u32"]]},
    }
    with pytest.raises(ttbin.Error, match="early February 2025"):
        loaded({"commands": [{"tag": 5, "body": {"config": {}, "address": 32}}]}, Schema(types, "Root"))


def test_a_field_from_the_future_is_listed_but_never_dropped_or_run(tmp_path):
    known = schema.schema_of(schema.LAUNCHING)
    name = "tt.tt_metal.flatbuffer.FinishCommand"
    newer = Schema({**known.types, name: {"table": [*known.types[name]["table"], ["more", "u32"]]}}, known.root)
    binary = loaded({"commands": [{"cmd_type": "FinishCommand", "cmd": {"more": 1}}]}, newer)
    assert [op.name for op in binary.programs[0].ops] == ["Finish"]
    for use in (ttbin.run, lambda binary: write_ttlm(binary.light_metal, tmp_path / "x.ttlm")):
        with pytest.raises(ttbin.Error, match="FinishCommand has fields that ttbin does not know"):
            use(binary)


def test_shared_data_cannot_expand_without_bound():
    write = {"cmd_type": "EnqueueWriteBufferCommand", "cmd": {"src": bytes(1 << 20)}}
    assert len(loaded({"commands": [write] * 32}).light_metal.commands) == 32
    with pytest.raises(ttbin.Error, match="shared offsets"):
        loaded({"commands": [write] * 10_000})


def test_a_buffer_past_the_format_is_refused(tmp_path):
    huge = c.LightMetal((c.Finish(), c.BufferCreate(0, BufferConfig(BufferType.DRAM, 2**31, 2048))))
    with pytest.raises(ttbin.Error, match=r"command 1: BufferCreateCommand\.size cannot hold 2147483648"):
        write_ttlm(huge, tmp_path / "huge.ttlm")
    assert not list(tmp_path.iterdir())


def test_damage_is_an_error_of_ttbin(everything):
    rng, data, refused = random.Random(0), everything.read_bytes(), 0
    for _ in range(400):
        damaged = bytearray(data[: rng.choice([len(data), len(data), rng.randrange(len(data))])])
        for _ in range(2 * bool(damaged)):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        refused += 1
        with suppress(ttbin.Error):
            [dict(op.attributes) for op in load_bytes(memoryview(damaged), "damaged").programs[0].ops]
            refused -= 1
    assert 100 < refused < 400
