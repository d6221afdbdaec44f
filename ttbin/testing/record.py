"""What is pinned of a binary: its structure, peak memory and predicted time, and a fingerprint of each op's values.

The fingerprints fail nothing. They say where a failure begins, at a few hundred bytes for each op.
"""

import json
import math
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ttbin.analysis.alignment import Pair, align
from ttbin.analysis.timing import predict
from ttbin.analysis.wording import describe, describe_type
from ttbin.errors import FormatError
from ttbin.files import atomic_write
from ttbin.formats.results import strict
from ttbin.model.binary import Binary
from ttbin.runtime.capacity import chip_for
from ttbin.runtime.inputs import Shards
from ttbin.runtime.placement import place
from ttbin.runtime.plan import shards_of
from ttbin.runtime.report import name_site
from ttbin.runtime.runner import run_watched
from ttbin.runtime.session import Session
from ttbin.runtime.watching import Executed, Site, Watcher, sites
from ttbin.tensors.dtypes import Array

TIME_TOLERANCE = 0.01
_SAMPLED = 12
_CARRIERS = ("ttcore.load_cached", "ttnn.to_device", "ttnn.from_device", "ttnn.to_memory_config")  # of others' values
_PARTS = {"name": "its name", "operands": "its operands", "results": "its results"}
Entry = dict[str, Any]


def _sites(binary: Binary) -> list[Site]:
    """Deallocations show in the peak memory."""
    found = {(s.function, s.number): s for p in binary.programs[::-1] if not p.private for s in sites(binary, p)}
    return [site for site in found.values() if site.op.name != "ttnn.deallocate"]


def _entry(site: Site) -> Entry:
    """Without the location: a line that moves in a source file changes no program."""
    op = site.op
    return {
        "op": site.label,
        "name": op.name,
        "operands": " ".join(f"%{value.id}" for value in op.operands),
        "attributes": {name: describe(value) for name, value in sorted(op.attributes.items())},
        "results": "; ".join(describe_type(value.type) for value in op.results),
    }


def structure(binary: Binary) -> Entry:
    signatures = {
        program.name: {
            "inputs": [describe_type(value.type) for value in program.inputs],
            "outputs": [f"%{value.id}" for value in program.outputs],
        }
        for program in binary.programs
        if not program.private
    }
    system = {} if binary.programs or not binary.system else {"system": json.loads(json.dumps(asdict(binary.system)))}
    return {"programs": signatures, **system, "ops": list(map(_entry, _sites(binary)))}


def costs(binary: Binary, session: Session) -> Entry:
    """`binary` is the session's as it was loaded."""
    options = session.options
    timing = predict(binary, options.program_index, options.system, options.l1_small_size)
    placement = timing.placement or place(binary, binary.programs[0], chip_for(binary, options.system))
    peaks = {kind.value: peak.bytes_per_bank for kind, peak in placement.peaks.items()}
    return {"peak_bytes_per_bank": peaks, "device_ns": timing.device_ns}


def _checksum(arrays: Iterable[Array]) -> str:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, checksum)
    return f"{checksum:08x}"


def _fingerprint(executed: Executed) -> Entry:
    arrays = [shard for each in executed.results for shard in shards_of(each)]
    first = arrays[0].ravel()
    # Steps of the golden ratio fall into no rhythm of rows or columns.
    places = (np.arange(1, _SAMPLED + 1) * (math.sqrt(5) - 1) / 2 % 1 * first.size).astype(int)[: first.size]
    return {"crc": _checksum(arrays), "sample": [float(f"{float(value):.4g}") for value in first[places]]}


def fingerprints(session: Session, supplied: Sequence[Shards]) -> dict[tuple[str, int], Entry]:
    """By function and number, as they ran. Only an op's first run counts: in a loop, an error spreads to all ops."""
    taken: dict[tuple[str, int], Entry] = {}

    def take(executed: Executed) -> None:
        if executed.site[:2] not in taken:
            taken[executed.site[:2]] = _fingerprint(executed)

    watcher = Watcher([site for site in _sites(session.binary) if site.op.name not in _CARRIERS], take)
    run_watched(session.binary, session.program, session.options, supplied, watcher)
    return taken


def with_values(pins: Entry, session: Session) -> Entry:
    supplied = session.supplied()
    taken = fingerprints(session, supplied)
    ops = [entry | taken.get(site[:2], {}) for entry, site in zip(pins["ops"], _sites(session.binary), strict=True)]
    return pins | {"inputs_crc": _checksum(array for each in supplied for array in each.arrays), "ops": ops}


def write_record(path: Path, record: Entry) -> None:
    """Each op has a line, for the sake of diffs."""
    head = "".join(f' "{key}": {json.dumps(value)},\n' for key, value in record.items() if key != "ops")
    ops = ",\n".join(f"  {json.dumps(strict(entry))}" for entry in record["ops"])
    with atomic_write(path) as stream:
        stream.write(f'{{\n{head} "ops": [\n{ops}\n ]\n}}\n'.encode())


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError) as problem:
        raise FormatError(f"{path} is damaged ({problem!r}): record it again with --ttbin-update") from None


def _aligned(old: Sequence[Entry], new: Sequence[Entry]) -> list[Pair]:
    def keys(entry: Entry) -> tuple[str, ...]:
        name, results = str(entry["name"]), str(entry["results"])
        return f"{name}{results}{sorted(entry['attributes'].items())}", name + results, name

    return align(list(map(keys, old)), list(map(keys, new)))


def _changes(old: Entry, new: Entry) -> Iterator[str]:
    pairs = [(words, old[key], new[key]) for key, words in _PARTS.items()]
    for name in sorted(old["attributes"].keys() | new["attributes"].keys()):
        pairs.append((name, old["attributes"].get(name, "none"), new["attributes"].get(name, "none")))
    return (f"{words} {after}, recorded as {before}" for words, before, after in pairs if before != after)


def _structural_changes(old: Sequence[Entry], new: Sequence[Entry], among: Sequence[Site]) -> list[str]:
    """An op that comes or goes renames all later values, so changes of operands alone come last."""
    changes: list[tuple[bool, str]] = []
    for before, after in _aligned(old, new):
        if after is None and before is not None:
            changes.append((False, f"op {old[before]['op']} {old[before]['name']} of the record is gone"))
        elif after is not None and before is None:
            changes.append((False, f"op {name_site(among[after])} is new"))
        elif before is not None and after is not None and (found := list(_changes(old[before], new[after]))):
            is_renaming = len(found) == 1 and old[before]["operands"] != new[after]["operands"]
            changes.append((is_renaming, f"op {name_site(among[after])} has {'; '.join(found)}"))
    return [text for is_renaming, text in changes if not is_renaming] or [text for _, text in changes]


def broken_pins(record: Mapping[str, Any], pins: Entry, binary: Binary) -> Iterator[str]:
    """A figure that is left out of the record is not pinned."""
    if "ops" in record and (changes := _structural_changes(record["ops"], pins["ops"], _sites(binary))):
        yield f"structure: {changes[0]}" + f" (and {len(changes) - 1:,} more ops changed)" * (len(changes) > 1)
    elif record.get("programs", pins["programs"]) != pins["programs"]:
        yield "structure: its programs do not take and return what was recorded"
    if record.get("system", pins.get("system")) != pins.get("system"):
        yield "structure: it does not describe the system that was recorded"
    for kind, recorded in record.get("peak_bytes_per_bank", {}).items():
        if (peak := pins["peak_bytes_per_bank"][kind]) != recorded:
            yield f"peak {kind.upper()}: {peak:,} bytes in each bank, recorded as {recorded:,}"
    if "device_ns" in record and not math.isclose(pins["device_ns"], record["device_ns"], rel_tol=TIME_TOLERANCE):
        yield f"predicted time: {pins['device_ns']:,} ns, recorded as {record['device_ns']:,}"


def _sampled_error(old: Entry, new: Entry) -> float:
    if len(old["sample"]) != len(new["sample"]):
        return math.inf
    before, after = (np.array(list(map(float, entry["sample"]))) for entry in (old, new))
    with np.errstate(all="ignore"):
        errors = np.where((before == after) | (np.isnan(before) & np.isnan(after)), 0, after - before)
        error = np.linalg.norm(errors) / np.linalg.norm(before[np.isfinite(before)]) if errors.any() else 0
    return float(np.nan_to_num(error, nan=math.inf, posinf=math.inf))


def differing_values(session: Session) -> list[str]:
    """Where this run's values leave the recorded ones. It takes a run."""
    assert session.beside
    record = session.beside.read_record()
    if "inputs_crc" not in record:
        return []
    supplied = session.supplied(session.options.inputs)
    if _checksum(array for each in supplied for array in each.arrays) != record["inputs_crc"]:
        return [f"the inputs are not those that {session.beside.record.name} was recorded with"]
    among, taken = _sites(session.binary), fingerprints(session, supplied)
    with reading(session.beside.record):
        pairs = _aligned(record["ops"], list(map(_entry, among)))
        recorded = {among[j][:2]: (among[j], record["ops"][i]) for i, j in pairs if i is not None and j is not None}
        differing = [
            (site, _sampled_error(old, new))
            for key, new in taken.items()
            if key in recorded
            for site, old in [recorded[key]]
            if old.get("crc", new["crc"]) != new["crc"]
        ]
    lines = [_told("first op that differs", *each) for each in differing[:1]]
    far = [each for each in differing if each[1] > session.tolerance.noise]
    return lines + [_told("first op that is far off", *each) for each in far[:1] if each is not differing[0]]


def _told(heading: str, site: Site, error: float) -> str:
    size = f"by about {error:.2g} of its size" if error else "in few of its values, or in their last bits"
    return f"{heading}: {name_site(site)}, {size}"
