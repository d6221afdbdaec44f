"""What every file that ttbin writes starts with."""

from typing import Any

from ttbin.files import StrPath, atomic_write
from ttbin.formats.flat.writer import Builder
from ttbin.formats.layouts import Layout


def stamp(layout: Layout, schema_hash: str = "") -> dict[str, Any]:
    header = {
        "version": dict.fromkeys(("major", "minor", "patch", "release"), 0),
        "schema_hash": schema_hash or layout.schema_hash,
        # Before there were schema hashes, the commit was all that told the layout.
        "ttmlir_git_hash": layout.commit or "unknown",
    }
    return layout.schema.only_known(layout.schema.root, header)


def write_root(
    path: StrPath, layout: Layout, fields: dict[str, Any], schema_hash: str = "", builder: Builder | None = None
) -> None:
    """Write a root with `fields`, marked as being of `layout`. `builder` may have some of them stored already."""
    content = (builder or Builder(layout.schema)).finish(stamp(layout, schema_hash) | fields)
    with atomic_write(path) as stream:
        stream.write(content)
