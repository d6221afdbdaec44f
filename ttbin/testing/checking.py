"""A binary as a test: checking it against its goldens and its record, and making those."""

import os
from contextlib import nullcontext
from pathlib import Path

from ttbin.analysis.extract import as_goldens
from ttbin.errors import Error
from ttbin.files import all_or_none, atomic_write
from ttbin.formats.beside import Beside
from ttbin.formats.golden_file import write_goldens
from ttbin.formats.loading import load
from ttbin.model.binary import Binary, Golden, side_of
from ttbin.runtime.goldens import find_goldens
from ttbin.runtime.session import Session
from ttbin.testing import record
from ttbin.testing.case import run_once

MOST_STORED_INPUT_BYTES = 4 << 20  # larger seeded inputs are made again for each test
_NOT_RUN = ("ttm", "ttsys")


class UnknownInputs(Error):
    """A binary has expected outputs, but not the inputs that give them."""


def _opened(binary: Binary) -> Session | nullcontext[None]:
    return nullcontext() if binary.origin.format in _NOT_RUN else Session(binary, enable_golden=True)


def _require_inputs(session: Session) -> None:
    if (goldens := session.goldens) and goldens.inputs is None and not goldens.is_seeded:
        raise UnknownInputs(f"{session.binary.name} has goldens, but not the inputs that they were made with")


def check(path: Path) -> list[str]:
    """All that is not as it should be."""
    binary, beside = load(path), Beside.of(path)
    recorded, problems = beside.read_record(), list[str]()
    with _opened(binary) as session:
        pins = record.structure(binary) if recorded else {}
        if session:
            _require_inputs(session)
            summary = run_once(session)
            if summary["passed"] is None:
                raise Error(f"{path} has nothing to compare its outputs with: record them with --ttbin-update")
            problems += summary["problems"]
            pins |= record.costs(binary, session) if recorded else {}
        with record.reading(beside.record):
            broken = list(record.broken_pins(recorded, pins, binary)) if recorded else []
        if session and not session.replay and (problems or broken):
            problems += record.differing_values(session)
    return problems + broken


def update(path: Path) -> list[str]:
    """Record the binary as it is. Expected values from elsewhere stay, and it must pass those."""
    binary, beside = load(path), Beside.of(path)
    options = beside.read_record().get("options", {})
    pins, tensors = record.structure(binary), None
    with _opened(binary) as session:
        if session:
            others = beside._replace(recorded=Path(os.devnull, "none"))  # a file that cannot exist
            session.goldens = find_goldens(session.binary, session.program, others, session.options.split is None)
            _require_inputs(session)
            summary = run_once(session)
            if summary["problems"]:
                return [*summary["problems"], *([] if session.replay else record.differing_values(session))]
            pins |= record.costs(binary, session)
            pins = pins if session.replay else record.with_values(pins, session)
            if summary["passed"] is None or (session.replay and not summary["compares"] and not session.goldens):
                tensors = _tensors_to_record(session)
    with all_or_none():
        if tensors is not None:
            with atomic_write(beside.recorded) as stream:
                write_goldens(tensors, stream)
        record.write_record(beside.record, {"options": options, **pins})
    return []


def _tensors_to_record(session: Session) -> list[Golden]:
    seeded = [] if session.goldens else session.supplied()
    is_small = sum(array.nbytes for shards in seeded for array in shards.arrays) <= MOST_STORED_INPUT_BYTES
    inputs = [shards.by_device for shards in seeded] if is_small else []
    return [*as_goldens("input", inputs), *as_goldens("output", session.run())]


def has_goldens(path: Path) -> bool:
    """A file that cannot be read counts, so that it fails and does not go unnoticed."""
    try:
        beside = Beside.of(path)
        if any(file.is_file() for file in (beside.expected, beside.recorded, beside.record)):
            return True
        binary = load(path)
        if binary.light_metal:
            return any(op.name.lower().endswith("compare") for op in binary.programs[0].ops)
        return any(side_of(golden.key) != "input" for golden in binary.goldens)
    except Error:
        return True
