from dataclasses import replace

import numpy as np
import pytest

import ttbin
from tests.light_metal import (
    BF16,
    CORE,
    KERNELS,
    LOOPBACK,
    MATMUL,
    add_streams,
    binary_of,
    in_one_bank,
    normal,
    program_with_cbs,
    tiled,
)
from tests.programs import run_op, spec_of
from ttbin import metal
from ttbin.metal import arithmetic
from ttbin.model import commands as c
from ttbin.model.attributes import Record
from ttbin.tensors.pages import to_pages

SFPU, BINARY = f"{KERNELS}/compute/eltwise_sfpu.cpp", f"{KERNELS}/compute/eltwise_binary.cpp"


@pytest.fixture
def device():
    with metal.open_device() as device:
        yield device


def result(program, buffer, dtype=BF16):
    queue = program.device.command_queue()
    queue.enqueue_program(program)
    return queue.enqueue_read_buffer(buffer, dtype)


def through(device, compute, x, config, dtype="bfloat16", tiles=2):
    """Run a compute kernel between the stock reader and writer."""
    program, out = program_with_cbs(device, 0, 16, dtype=dtype, tiles=tiles), in_one_bank(device, np.zeros_like(x))
    add_streams(program, in_one_bank(device, x), out, x.size // 1024)
    program.create_kernel(compute, CORE, config)
    return result(program, out, x.dtype)


def chained(device, chain, x, dtype="bfloat16", defines=(), **how):
    config = metal.ComputeConfig(
        compile_args=(x.size // 1024, 1), defines={"SFPU_OP_CHAIN_0": chain, **dict(defines)}, **how
    )
    return through(device, SFPU, x, config, dtype)


def matmul(device, a, b, compute=f"{MATMUL}/compute/bmm.cpp", dtype="bfloat16", memory="dram", **how):
    batch, (rows, depth), columns = len(a), np.array(a.shape[1:]) // 32, b.shape[2] // 32
    left, right = tiled(device, a, dtype=dtype, memory=memory), tiled(device, b, dtype=dtype)
    out, program = (
        tiled(device, shape=(batch, 32 * rows, 32 * columns), dtype=dtype),
        program_with_cbs(device, 0, 1, 16, dtype=dtype),
    )
    reader = program.create_kernel(
        f"{MATMUL}/dataflow/reader_bmm_8bank.cpp", CORE, metal.reader_config([memory == "dram", 1])
    )
    writer = program.create_kernel(
        f"/home/me/tt-metal/{MATMUL}//dataflow/writer_bmm_8bank.cpp", CORE, metal.writer_config([1])
    )
    program.create_kernel(compute, CORE, metal.ComputeConfig(compile_args=(batch, rows, depth, columns), **how))
    sizes = [rows, depth, columns, rows * depth, depth * columns, batch]
    reader.set_runtime_args(CORE, [left, right, *sizes, len(b) == 1])
    writer.set_runtime_args(CORE, [out, 0, *sizes])
    return result(program, out)


def same_bits(got, expected):
    assert got.dtype == expected.dtype and got.shape == expected.shape and got.tobytes() == expected.tobytes()


def test_a_copy_keeps_every_bit_pattern(device):
    x = np.arange(1 << 16, dtype=np.uint16).view(BF16)
    same_bits(chained(device, "", x), x)


@pytest.mark.parametrize(
    ("chain", "meaning"),
    [
        ("exp_tile_init<true>(); exp_tile<true>(0);", np.exp),
        ("abs_tile(0); sqrt_tile_init(); sqrt_tile(0)", lambda x: np.sqrt(abs(x))),
        ("leaky_relu_tile(0, 0x3e000000u);", lambda x: np.where(x > 0, x, x / 8)),
        ("power_tile(0, 2); negative_tile(0);", lambda x: -(x**2)),
        ("SFPU_OP_CHAIN_0_INIT_0 SFPU_OP_CHAIN_0_FUNC_0 ", np.tanh),
    ],
)
def test_the_sfpu_chain_is_read_from_its_define(device, chain, meaning):
    x, macros = (
        normal(70 * 1024),
        {"SFPU_OP_CHAIN_0_INIT_0": "tanh_tile_init();", "SFPU_OP_CHAIN_0_FUNC_0": "tanh_tile(0);"},
    )
    got = chained(device, chain, x, defines=macros)
    np.testing.assert_allclose(got.astype(np.float64), meaning(x.astype(np.float64)), rtol=2**-8)


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        ("system(0);", "`system.0.`, not a call such as"),
        ("leaky_relu_tile(0, slope);", "`slope`, not a number"),
        ("frobnicate_tile(0);", "'frobnicate' is not supported"),
        ("SFPU_OP_CHAIN_0 SFPU_OP_CHAIN_0", "never stop expanding"),
    ],
)
def test_a_chain_that_is_not_understood_is_refused(device, chain, message):
    with pytest.raises(metal.KernelError, match=message):
        chained(device, chain, normal(1024))


def test_the_formats_invalid_fidelity_is_named(device):
    with pytest.raises(metal.KernelError, match="math_fidelity is invalid"):
        chained(device, "exp_tile(0);", normal(1024), math_fidelity="Invalid")


def test_registers_have_16_bits_unless_configured(device):
    x = normal(2048, dtype=np.float32)
    same_bits(chained(device, "abs_tile(0);", x, "float32", fp32_dest_acc_en=True), abs(x))
    same_bits(chained(device, "", x, "float32"), x.astype(BF16).astype(np.float32))
    whole = np.arange(2**30, 2**30 + 1024, dtype=np.int32)
    same_bits(chained(device, "negative_tile(0);", whole, "int32", fp32_dest_acc_en=True), -whole)


@pytest.mark.parametrize(
    ("op", "meaning"), [("add_tiles", np.add), ("sub_tiles", np.subtract), ("mul_tiles", np.multiply)]
)
def test_eltwise_binary_with_a_longer_operand(device, op, meaning):
    a, b = normal(6 * 1024), normal(8 * 1024)
    program, out = program_with_cbs(device, 0, 1, 16), in_one_bank(device, a)
    reader = program.create_kernel(f"{KERNELS}/dataflow/reader_binary_diff_lengths.cpp", CORE, metal.reader_config())
    reader.set_runtime_args(CORE, [in_one_bank(device, a), 0, 6, in_one_bank(device, b), 0, 8])
    program.create_kernel(f"{KERNELS}/dataflow/writer_unary.cpp", CORE, metal.writer_config()).set_runtime_args(
        CORE, [out, 0, 6]
    )
    program.create_kernel(BINARY, CORE, metal.ComputeConfig(defines={"ELTWISE_OP": op})).set_runtime_args(CORE, [3, 2])
    same_bits(result(program, out), meaning(a, b[: a.size]))


def test_the_later_loopback_goes_over_all_banks(device):
    x = normal(96, 128)
    program, out = device.create_program(), tiled(device, shape=x.shape, memory="l1")
    kernel = program.create_kernel(LOOPBACK, CORE, metal.writer_config([2, 2048, 0, 2048]))
    kernel.set_runtime_args(CORE, [device.create_buffer(2048, 2048, "l1"), tiled(device, x), out, 12])
    same_bits(result(program, out), x)


@pytest.mark.parametrize(("matrices", "memory"), [(1, "dram"), (2, "l1")])
def test_the_stock_matmul_gives_numpys_product(device, matrices, memory):
    a, b = normal(2, 96, 160), normal(matrices, 160, 64)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    np.testing.assert_allclose(matmul(device, a, b, memory=memory).astype(np.float64), expected, rtol=2**-8, atol=1e-5)


def test_a_matmul_in_a_block_format(device):
    a, b = (np.round(each.astype(np.float32)) for each in (normal(1, 32, 64), normal(1, 64, 32)))
    np.testing.assert_array_equal(matmul(device, a, b, dtype="bfloat8_b"), a @ b)


def tile_by_tile(k):
    """bmm.cpp, call for call."""
    batch, rows, depth, columns = k.compile_args
    k.mm_init(0, 1, 16)
    for _ in range(batch * rows * columns):
        k.tile_regs_acquire()
        for _ in range(depth):
            k.cb_wait_front(0, 1)
            k.cb_wait_front(1, 1)
            k.matmul_tiles(0, 1, 0, 0, 0)
            k.cb_pop_front(0, 1)
            k.cb_pop_front(1, 1)
        k.cb_reserve_back(16, 1)
        k.pack_tile(0, 16)
        k.cb_push_back(16, 1)
        k.tile_regs_release()


@pytest.mark.parametrize("fidelity", ["lofi", "hifi4"])
def test_tile_math_has_the_bits_of_the_ttnn_ops(device, fidelity):
    a, b = normal(1, 64, 160), normal(1, 160, 64)
    config = Record("device_compute_kernel_config", {"math_fidelity": fidelity})
    expected = run_op("ttnn.matmul", [a, b], normal(1, 64, 64), compute_config=config)
    same_bits(matmul(device, a, b, math_fidelity=fidelity), expected)
    same_bits(matmul(device, a, b, tile_by_tile, math_fidelity=fidelity), expected)
    same_bits(chained(device, "gelu_tile(0);", a.ravel()), run_op("ttnn.gelu", [a], a).ravel())


def test_exact_tile_math_has_the_bits_of_the_exact_ops_and_a_replay_keeps_them():
    a, b = normal(1, 64, 160), normal(1, 160, 64)
    config = Record("device_compute_kernel_config", {"math_fidelity": "hifi2"})
    expected = run_op("ttnn.matmul", [a, b], normal(1, 64, 64), "exact", compute_config=config)
    assert expected.tobytes() != run_op("ttnn.matmul", [a, b], expected, compute_config=config).tobytes()
    with metal.open_device(numerics="exact") as device, metal.light_metal_capture() as capture:
        same_bits(matmul(device, a, b, math_fidelity="hifi2"), expected)
        same_bits(chained(device, "exp_tile(0);", a.ravel()), run_op("ttnn.exp", [a], a, "exact").ravel())
    read = capture.content.all_of(c.EnqueueReadBuffer)[0]
    commands = [*capture.content.commands, c.LightMetalCompare(read.buffer, to_pages(expected, spec_of(expected)).data)]
    assert ttbin.run(binary_of(commands)) == []
    # A card's capture states no numerics.
    index = next(n for n, each in enumerate(commands) if getattr(each, "path", "").endswith("bmm.cpp"))
    commands[index] = replace(commands[index], config=replace(commands[index].config, defines={}))
    assert ttbin.run(binary_of(commands), numerics="exact") == []
    with pytest.raises(metal.CompareError):
        ttbin.run(binary_of(commands))


def test_a_register_keeps_a_long_history(device):
    def running_sum(k):
        k.tile_regs_acquire()
        for _ in range(40):
            k.cb_wait_front(0, 1)
            k.copy_tile(0, 0, 1)
            k.add_binary_tile(0, 1, 0)
            k.cb_pop_front(0, 1)
        for _ in range(20):
            k.cb_reserve_back(16, 2)
            k.pack_tile(0, 16)
            k.pack_tile(1, 16)
            k.cb_push_back(16, 2)

    x, total = normal(40, 1024), np.zeros(1024, BF16)
    for tile in x:
        total += tile
    got = through(device, running_sum, x.ravel(), metal.ComputeConfig())
    same_bits(got.reshape(20, 2, 1024), np.array([[total, x[-1]]] * 20))


def test_cores_compute_together(device, monkeypatch):
    def read(k):
        source, page = k.interleaved(k.get_arg_val(0), 2048), k.get_arg_val(1)
        k.cb_reserve_back(0, 1)
        k.noc_async_read_tile(page, source, k.get_write_ptr(0))
        k.noc_async_read_barrier()
        k.cb_push_back(0, 1)

    def transpose(k):
        k.cb_wait_front(0, 1)
        k.transpose_wh_tile(0, 0, 0)
        k.cb_reserve_back(16, 1)
        k.pack_tile(0, 16)
        k.cb_push_back(16, 1)

    def write(k):
        k.cb_wait_front(16, 1)
        k.noc_async_write_tile(k.get_arg_val(1), k.interleaved(k.get_arg_val(0), 2048), k.get_read_ptr(16))
        k.cb_pop_front(16, 1)

    calls, packed = [], arithmetic.packed
    monkeypatch.setattr(arithmetic, "packed", lambda tiles, *rest: calls.append(len(tiles)) or packed(tiles, *rest))
    x, cores = normal(128, 256), ((0, 0), (7, 3))
    program, source, out = (
        program_with_cbs(device, 0, 16, cores=cores),
        tiled(device, x),
        tiled(device, shape=(256, 128)),
    )
    grid = [(column, row) for row in range(4) for column in range(8)]
    program.create_kernel(read, cores, metal.reader_config()).set_runtime_args_per_core(
        {(column, row): [source.address, 8 * row + column] for column, row in grid}
    )
    program.create_kernel(write, cores, metal.writer_config()).set_runtime_args_per_core(
        {(column, row): [out.address, 4 * column + row] for column, row in grid}
    )
    program.create_kernel(transpose, cores, metal.ComputeConfig())
    same_bits(result(program, out), x.T.copy())
    assert calls == [32]


def test_a_stream_leaves_its_last_pages_in_the_cb(device):
    x = normal(7, 1024)
    home, out = device.create_buffer(6144, 6144, "l1"), in_one_bank(device, x)
    program = program_with_cbs(device, 16)
    program.create_circular_buffer(CORE, metal.tile_cb(0, 3), home)
    add_streams(program, in_one_bank(device, x), out, 7)
    program.create_kernel(SFPU, CORE, metal.ComputeConfig(compile_args=(7, 1)))
    same_bits(result(program, home), x[[6, 4, 5]].ravel())


def test_stock_math_does_not_wait_for_tiles_that_depend_on_its_results(device):
    def feed_back(k):
        k.l1(k.get_write_ptr(0), 1024, BF16)[:] = 3
        for _ in range(3):
            k.cb_push_back(0, 1)
            k.cb_wait_front(16, 1)
            k.l1(k.get_write_ptr(0), 512)[:] = k.l1(k.get_read_ptr(16), 512)
            k.cb_pop_front(16, 1)
        k.noc_async_write(k.get_write_ptr(0), k.get_noc_addr_from_bank_id(0, k.get_arg_val(0)), 2048)

    program, out = program_with_cbs(device, 0, 16), device.create_buffer(2048, 2048)
    program.create_kernel(feed_back, CORE, metal.reader_config()).set_runtime_args(CORE, [out])
    chain = {"SFPU_OP_CHAIN_0": "add_unary_tile(0, 1.5f);"}
    program.create_kernel(SFPU, CORE, metal.ComputeConfig(compile_args=(3, 1), defines=chain))
    assert set(result(program, out).tolist()) == {7.5}


SENDER = """
def kernel_main(k):
    ready, valid, (data,) = k.get_semaphore(0), k.get_semaphore(1), k.args(1)
    if k.core.x:
        k.noc_semaphore_inc(k.get_noc_addr(0, 0, ready), 1)
        k.noc_semaphore_wait(valid, 1)
        k.l1(data, 8)[:] += k.core.x
    else:
        k.noc_semaphore_wait(ready, 5 + 3)
        k.noc_async_write_multicast(data, k.get_noc_multicast_addr(0, 0, 3, 0, data), 32, 3)
        k.noc_semaphore_set(valid, 1)
        k.noc_semaphore_set_multicast(valid, k.get_noc_multicast_addr(1, 0, 3, 0, valid), 3)
"""


def test_semaphores_and_a_multicast_replay_with_the_users_kernel(tmp_path, cli):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/spread.py").write_text(SENDER)
    row, path = ((0, 0), (3, 0)), tmp_path / "spread.ttlm"
    with metal.open_device(kernel_path=tmp_path / "kernels") as device, metal.light_metal_capture(path):
        program, queue, data = device.create_program(), device.command_queue(), device.create_buffer(128, 32, "l1")
        assert [program.create_semaphore(row, 5), program.create_semaphore(row)] == [0, 1]
        program.create_kernel("my/dataflow/spread.cpp", row, metal.reader_config()).set_runtime_args(row, [data])
        for start in (10, 20):
            queue.enqueue_write_buffer(data, [start] * 8 + [0] * 24)
            queue.enqueue_program(program)
            queue.compare(data, [start + core for core in range(4) for _ in range(8)])
    assert b"kernel_main" not in path.read_bytes()
    refusal = cli("run", path)
    assert refusal.code == 1 and "my/dataflow/spread.cpp" in refusal.err and "--kernel-path" in refusal.err
    for place in ("kernels", "kernels/spread.py"):
        assert cli("run", path, "--kernel-path", tmp_path / place).code == 0


@pytest.mark.parametrize("path", ["../outside.cpp", "{folder}/outside.cpp", "setup.cpp", "..\\outside.py"])
def test_a_file_cannot_choose_a_script_to_run(tmp_path, path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w').close()\n"
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels/setup.py").write_text(trap)
    (tmp_path / "outside.py").write_text(f"{trap}def kernel_main(k): pass\n")
    with metal.open_device(kernel_path=tmp_path / "kernels") as device:
        program = device.create_program()
        program.create_kernel(path.format(folder=tmp_path), CORE, metal.reader_config())
        with pytest.raises(ttbin.Error, match="no equivalent of the kernel"):
            device.command_queue().enqueue_program(program)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_kernel_file_may_have_other_line_ends_and_a_bom(tmp_path, line_end):
    source = "import math\ndef kernel_main(k):\n    raise ValueError(math.pi)\n"
    (tmp_path / "loopback_dram_copy.py").write_text(source, "utf-8-sig", newline=line_end)
    with metal.open_device(kernel_path=tmp_path) as device:
        program = device.create_program()
        program.create_kernel(LOOPBACK, CORE, metal.reader_config())
        with pytest.raises(metal.KernelError, match=r"ValueError: 3\.14"):
            device.command_queue().enqueue_program(program)


def test_a_deadlock_says_who_waits_on_which_cb(device):
    with pytest.raises(metal.DeadlockError) as caught:
        through(device, SFPU, normal(8 * 1024), metal.ComputeConfig(compile_args=(3, 1)))
    assert str(caught.value).splitlines()[1:] == [
        f"  {KERNELS}/dataflow/reader_unary.cpp on core (0, 0) waits for room for a page in CB 0, which holds 2 of 2",
        f"  {KERNELS}/dataflow/writer_unary.cpp on core (0, 0) waits for a page in CB 16, which holds 0 of 2",
    ]
    with pytest.raises(
        metal.DeadlockError, match=r"eltwise_sfpu.cpp on core \(0, 0\) waits for room for 4 pages in CB 16"
    ):
        through(device, SFPU, normal(8 * 1024), metal.ComputeConfig(compile_args=(2, 4)))


def test_a_reader_in_lockstep_deadlocks_a_kernel_that_wants_one_side_first(device):
    def one_side_first(k):
        for cb in (0, 1):
            for _ in range(4):
                k.take(1, cb)

    with pytest.raises(metal.DeadlockError, match="room for a page in CB 1"):
        matmul(device, normal(1, 32, 128), normal(1, 128, 32), one_side_first)


@pytest.mark.parametrize(
    ("config", "kernel", "message"),
    [
        (metal.reader_config(), lambda k: k.l1(1_572_860, 2), "bytes 1,572,860 to 1,572,868 of L1"),
        (metal.reader_config(), lambda k: k.l1(-4, 1), "bytes -4 to 0 of L1"),
        (
            metal.reader_config(),
            lambda k: k.noc_async_read(k.get_noc_addr_from_bank_id(8, 0), 0, 4),
            "no bank 8 of DRAM",
        ),
        (metal.reader_config(), lambda k: k.interleaved(0, 2048).pages([2**30]), "of DRAM, whose banks"),
        (metal.reader_config(), lambda k: k.get_noc_addr(11, 0, 0), r"no core \(11, 0\)"),
        (metal.reader_config(), lambda k: k.get_arg_val(0), "runtime arg 0, and was given 0"),
        (metal.reader_config(), lambda k: k.cb_push_back(0, 4), "pushes 4 pages of CB 0"),
        (
            metal.reader_config(),
            lambda k: [(k.cb_push_back(0, 2), k.cb_pop_front(0, 2)) for _ in "ab"],
            "across the end",
        ),
        (metal.reader_config(), lambda k: k.cb_wait_front(5, 1), "no CB 5"),
        (metal.reader_config(), lambda k: 1 / 0, r"ZeroDivisionError.*test_kernels\.py, line \d+"),
        (metal.ComputeConfig(), lambda k: k.copy_tile(0, 0, 0), "reads page 0 of CB 0, which holds 0"),
        (metal.ComputeConfig(), lambda k: k.pack_tile(0, 0, 3), "packs page 3"),
        (metal.ComputeConfig(fp32_dest_acc_en=True), lambda k: k.exp_tile(4), "register 4, and its config gives it 4"),
    ],
)
def test_a_fault_names_the_kernel_and_the_core(device, config, kernel, message):
    program = program_with_cbs(device, 0, cores=(2, 3), tiles=3)
    program.create_kernel(kernel, (2, 3), config)
    with pytest.raises(metal.KernelError, match=rf"^<lambda> on core \(2, 3\): .*{message}"):
        device.command_queue().enqueue_program(program)


def test_two_kernels_cannot_share_a_processor(device):
    program = device.create_program()
    for cores in (CORE, ((0, 0), (1, 1))):
        program.create_kernel(LOOPBACK, cores, metal.writer_config())
    with pytest.raises(ttbin.Error, match=r"run on RISCV_0 of core \(0, 0\)"):
        device.command_queue().enqueue_program(program)


def test_a_product_of_hours_is_refused_at_once(device):
    program = program_with_cbs(device, 0, 1)
    reader = program.create_kernel(f"{MATMUL}/dataflow/reader_bmm_8bank.cpp", CORE, metal.reader_config([1, 1]))
    reader.set_runtime_args(CORE, [0, 0, 1000, 1000, 1000, 0, 0, 1, 0])
    with pytest.raises(metal.KernelError, match="ttbin's limit"):
        device.command_queue().enqueue_program(program)


def test_ctrl_c_is_no_fault_of_a_kernel_and_ends_those_that_wait(device):
    ended = []

    def waits(k):
        try:
            k.cb_wait_front(0, 1)
        finally:
            ended.append(k.path)

    def interrupted(k):
        raise KeyboardInterrupt

    program = program_with_cbs(device, 0)
    program.create_kernel(waits, CORE, metal.writer_config())
    program.create_kernel(interrupted, CORE, metal.reader_config())
    with pytest.raises(KeyboardInterrupt):
        device.command_queue().enqueue_program(program)
    assert ended == ["waits"]
