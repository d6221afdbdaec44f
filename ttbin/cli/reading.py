"""The summary, the op listing and the size breakdown of `ttbin read`, as lines."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ttbin.analysis.size import Sizes
from ttbin.analysis.summary import op_counts, port_names, release_of
from ttbin.analysis.wording import describe, describe_op, describe_type, plain_attributes
from ttbin.cli.cpu_listing import library_rows
from ttbin.cli.lines import UNLIMITED, bold, columns, counted, fact, flow, styled, tail, terminal_width
from ttbin.cli.output import human_bytes, plain
from ttbin.formats.tensorbin.header import Header
from ttbin.model.binary import Binary, Origin
from ttbin.model.locations import describe_location
from ttbin.model.program import Program
from ttbin.model.system import Chip, System

_MOST_PORTS = 8
_MOST_PROGRAMS = 8
_MOST_COLUMNS = 4
_KINDS = {
    "ttnn": "TTNN binary",
    "ttm": "TTMetal binary",
    "ttsys": "system descriptor",
    "mlir": "TTNN MLIR text",
    "json": "TTNN module as JSON",
}


def summary_lines(binary: Binary, programs: Sequence[Program], sizes: Sizes) -> Iterator[str]:
    if binary.light_metal:
        from ttbin.cli import light_metal

        yield from light_metal.summary_lines(binary, sizes)
        return
    origin, width = binary.origin, terminal_width()
    kind = _KINDS.get(origin.format, origin.format)
    yield f"{bold(binary.name)}: {kind}, {human_bytes(sizes.total)}"
    for label, text in (*_origin_rows(origin), *_system_rows(binary), *_content_rows(binary, sizes)):
        yield fact(label, text)
    public = [program for program in programs if not program.private] or programs
    indices = {program.name: index for index, program in enumerate(binary.programs)}
    for program in public[:_MOST_PROGRAMS]:
        yield ""
        yield f"{bold(f'Program {indices[program.name]}: {program.name}')}, {_extent([program])}"
        yield from _port_lines(program, width)
    shown = {program.name for program in public[:_MOST_PROGRAMS]}
    if others := [program for program in programs if program.name not in shown]:
        adjective = "private" if all(program.private for program in others) else "more"
        yield f"\n{styled(counted(len(others), f'{adjective} program'), 'bold')}, {_extent(others)}"
        yield flow("  ", _abridged([program.name for program in others]), width)
    if counts := op_counts(programs):
        yield f"\n{bold('Ops')}"
        yield from _count_lines(counts, width)


def _extent(programs: Sequence[Program]) -> str:
    return counted(sum(len(program.ops) for program in programs), "op")


def _abridged(names: list[str]) -> list[str]:
    return names if len(names) <= _MOST_PROGRAMS else [*names[:2], "...", names[-1]]


def _origin_rows(origin: Origin) -> Iterator[tuple[str, str]]:
    if origin.format in ("mlir", "json"):
        if origin.note:
            yield "Module", origin.note
        return
    commit = f"commit {origin.git_hash[:8]}" if origin.git_hash.strip("0") not in ("", "unknown") else ""
    version = f"tt-mlir {origin.version}" if origin.version.strip("0.") else ""
    yield "Compiler", ", ".join(filter(None, (release_of(origin), version, commit))) or "not stated"
    schema = f" (schema {origin.schema_hash[:8]})" if origin.schema_hash else ""
    known = f"upstream's of {origin.layout_date}, commit {origin.layout_commit[:8]}"
    yield "Layout", (known if origin.layout_commit else "not upstream's" if origin.layout_date else "unknown") + schema
    if origin.format == "ttnn":
        source = "its payload" if origin.read_from == "payload" else "the module text that it embeds"
        yield "Read from", source + (f" ({origin.note})" if origin.note and origin.layout_date else "")
    elif origin.note:
        yield "Note", origin.note


def _system_rows(binary: Binary) -> Iterator[tuple[str, str]]:
    if binary.system is None:
        yield "System", "not stated"
    else:
        yield from (("" if index else "System", text) for index, text in enumerate(describe_chips(binary.system)))
    if binary.mesh_shape != (1, 1):
        yield "Mesh", "{}x{}; shapes are those on one device".format(*binary.mesh_shape)


def describe_chips(system: System) -> list[str]:
    return [f"{count} x {text}" for text, count in Counter(map(_chip, system.chips)).items()]


def _chip(chip: Chip) -> str:
    dram = human_bytes(chip.dram_channels * chip.dram_channel_size)
    return f"{chip.arch}: {chip.grid[0]}x{chip.grid[1]} workers, {human_bytes(chip.l1_size)} L1 each, {dram} DRAM"


def _content_rows(binary: Binary, sizes: Sizes) -> Iterator[tuple[str, str]]:
    if binary.goldens:
        total = sum(len(golden.value.data) for golden in binary.goldens)
        yield "Goldens", f"{counted(len(binary.goldens), 'tensor')}, {human_bytes(total)}"
    yield from library_rows(binary)
    shares = [f"{name} {size / sizes.total:.0%}" for name, size in sizes.parts.items() if size > sizes.total / 50]
    if len(sizes.parts) > 1:
        yield "Size", ", ".join(shares)


def _port_lines(program: Program, width: int) -> list[str]:
    """Weights can number hundreds, so the inputs that are not weights have the first claim on the room."""
    kinds, (input_names, output_names) = program.input_kinds, port_names(program)
    wanted = sorted(sorted(range(len(kinds)), key=lambda index: kinds[index] != "input")[:_MOST_PORTS])
    rows = [(f"{kinds[n]} {n}", describe_type(program.inputs[n].type)) for n in wanted]
    rows += [(f"output {n}", describe_type(value.type)) for n, value in enumerate(program.outputs[:_MOST_PORTS])]
    room = max(width - 2 - max(map(len, columns(rows)), default=0), 16)
    names = [*(input_names[n] for n in wanted), *output_names]
    ends = [tail(name, room) for name in names]
    lines = columns([(*row, end) for row, end in zip(rows, ends, strict=False)])
    hidden = Counter(kinds) - Counter(kinds[index] for index in wanted)
    hidden["output"] = max(len(program.outputs) - _MOST_PORTS, 0)
    if rest := [counted(count, f"more {kind}") for kind, count in hidden.items() if count]:
        lines.append(styled(plain(f"  and {', '.join(rest)} (--ops lists all)"), "dim"))
    return lines


def _count_lines(counts: dict[str, int], width: int) -> list[str]:
    """In as many columns as fit."""
    cells = [(f"{count:,}", name.removeprefix("ttnn.") + " ") for name, count in counts.items()]
    for across in range(_MOST_COLUMNS, 0, -1):
        height = -(-len(cells) // across)
        padded = cells + [("", "")] * (height * across - len(cells))
        rows = [[text for cell in padded[row::height] for text in cell] for row in range(height)]
        lines = columns(rows, right=range(0, 2 * across, 2))
        if max(map(len, lines)) <= width:
            break
    return lines


def listing_lines(binary: Binary, programs: Sequence[Program], with_attributes: bool) -> Iterator[str]:
    width = terminal_width(in_a_pipe=UNLIMITED)
    indices = {program.name: index for index, program in enumerate(binary.programs)}
    for count, program in enumerate(programs):
        title = bold(f"Program {indices[program.name]}: {program.name}")
        yield "\n" * bool(count) + f"{title}, {'private, ' * program.private}{_extent([program])}"
        digits = len(str(len(program.ops))) + 2
        margin, indent = " " * (digits + 2), digits + 6
        for value, kind, name in zip(program.inputs, program.input_kinds, port_names(program)[0], strict=True):
            yield flow(margin, [f"{program.name_of(value)} = {kind}", describe_type(value.type), name], width, indent)
        for index, op in enumerate(program.ops):
            parts = [describe_op(op, program), *(describe_type(value.type) for value in op.results)]
            # Without its fused activations, a step of the model would seem to be missing.
            listed = plain_attributes(op) if with_attributes else op.activations
            parts += [f"{name}={describe(value)}" for name, value in listed.items()]
            yield flow(f"{index:{digits}}  ", [*parts, describe_location(op.location)], width, indent)
        yield flow(margin, [f"return {', '.join(map(program.name_of, program.outputs))}".rstrip()], width, indent)


def size_lines(binary: Binary, sizes: Sizes) -> Iterator[str]:
    yield f"{bold(binary.name)}: {human_bytes(sizes.total)}"
    shares = {name: size / sizes.total for name, size in sizes.parts.items()}
    rows = [
        (human_bytes(sizes.parts[name]), f"{share:.1%}", name, "#" * round(24 * share))
        for name, share in shares.items()
    ]
    yield from columns(rows, right=[0, 1])
    if sizes.largest:
        yield f"\n{bold('Largest')}"
        yield from columns(
            [(human_bytes(each.size), each.kind, each.type, each.name) for each in sizes.largest], right=[0]
        )


def tensor_file_lines(file: str, header: Header) -> list[str]:
    stored = sum(size for _, size in {(shard.offset, shard.size) for shard in header.shards})
    axes = ", ".join("copied" if axis is None else f"split along {axis}" for axis in header.split_axes)
    mesh = f" on a mesh of {'x'.join(map(str, header.mesh_shape))}" + f" ({axes})" * bool(axes)
    others = dict.fromkeys(str(list(shard.shape)) for shard in header.shards if shard.shape != header.spec.shape)
    rows = [
        ("First shard" if others else "Each shard", describe_type(header.spec)),
        *[("Others", ", ".join(_abridged(list(others))))] * bool(others),
        ("Shards", f"{len(header.shards):,}" + mesh * (len(header.shards) > 1)),
    ]
    return [f"{bold(file)}: tensor, {human_bytes(stored)}", *columns(rows)]
