"""What a printed module says before its programs: the system, the mesh, the device and the CPU functions."""

import math
from contextlib import suppress
from dataclasses import replace

from ttbin.errors import Error
from ttbin.formats.mlir import layouts
from ttbin.formats.mlir.parser import MAX_CHIPS, parse_module
from ttbin.formats.mlir.spelling import dictionary, identifier
from ttbin.formats.systems.text import print_system
from ttbin.model.binary import Binary
from ttbin.model.program import Module, Op
from ttbin.model.system import Chip
from ttbin.model.tensor import TensorSpec

_HARDWARE_ATTRIBUTES = ("ttcore.system_desc", "ttcore.meshes", "ttcore.device")
_DEVICE = ("ttcore.device ", '"ttcore.device"', "tt.device ")


def header_of(binary: Binary) -> Module:
    """`binary.module`, with what it lacks or no longer says truly made from the rest of the binary."""
    module = binary.module if _describes_hardware(binary) else _with_hardware(binary)
    declared = {text.partition("@")[2].partition("(")[0] for text in module.declarations}
    declared |= {identifier(program.name) for program in binary.programs}
    ops = [op for program in binary.programs for op in program.ops if op.is_cpu_call]
    calls = {identifier(name): op for op in ops for name in op.callees}
    missing = [_cpu_declaration(name, call) for name, call in calls.items() if name not in declared]
    return replace(module, declarations=(*module.declarations, *missing))


def _describes_hardware(binary: Binary) -> bool:
    attributes = {name: text for name, text in binary.module.attributes if name in _HARDWARE_ATTRIBUTES}
    devices = "\n".join(text for text in binary.module.declarations if text.startswith(_DEVICE))
    with suppress(Error):
        described = parse_module(f"module attributes {dictionary(attributes)} {{\n{devices}\n}}", binary.name)
        return (described.system, described.mesh_shape) == (binary.system, binary.mesh_shape)
    return False


def _with_hardware(binary: Binary) -> Module:
    attributes = [entry for entry in binary.module.attributes if entry[0] not in _HARDWARE_ATTRIBUTES]
    declarations = [text for text in binary.module.declarations if not text.startswith(_DEVICE)]
    attributes.append(("ttcore.meshes", f'#ttcore.meshes<[<"mesh" = {layouts.dimensions(binary.mesh_shape)}>]>'))
    if binary.system:
        attributes.append(("ttcore.system_desc", print_system(binary.system)))
        declarations[:0] = [_device(chip, binary.mesh_shape) for chip in binary.system.chips[:1]]
    return replace(binary.module, attributes=tuple(attributes), declarations=tuple(declarations))


def _device(chip: Chip, mesh_shape: tuple[int, int]) -> str:
    if math.prod(mesh_shape) > MAX_CHIPS:
        raise Error(f"a mesh of {layouts.dimensions(mesh_shape)} has more than {MAX_CHIPS:,} chips")
    banks = chip.dram_channels
    offset = "((d0 * s1) * (s2 * (s3 * s6)) + d1 * (s2 * (s3 * s6)) + d2)"
    page = f"({offset} floordiv s4)"
    maps = "virt_to_physical_map = (d0, d1) -> (0, d0, d1), physical_to_virt_map = (d0, d1, d2) -> (d1, d2)"
    fields = {
        "workerGrid": f"#ttcore.grid<{layouts.dimensions(chip.grid[::-1])}, {maps}>",
        "dramGrid": f"#ttcore.grid<1x{banks}>",
        "l1Map": "(d0, d1, d2)[s0] -> (0, d0, d1, d2 + s0)",
        "dramMap": "(d0, d1, d2)[s0, s1, s2, s3, s4, s5, s6] -> "
        f"(0, 0, {page} mod {banks}, ({page} floordiv {banks}) * s4 + {offset} mod s4 + s5)",
        "meshShape": layouts.dimensions(mesh_shape),
        "chipIds": str(list(range(math.prod(mesh_shape)))),
    }
    return f"ttcore.device @default_device = <{', '.join(f'{name} = {text}' for name, text in fields.items())}>"


def _cpu_declaration(name: str, call: Op) -> str:
    def types(specs: list[TensorSpec]) -> str:
        return ", ".join(layouts.tensor_type(spec, layouts.layout_of(spec, (1, 1))) for spec in specs)

    inputs, outputs = (types([value.spec for value in values]) for values in (call.operands, call.results))
    role = 'attributes {tt.function_type = "forward_cpu_declaration"}'
    return f"func.func private @{name}({inputs}) -> ({outputs}) {role}"
