"""fbs/, as the real flatc compiles it, against upstream's newest layouts."""

import pytest

from tests.flatc import FBS, flatc
from tools.derive_schema import own_version, ttlm_version
from ttbin.errors import FormatError
from ttbin.formats.flat.writer import build
from ttbin.formats.layouts import FORMATS, own_layout, upstream_layouts
from ttbin.formats.layouts.bfbs import REFLECTION, read_bfbs

FOREIGN = [f"tt.target.ttnn.Foreign{part}" for part in ("Op", "Value", "Attribute")]


@pytest.mark.parametrize("format", FORMATS)
def test_every_slot_is_as_upstream_has_it(format, tmp_path):
    flatc("--binary", "--schema", "-o", tmp_path, FBS / f"{format}.fbs")
    ours = read_bfbs((tmp_path / f"{format}.bfbs").read_bytes(), "ours")
    upstream = upstream_layouts(format)[-1].schema
    types = dict(ours.types)
    if format == "ttnn":
        assert types["tt.target.ttnn.OpType"]["union"].pop() == ["ForeignOp", FOREIGN[0]]
        assert all(types.pop(name) for name in FOREIGN)
    assert (ours.root, ours.identifier) == (upstream.root, upstream.identifier)
    assert types == {name: upstream.types[name] for name in types}
    # Upstream keeps all common types in one file, so each of its formats has some that it does not use.
    assert all(name.count(".") == 2 for name in upstream.types.keys() - types.keys())


def test_the_shipped_layouts_are_up_to_date():
    """If this fails, run tools/derive_schema.py."""
    flatc("--version")
    date, _, schema_hash, _, changes = own_version()
    assert (own_layout().date, own_layout().schema_hash, own_layout().changes) == (date, schema_hash, changes)
    assert upstream_layouts("ttlm")[0].changes == ttlm_version().changes


def test_a_schema_must_define_its_root():
    tree = {"objects": [], "enums": [], "root": {"name": "Missing"}}
    with pytest.raises(FormatError, match="Missing, is not among its tables"):
        read_bfbs(build(REFLECTION, tree), "x.bfbs")


def test_our_hash_is_none_of_upstreams():
    assert own_layout().schema_hash not in {layout.schema_hash for layout in upstream_layouts("ttnn")}
