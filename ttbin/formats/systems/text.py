"""A system to and from MLIR's `#ttcore.system_desc<...>`."""

import re
from typing import Any

from ttbin.errors import FormatError
from ttbin.formats.mlir.numbers import DTYPES
from ttbin.formats.systems.tables import COUNTS, DRAM_WORKERS, SIZES
from ttbin.model.cores import CoreCoord
from ttbin.model.system import Chip, Cpu, Link, System

# As a descriptor spells them, which is not always as a tensor type does.
_KEYWORDS = {
    keyword: DTYPES[keyword]
    for keyword in "f32 f16 bf16 bfp_f8 bfp_bf8 bfp_f4 bfp_bf4 bfp_f2 bfp_bf2 u32 u16 u8 si32 i1".split()  # noqa: SIM905
}
_NUMBER = re.compile(r"(?<![a-wyz\d])\d{1,20}")  # not the 32 of "i32", but both halves of "8x8"
_CPU = re.compile(r'role\s*=\s*(\w+)\s*,\s*target_triple\s*=\s*"([^"]*)"')
_CHIP_START = re.compile(r"\{\s*(?=arch\b)")
_FIELD = re.compile(r"\b(\w+)\s*=\s*(\[[^\[\]]*\]|[^\s,{}\[]+)")


def _numbers(text: str) -> list[int]:
    return [int(number) for number in _NUMBER.findall(text)]


def _groups(text: str, size: int) -> list[tuple[Any, ...]]:
    return list(zip(*[iter(_numbers(text))] * size, strict=True))


def parse_system(text: str) -> System:
    """Reads the attribute of any age. Fields that ttbin has no use for are passed over."""
    described, _, rest = text.rpartition("}")
    cpus, *chips = _CHIP_START.split(described)
    try:
        if not chips:
            raise ValueError(text)
        ids, capabilities, coordinates, links = rest.split("]", 4)[1:]
        flags = _numbers(capabilities) or [2 * ("host_mmio" in names) for names in re.findall("<[^<>]*>", capabilities)]
        host_bit = 2 if max(flags, default=0) > 1 else 1  # until August 2025, the first bit stood for PCIe
        ends = _groups(links, 6) if "[" in links.partition("<")[2] else []
        return System(
            chips=tuple(map(_parse_chip, chips)),
            chip_ids=tuple(_numbers(ids)),
            host_attached=tuple(bool(flag & host_bit) for flag in flags),
            coordinates=tuple(_groups(coordinates, 4)),
            links=tuple(Link(a, CoreCoord(ax, ay), b, CoreCoord(bx, by)) for a, ay, ax, b, by, bx in ends),
            cpus=tuple(Cpu(*cpu) for cpu in _CPU.findall(cpus)),
        )
    except (KeyError, ValueError):
        raise FormatError("the system descriptor is incomplete or malformed") from None


def _parse_chip(text: str) -> Chip:
    fields = dict(_FIELD.findall(text))
    fields.setdefault("dst_physical_size_tiles", fields.get("dst_register_size_tiles", "0"))

    def number(text: str) -> int:
        if not (text.isdecimal() and len(text) <= 20):
            raise ValueError(text)
        return int(text)

    def xy(text: str) -> tuple[int, int]:
        y, x = _numbers(text)
        return x, y

    stated: dict[str, Any] = {ours: number(fields.get(theirs, "0")) for theirs, ours in (SIZES | COUNTS).items()}
    for theirs, ours in DRAM_WORKERS.items():
        stated[ours] = tuple(CoreCoord(x, y) for y, x in _groups(fields.get(theirs, ""), 2))
    keywords = re.findall(r"\w+", fields.get("supported_data_types", ""))
    return Chip(
        arch=fields["arch"].strip("<>"),
        grid=xy(fields["grid"]),
        translation_offset=xy(fields.get("coord_translation_offsets", "0x0")),
        dtypes=tuple(_KEYWORDS[keyword] for keyword in keywords if keyword in _KEYWORDS),
        tiles=tuple(_groups(fields.get("supported_tile_sizes", ""), 2)),
        dram_grid=xy(fields.get("dram_grid", "0x0")),
        **stated,
    )


def print_system(system: System) -> str:
    lists = [
        [f'{{role = {cpu.role}, target_triple = "{cpu.triple}"}}' for cpu in system.cpus],
        [_print_chip(chip) for chip in system.chips],
        [str(number) for number in system.chip_ids],
        [f"{attached:d} : i32" for attached in system.host_attached],
        [f" {'x'.join(map(str, place))}" for place in system.coordinates],
    ]
    if system.links:
        lists.append([_print_link(link) for link in system.links])
    return "#ttcore.system_desc<" + ", ".join(f"[{', '.join(items)}]" for items in lists) + ">"


def _print_link(link: Link) -> str:
    return f"<[{link.chip_a}, {link.core_a.y}, {link.core_a.x}], [{link.chip_b}, {link.core_b.y}, {link.core_b.x}]>"


def _print_chip(chip: Chip) -> str:
    keywords = {dtype: keyword for keyword, dtype in _KEYWORDS.items()}
    fields = {
        "arch": f"<{chip.arch}>",
        "grid": "{1}x{0}".format(*chip.grid),
        "coord_translation_offsets": "{1}x{0}".format(*chip.translation_offset),
        **{theirs: getattr(chip, ours) for theirs, ours in SIZES.items()},
        "supported_data_types": [f"<{keywords[dtype]}>" for dtype in chip.dtypes if dtype in keywords],
        "supported_tile_sizes": [f" {height}x{width}" for height, width in chip.tiles],
        **{theirs: getattr(chip, ours) for theirs, ours in COUNTS.items()},
        "dram_grid": "{1}x{0}".format(*chip.dram_grid),
        **{theirs: [f"({core.y}, {core.x})" for core in getattr(chip, ours)] for theirs, ours in DRAM_WORKERS.items()},
    }
    texts = {name: f"[{', '.join(value)}]" if isinstance(value, list) else value for name, value in fields.items()}
    return "{" + ", ".join(f"{name} = {text}" for name, text in texts.items()) + "}"
