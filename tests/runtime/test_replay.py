import json
import random
from dataclasses import replace

import numpy as np
import pytest

import ttbin
from tests.light_metal import (
    CORE,
    FOLDER,
    INDEX,
    LOOPBACK,
    SAMPLE,
    binary_of,
    each_listed_file,
    with_changed,
)
from ttbin import metal
from ttbin.device.interpreter import Interpreter
from ttbin.formats.loading import load_bytes
from ttbin.formats.ttlm.writing import write_ttlm
from ttbin.metal.inference import hardware_of
from ttbin.model import commands as c
from ttbin.model.metal import BufferConfig
from ttbin.model.tensor import BufferType

WORDS = np.arange(16, dtype=np.uint32)
SMALL = c.BufferCreate(0, BufferConfig(BufferType.DRAM, 64, 64))


@each_listed_file
def test_a_listed_file_replays_or_fails_as_listed(entry, cli, tmp_path):
    outcome = cli("run", FOLDER / entry["file"], "--json", "--capture", tmp_path / "again.ttlm")
    result, failure = json.loads(outcome.out), entry.get("failure")
    if not failure:
        assert (outcome.code, result["commands"], result["compares"]) == (
            0,
            entry["command_count"],
            entry["compare_count"],
        )
        assert ttbin.load(tmp_path / "again.ttlm").light_metal == ttbin.load(FOLDER / entry["file"]).light_metal
    elif failure["reason"] == "trace_unsupported":
        assert outcome.code == 1 and f"command {failure['command_index']} " in outcome.err and "firmware" in outcome.err
    else:
        found = result["failure"]
        assert (outcome.code, found["command_index"], found["buffer"]) == (
            42,
            failure["command_index"],
            failure["buffer_global_id"],
        )
        assert [each["word"] for each in found["differences"]] == failure["wrong_word_indices"]


@pytest.mark.parametrize("entry", [each for each in INDEX if "decoded" in each], ids=lambda entry: entry["file"])
def test_the_inferred_map_gives_the_addresses_that_ttnn_had(entry):
    content = ttbin.load(FOLDER / entry["file"]).light_metal
    hardware = hardware_of(content)
    assert hardware.memory_map.arch.startswith("blackhole" if "Blackhole" in entry["origin"] else "wormhole")
    device, previous, pairs = Interpreter(hardware.memory_map), None, []
    for command in content.commands:
        device.execute(command)
        if isinstance(command, c.BufferCreate) and getattr(previous, "address", 0) is None:
            pairs.append((device.buffer(previous.id).buffer.address, command.address))
        previous = command if isinstance(command, c.BufferCreate) else None
    assert pairs and all(ours == theirs for ours, theirs in pairs)


def test_a_replay_inside_a_capture_gives_the_same_commands():
    with metal.light_metal_capture() as capture:
        ttbin.run(SAMPLE)
    assert capture.content == ttbin.load(SAMPLE).light_metal


def foreign_loopback(system, l1_small_size, kernel=LOOPBACK, kernel_path=(), **memory_map):
    """A capture with raw addresses that does not say on what it was made."""
    device = metal.open_device(system, l1_small_size=l1_small_size, memory_map=memory_map, kernel_path=kernel_path)
    with metal.light_metal_capture() as capture:
        _, source, target = (device.create_buffer(64, 64) for _ in "abc")
        scratch, program, queue = device.create_buffer(64, 64, "l1"), device.create_program(), device.command_queue()
        args = [scratch.address, source.address, 0, target.address, 0, 64]
        program.create_kernel(kernel, CORE, metal.writer_config()).set_runtime_args(CORE, args)
        queue.enqueue_write_buffer(source, WORDS)
        queue.enqueue_program(program)
        queue.compare(target, WORDS)
        queue.compare(scratch, WORDS)
    index = next(n for n, each in enumerate(capture.content.commands) if isinstance(each, c.CreateKernel))
    return with_changed(capture.content, index, config=metal.writer_config())


@pytest.mark.parametrize(
    ("system", "l1_small_size", "dram_base"), [("n150", 0, 32), ("n150", 24576, 777_600), ("p150", 32768, 1_048_704)]
)
def test_the_memory_map_is_inferred_from_raw_addresses(system, l1_small_size, dram_base):
    with ttbin.Session(foreign_loopback(system, l1_small_size, dram_base=dram_base)) as session:
        session.run()
        found = session.replay.hardware.memory_map
    assert (found.dram_base, found.l1_small_size) == (dram_base, l1_small_size)


def test_the_map_is_inferred_for_a_users_kernel_too(tmp_path):
    (tmp_path / "own.py").write_text("from ttbin.metal.stock.dataflow import loopback\ndef copy(k): loopback(k)\n")
    binary = foreign_loopback("n150", 0, "copy.cpp", tmp_path / "own.py", dram_base=96_000)
    assert ttbin.run(binary, kernel_path=tmp_path / "own.py") == []


@pytest.mark.parametrize("given", ["dram_base=32,l1_top=1499136,alignment=32", " DRAM-BASE = 0x20 ", {"dram_base": 32}])
def test_a_given_map_is_used(given):
    assert ttbin.run(foreign_loopback("n150", 0, dram_base=32), memory_map=given) == []
    with pytest.raises(metal.CompareError):
        ttbin.run(foreign_loopback("n150", 0, dram_base=3200), memory_map=given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_map": "base=1"}, "has no 'base'"),
        ({"memory_map": "alignment=48"}, "power of 2"),
        ({"memory_map": "l1_top=lots"}, "must be a number"),
        ({"kernel_path": "no/such/folder"}, "does not exist"),
        ({"inputs": [WORDS]}, "takes no inputs"),
        ({"numerics": "reference"}, "cannot be replayed with reference numerics"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(ttbin.Error, match=message):
        ttbin.run(SAMPLE, **options)


def test_a_shadow_buffer_with_id_0_decides_where_its_cb_lies():
    def fill(k):
        k.l1(k.get_write_ptr(0), 16)[:] = WORDS

    with metal.open_device() as device, metal.light_metal_capture() as capture:
        home, program = device.create_buffer(64, 64, "l1"), device.create_program()
        config = metal.CircularBufferConfig(64, {0: metal.CircularBufferFormat(None, 64)})
        program.create_circular_buffer(CORE, config, home)
        program.create_kernel(fill, CORE, metal.reader_config())
        device.command_queue().enqueue_program(program)
        device.command_queue().compare(home, WORDS)
    assert capture.content.commands[2].shadow == 0


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ([c.EnqueueReadBuffer(0)], "command 0 .EnqueueReadBuffer.: there is no buffer with the id 0"),
        ([SMALL, c.BufferDelete(0), c.BufferDeallocate(0)], "command 2 .*it was deleted"),
        ([SMALL, c.ProgramConstructor(0)], "the id 0 is already taken"),
        ([SMALL, c.EnqueueWriteBuffer(0, bytes(60))], "60 bytes cannot fill buffer 0"),
        ([SMALL, c.LightMetalCompare(0, bytes(60))], "has 16 words, and its golden data has 15"),
        (
            [replace(SMALL, config=BufferConfig(BufferType.L1, 64, 64), address=1 << 24), c.EnqueueReadBuffer(0)],
            "outside L1",
        ),
        ([c.LoadTrace(3)], "no trace with the id 3"),
    ],
)
def test_the_first_error_ends_a_replay_and_check_finds_it(commands, message, cli, tmp_path):
    with pytest.raises(ttbin.Error, match=message):
        ttbin.run(binary_of(commands))
    write_ttlm(c.LightMetal(tuple(commands)), tmp_path / "bad.ttlm")
    outcome = cli("check", tmp_path / "bad.ttlm", "--json")
    assert outcome.code == 1 and [each["index"] for each in json.loads(outcome.out)["problems"]] == [len(commands) - 1]


@pytest.mark.parametrize("again", [c.LoadTrace(0), c.ReplayTrace(0)])
def test_a_trace_cannot_multiply_commands_without_bound(again, monkeypatch):
    monkeypatch.setattr("ttbin.device.interpreter.MOST_LAUNCHES", 50)
    binary = binary_of([c.ProgramConstructor(1), c.LoadTrace(0), *[again] * 9], {0: (c.EnqueueProgram(1),) * 10})
    with pytest.raises(ttbin.Error, match=r"command 6 .*launch more than 50 programs"):
        ttbin.run(binary)


def test_a_deallocated_buffer_keeps_its_address():
    again = replace(SMALL, id=1)
    writes = [c.BufferDeallocate(0), again, c.EnqueueWriteBuffer(1, WORDS.tobytes())]
    assert ttbin.run(binary_of([SMALL, *writes, c.LightMetalCompare(0, WORDS.tobytes())])) == []


def test_a_damaged_file_replays_or_is_an_error_of_ttbin():
    rng, data, outcomes = random.Random(0), SAMPLE.read_bytes(), set()
    stored = [
        bytes(getattr(each, "data", getattr(each, "golden", b""))) for each in ttbin.load(SAMPLE).light_metal.commands
    ]
    in_data = {data.find(blob) + offset for blob in stored for offset in range(len(blob))}
    places = [place for place in range(len(data)) if place not in in_data]
    for _ in range(150):
        damaged = bytearray(data)
        damaged[rng.choice(places)] ^= 1 << rng.randrange(8)
        try:
            outcomes.add(len(ttbin.run(load_bytes(memoryview(damaged), "damaged"))))
        except ttbin.Error as error:
            outcomes.add(type(error).__name__)
    assert {0, "FormatError", "Error"} <= outcomes
