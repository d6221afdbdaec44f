"""What a replay and the analyses of a .ttlm share. None of it needs data."""

from collections.abc import Mapping, Sequence

from ttbin.device.buffer import Buffer
from ttbin.device.device import Device
from ttbin.device.memory_map import parse_settings
from ttbin.device.program import Kernel, MetalProgram
from ttbin.errors import Error, UnsupportedError
from ttbin.files import StrPath
from ttbin.formats.systems import system_named
from ttbin.metal.inference import Hardware, hardware_of
from ttbin.model.binary import Binary
from ttbin.model.commands import BUILT_IN, FirmwareTrace, LightMetal, Trace
from ttbin.model.program import Op
from ttbin.model.tensor import BufferType
from ttbin.ops.footprints import footprint_of
from ttbin.ops.footprints.script import L1State, Launch
from ttbin.runtime.light_metal.built_in import OUTPUT
from ttbin.runtime.placement import L1_SMALL_SIZE


def content_of(binary: Binary) -> LightMetal:
    assert binary.light_metal
    if table := binary.light_metal.unknown:
        raise UnsupportedError(f"{binary.name}: a {table} has fields that ttbin does not know, so it can only be read")
    return binary.light_metal


def hardware_for(
    binary: Binary,
    system: StrPath | None = None,
    l1_small_size: int = L1_SMALL_SIZE,
    memory_map: str | Mapping[str, object] | None = None,
) -> Hardware:
    """The default size of L1_SMALL is TTNN's, and here stands for none given."""
    chip = None if system is None else system_named(system).chips[0]
    content, settings = content_of(binary), parse_settings(memory_map or "")
    try:
        hardware = hardware_of(content, chip, settings)
        if l1_small_size != L1_SMALL_SIZE and "l1_top" not in settings:
            found = hardware.memory_map
            hardware = hardware_of(
                content, chip, {**settings, "arch": found.arch, "l1_top": found.l1_size - l1_small_size}
            )
    except Error as error:
        raise Error(f"{binary.name}: {error}") from error
    return hardware


def without_firmware(content: LightMetal) -> dict[int, Trace]:
    """For an analysis, a trace that cannot be looked into is an empty one."""
    return {id: () if isinstance(trace, FirmwareTrace) else trace for id, trace in content.traces.items()}


def built_in_kernel(program: MetalProgram) -> Kernel | None:
    """A built-in kernel has a program to itself."""
    kernels = program.kernels
    return kernels[0] if len(kernels) == 1 and kernels[0].path.startswith(BUILT_IN) else None


def buffers_of(kernel: Kernel, sizes: Sequence[int]) -> list[Buffer]:
    args = next(iter(kernel.runtime_args.values()), ())
    buffers = [arg for arg in args if isinstance(arg, Buffer) and arg.allocated]
    if len(buffers) != len(args) or [buffer.config.size for buffer in buffers] != sizes:
        raise Error(f"the runtime args of {kernel.path} must be allocated buffers of {list(sizes)!s:.200} bytes")
    return buffers


def launches_of(op: Op, device: Device) -> Sequence[Launch]:
    """The programs that ttnn would launch for the op of a built-in kernel."""
    if op.name == OUTPUT:
        return ()
    l1 = device.regions[BufferType.L1]
    state = L1State(max(l1.capacity - l1.allocated, 0), max(l1.lowest_occupied, l1.base))
    return footprint_of(device.chip, state, op).launches
