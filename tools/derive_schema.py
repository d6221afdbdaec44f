"""Compile fbs/ into the layouts that ttbin ships: its own of .ttnn files, and that of .ttlm files. Needs flatc.

usage: python tools/derive_schema.py
"""

import hashlib
from pathlib import Path

from ttbin.formats.layouts import history_path, upstream_layouts
from ttbin.formats.layouts.adding import compile_schema, compressed_history
from ttbin.formats.layouts.bfbs import read_bfbs
from ttbin.formats.layouts.history import Version, print_changes
from ttbin.formats.ttlm.schema import LAUNCHING

FBS = Path(__file__).resolve().parent.parent / "fbs"


def _definitions(file: str) -> str:
    return print_changes(read_bfbs(compile_schema(FBS / file, FBS), file).types)


def own_version() -> Version:
    """Its hash is that of its definitions, so comments and the version of flatc have no effect on it."""
    changes = _definitions("ttnn.fbs")
    return Version(upstream_layouts("ttnn")[-1].date, "", hashlib.sha256(changes.encode()).hexdigest(), (), changes)


def ttlm_version() -> Version:
    return Version(LAUNCHING, "", "", (), _definitions("ttlm.fbs"))


if __name__ == "__main__":
    for name, version in (("own", own_version()), ("ttlm", ttlm_version())):
        history_path(name).write_bytes(compressed_history([version]))
