import shutil
import struct
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.libraries import doubling, library
from ttbin.analysis.hoist.linking import find_linker
from ttbin.errors import FormatError
from ttbin.formats.elf import SharedObject, read_elf
from ttbin.kernels.codegen.machine import object_code
from ttbin.kernels.standalone import portable_target


@pytest.mark.parametrize("style", ["sysv", "gnu"])
def test_symbols_under_either_hash_table(tmp_path, style):
    names = [f"function{number}" for number in range(40)]
    source = "declare void @wanted()\ndeclare extern_weak void @optional()\n" + "\n".join(
        f"define void @{name}() {{\ncall void @wanted()\ncall void @optional()\nret void\n}}" for name in names
    )
    (tmp_path / "a.o").write_bytes(object_code(source, portable_target()))
    subprocess.run([find_linker(), "-shared", f"--hash-style={style}", "a.o", "-o", "a.so"], cwd=tmp_path, check=True)
    found = read_elf((tmp_path / "a.so").read_bytes(), "a.so")
    assert [name for name in found.exports if not name.startswith("_")] == sorted(names)
    assert (found.imports, found.needed) == (("wanted",), ())


@pytest.mark.skipif(not shutil.which("readelf"), reason="needs readelf")
def test_the_systems_libm_as_readelf_sees_it():
    with open("/proc/self/maps") as maps:  # noqa: PTH123
        path = next(line.split()[-1] for line in maps if "/libm.so" in line or "/libm-" in line)
    listing = subprocess.run(["readelf", "-W", "--dyn-syms", path], capture_output=True, text=True, check=True).stdout
    rows = [row for row in map(str.split, listing.splitlines()) if len(row) > 7 and row[4] in ("GLOBAL", "WEAK")]
    with open(path, "rb") as stream:  # noqa: PTH123
        found = read_elf(stream.read(), path)
    assert set(found.exports) == {row[7].partition("@")[0] for row in rows if row[6] != "UND"}
    assert set(found.imports) == {row[7].partition("@")[0] for row in rows if (row[4], row[6]) == ("GLOBAL", "UND")}
    assert "libc.so.6" in found.needed


def test_a_32_bit_big_endian_library():
    parts = [
        b"\x7fELF\1\2\1".ljust(16, b"\0") + struct.pack(">HH5I6H", 3, 20, 1, 0, 52, 0, 0, 52, 32, 2, 0, 0, 0),
        struct.pack(">8I", 1, 0, 0x1000, 0, 300, 300, 6, 0) + struct.pack(">8I", 2, 116, 0x1074, 0, 40, 40, 6, 0),
        struct.pack(">10I", 4, 0x109C, 6, 0x10A4, 5, 0x10D4, 1, 8, 0, 0),
        struct.pack(">2I", 1, 3),
        bytes(16) + struct.pack(">3IBBH", 1, 0, 0, 0x12, 0, 0) + struct.pack(">3IBBH", 6, 0, 0, 0x12, 0, 7),
        b"\0free\0f\0libm.so\0",
    ]
    assert read_elf(b"".join(parts), "x") == SharedObject("ppc", ("f",), ("free",), ("libm.so",))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 1000) | st.integers(-1200, -1), st.integers(0, 255)), max_size=8), st.data())
def test_damage_is_an_error_or_nothing(changes, data):
    elf = bytearray(library(doubling()))
    for position, byte in changes:
        elf[position] = byte
    try:
        found = read_elf(elf[: data.draw(st.none() | st.integers(0, len(elf)))], "x.so")
    except FormatError as error:
        assert str(error).startswith("x.so is not a shared object")
    else:
        assert len(found.exports) < len(elf)
