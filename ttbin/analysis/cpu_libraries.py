"""What `ttbin read` says about a binary's CPU libraries, which it never loads, and how it saves them."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ttbin.errors import Error
from ttbin.files import StrPath, all_or_none, atomic_write
from ttbin.formats.cpu_calls import CpuCall, CpuLibraries
from ttbin.model.binary import Binary
from ttbin.model.locations import describe_location

_FUNCTION = re.compile(r'^[ \t]*+(?:llvm|func)\.func (?:\w+ )?@"?([^\s"(]+)', re.MULTILINE)


def list_libraries(binary: Binary) -> list[dict[str, Any]]:
    """Data for JSON. A library that cannot be read has a `problem` in place of its architecture and symbols."""
    libraries = CpuLibraries(binary)
    listed: dict[int, dict[str, Any]] = {}
    for number, elf in binary.cpu_libraries.items():
        listed[number] = {"id": number, "bytes": len(elf)}
        try:
            listed[number] |= asdict(libraries.describe(number))
        except Error as error:
            listed[number]["problem"] = str(error)
        listed[number]["calls"] = []
    for call in libraries.calls:
        if call.library in listed:
            listed[call.library]["calls"].append(_call(libraries, call))
    return list(listed.values())


def _call(libraries: CpuLibraries, call: CpuCall) -> dict[str, Any]:
    try:
        convention = str(libraries.convention(call))
    except Error:
        convention = "unknown"
    return {
        "symbol": call.symbol,
        "convention": convention,
        "program": call.program.name,
        "op": call.position,
        "operands": [str(value.type) for value in call.op.operands],
        "results": [str(value.type) for value in call.op.results],
        "location": describe_location(call.op.location),
    }


def nested_modules(binary: Binary) -> dict[str, dict[str, list[str]]]:
    """The names in the device module and, if there is one, in the CPU module."""
    called = [name for call in CpuLibraries(binary).calls for name in call.op.callees]
    device = {"functions": [program.name for program in binary.programs], "declarations": [*dict.fromkeys(called)]}
    if not (binary.module.cpu_module or binary.cpu_libraries):
        return {"device_module": device}
    return {"device_module": device, "cpu_module": {"functions": _FUNCTION.findall(binary.module.cpu_module)}}


@all_or_none()
def save_libraries(binary: Binary, path: StrPath) -> list[Path]:
    """One library goes to `path`. Several have their ids put before its suffix."""
    if not binary.cpu_libraries:
        raise Error(f"{binary.name} has no CPU library")
    wanted, saved = Path(path), []
    for number, elf in binary.cpu_libraries.items():
        saved.append(
            wanted if len(binary.cpu_libraries) == 1 else wanted.parent / f"{wanted.stem}.{number}{wanted.suffix}"
        )
        with atomic_write(saved[-1]) as stream:
            stream.write(elf)
    return saved
