"""Reads the CSV of tt-metal's profiler, and predicts each of its rows."""

import csv
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TextIO

from ttbin.errors import Error, FormatError
from ttbin.files import StrPath
from ttbin.formats.systems import system_named
from ttbin.model.tensor import TensorSpec
from ttbin.ops.costs import Bound, Hardware, Task, cost, family
from ttbin.ops.costs.cells import parse_settings, parse_tensor

MOST_ROWS = 2_000_000
_MOST_PREAMBLE = 100  # lines above the header
_LONGEST_CELL = 1 << 24
_DURATION = "DEVICE KERNEL DURATION [NS]"
_NEEDED = ("OP CODE", "ATTRIBUTES", _DURATION, "CORE COUNT", "INPUT_0_X", "OUTPUT_0_X")
_BLANK = ("", "-", "nan", "n/a", "na", "null", "none", "#n/a")
_NUMBER = re.compile(r"\d{1,18}([.,]\d+)?(e[+-]?\d{1,2})?")
_GROUPED = re.compile(r"([1-9]\d{0,2}([,.'\u2019\s])\d{3}(?:\2\d{3}){0,4})(?!\2)([.,]\d+)?")


class ProfiledOp(NamedTuple):
    op: str
    measured_ns: float | None  # None if the profiler lost it
    predicted_ns: int
    bound: Bound
    line: int


class Errors(NamedTuple):
    ops: int
    measured_ns: float
    predicted_ns: int
    total_error: float
    median_error: float  # of one op, without its sign


@dataclass(frozen=True, slots=True)
class Profile:
    hardware: Hardware
    ops: list[ProfiledOp]

    @property
    def errors(self) -> Errors:
        return _errors(self.ops)

    @property
    def by_family(self) -> dict[str, Errors]:
        groups = defaultdict(list)
        for op in self.ops:
            if op.measured_ns:
                groups[family(op.op)].append(op)
        found = {name: _errors(ops) for name, ops in groups.items()}
        return dict(sorted(found.items(), key=lambda item: -item[1].measured_ns))


def _errors(ops: Iterable[ProfiledOp]) -> Errors:
    pairs = [(op.measured_ns, op.predicted_ns) for op in ops if op.measured_ns]
    measured, predicted = sum(pair[0] for pair in pairs), sum(pair[1] for pair in pairs)
    median = statistics.median(abs(ours / theirs - 1) for theirs, ours in pairs)
    return Errors(len(pairs), measured, predicted, predicted / measured - 1, median)


class _Row:
    """Its cells go by their headings in upper case, and an axis's by that of old profiles, such as INPUT_0_X."""

    def __init__(self, cells: dict[str, str], place: str, delimiter: str) -> None:
        self._cells, self.place, self._delimiter = cells, place, delimiter

    def __contains__(self, column: str) -> bool:
        return column in self._cells

    @property
    def is_device_op(self) -> bool:
        """Signposts, ops on the host and a spreadsheet's totals are not."""
        kind = self.text("OP TYPE").lower()
        return bool(self.text("OP CODE") and (kind == "tt_dnn_device" if kind else self.text("INPUT_0_MEMORY")))

    def text(self, column: str) -> str:
        cell = self._cells.get(column, "").strip()
        return "" if cell.lower() in _BLANK else cell

    def number(self, column: str) -> float | None:
        """A spreadsheet may have grouped the digits, or written a decimal comma. Of `32[19]` it is the 19."""
        cell = self.text(column).lower().rpartition("[")[2].rstrip("]")
        if not cell:
            return None
        if grouped := _GROUPED.fullmatch(cell):
            decimal_mark = "," if self._delimiter == ";" else "."
            if grouped[2] == decimal_mark and cell.count(decimal_mark) == 1 and not grouped[3]:
                raise FormatError(
                    f"{self.place}: {column} is {cell}, which may be thousands or a fraction. "
                    "Save the numbers whole and without separators"
                )
            cell = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
        if not _NUMBER.fullmatch(cell) or (number := float(cell.replace(",", "."))) >= 1 << 60:
            raise FormatError(f"{self.place}: {column} is {self.text(column)[:40]!r}, which is not a count or a time")
        return number

    def tensors(self, side: str) -> tuple[TensorSpec, ...]:
        specs: list[TensorSpec] = []
        while f"{(name := f'{side}_{len(specs)}')}_X" in self and self.text(f"{name}_X"):
            sizes = (self.number(f"{name}_{axis}") for axis in "WZYX")
            shape = tuple(1 if size is None else int(size) for size in sizes)
            details = (self.text(f"{name}_{column}") for column in ("DATATYPE", "LAYOUT", "MEMORY"))
            specs.append(_tensor(shape, *details))
        return tuple(specs)


_tensor = lru_cache(maxsize=4096)(parse_tensor)
_settings = lru_cache(maxsize=4096)(parse_settings)


def compare_profile(path: StrPath, system: StrPath | None = None) -> Profile:
    """`system` names the card, if the profile does not tell or its DRAM is not that of an N150 or a P150."""
    name = os.fspath(path)
    try:
        with Path(name).open(encoding="utf-8-sig", errors="replace", newline="") as stream:
            rows, clues = _read(stream, name)
    except OSError as error:
        raise Error(f"cannot read {name}: {error.strerror or error}") from error
    if not any(measured for _, measured, _ in rows):
        raise FormatError(f"{name} has no device op with a time. Was it profiled with the device profiler on?")
    hardware = clues.hardware(name, system)
    tasks = {task for task, _, _ in rows}
    costs = {task: cost(replace(task, cores=task.cores or hardware.cores), hardware) for task in tasks}
    ops = [ProfiledOp(task.name, ns, round(costs[task].ns), costs[task].bound, line) for task, ns, line in rows]
    return Profile(hardware, ops)


class _Clues:
    """What the rows tell of the chip."""

    def __init__(self) -> None:
        self.archs: set[str] = set()
        self.clocks: list[float] = []
        self.cores = 0

    def note(self, row: _Row) -> None:
        if arch := row.text("DEVICE ARCH").lower():
            self.archs.add("wormhole_b0" if arch.startswith("wormhole") else arch)
        self.cores = max(self.cores, int(row.number("AVAILABLE WORKER CORE COUNT") or 0))
        # A spreadsheet rounds the cycle counts, and then writes them with an exponent.
        if not self.archs and "e" not in row.text("DEVICE FW END CYCLE").lower():
            start, end, ns = (row.number(f"DEVICE FW {part}") for part in ("START CYCLE", "END CYCLE", "DURATION [NS]"))
            if start and end and ns:
                self.clocks.append((end - start) / ns)

    def hardware(self, name: str, system: StrPath | None) -> Hardware:
        if len(self.archs) > 1:
            raise FormatError(f"{name} mixes rows of {' and '.join(sorted(self.archs))}: give one profile at a time")
        if system:
            chip = system_named(system).chips[0]
            if self.archs - {chip.arch}:
                raise Error(f"{name} was measured on {min(self.archs)}, but {system} is {chip.arch}")
            return Hardware.named(chip.arch, self.cores or chip.grid[0] * chip.grid[1], chip.dram_channels)
        if self.archs:
            return Hardware.named(min(self.archs), self.cores)
        for arch in ("wormhole_b0", "blackhole") if self.clocks else ():
            if abs(statistics.median(self.clocks) - Hardware.named(arch).ghz) < 0.05:
                return Hardware.named(arch, self.cores)
        raise Error(f"{name} has no DEVICE ARCH, and no clock that tells the chip: add --system n150 or --system p150")


def _read(stream: TextIO, name: str) -> tuple[list[tuple[Task, float | None, int]], _Clues]:
    rows: list[tuple[Task, float | None, int]] = []
    clues, known = _Clues(), dict[Task, Task]()
    for line, row in _rows(stream, name):
        if not row.is_device_op:
            continue
        if len(rows) == MOST_ROWS:
            raise FormatError(f"{name} has more than {MOST_ROWS:,} ops")
        clues.note(row)
        # The profiler got this column at about the time when the newer kernels came.
        settings = _settings(row.text("ATTRIBUTES"), row.text("MATH FIDELITY"), "PROGRAM HASH" not in row)
        cores = int(row.number("CORE COUNT") or 0)
        if cores > 4096:
            raise FormatError(f"{row.place}: no chip has {cores:,} cores")
        task = Task(row.text("OP CODE"), cores, row.tensors("INPUT"), row.tensors("OUTPUT"), settings)
        ns = row.number(_DURATION)
        rows.append((known.setdefault(task, task), int(ns) if ns and ns.is_integer() else ns, line))
    return rows, clues


def _heading(cell: str) -> str:
    return " ".join(cell.upper().split()).removesuffix("_PAD[LOGICAL]")


def _header(stream: TextIO, name: str) -> tuple[int, str, list[str]]:
    """The header's line, the delimiter and the headings."""
    for number in range(1, _MOST_PREAMBLE):
        line = stream.readline(csv.field_size_limit())
        if "\0" in line:
            raise FormatError(f"{name} is not a CSV in UTF-8. If it is a workbook or UTF-16 text, save it as CSV UTF-8")
        for delimiter in ",;\t|":
            headings = [
                _heading(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if "OP CODE" in headings and len(headings) > 1:
                if missing := [column for column in _NEEDED if column not in headings]:
                    raise FormatError(f"{name} lacks the column {missing[0]}: give the profiler's ops_perf_results.csv")
                if twice := [column for column in _NEEDED if headings.count(column) > 1]:
                    raise FormatError(f"{name} has the column {twice[0]} twice")
                return number, delimiter, headings
    raise FormatError(f"{name} has no header with OP CODE: give the profiler's ops_perf_results.csv")


def _last_needed(headings: list[str]) -> int:
    """A row may end after this column, as some programs drop empty cells at the end."""
    return max(index for index, heading in enumerate(headings) if heading in (*_NEEDED, "OUTPUT_0_MEMORY"))


def _rows(stream: TextIO, name: str) -> Iterator[tuple[int, _Row]]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    line = 0
    try:
        above, delimiter, headings = _header(stream, name)
        needed = _last_needed(headings)
        reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=delimiter != "\t")
        for cells in reader:
            line = above + reader.line_num
            row = _Row(dict(zip(headings, cells, strict=False)), f"{name}, line {line}", delimiter)
            if _heading(row.text("OP CODE").lstrip("\ufeff")) == "OP CODE":  # profiles were joined
                headings = [_heading(cell.lstrip("\ufeff")) for cell in cells]
                needed = _last_needed(headings)
            elif any(cell.strip() for cell in cells[len(headings) :]):
                raise FormatError(f"{row.place} has {len(cells)} cells, and the header only {len(headings)}")
            elif len(cells) > needed:
                yield line, row
            elif row.text("OP TYPE").lower() == "tt_dnn_device":
                raise FormatError(
                    f"{row.place} ends after {len(cells)} of {len(headings)} cells: was the file cut off?"
                )
    except csv.Error as error:
        raise FormatError(f"{name}, after line {line}: {error}") from error
