import resource

import numpy as np
import pytest

from tests.memory_oracle import chip_of, cores_of, recordings
from ttbin.device.device import Device, Mesh
from ttbin.device.errors import OutOfMemoryError
from ttbin.device.program import MetalProgram
from ttbin.errors import Error
from ttbin.metal.noc import Interleaved
from ttbin.model.cores import CoreCoord
from ttbin.model.metal import BufferConfig, CircularBufferConfig, CircularBufferFormat, DataMovementConfig, Sharding
from ttbin.model.tensor import BufferType, DType, ShardOrientation

CHIP = chip_of(recordings("allocator")[0][1]["device"])  # Blackhole, 13x10
FIRST, SECOND, BOTH = cores_of([[0, 0, 0, 0]]), cores_of([[1, 0, 1, 0]]), cores_of([[0, 0, 1, 0]])
DRAM, L1 = BufferType.DRAM, BufferType.L1


@pytest.fixture
def device():
    return Device(CHIP)


def noise(size):
    return np.random.default_rng(0).integers(0, 256, size, np.uint8)


def test_interleaved_pages_go_round_the_banks(device):
    buffer, data = device.allocate(BufferConfig(DRAM, 20 * 100, 100)), noise(2000)
    device.queue.write(buffer, data)
    for page in range(20):
        start = buffer.address + page // 8 * 128
        assert (device.dram.span(page % 8, start, 100) == data[page * 100 :][:100]).all()
    assert (device.queue.read(buffer) == data).all()


def test_shards_lie_on_their_cores(device):
    sharding = Sharding(cores_of([[2, 1, 3, 2]]), (2, 4), (2, 1), ShardOrientation.COL_MAJOR)
    buffer, pages = device.allocate(BufferConfig(L1, 8 * 32, 32, sharding)), noise((2, 4, 32))
    device.queue.write(buffer, pages.tobytes())
    for shard, (x, y) in enumerate([(2, 1), (2, 2), (3, 1), (3, 2)]):
        assert (device.l1.span(y * 13 + x, buffer.address, 64) == pages[:, shard].reshape(-1)).all()


def test_a_view_shares_bytes_and_owns_nothing(device):
    config = BufferConfig(L1, 4096, 2048)
    buffer = device.allocate(config)
    view = device.view(config, buffer.address)
    device.queue.write(view, noise(4096))
    device.deallocate(view)
    assert device.regions[L1].allocated == 2048
    assert (device.queue.read(buffer) == noise(4096)).all()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda device: device.allocate(BufferConfig(DRAM, 100, 64)), "cannot be cut into pages"),
        (lambda device: device.allocate(BufferConfig(DRAM, 100, 0)), "cannot be cut into pages"),
        (lambda device: device.allocate(BufferConfig(BufferType.SYSTEM_MEMORY, 64, 64)), "cannot be created"),
        (lambda device: device.queue.read(device.view(BufferConfig(L1, 64, 64), CHIP.l1_size - 32)), "outside L1"),
        (lambda device: device.queue.write(device.allocate(BufferConfig(L1, 64, 64)), b"abc"), "cannot fill"),
        (
            lambda device: device.queue.read(
                device.allocate(BufferConfig(L1, 64, 64, Sharding(cores_of([[13, 0, 13, 0]]), (1, 1), (1, 1))))
            ),
            "no rectangle of the chip's 13x10 grid",
        ),
        (lambda device: Device(CHIP, l1_small_size=1 << 30), "size of L1_SMALL"),
    ],
)
def test_misuse_is_named(device, misuse, message):
    with pytest.raises(Error, match=message):
        misuse(device)


def program_with(*cbs):
    program = MetalProgram()
    for cores, size in cbs:
        program.add_circular_buffer(cores, CircularBufferConfig(size))
    return program


def test_cbs_stack_on_each_core_at_the_dram_alignment(device):
    program = program_with((FIRST, 100), (SECOND, 1000), (BOTH, 16))
    shadow = device.allocate(BufferConfig(L1, 2048, 2048))
    program.add_circular_buffer(FIRST, CircularBufferConfig(2048), shadow)
    base = CHIP.l1_unreserved_base
    assert program.cb_addresses(CHIP) == [base, base, base + 1024, shadow.address]
    assert program.cb_end(CHIP) == base + 1040


def test_cbs_may_reach_the_lowest_tensor_but_not_pass_it(device):
    room = device.allocate(BufferConfig(L1, 4096, 4096)).address - CHIP.l1_unreserved_base
    device.queue.launch(program_with((FIRST, room)))
    for extra, kind in [(1, "cbs_clash_with_tensors"), (4097, "cbs_exceed_l1")]:
        with pytest.raises(OutOfMemoryError) as failure:
            device.queue.launch(program_with((FIRST, room + extra)))
        assert (failure.value.kind, failure.value.shortfall) == (kind, extra)


def test_programs_refuse_what_metalium_refuses(device):
    program, config = MetalProgram(), CircularBufferConfig(2048, {0: CircularBufferFormat(DType.BFLOAT16, 2048)})
    program.add_circular_buffer(FIRST, config)
    program.add_circular_buffer(SECOND, config)
    with pytest.raises(Error, match="created twice"):
        program.add_circular_buffer(BOTH, config)
    with pytest.raises(Error, match="does not run"):
        program.add_kernel("reader.cpp", FIRST, DataMovementConfig()).set_runtime_args([CoreCoord(1, 0)], [1])
    program.add_kernel("writer.cpp", cores_of([[0, 0, 0, 10]]), DataMovementConfig())
    with pytest.raises(Error, match="no rectangle of the chip's 13x10 grid"):
        device.queue.launch(program)


def test_args_name_buffers_and_semaphores_take_the_first_free_id(device):
    program, buffer = MetalProgram(), device.allocate(BufferConfig(DRAM, 64, 64))
    kernel = program.add_kernel("reader.cpp", BOTH, DataMovementConfig())
    kernel.set_runtime_args(BOTH.cores(), [buffer, 3])
    assert kernel.args_on(CoreCoord(1, 0)) == [CHIP.dram_unreserved_base, 3]
    assert [program.add_semaphore(cores).id for cores in (FIRST, SECOND, BOTH)] == [0, 0, 1]


def test_each_chip_of_a_mesh_is_its_own():
    mesh = Mesh.open(CHIP, (8, 4))
    for device in mesh:
        device.queue.write(device.allocate(BufferConfig(DRAM, 64, 64)), bytes([device.id]) * 64)
    corner = mesh.submesh((2, 2), (6, 1))
    assert [device.dram.bytes[0, CHIP.dram_unreserved_base] for device in corner] == [25, 26, 29, 30]
    with pytest.raises(Error, match="does not fit"):
        mesh.submesh((2, 2), (7, 0))


def test_under_a_limit_on_address_space_both_ends_of_dram_exist(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (4 << 30, 4 << 30))
    device, *_ = Mesh.open(CHIP, (1, 2))
    low, high = (device.allocate(BufferConfig(DRAM, 2048, 128, bottom_up=up)) for up in (True, False))
    device.queue.write(low, noise(2048))
    device.queue.write(high, noise(2048)[::-1])
    assert device.dram.bytes.size == 512 << 20
    assert (device.queue.read(low) == noise(2048)).all()
    pages = Interleaved(device.dram, high.address, 128).pages(range(16))
    assert (pages[:].reshape(-1) == noise(2048)[::-1]).all()
    with pytest.raises(Error, match="raise `ulimit -v`"):
        device.queue.read(device.view(low.config, 1 << 30))
