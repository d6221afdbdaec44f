"""Writing files so that nothing is lost: a reader sees the old content or the new, never a part."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

from ttbin.errors import Error

StrPath = str | os.PathLike[str]


class _Batch:
    def __init__(self) -> None:
        self.drafts: list[Path] = []
        self.targets: dict[Path, Path] = {}  # of the drafts that are finished
        self.new_folders: list[Path] = []  # outermost first


_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)


@contextmanager
def _attempt(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot {what}: {error.strerror or error}") from error


@contextmanager
def all_or_none() -> Iterator[_Batch]:
    """The files that the block writes appear at its end. If it fails, none does, and the folders that it made go."""
    if outer := _batch.get():
        yield outer
        return
    batch = _Batch()
    try:
        _batch.set(batch)
        yield batch
        for draft, target in batch.targets.items():
            with _attempt(f"write {target}"):
                draft.replace(target)
        batch.new_folders.clear()
    finally:
        _batch.set(None)
        for remove in (*(draft.unlink for draft in batch.drafts), *(new.rmdir for new in batch.new_folders[::-1])):
            with suppress(OSError):
                remove()


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only if the block ends without an exception."""
    with all_or_none() as batch, _attempt(f"write {path}"):
        target = _target(path)
        batch.drafts.append(draft := target.with_name(f".ttbin-{os.urandom(8).hex()}.tmp"))
        # Given a stream that only writes, `np.save` goes around it to C's stdio, and misses a full disk there.
        with draft.open("x+b") as stream:
            yield stream
        if target.exists():
            draft.chmod(target.stat().st_mode)
        batch.targets[draft] = target


def _target(path: StrPath) -> Path:
    target = Path(os.path.realpath(path))
    if target.is_dir() or os.fspath(path).endswith("/"):
        raise Error(f"cannot write {path}: that names a folder, and a file is needed")
    if Path(path).exists() and not Path(path).is_file():
        raise Error(f"cannot write {path}: it is not a regular file")
    return target


def check_writable(path: StrPath) -> None:
    """Refuse now what could not be written after a long run."""
    with _attempt(f"write {path}"):
        if not os.access(_target(path).parent, os.W_OK):
            raise Error(f"cannot write {path}: its folder is missing or read-only")


def make_folder(path: StrPath) -> Path:
    folder = Path(path)
    with all_or_none() as batch, _attempt(f"make the folder {path}"):
        batch.new_folders += [each for each in (*folder.parents[::-1], folder) if not each.exists()]
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def refuse_overwriting(inputs: Iterable[StrPath], *outputs: StrPath | None) -> None:
    """No output may be an input, or another output."""
    read, written = set(map(os.path.realpath, inputs)), set()
    for output in filter(None, outputs):
        if (real := os.path.realpath(output)) in read:
            raise Error(f"{output} is also an input: choose another name for what is written")
        if real in written:
            raise Error(f"two things would be written to the same file, {output}: choose a name for each")
        written.add(real)
