"""Ops that write into an operand. Each gives that operand's slot new values; no array is ever written."""

from collections.abc import Callable

import numpy as np

from ttbin.kernels.shaping import concat
from ttbin.kernels.tensor import Tensor, arange, where
from ttbin.model.tensor import DType
from ttbin.ops.call import Call, Slot, on_each_device
from ttbin.ops.definition import define
from ttbin.ops.indices import checked
from ttbin.ops.signature import Size, Slot4D
from ttbin.tensors.dtypes import Array

_SKIP = -1  # as a position or a page: write nothing


def _update(call: Call, cache: Slot, x: Slot, write: Callable[..., Tensor], *others: Slot | None) -> list[Slot]:
    def written(cache: Tensor, x: Tensor, *others: Tensor | None) -> list[Tensor]:
        if cache.shape[-1] != x.shape[-1]:
            raise ValueError(f"cannot write {list(x.shape)} into a cache of {list(cache.shape)}")
        stored = x if call.operand(1).dtype is call.operand(0).dtype else call.rounded(x, call.operand(0).dtype)
        return [write(cache, stored, *others)]

    cache.shards = on_each_device(written, cache, x, *others)[0].shards
    return [cache][: len(call.op.results)]  # they once returned the cache


def _pages(pages: Array, cache: Array) -> Array:
    """A page table may hold anything where it is not read."""
    if (outside := (pages < 0) | (pages >= len(cache))).any():
        raise ValueError(f"the page {pages[outside][0]} is not from 0 to {len(cache) - 1}")
    return pages


def _replaced(x: Tensor, part: Tensor, axis: int, start: int) -> Tensor:
    stop = start + part.shape[axis]
    if stop > x.shape[axis]:
        raise ValueError(f"it writes {start} to {stop} of the {x.shape[axis]} that dimension {axis} of the cache has")
    return concat([x.narrow(axis, 0, start), part, x.narrow(axis, stop, None)], axis)


@define("ttnn.fill_cache", whole_mesh=True)
def fill_cache(call: Call, cache: Slot4D, prompt: Slot4D, *, batch_offset: Size = 0) -> list[Slot]:
    """[users, heads, positions, width], both."""

    def write(cache: Tensor, prompt: Tensor) -> Tensor:
        users = cache[batch_offset : batch_offset + prompt.shape[0]]
        if users.shape[0] < prompt.shape[0]:
            raise ValueError(f"the cache has no room for {prompt.shape[0]} users from {batch_offset} on")
        return _replaced(cache, _replaced(users, prompt, 2, 0), 0, batch_offset)

    return _update(call, cache, prompt, write)


@define("ttnn.update_cache", whole_mesh=True)
def update_cache(call: Call, cache: Slot4D, tokens: Slot4D, position: Slot, *, batch_offset: Size = 0) -> list[Slot]:
    """Tokens are [1, heads, users, width]. The offset counts in whichever of the two has more users."""

    def write(cache: Tensor, tokens: Tensor, position: Tensor) -> Tensor:
        users, _, length, _ = cache.shape
        at = checked(call, position.reshape(-1)[:1], length, "position")
        rows, start = tokens.permute(2, 1, 0, 3), batch_offset
        if rows.shape[0] >= users + start:
            rows, start = rows[start : start + users], 0
        old = cache[start : start + rows.shape[0]]
        if rows.shape != (*old.shape[:2], 1, old.shape[3]):
            raise ValueError(f"cannot write {list(tokens.shape)} into {list(cache.shape)} at user {batch_offset}")
        return _replaced(cache, where(arange(length)[:, None].equals(at), rows, old), 0, start)

    # Upstream reads the position from the first device.
    return _update(call, cache, tokens, write, Slot(position.shards[:1]))


@define("ttnn.paged_update_cache", whole_mesh=True)
def paged_update_cache(
    call: Call,
    cache: Slot4D,
    tokens: Slot4D,
    positions: Slot,
    page_table: Slot | None = None,
    *,
    share_cache: bool = False,
) -> list[Slot]:
    """The cache is [pages, heads, positions, width], and tokens are [1, users, heads or more, width]."""

    def scatter(cache: Array, tokens: Array, positions: Array, table: Array | None = None) -> list[Array]:
        _, heads, page_size, _ = cache.shape
        users = np.flatnonzero(positions != _SKIP)
        at = positions[users]
        page = users * (not share_cache) if table is None else table[users, at // page_size]
        updated = cache.copy()
        updated[_pages(page, cache), :, at % page_size] = tokens[0, users, :heads]
        return [updated]

    def write(cache: Tensor, tokens: Tensor, positions: Tensor, table: Tensor | None) -> Tensor:
        if tokens.shape[2] < cache.shape[1] or positions.size < tokens.shape[1]:
            raise ValueError(f"cannot write {list(tokens.shape)} at {positions.size} positions of {list(cache.shape)}")
        positions = positions.reshape(-1)[: tokens.shape[1]].astype(DType.INT32)
        length = cache.shape[2] * (1 if table is None else table.shape[-1])
        operands = [cache, tokens, checked(call, positions, length, "position", lowest=_SKIP)]
        if table is not None:
            call.indexes(table, cache.shape[0])
            operands.append(table.reshape(-1, table.shape[-1]).astype(DType.INT32))
        return call.on_host(scatter, *operands, results=[(cache.shape, cache.dtype)])[0]

    return _update(call, cache, tokens, write, positions, page_table)


@define("ttnn.paged_fill_cache", whole_mesh=True)
def paged_fill_cache(
    call: Call, cache: Slot4D, prompt: Slot4D, page_table: Slot, users: Slot | None = None
) -> list[Slot]:
    """The prompt is [users, heads, positions, width], and `users` says which rows of the page table are theirs."""

    def scatter(cache: Array, prompt: Array, table: Array, users: Array) -> list[Array]:
        updated, at = cache.copy(), np.arange(prompt.shape[2])
        for tokens, user in zip(prompt, users, strict=True):
            page = table[user, at // cache.shape[2]]
            kept = at[page != _SKIP]
            updated[_pages(page[kept], cache), :, kept % cache.shape[2]] = tokens[:, kept].swapaxes(0, 1)
        return [updated]

    def write(cache: Tensor, prompt: Tensor, table: Tensor, users: Tensor | None) -> Tensor:
        table = table.reshape(-1, table.shape[-1]).astype(DType.INT32)
        if prompt.shape[1] != cache.shape[1] or prompt.shape[2] > table.shape[1] * cache.shape[2]:
            raise ValueError(f"cannot write {list(prompt.shape)} into {table.shape[1]} pages of {list(cache.shape)}")
        rows = arange(prompt.shape[0]) if users is None else users.reshape(-1)[: prompt.shape[0]]
        rows = checked(call, rows, table.shape[0], "user")
        call.indexes(table, cache.shape[0])
        return call.on_host(scatter, cache, prompt, table, rows, results=[(cache.shape, cache.dtype)])[0]

    return _update(call, cache, prompt, write, page_table, users)


@define("ttnn.copy", "ttnn.write_tensor", ignoring=("blocking", "cq_id"), whole_mesh=True)
def copy(call: Call, source: Slot, destination: Slot) -> list[Slot]:
    if source.on(0).shape != destination.on(0).shape:
        raise ValueError(f"cannot copy {call.operand(0)} into {call.operand(1)}")
    if (dtype := call.operand(1).dtype) is not call.operand(0).dtype:
        (source,) = on_each_device(lambda x: [call.rounded(x, dtype)], source)
    destination.shards = source.shards
    return []
