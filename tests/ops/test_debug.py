import numpy as np
import pytest

import ttbin
from tests.meshes import main_of

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.checks("debug.annotate", "debug.region_start", "debug.region_end", against="values pass unchanged")
@pytest.mark.checks("debug.breakpoint", "debug.memory_snapshot", "debug.print", against="values pass unchanged")
def test_debug_ops_change_nothing_and_log_only_text(tmp_path, caplog):
    builder, main, x = main_of(X)
    y = main.op("debug.annotate", main.op("assign", x, result=x.type), annotation="note", result=x.type)
    for name in ("debug.region_start", "debug.region_end"):
        y = main.op(name, y, region_id="a", result=x.type)
    main.add("debug.breakpoint", y)
    main.add("debug.memory_snapshot", y, file_path=str(tmp_path / "memory.txt"))
    main.add("debug.print", y, message="here\x1b[2J")
    main.returns(y)
    np.testing.assert_array_equal(ttbin.run(builder.build(), [X], loops=2)[0], X)
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "debug.breakpoint",
        "debug.memory_snapshot",
        "debug.print",
    ] * 2
    assert caplog.messages[2] == r"debug.print: 'here\x1b[2J'"
    assert not list(tmp_path.iterdir())
