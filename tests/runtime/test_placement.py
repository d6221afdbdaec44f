"""Expected addresses and sizes are worked out by hand, for a chip of 8 DRAM banks and 130 cores."""

from dataclasses import replace

import pytest

import ttbin
from tests.memory_oracle import chip_of, cores_of, recordings
from ttbin.formats.ttlm.listing import as_binary
from ttbin.model import commands
from ttbin.model.binary import Binary
from ttbin.model.metal import BufferConfig, CircularBufferConfig, DataMovementConfig
from ttbin.model.program import Op, Program, Value
from ttbin.model.tensor import TILE, BufferType, DType, MemoryConfig, MemoryLayout, ShardSpec, TensorSpec
from ttbin.runtime.placement import place

CHIP = chip_of(recordings("allocator")[0][1]["device"])
DRAM, L1 = BufferType.DRAM, BufferType.L1
UNIT = 2048  # what `SMALL` takes in each bank
SMALL = TensorSpec((32, 256), DType.BFLOAT16, TILE, MemoryConfig(DRAM))
HOST = replace(SMALL, memory=MemoryConfig())


def one_shard(tiles):
    shard = ShardSpec(cores_of([[0, 0, 0, 0]]), (32 * tiles, 32))
    return TensorSpec(shard.shape, DType.BFLOAT16, TILE, MemoryConfig(L1, MemoryLayout.HEIGHT_SHARDED, shard))


class Function:
    """Unlike the product's builder, it lets a program be wrong."""

    def __init__(self, name, *inputs):
        self.name, self.ops, self.count = name, [], len(inputs)
        self.inputs = tuple(Value(index, spec) for index, spec in enumerate(inputs))

    def op(self, name, *operands, result=SMALL, **attributes):
        specs = result if isinstance(result, list) else [result]
        results = tuple(Value(self.count + index, spec) for index, spec in enumerate(specs))
        self.count += len(results)
        self.ops.append(Op(name if "." in name else f"ttnn.{name}", operands, results, attributes, 'loc("m.py":7:1)'))
        return results if isinstance(result, list) else results[0]

    def free(self, *values, force=False):
        for value in values:
            self.op("deallocate", value, result=[], force=force)

    def returning(self, *outputs):
        return Program(self.name, self.name != "main", self.inputs, outputs, tuple(self.ops))


def placed(*programs, **options):
    return place(Binary("model", programs), programs[0], CHIP, **options)


def held(placement):
    return placement.device.regions[DRAM].allocated // UNIT


def negating(name, times=1):
    function = Function(name, SMALL)
    value = function.inputs[0]
    for _ in range(times):
        value, old = function.op("neg", value), value
        function.free(old)
    return function.returning(value)


def test_freed_memory_is_used_again():
    placement = placed(negating("main", 3))
    addresses = [(each.buffer.address - CHIP.dram_unreserved_base) // UNIT for each in placement.allocations]
    assert addresses == [0, 1, 0, 1]
    assert (placement.peaks[DRAM].bytes_per_bank, placement.peaks[L1].bytes_per_bank) == (2 * UNIT, 4 * 2048)
    assert not placement.leaks


def test_a_caller_can_keep_its_inputs():
    assert placed(negating("main", 3), keep_inputs=True).peaks[DRAM].bytes_per_bank == 3 * UNIT


@pytest.mark.parametrize(("force", "left"), [(False, 1), (True, 0)])
@pytest.mark.parametrize(
    ("name", "result"),
    [("reshape", replace(SMALL, shape=(1, 32, 256))), ("to_layout", SMALL), ("debug.annotate", SMALL)],
)
def test_a_view_keeps_the_buffer_unless_it_is_forced_out(name, result, force, left):
    main = Function("main", SMALL)
    view = main.op(name, *main.inputs, result=result)
    main.free(*main.inputs, force=force)
    placement = placed(main.returning(view))
    assert (placement.outputs, placement.steps[0].launches, held(placement)) == (placement.inputs, (), left)


def test_a_reshape_that_moves_values_has_a_buffer_of_its_own():
    main = Function("main", SMALL)
    assert held(placed(main.returning(main.op("reshape", *main.inputs, result=replace(SMALL, shape=(256, 32)))))) == 2


def test_a_result_that_nobody_deallocates_is_a_leak():
    main = Function("main", SMALL)
    forgotten = main.op("neg", *main.inputs)
    placement = placed(main.returning(main.op("neg", forgotten)))
    assert placement.leaks == [placement.steps[0].results[0]]


def test_const_eval_runs_once_and_its_results_outlive_deallocate():
    main = Function("main", SMALL)
    for _ in range(2):
        main.free(main.op("ttcore.load_cached", *main.inputs, callee="fold"))
    placement = placed(main.returning(), negating("fold"))
    assert [(step.scope.function, step.scope.first_run_only) for step in placement.steps if step.launches] == [
        ("fold", True)
    ]
    assert held(placement) == 2


def test_a_called_function_can_deallocate_the_callers_tensor():
    main = Function("main", SMALL)
    placement = placed(main.returning(main.op("func.call", *main.inputs, callee="f")), negating("f"))
    assert placement.inputs[0].died is not None
    assert placement.steps[1].scope.caller is placement.steps[0]


def test_a_loop_holds_the_initial_state_the_last_and_the_next():
    main = Function("main", SMALL)
    result = main.op("ttcore.while_loop", *main.inputs, body_program="body", initial=0, limit=7, step=2)
    placement = placed(main.returning(result), negating("body"))
    assert (placement.peaks[DRAM].bytes_per_bank, held(placement)) == (3 * UNIT, 2)
    assert [step.scope.repeats for step in placement.steps if step.launches] == [4]


def test_every_branch_is_placed_and_one_result_stays():
    main, greedy = Function("main", HOST, SMALL), Function("greedy", SMALL)
    greedy.free(greedy.op("empty", result=one_shard(800)))
    result = main.op("ttcore.case", *main.inputs, branch_programs=("greedy", "plain"))
    placement = placed(main.returning(result), greedy.returning(greedy.op("neg", *greedy.inputs)), negating("plain"))
    assert [overflow.step.scope.function for overflow in placement.overflows] == ["greedy"]
    assert held(placement) == 2


def test_a_trace_keeps_its_slots_and_only_its_capture_repeats():
    main, slots, capture = Function("main", HOST), Function("slots"), Function("capture", HOST, SMALL, SMALL)
    capture.free(capture.op("neg", capture.inputs[1]))
    trace = capture.op("begin_trace_capture", result="trace_id")
    capture.free(capture.op("neg", capture.inputs[1]))
    capture.op("end_trace_capture", trace, result=[])
    main.free(
        main.op("capture_or_execute_trace", *main.inputs, allocate_slots_callee="slots", capture_callee="capture")
    )
    placement = placed(
        main.returning(), slots.returning(slots.op("empty"), slots.op("empty")), capture.returning(trace)
    )
    assert [step.scope.first_run_only for step in placement.steps if step.launches] == [True, False]
    assert held(placement) == 2


def test_an_old_op_writes_into_its_destination():
    main = Function("main", SMALL)
    assert (
        placed(main.returning(main.op("relu", *main.inputs, main.op("empty")))).peaks[DRAM].bytes_per_bank == 2 * UNIT
    )


def test_placing_carries_on_after_an_overflow_and_names_each():
    main = Function("main", SMALL)
    main.free(main.op("empty", result=one_shard(700)))
    tight = main.op("empty", result=one_shard(680))  # leaves 2,944 bytes, and the CBs below need 8,192
    main.free(main.op("neg", *main.inputs), tight)
    placement = placed(main.returning(main.op("neg", *main.inputs)))
    assert [(each.step.op.name, each.error.kind, each.error.shortfall) for each in placement.overflows] == [
        ("ttnn.empty", "buffer_allocation", 700 * 2048 - 1395584),
        ("ttnn.neg", "cbs_clash_with_tensors", 8192 - 2944),
    ]
    assert "m.py" in str(placement.overflows[0])
    assert not placed(main.returning(), l1_small_size=0).overflows


def test_fragmentation_is_told_from_a_lack_of_room():
    main = Function("main")
    first, _, third = (main.op("empty", result=one_shard(200)) for _ in range(3))
    main.free(first, third)
    main.op("empty", result=one_shard(300))
    assert "but the largest hole has 576,384" in str(*placed(main.returning()).overflows)


def test_an_unknown_op_is_estimated():
    main = Function("main", SMALL)
    (step,) = placed(main.returning(main.op("op_of_next_year", *main.inputs))).steps
    assert (step.exact, step.dram, len(step.launches)) == (False, 2 * UNIT, 1)


def calling(name, *callees):
    function = Function(name)
    for callee in callees:
        function.op("func.call", result=[], callee=callee)
    return function.returning()


def test_calls_that_cannot_be_followed_are_refused():
    with pytest.raises(ttbin.Error, match="model: main calls itself"):
        placed(calling("main", "main"))
    with pytest.raises(ttbin.Error, match="calls gone, which the file does not have"):
        placed(calling("main", "gone"))
    doubling = [calling(f"f{depth}", *[f"f{depth + 1}"] * 2) for depth in range(60)]
    with pytest.raises(ttbin.Error, match="over 44,000 ops"):
        placed(*doubling, calling("f60"))
    chain = [calling(f"f{depth}", f"f{depth + 1}") for depth in range(99)]
    with pytest.raises(ttbin.Error, match="nested over 64 calls deep"):  # also where the inner half is met first
        placed(calling("main", "f50", "f0"), *chain, calling("f99"))


@pytest.mark.parametrize(("defines", "buffers"), [({}, 2), ({commands.MESH: "1x2"}, 1)])
def test_a_capture_states_its_own_buffers_and_cbs(defines, buffers):
    """Device ids tell chips apart only in the capture of a mesh."""
    first, second = cores_of([[0, 0, 0, 0]]), cores_of([[1, 0, 1, 0]])
    capture = commands.LightMetal((
        commands.BufferCreate(0, BufferConfig(L1, 4096, 4096)),
        commands.BufferCreate(1, BufferConfig(L1, 4096, 4096), address=1 << 20),
        commands.BufferCreate(2, BufferConfig(L1, 4096, 4096), device=1),
        commands.ProgramConstructor(3),
        commands.CreateCircularBuffer(4, 3, first, CircularBufferConfig(1024)),
        commands.CreateCircularBuffer(5, 3, first, CircularBufferConfig(2048)),
        commands.CreateCircularBuffer(6, 3, second, CircularBufferConfig(2048)),
        commands.CreateCircularBuffer(7, 3, second, CircularBufferConfig(4096), shadow=0),
        commands.CreateKernel(8, 3, "k.cpp", first, DataMovementConfig(defines=defines)),
        commands.EnqueueProgram(3),
        commands.BufferDelete(0),
    ))  # fmt: skip
    binary = as_binary(capture, "x")
    placement = place(binary, binary.programs[0], CHIP)
    assert placement.peaks[L1].bytes_per_bank == 4096 * buffers + 3072
    assert placement.device.regions[L1].allocated == 4096 * (buffers - 1)


def test_the_corpus_fits_and_every_op_is_understood(shared):
    for path in sorted(shared.glob("corpus/compiled/*/model.ttnn")):
        binary = ttbin.load(path)
        program = next(program for program in binary.programs if not program.private)
        placement = place(binary, program, binary.system.chips[0])
        assert not (placement.overflows or placement.leaks), path
        assert [bool(each) for each in placement.outputs] == [value.spec.on_device for value in program.outputs], path
        assert all(each.died is None for each in placement.outputs if each), path
        for step in placement.steps:
            assert not step.footprint.doubt.startswith(("not modelled", "its operands")), (path, step.op.name)


@pytest.mark.parametrize(("name", "attribute"), [("ttcore.composite", "decomposition"), ("ttnn.trace", "callee")])
def test_other_ops_that_call_a_function_are_followed(name, attribute):
    inner = negating("inner", times=2)
    (x,), y = inner.inputs, Value(1, inner.outputs[0].type)
    main = Program("main", False, (x,), (y,), (Op(name, (x,), (y,), {attribute: "inner"}),))
    assert [step.scope.function for step in placed(main, inner).steps if step.launches] == ["inner", "inner"]
