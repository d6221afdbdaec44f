"""Goldens to and from their tables."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, overload

from ttbin.formats.flat import Schema, Table
from ttbin.formats.flat.mapping import forget_pages
from ttbin.formats.flat.reader import Budget, shared_tables
from ttbin.formats.flat.schema import Unwritable
from ttbin.formats.wire_names import DTYPE_NAMES, read_dtype, read_shape
from ttbin.model.attributes import Dense
from ttbin.model.binary import Golden
from ttbin.model.tensor import row_major_strides

GOLDEN_TYPES = ("GoldenKV", "GoldenTensor")
# Touching a golden's header maps up to 2 MB around it, which adds up in a large file.
_GOLDENS_PER_SWEEP = 8
_GOLDEN_COST = 64  # of the file's budget


class LazyGoldens(Sequence[Golden]):
    """Goldens that are looked for when they are first wanted."""

    def __init__(self, read: Callable[[], tuple[Golden, ...]]) -> None:
        self._read = read

    @cached_property
    def _all(self) -> tuple[Golden, ...]:
        return self._read()

    @overload
    def __getitem__(self, index: int) -> Golden: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Golden]: ...
    def __getitem__(self, index: int | slice) -> Golden | Sequence[Golden]:
        return self._all[index]

    def __len__(self) -> int:
        return len(self._all)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._all == tuple(other)


def read_goldens(root: Table) -> tuple[Golden, ...]:
    """Those of all programs. Of two with the same key and device the later counts, as in ttrt."""
    goldens, budget = {}, Budget(root.buffer)
    for count, (key, device, tensor) in enumerate(_entries(root), 1):
        budget.spend(_GOLDEN_COST + tensor.count("shape"))
        goldens[key, device] = Golden(key, device, _read_tensor(key, tensor))
        if count % _GOLDENS_PER_SWEEP == 0:
            forget_pages(root.buffer.data)
    return tuple(goldens.values())


def _entries(root: Table) -> Iterator[tuple[str, int, Table]]:
    debug_infos = (program["debug_info"] for program in root.each("programs") if "debug_info" in program)
    infos = [debug_info["golden_info"] for debug_info in debug_infos if "golden_info" in debug_info]
    for entry in shared_tables(infos, "golden_map"):
        key, value = entry["key"], entry["value"]
        if isinstance(value, Table):
            yield key, 0, value
        else:
            yield from ((key, shard["device"], shard["value"]) for shard in value)


def _read_tensor(key: str, table: Table) -> Dense:
    shape, dtype, data = read_shape(table), read_dtype(table, table["dtype"]), table["data"]
    if dtype.is_block or len(data) * 8 != math.prod(shape) * dtype.bits:
        raise table.damaged(f"the golden {key} has {len(data):,} bytes, which is not {dtype}{list(shape)}")
    return Dense(shape, dtype, data)


def golden_info(goldens: Iterable[Golden], schema: Schema) -> dict[str, Any]:
    """The GoldenInfo table."""
    by_key: dict[str, list[Golden]] = {}
    for golden in goldens:
        by_key.setdefault(golden.key, []).append(golden)
    entries = []
    for key, shards in by_key.items():
        value: Any = [{"device": shard.device, "value": _tensor_table(shard)} for shard in shards]
        if "tt.target.GoldenDeviceTensor" not in schema.types:
            if [shard.device for shard in shards] != [0]:
                raise Unwritable(f"the golden {key} of several devices: GoldenKV.value holds one tensor")
            value = value[0]["value"]
        entries.append({"key": key, "value": value})
    return {"golden_map": entries}


def _tensor_table(golden: Golden) -> dict[str, Any]:
    shape = golden.value.shape
    return {
        "name": golden.key,
        "shape": shape,
        "stride": row_major_strides(shape),
        "dtype": DTYPE_NAMES[golden.value.dtype],
        "data": golden.value.all_bytes,
    }
