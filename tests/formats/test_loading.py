import pytest

import ttbin
from ttbin.formats.loading import load_bytes


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_is_named(encoding):
    with pytest.raises(ttbin.Error, match="UTF-16 text"):
        load_bytes(memoryview("module {\n}\n".encode(encoding)), "m.mlir")
