"""Whether a program would fit on its chip. The emulator has room for what the chip does not."""

import warnings

from ttbin.device.errors import OutOfMemoryError
from ttbin.errors import Error, OverflowWarning
from ttbin.files import StrPath
from ttbin.formats.systems import system_named
from ttbin.model.binary import Binary
from ttbin.model.program import Program
from ttbin.model.system import Chip, System
from ttbin.runtime.options import Options
from ttbin.runtime.placement import place
from ttbin.runtime.submeshes import Submeshes


def system_for(binary: Binary, chosen: StrPath | None) -> System:
    """The chosen system, else the binary's own, else a P150."""
    if chosen is None and binary.system and binary.system.chips:
        return binary.system
    return system_named(chosen or "p150")


def chip_for(binary: Binary, system: StrPath | None = None) -> Chip:
    return system_for(binary, system).chips[0]


def check_capacity(binary: Binary, program: Program, options: Options) -> None:
    """Each device has an allocator of its own, so one that is in several submeshes holds the tensors of all."""
    chip, parts = chip_for(binary, options.system), Submeshes(binary, program).by_device()
    for device, part in parts.items():
        placement = place(binary, part, chip, options.l1_small_size)
        if options.check_memory_leak and (leaks := placement.leaks):
            leaked = f"{len(leaks):,} of its tensors are neither deallocated nor returned, the first a {leaks[0].spec}"
            raise Error(f"{binary.name}: {program.name} leaks memory: {leaked}. `ttbin memory` lists them")
        if placement.overflows:
            overflow = f"on device {device}, " * (len(parts) > 1) + str(placement.overflows[0])
            if options.enforce_memory:
                raise OutOfMemoryError(f"{binary.name}: {overflow}")
            advice = "The emulator carries on; `ttbin memory` says more."
            warnings.warn(f"{binary.name} would not fit on the chip: {overflow}. {advice}", OverflowWarning, 3)
