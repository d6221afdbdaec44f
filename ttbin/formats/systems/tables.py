"""A system to and from the SystemDesc table."""

from collections.abc import Mapping
from typing import Any

from ttbin.formats.flat import Schema, Table
from ttbin.formats.wire_names import DTYPE_NAMES, core_struct, read_dtype, read_keyword
from ttbin.model.cores import CoreCoord
from ttbin.model.system import Chip, Cpu, Link, System

# The types that `read_system` looks at.
SYSTEM_TYPES = ("SystemDesc", "ChipDesc", "ChipChannel", "ChipCapability", "Arch")

# A chip's plain numbers, by upstream's names for them, in upstream's order.
SIZES = {
    "l1_size": "l1_size",
    "num_dram_channels": "dram_channels",
    "dram_channel_size": "dram_channel_size",
    "noc_l1_address_align_bytes": "l1_alignment",
    "pcie_address_align_bytes": "pcie_alignment",
    "noc_dram_address_align_bytes": "dram_alignment",
    "l1_unreserved_base": "l1_unreserved_base",
    "erisc_l1_unreserved_base": "ethernet_l1_unreserved_base",
    "dram_unreserved_base": "dram_unreserved_base",
    "dram_unreserved_end": "dram_unreserved_end",
}
COUNTS = {
    "dst_physical_size_tiles": "dst_tiles",
    "num_cbs": "circular_buffers",
    "num_compute_threads": "compute_threads",
    "num_datamovement_threads": "data_movement_threads",
}
DRAM_WORKERS = {
    "dram_bank_to_logical_worker_noc0": "noc0_dram_workers",
    "dram_bank_to_logical_worker_noc1": "noc1_dram_workers",
}
_ARCH_BY_L1_SIZE = {1_499_136: "wormhole_b0", 1_572_864: "blackhole"}
_ORIGIN = {"x": 0, "y": 0}


def read_system(table: Table, layout_is_guessed: bool = False) -> System:
    """With a guessed layout, the chips must also make sense."""
    table.to_dict()  # verifies all of it, and bounds the work below
    if not (chips := table["chip_descs"]):
        raise table.damaged("the system descriptor has no chip")
    system = System(
        chips=tuple(map(_read_chip, chips)),
        chip_ids=table.get("chip_desc_indices", ()),
        host_attached=tuple(_is_host_attached(flags) for flags in table.get("chip_capabilities", ())),
        coordinates=tuple(tuple(place.values()) for place in table.get("chip_coords", ())),
        links=tuple(map(_read_link, table.get("chip_channels", ()))),
        cpus=tuple(Cpu(str(cpu["role"]).lower(), cpu.get("target_triple", "")) for cpu in table.get("cpu_descs", ())),
    )
    if layout_is_guessed and not (all(map(_is_filled, chips)) and all(map(_makes_sense, system.chips))):
        raise table.damaged("the system descriptor describes no real chip")
    return system


def _is_host_attached(flags: str | int) -> bool:
    """No flag or several come as a number. There were several only while PCIe was one, and HostMMIO the second."""
    return flags == "HostMMIO" if isinstance(flags, str) else bool(flags & 2)


def _is_filled(table: Table) -> bool:
    """Writers set every field of a chip, so a table that stops early is of an older layout."""
    return list(table.type.fields)[-1] in table


def _makes_sense(chip: Chip) -> bool:
    # The numbers of the architectures once shifted with no other change, so only the chip's memory tells them apart.
    is_arch_right = _ARCH_BY_L1_SIZE.get(chip.l1_size, chip.arch) == chip.arch
    counts = (chip.dst_tiles, chip.circular_buffers, chip.compute_threads, chip.data_movement_threads)
    sides = [side for pair in (chip.grid, *chip.tiles) for side in pair]
    return is_arch_right and all(0 < side < 256 for side in sides) and max(counts) <= 1024


def _xy(point: Mapping[str, int]) -> tuple[int, int]:
    return point["x"], point["y"]


def _read_chip(table: Table) -> Chip:
    stated: dict[str, Any] = {ours: table.get(theirs, 0) for theirs, ours in (SIZES | COUNTS).items()}
    stated["dst_tiles"] = stated["dst_tiles"] or table.get("dst_register_size_tiles", 0)
    for theirs, ours in DRAM_WORKERS.items():
        stated[ours] = tuple(CoreCoord(**core) for core in table.get(theirs, ()))
    return Chip(
        arch=read_keyword(table, "arch"),
        grid=_xy(table["grid_size"]),
        translation_offset=_xy(table.get("coord_translation_offsets", _ORIGIN)),
        dtypes=tuple(read_dtype(table, name) for name in table.get("supported_data_types", ())),
        tiles=tuple(_xy(tile)[::-1] for tile in table.get("supported_tile_sizes", ())),
        dram_grid=_xy(table.get("dram_grid_size", _ORIGIN)),
        **stated,
    )


def _read_link(channel: Mapping[str, Any]) -> Link:
    a, b = (channel.get(f"device_id{end}", channel.get(f"endpoint{end}")) for end in "01")
    core_a, core_b = (CoreCoord(**channel.get(f"ethernet_core_coord{end}", _ORIGIN)) for end in "01")
    return Link(a, core_a, b, core_b)


def dim2d(x: int, y: int) -> dict[str, int]:
    return {"x": x, "y": y}


def system_table(system: System, schema: Schema) -> dict[str, Any]:
    """The table in `schema`'s layout, without what that layout does not describe."""
    capabilities = schema.types["tt.target.ChipCapability"]["enum"]
    table = {
        "cpu_descs": [{"role": cpu.role.capitalize(), "target_triple": cpu.triple} for cpu in system.cpus],
        "chip_descs": [_chip_table(chip, schema) for chip in system.chips],
        "chip_desc_indices": system.chip_ids,
        "chip_capabilities": [sum(capabilities.values()) if attached else 0 for attached in system.host_attached],
        "chip_coords": [dict(zip(("rack", "shelf", "y", "x"), place, strict=True)) for place in system.coordinates],
        "chip_channels": [_link_struct(link) for link in system.links],
    }
    return schema.only_known("tt.target.SystemDesc", table)


def _chip_table(chip: Chip, schema: Schema) -> dict[str, Any]:
    known_dtypes = schema.types["tt.target.DataType"]["enum"]
    no_cores: dict[str, list[object]] = {"dram": [], "eth": [], "eth_inactive": []}
    table = {
        **{theirs: getattr(chip, ours) for theirs, ours in (SIZES | COUNTS).items()},
        **{theirs: list(map(core_struct, getattr(chip, ours))) for theirs, ours in DRAM_WORKERS.items()},
        "arch": chip.arch.capitalize(),
        "grid_size": dim2d(*chip.grid),
        "coord_translation_offsets": dim2d(*chip.translation_offset),
        "supported_data_types": [DTYPE_NAMES[dtype] for dtype in chip.dtypes if DTYPE_NAMES[dtype] in known_dtypes],
        "supported_tile_sizes": [dim2d(width, height) for height, width in chip.tiles],
        "dram_grid_size": dim2d(*chip.dram_grid),
        "dst_register_size_tiles": chip.dst_tiles,
        # Compilers of their time follow these two without checking that they are there.
        "physical_helper_cores": no_cores,
        "physical_cores": {"worker": [], **no_cores},
    }
    return schema.only_known("tt.target.ChipDesc", table)


def _link_struct(link: Link) -> dict[str, Any]:
    ends = ((0, link.chip_a, link.core_a), (1, link.chip_b, link.core_b))
    return {
        name: value
        for end, chip, core in ends
        for name, value in (
            (f"device_id{end}", chip),
            (f"endpoint{end}", chip),
            (f"ethernet_core_coord{end}", core_struct(core)),
        )
    }
