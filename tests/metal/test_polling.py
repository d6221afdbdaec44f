import numpy as np
import pytest

from tests.light_metal import CORE, program_with_cbs
from ttbin import metal
from ttbin.metal import launch

FLAG = 500_000


def asks_each_time(k):
    while not k.l1(FLAG, 1).item():
        pass


def keeps_its_pointer(k):
    words = k.l1(FLAG, 2)
    while words[0] == 0 and words[1] == 0:
        pass


def uses_numpy(k):
    words = k.l1(FLAG, 2)
    while not words.any():
        pass


def reads_over_the_noc(k):
    while not k.l1(FLAG + 64, 1)[0]:
        k.noc_async_read(k.get_noc_addr(0, 0, FLAG), FLAG + 64, 4)


each_way = pytest.mark.parametrize("poll", [asks_each_time, keeps_its_pointer, uses_numpy, reads_over_the_noc])


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(launch, "MOST_IDLE_READS", 1000)


def run(reader, writer=None, compute=None):
    with metal.open_device() as device:
        program = program_with_cbs(device, 16)
        kernels = {reader: metal.reader_config(), writer: metal.writer_config(), compute: metal.ComputeConfig()}
        for kernel in filter(None, kernels):
            program.create_kernel(kernel, CORE, kernels[kernel])
        device.command_queue().enqueue_program(program)


@each_way
def test_polling_in_vain_is_a_deadlock(poll):
    with pytest.raises(
        metal.DeadlockError, match=r"on core \(0, 0\) waits for a change in L1 at 5000.., which it polls"
    ):
        run(poll)


@each_way
def test_polling_sees_what_another_kernel_does(poll):
    """The flag comes from tile math, which is put off until no kernel can go on."""

    def compute(k):
        k.exp_tile(0)
        k.pack_tile(0, 16)
        k.cb_push_back(16, 1)

    def signal(k):
        k.cb_wait_front(16, 1)
        k.noc_semaphore_set(FLAG, k.l1(k.get_read_ptr(16), 1)[0])

    run(poll, signal, compute)


def test_work_that_reads_one_word_often_is_no_polling():
    totals = []

    def fill(k):
        step, words = k.l1(FLAG, 1), k.l1(FLAG + 64, 3000)
        step[0] = 3
        for index in range(3000):
            words[index] = step[0]
        for _ in range(3000):
            k.noc_async_write(FLAG, k.get_noc_addr(1, 1, FLAG), int(step[0]))
        words += 1
        totals.append((sum(words[index] for index in range(3000)), words.sum(), type(words * 2)))

    run(fill)
    assert totals == [(12000, 12000, np.ndarray)]
