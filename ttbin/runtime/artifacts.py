"""The files that ttrt leaves for each binary, where it leaves them."""

import os
import shutil
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ttbin.errors import Error
from ttbin.files import StrPath, all_or_none, atomic_write, make_folder
from ttbin.formats.flat import map_file
from ttbin.formats.results import write_json
from ttbin.formats.systems.writing import write_ttsys
from ttbin.formats.torch_file import write_torch
from ttbin.runtime.capacity import chip_for, system_for
from ttbin.runtime.comparison import Comparison
from ttbin.runtime.inputs import Shards
from ttbin.runtime.options import Options
from ttbin.runtime.placement.snapshots import snapshots
from ttbin.runtime.plan import shards_of
from ttbin.runtime.report import Report
from ttbin.tensors.dtypes import Array

if TYPE_CHECKING:
    from ttbin.runtime.session import Session

_DESCRIPTOR = "system_desc.ttsys"
_LONGEST_NAME = 200  # bytes


def artifact_folders(root: StrPath) -> list[Path]:
    """Those below `root` that hold one binary's artifacts."""
    runs = (run for run in Path(root).glob("**/run") if any(run.glob("program_*")))
    return [run.parent for run in runs if run.parent != Path(root) and run.with_name(_DESCRIPTOR).is_file()]


def clean_artifacts(root: StrPath, in_use: Iterable[StrPath]) -> None:
    """Unlike ttrt, this leaves whatever else is in `root`."""
    used = [Path(file).resolve() for file in in_use]
    for folder in artifact_folders(root):
        if inside := next((file for file in used if file.is_relative_to(folder.resolve())), None):
            raise Error(f"cleaning {root} would delete {inside}, which the run needs")
        try:
            shutil.rmtree(folder)
        except OSError as problem:
            raise Error(f"cannot delete {folder}: {problem.strerror or problem}") from problem


def file_name(text: str) -> str:
    """`text` as a part of a file's name."""
    name = "".join(each if each.isprintable() and each not in ':"/\\?*|' else "_" for each in text).encode()
    shortened = name if len(name) <= _LONGEST_NAME else b"%s_%08x" % (name[: _LONGEST_NAME - 9], zlib.crc32(name))
    return shortened.decode(errors="ignore")


@all_or_none()
def save_artifacts(session: "Session", supplied: Sequence[Shards], report: Report) -> Path:
    binary, options = session.binary, session.options
    name = Path(binary.name).name
    root = Path(options.artifact_dir, name)
    folder = make_folder(root / "run" / f"program_{session.program_index}")
    if os.path.isfile(binary.name):  # noqa: PTH113 (`Path.is_file` raises for a name that is too long)
        with atomic_write(root / name) as stream:
            stream.write(map_file(binary.name))
    write_ttsys(system_for(binary, options.system), root / _DESCRIPTOR)
    if options.save_artifacts:
        _save_tensors(folder, supplied, report)
    results: dict[str, dict[int, Any]] = {}
    for check in report.op_checks:
        key, golden = check.golden.key, check.golden.shards
        for device, actual in check.actual.items():
            figures = _figures(actual, golden[device], check.comparisons[device], options)
            results.setdefault(key, {})[device] = figures
            if options.save_golden_tensors:
                write_torch(folder / f"{file_name(key)}_{device}_golden.pt", golden[device].ravel())
                write_torch(folder / f"{file_name(key)}_{device}_device.pt", actual.ravel())
    if report.golden_source:
        write_json(folder / "golden_results.json", results)
    if options.memory and not session.replay:
        chip = chip_for(binary, options.system)
        write_json(folder / "memory_results.json", snapshots(binary, session.program, chip, options.l1_small_size))
    return root


def _save_tensors(folder: Path, supplied: Sequence[Shards], report: Report) -> None:
    for number, shards in enumerate(supplied):
        write_torch(folder / f"input_{number}.pt", shards_of(shards.by_device))
    for number, output in enumerate(report.outputs):
        write_torch(folder / f"device_output_{number}.pt", shards_of(output))
    for number, golden in report.expected.items():
        listed = list(golden.values()) if isinstance(golden, dict) else shards_of(golden)
        arrays = list(map(np.asarray, listed))
        write_torch(folder / f"golden_output_{number}.pt", arrays if arrays[1:] else arrays[0])


def _figures(actual: Array, golden: Array, comparison: Comparison, options: Options) -> dict[str, Any]:
    figures = {"expected_pcc": options.pcc, "actual_pcc": comparison.pcc, "atol": options.atol, "rtol": options.rtol}
    if actual.size != golden.size or not actual.size:
        return figures
    got, want = (each.astype(np.float64).ravel() for each in (actual, golden))
    with np.errstate(all="ignore"):
        errors = np.abs(got - want)
        return figures | {
            "allclose": bool(np.allclose(got, want, options.rtol, options.atol)),
            "max": float(errors.max()),
            "mean_absolute_error": float(errors.mean()),
            "root_mean_square_error": float(np.sqrt(np.square(errors).mean())),
            "cosine_similarity": float(got @ want / (np.linalg.norm(got) * np.linalg.norm(want))),
        }
