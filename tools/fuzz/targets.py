"""For each parser: what is done with an input, the seeds, and the mutation that knows its structure."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import NamedTuple

import ttbin
from tools.fuzz import seeds
from tools.fuzz.flat_mutations import changed_flatbuffer
from tools.fuzz.mutations import changed_bytes, changed_json, changed_text
from ttbin.formats import golden_file
from ttbin.formats.elf import read_elf
from ttbin.formats.flat import identifier_of
from ttbin.formats.flat.writer import build
from ttbin.formats.layouts import FORMATS, added_folder, upstream_layouts
from ttbin.formats.layouts.adding import add_layouts
from ttbin.formats.layouts.bfbs import REFLECTION
from ttbin.formats.layouts.identify import identify
from ttbin.formats.layouts.stamp import stamp
from ttbin.formats.loading import load_bytes
from ttbin.formats.mlir.printer import print_module
from ttbin.formats.systems import read_ttsys
from ttbin.formats.tensor_files import read_tensors
from ttbin.formats.tensorbin import header
from ttbin.formats.tensorbin.reading import read_tensorbin
from ttbin.formats.ttlm.schema import LAUNCHING, schema_of, version_of
from ttbin.formats.ttlm.writing import write_ttlm
from ttbin.formats.ttnn.container import Container
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.model.binary import Binary

Mutation = Callable[[bytes, bytes, Random], bytes]
_NEW_HASH = "f" * 64


class Target(NamedTuple):
    parse: Callable[[bytes, Path], object]  # given the input, and a file that holds it
    seeds: Callable[[seeds.Folders], Iterator[bytes]]
    mutation: Mutation

    def accepts(self, data: bytes, path: Path) -> bool:
        """Any exception that this lets through is a finding."""
        path.unlink(missing_ok=True)  # the last input may still be mapped
        path.write_bytes(data)
        try:
            self.parse(data, path)
        except ttbin.Error:
            return False
        return True

    def mutate(self, data: bytes, other: bytes, random: Random) -> bytes:
        if random.random() < 0.8:
            with suppress(ttbin.Error):
                return self.mutation(data, other, random)
        return changed_bytes(data, other, random)


def _load(data: bytes, path: Path) -> Binary:
    binary = load_bytes(memoryview(data), str(path))
    list(binary.goldens)
    for program in binary.programs:
        for op in program.ops:
            dict(op.attributes)
    return binary


def _pack(data: bytes, path: Path) -> None:
    """For the newest layout or for an old one. What ttbin writes, it must read."""
    binary, packed = _load(data, path), path.with_suffix(".packed")
    try:
        if binary.light_metal:
            write_ttlm(binary.light_metal, packed)
        else:
            _refuse_large_constants(binary)
            write_ttnn(binary, packed, (None, None, "2025-06-01", "2026-01-01")[len(data) % 4])
    except ttbin.Error:
        return
    try:
        _load(packed.read_bytes(), packed)
    except ttbin.Error as error:
        raise AssertionError(f"ttbin cannot read what it wrote: {error}") from error


def _refuse_large_constants(binary: Binary) -> None:
    """One value for all is written out, which may rightly take 2 GiB."""
    ops = (op for program in binary.programs for op in program.ops)
    if any(op.name == "ttnn.constant" and value.spec.size > 1 << 20 for op in ops for value in op.results):
        raise ttbin.Error("too large to fuzz")


def _ttnn(data: bytes, path: Path) -> None:
    container = Container(data, str(path))
    with suppress(ttbin.Error):
        container.sizes()
    print_module(_load(data, path)).encode()


def _tensors(data: bytes, path: Path) -> None:
    with suppress(ttbin.Error):
        golden_file.load_goldens(path)
    if header.is_tensorbin(data):
        read_tensorbin(path)  # as a tensor op does: `read_tensors` would hide a ValueError
    else:
        read_tensors([path])


def _schema(_: bytes, path: Path) -> None:
    """Adds the layout, and reads a file with it."""
    assert "TTBIN_DATA_DIR" in os.environ, "this would delete the user's own layouts"
    shutil.rmtree(added_folder(), ignore_errors=True)
    with suppress(ttbin.Error):
        add_layouts(path)
    add_layouts(path, _NEW_HASH)
    sample = (seeds.ROOT / "samples/p150.ttsys").read_bytes()
    read_ttsys(sample.replace(identify(sample, "", "ttsys")[0].schema_hash.encode(), _NEW_HASH.encode()), "p150.ttsys")


def _profile(_: bytes, path: Path) -> object:
    from ttbin.analysis.timing.profile import compare_profile

    profile = compare_profile(path)
    return profile.errors, profile.by_family


def _changed_binary(data: bytes, other: bytes, random: Random) -> bytes:
    format = next((name for name, (_, mark) in FORMATS.items() if mark == identifier_of(data)), "ttnn")
    origin, layout = identify(data, "input", format)
    another, roll = random.choice(upstream_layouts(format)), random.random()
    if roll < 0.05:  # the same bytes under another layout, or under one that is not known
        old = (origin.schema_hash or origin.git_hash).encode()
        return data.replace(old, (another.schema_hash or another.commit).encode().ljust(len(old), b"0")[: len(old)])
    if roll < 0.06:  # a file from nothing, since most layouts have no seed
        data = bytes(build(another.schema, stamp(another)))
        for _ in range(12):
            data = changed_flatbuffer(data, another.schema, random, keeping=stamp(another))
        return data
    return changed_flatbuffer(data, layout.schema, random) if layout else changed_bytes(data, other, random)


def _changed_ttlm(data: bytes, _: bytes, random: Random) -> bytes:
    return changed_flatbuffer(data, schema_of(version_of(data, "input") or LAUNCHING), random)


def _changed_tensors(data: bytes, other: bytes, random: Random) -> bytes:
    """A .tensorbin and a safetensors file are both a length, a header and data."""
    end = 8 + int.from_bytes(data[:8], "little")
    if end > len(data):
        return changed_text(data[:128], other[:128], random) + data[128:]
    if data[8:9] == b"{":
        head = changed_json(data[8:end], data[8:end], random)
        head += b" " * (-len(head) % 8)
    else:
        head = changed_flatbuffer(data[8:end], header.SCHEMA, random)
        head += bytes(-len(head) % 8)
    return len(head).to_bytes(8, "little") + head + data[end:]


TARGETS = {
    "ttnn": Target(_ttnn, seeds.ttnn, _changed_binary),
    "mlir": Target(_pack, seeds.mlir, changed_text),
    "json": Target(_pack, seeds.json_forms, changed_json),
    "ttlm": Target(_load, seeds.ttlm, _changed_ttlm),
    "ttm": Target(_load, seeds.ttm_and_ttsys, _changed_binary),
    "tensors": Target(_tensors, seeds.tensors, _changed_tensors),
    "elf": Target(lambda data, path: read_elf(data, str(path)), seeds.elf, changed_bytes),
    "schema": Target(_schema, seeds.schemas, lambda data, _, random: changed_flatbuffer(data, REFLECTION, random)),
    "profile": Target(_profile, seeds.profiles, changed_text),
}
