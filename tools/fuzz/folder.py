"""What is kept of a target from run to run."""

import hashlib
import re
import traceback
from pathlib import Path
from typing import Any

import numpy as np

MOST_SECONDS, MOST_BYTES = 10, 4 << 30  # for one input
_COUNTS = np.dtype([("inputs", "i8"), ("accepted", "i8"), ("slowest", "f8")])


def digest(data: bytes) -> str:
    return hashlib.sha1(data).hexdigest()[:12]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.current, self.log = path, path / "input", path / "log"
        self.seeds, self.corpus, self.findings = path / "seeds", path / "corpus", path / "findings"
        for folder in (self.seeds, self.corpus, self.findings):
            folder.mkdir(parents=True, exist_ok=True)

    def counts(self, mode: Any = "r+") -> Any:
        """Mapped from a file, so that they outlive a process that dies."""
        return np.memmap(self.path / "counts", _COUNTS, mode, shape=1)[0]

    def keep_exception(self, error: Exception, data: bytes) -> None:
        """Two findings are the same if they have the same type and the same last line in ttbin."""
        frames = traceback.extract_tb(error.__traceback__)
        last = next((frame for frame in reversed(frames) if "/ttbin/" in frame.filename), frames[-1])
        name = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        self.keep(name, data, "".join(traceback.format_exception(error, limit=-12)))

    def keep(self, name: str, data: bytes, account: str) -> None:
        """Of each finding, the shortest input."""
        path = self.findings / re.sub(r"[^\w-]", "_", name)
        if not path.exists() or len(data) < path.stat().st_size:
            path.write_bytes(data)
        path.with_suffix(".txt").write_text(account, errors="backslashreplace")

    def failing(self) -> list[Path]:
        """The inputs whose findings have been seen since `forget_findings`."""
        return [path.with_suffix("") for path in sorted(self.findings.glob("*.txt"))]

    def forget_findings(self) -> None:
        """Their inputs join the corpus, so those that still fail are found again at once."""
        for path in self.failing():
            path.with_suffix(".txt").unlink()
            path.replace(self.corpus / digest(path.read_bytes()))
