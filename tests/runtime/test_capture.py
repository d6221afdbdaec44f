import json
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file

import ttbin
from tests.light_metal import binary_of, decoded_by_flatc, normal, with_changed
from tests.meshes import assert_equal, function_of, main_of, number, shards
from tests.paths import ROOT, SHARED
from tests.programs import one_op, spec, spec_of
from ttbin import metal
from ttbin.model import commands as c
from ttbin.model.cores import CoreRangeSet
from ttbin.model.tensor import BufferType, MemoryConfig, MemoryLayout, ShardSpec
from ttbin.runtime.light_metal import deferring
from ttbin.runtime.light_metal.built_in import BuiltIn

SAMPLES = ROOT / "samples"
ON_ONE_CORE = MemoryConfig(
    BufferType.L1, MemoryLayout.HEIGHT_SHARDED, ShardSpec(CoreRangeSet.filling(1, 1), (1024, 512))
)
(X,) = shards(1, 4, 4)


def bits(outputs):
    arrays = [each for output in outputs for each in (output if isinstance(output, list) else [output])]
    return [(each.dtype, each.shape, each.tobytes()) for each in arrays]


@pytest.fixture
def captured(tmp_path):
    """Run, replay to the same bits, and give the outputs and the capture's content."""

    def capture(binary, inputs=None, **options):
        outputs = ttbin.run(binary, inputs, capture=tmp_path / "run.ttlm", **options)
        assert bits(ttbin.run(tmp_path / "run.ttlm")) == bits(outputs)
        return outputs, ttbin.load(tmp_path / "run.ttlm").light_metal

    return capture


def launched(content):
    paths = {kernel.program: kernel.path.removeprefix("ttbin/builtin/") for kernel in content.all_of(c.CreateKernel)}
    return [name for launch in content.all_of(c.EnqueueProgram) if (name := paths[launch.program]) != "checksum"]


def indices(content, kind):
    return [index for index, command in enumerate(content.commands) if type(command) is kind]


@pytest.mark.parametrize("name", ["mlp", "convnet", "transformer", "sharded", "hoisted"])
def test_a_sample_replays_and_depends_on_its_data(captured, name):
    _, content = captured(SAMPLES / f"{name}.ttnn")
    index = max(indices(content, c.EnqueueWriteBuffer), key=lambda index: len(content.commands[index].data))
    flipped = (np.frombuffer(content.commands[index].data, np.uint16) ^ 0x8000).tobytes()
    with pytest.raises(metal.CompareError, match="values differ"):
        ttbin.run(with_changed(content, index, data=flipped))


def test_a_new_process_needs_only_the_file_and_fails_if_one_weight_changes(cli, tmp_path):
    inputs, path = SAMPLES / "mlp.inputs.safetensors", tmp_path / "mlp.bin"
    assert (
        cli(
            "run", SAMPLES / "mlp.ttnn", "--inputs", inputs, "--capture", path, "--save-outputs", tmp_path / "a.npz"
        ).code
        == 0
    )
    command = [sys.executable, "-m", "ttbin", "run", path, "--save-outputs", "b.npz", "--capture", "again.ttlm"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert np.load(tmp_path / "a.npz")["0"].tobytes() == np.load(tmp_path / "b.npz")["0"].tobytes()
    assert (tmp_path / "again.ttlm").read_bytes() == path.read_bytes()
    assert len(decoded_by_flatc(path)["commands"]) == len(ttbin.load(path).light_metal.commands)

    data = bytearray(path.read_bytes())
    data[data.index(load_file(inputs)["1"][0, :8].tobytes()) + 1] ^= 0x40
    path.write_bytes(data)
    outcome = cli("run", path)
    assert outcome.code == 42 and "values differ" in outcome.out and "FAILED" in outcome.out


@pytest.mark.parametrize("folder", sorted(SHARED.glob("corpus/compiled/*/")), ids=lambda folder: folder.name)
def test_a_compiled_case_replays_to_the_same_bits(captured, folder):
    score, case = runpy.run_path(str(SHARED / "corpus/score.py")), json.loads((folder / "case.json").read_text())
    inputs = score["case_inputs"](folder)
    if "mesh" in case:
        pairs = zip(inputs, case["input_specs"], strict=True)
        inputs = [score["shards"](x, axes, case) if any(axes) else x for x, axes in pairs]
    assert set(launched(captured(folder / "model.ttnn", inputs)[1])) > {"output"}


def test_a_change_that_no_output_shows_fails_the_last_compare(captured):
    x = -abs(X) - 1
    _, content = captured(one_op("ttnn.relu", [spec_of(x)], [spec_of(x)]), [x])
    (index,) = indices(content, c.EnqueueWriteBuffer)
    doubled = (2 * np.frombuffer(content.commands[index].data, np.float32)).tobytes()
    last = indices(content, c.LightMetalCompare)[-1]
    with pytest.raises(metal.CompareError, match=f"(?s)command {last} .*written to buffer 1 is not what was captured"):
        ttbin.run(with_changed(content, index, data=doubled))


def test_a_replay_without_compares_computes_from_other_data(captured):
    _, content = captured(one_op("ttnn.neg", [spec_of(X)], [spec_of(X)]), [X])
    (index,) = indices(content, c.EnqueueWriteBuffer)
    doubled = (2 * np.frombuffer(content.commands[index].data, np.float32)).tobytes()
    commands = with_changed(content, index, data=doubled).light_metal.commands
    assert_equal(ttbin.run(binary_of(each for each in commands if not isinstance(each, c.LightMetalCompare))), [-2 * X])


def test_a_cpu_call_is_a_write_of_its_results(captured):
    _, content = captured(SAMPLES / "hoisted.ttnn")
    assert not [name for name in launched(content) if not name.startswith("ttnn.") and name != "output"]
    assert indices(content, c.LightMetalCompare)[0] < indices(content, c.EnqueueWriteBuffer)[-1]


def test_a_capture_keeps_its_numerics(captured):
    fast = ttbin.run(SAMPLES / "mlp.ttnn")
    assert bits(captured(SAMPLES / "mlp.ttnn", numerics="exact")[0]) != bits(fast)


def halvings(x):
    """Halve x until its largest element is at most 1."""
    builder, main, start = main_of(x)
    test, state = function_of(builder, "test", start)
    largest = test.op("max", state, dim_arg=(0, 1), keep_dim=False, result=spec(()))
    test.returns(test.op("gt", largest, number(test, 1.0, "float32")))
    body, state = function_of(builder, "body", start)
    body.returns(body.op("multiply", state, number(body, 0.5, "float32")))
    how = {"body_program": "body", "condition_program": "test", "state_count": 1, "output_indices": [0]}
    main.returns(*main.add("ttcore.while_loop", start, results=[start.type], **how))
    return builder.build()


def test_a_loop_is_recorded_as_it_ran(captured):
    x = np.full((4, 4), 20, np.float32)
    outputs, content = captured(halvings(x), [x])
    assert_equal(outputs, [x / 32])
    assert launched(content) == ["ttnn.max", "ttnn.gt", "ttnn.multiply"] * 5 + ["ttnn.max", "ttnn.gt", "output"]
    assert len(content.all_of(c.ProgramConstructor)) == 5
    first = indices(content, c.EnqueueWriteBuffer)[0]
    smaller = (np.frombuffer(content.commands[first].data, np.float32) / 4).tobytes()
    with pytest.raises(metal.CompareError, match=f"command {indices(content, c.LightMetalCompare)[3]} "):
        ttbin.run(with_changed(content, first, data=smaller))


def test_a_long_graph_is_run_in_parts(captured, monkeypatch):
    monkeypatch.setattr(deferring, "_LONGEST_GRAPH", 2)
    x = np.full((4, 4), 20, np.float32)
    assert_equal(captured(halvings(x), [x])[0], [x / 32])


def test_a_mesh_has_a_buffer_on_each_device_and_stores_copies_once(captured, tmp_path):
    parts, weight = shards(2, 4, 512), shards(1, 512, 512)[0]
    builder, main, x, w = main_of(parts, weight, mesh=(1, 2))
    main.returns(main.op("all_reduce", main.op("matmul", x, w), reduce_type="sum", cluster_axis=1))
    outputs, content = captured(builder.build(), [parts, weight])
    assert_equal(outputs, [[(parts[0] + parts[1]) @ weight] * 2])
    assert [each.device for each in content.all_of(c.BufferCreate)[1:]] == [0, 1] * 4
    assert content.define("TTBIN_MESH") == "1x2"
    assert content.all_of(c.CreateKernel)[-1].config.defines["TTBIN_DEVICES"] == "0,1"
    assert (tmp_path / "run.ttlm").stat().st_size < 1.5 * weight.nbytes


def test_uneven_shards(captured):
    binary = one_op("ttnn.neg", [spec_of(X)], [spec_of(X)], (1, 2))
    assert_equal(captured(binary, [np.concatenate([X, X[:3]])], split={0: 0})[0], [[-X, -X[:3]]])


def test_a_write_in_place_reaches_only_its_own_copy(captured):
    builder, main, x = main_of(X)
    copy = main.op("assign", main.op("neg", x), result=x.type)
    twin = main.op("assign", copy, result=x.type)
    main.add("ttnn.copy", x, twin, results=[])
    main.returns(copy, twin)
    outputs, content = captured(builder.build(), [X])
    assert_equal(outputs, [-X, X])
    assert len(content.all_of(c.EnqueueWriteBuffer)) == 1


def test_ops_without_a_seed_draw_what_they_drew(captured):
    x = normal(32, 32)
    builder, main, value = main_of(x)
    main.returns(*(main.op("dropout", value, prob=0.5, result=value.type) for _ in "ab"))
    first, second = captured(builder.build(), [x])[0]
    assert ((first == 0) != (second == 0)).any()


@pytest.mark.parametrize(
    "kind",
    [
        replace(spec((3, 1), "bfloat16"), tile=None),
        replace(spec((), "uint8"), tile=None),
        spec((0, 4)),
        spec((40, 40), "bfloat4_b"),
        replace(spec((1024, 512)), memory=ON_ONE_CORE),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*would not fit")
def test_odd_tensors_and_one_that_l1_cannot_hold(captured, kind):
    assert launched(captured(one_op("ttnn.abs", [kind], [kind]), init="ones")[1]) == ["ttnn.abs", "output"]


def test_the_bytes_in_memory_are_the_chips(captured):
    """A view sees what a built-in kernel made, and a built-in kernel reads what was written through a view."""
    x = np.arange(1024, dtype=np.float32).reshape(32, 32)
    _, content = captured(one_op("ttnn.neg", [spec_of(x)], [spec_of(x)]), [x], system="n150")
    faces = np.array([x[:16, :16], x[:16, 16:], x[16:, :16], x[16:, 16:]])
    _, source, result = content.all_of(c.BufferCreate)
    base, launch = 2_968_640 + 32, indices(content, c.EnqueueProgram)[1]
    before = [replace(source, id=90, address=base), c.EnqueueWriteBuffer(90, (2 * faces).tobytes())]
    after = [replace(result, id=91, address=base + 4096), c.LightMetalCompare(91, (-2 * faces).tobytes())]
    commands = [*content.commands[:launch], *before, content.commands[launch], *after]
    with ttbin.Session(binary_of(commands)) as session:
        session.run()
        assert session.replay.tally.compares == 1


@pytest.mark.parametrize(
    ("path", "defines", "message"),
    [
        ("ttnn.frobnicate", {}, "does not support\n  ttnn.frobnicate"),
        ("ttnn.neg", {"TTBIN_ATTRIBUTES": '{"twist": 1}'}, "with the attribute twist"),
        ("ttnn.neg", {"TTBIN_ATTRIBUTES": "{"}, "TTBIN_ATTRIBUTES.*not valid JSON"),
        ("ttnn.neg", {"TTBIN_OUT0": '{"shape":[4000,4000],"dtype":"float32"}'}, "must be allocated buffers of"),
        ("func.call", {"TTBIN_ATTRIBUTES": '{"callee": "f"}'}, "call no function"),
        ("debug.print", {"TTBIN_ATTRIBUTES": '{"message": "hello"}'}, "does more than compute"),
    ],
)
def test_a_built_in_kernel_only_computes(captured, path, defines, message):
    _, content = captured(one_op("ttnn.neg", [spec_of(X)], [spec_of(X)]), [X])
    index = indices(content, c.CreateKernel)[1]
    config = content.commands[index].config
    config = replace(config, defines={**config.defines, **defines})
    with pytest.raises(ttbin.Error, match=message):
        ttbin.run(with_changed(content, index, path=f"ttbin/builtin/{path}", config=config))


def test_what_the_format_cannot_hold_is_refused(tmp_path):
    builder, main, x = main_of(X[:1, :1])
    huge = main.op("repeat", x, repeat_dims=(1 << 15, 1 << 15), result=spec((1 << 15, 1 << 15)))
    main.returns(main.op("slice_static", huge, begins=(0, 0), ends=(1, 1), step=(1, 1), result=x.type))
    with pytest.raises(ttbin.Error, match="buffers have under 2 GiB"):
        ttbin.run(builder.build(), [X[:1, :1]], capture=tmp_path / "x.ttlm")
    with pytest.raises(ttbin.Error, match="reference numerics"):
        ttbin.run(SAMPLES / "mlp.ttnn", numerics="reference", capture=tmp_path / "x.ttlm")
    assert not list(tmp_path.iterdir())


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ttbin.runtime.light_metal.capture.MAX_SIZE", 5000)
    with pytest.raises(ttbin.Error, match="its data takes 8,192 bytes"):
        ttbin.run(one_op("ttnn.neg", [spec_of(X)], [spec_of(X)]), [X], capture=tmp_path / "x.ttlm")


def test_an_old_destination_may_come_before_the_device(captured):
    image, weight = X.reshape(1, 4, 4, 1), np.full((1, 1, 1, 1), 2, np.float32)
    builder, main, x, w = main_of(image, weight)
    sizes = dict.fromkeys(("batch_size", "in_channels", "out_channels", "groups"), 1)
    sizes |= {"input_height": 4, "input_width": 4, "padding": (0, 0)}
    sizes |= dict.fromkeys(("kernel_size", "stride", "dilation"), (1, 1))
    blank = main.op("empty", main.device, shape=image.shape, result=x.type)
    main.returns(main.op("conv2d", x, w, blank, main.device, result=x.type, **sizes))
    outputs, content = captured(builder.build(), [image, weight])
    assert_equal(outputs, [2 * image])
    (kernel,) = (each for each in content.all_of(c.CreateKernel) if each.path.endswith("conv2d"))
    assert len(BuiltIn.of(kernel.path, kernel.config.defines).op.operands) == 2  # a third would be a bias
