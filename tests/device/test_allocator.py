import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.memory_oracle import chip_of, recordings, spec_of
from ttbin.device.allocator import Region
from ttbin.device.device import Device
from ttbin.device.errors import OutOfMemoryError
from ttbin.formats.systems import system_named
from ttbin.model.metal import BufferConfig
from ttbin.model.tensor import BufferType
from ttbin.tensors.shards import buffer_config

CASES = [
    pytest.param(case, id=f"{label}-{case['id']}") for label, file in recordings("allocator") for case in file["cases"]
]


@pytest.mark.parametrize("case", CASES)
def test_every_step_is_as_recorded(case):
    device = Device(chip_of(case["device"]), case["l1_small_size"])
    buffers = {}
    for step in case["steps"]:
        if step["op"] == "free":
            region = buffers[step["id"]].region
            device.deallocate(buffers[step["id"]])
        else:
            config = buffer_config(spec_of(step["tensor"]))
            region = device.regions[config.buffer_type]
            if "error" in step:
                with pytest.raises(OutOfMemoryError, match=f"needs {step['error']['bytes_per_bank']:,} bytes"):
                    device.allocate(config)
            else:
                buffer = buffers[step["id"]] = device.allocate(config)
                assert (buffer.address, buffer.bytes_per_bank) == (step["address"], step["bytes_per_bank"])
                assert (config.page_size, config.num_pages) == (step["page_size"], step["num_pages"])
                assert buffer.aligned_page_size == step["aligned_page_size"]
        assert (region.allocated, region.largest_free) == (step["allocated_per_bank"], step["largest_free"])


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-8, 8), max_size=60), st.booleans())
def test_buffers_never_overlap_and_overflows_are_those_outside(steps, bottom_up):
    region = Region(BufferType.L1, 4, 64, 64 + 32 * 20, 16, 32)
    live = []
    for units in steps:
        if units > 0:
            overflows = []
            fits = region.largest_free >= 32 * units
            address = region.allocate(32 * units, bottom_up, overflows.append)
            live.append((address, 32 * units))
            assert bool(overflows) == (address < region.base or address + 32 * units > region.end) == (not fits)
        elif live:
            region.free(*live.pop(units % len(live)))
        assert all(address + size <= above for (address, size), (above, _) in pairwise(sorted(live)))
        assert region.allocated == sum(size for _, size in live)
        assert not live or region.lowest_occupied == min(live)[0]
    for buffer in live:
        region.free(*buffer)
    assert region.largest_free == region.capacity


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(["dram", "l1"]), st.integers(1, 300), st.integers(1, 200), st.booleans())))
def test_buffers_are_aligned_and_keep_their_bytes_while_others_come_and_go(steps):
    device, live = Device(system_named("n150").chips[0]), {}
    for number, (kind, pages, page_size, frees) in enumerate(steps):
        buffer = device.allocate(BufferConfig(BufferType(kind), pages * page_size, page_size))
        assert buffer.address % 32 == 0
        live[buffer] = random.Random(number).randbytes(pages * page_size)
        device.queue.write(buffer, live[buffer])
        if frees:
            device.deallocate(gone := list(live)[pages % len(live)])
            del live[gone]
    assert all(device.queue.read(buffer).tobytes() == data for buffer, data in live.items())


@pytest.mark.parametrize("directions", [[True], [False], [True, False]])
def test_first_fit_among_many_holes(directions):
    """Against a map with one letter for each unit."""
    generator, region, units, live = random.Random(0), Region(BufferType.DRAM, 1, 0, 8000, 1, 1), "." * 8000, []
    for step in range(3000):
        size = generator.choice([1, 2] if step < 900 else [1, 3, 4, 5, 9])
        if 600 <= step < 900 or (step > 900 and generator.random() < 0.4):
            address, size = live.pop(generator.randrange(len(live)))
            region.free(address, size)
            units = units[:address] + "." * size + units[address + size :]
        else:
            bottom_up = generator.choice(directions)
            address = (units.index if bottom_up else units.rindex)("." * size)
            assert region.allocate(size, bottom_up) == address
            live.append((address, size))
            units = units[:address] + "#" * size + units[address + size :]
