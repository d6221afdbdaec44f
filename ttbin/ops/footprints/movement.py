"""Permutes, slices and concatenation."""

from collections.abc import Sequence
from dataclasses import replace

from ttbin.model.tensor import DType, TensorSpec
from ttbin.ops.footprints.layout import replacing, retile
from ttbin.ops.footprints.parts import TILE_SIDE, is_sharded, tile_size, tiles_of
from ttbin.ops.footprints.script import CB, Rule, Script, Tensor
from ttbin.tensors.pages import paging, round_up


def _copy(script: Script, name: str, inputs: Sequence[Tensor], result: TensorSpec, *cbs: CB) -> Tensor:
    output = script.allocate(result)
    if not result.tile or result.dtype.is_block or any(map(is_sharded, (*inputs, output))):
        script.estimate("its CBs are modelled only for interleaved tiles")
    pages = paging(result)
    script.launch(name, pages.num_pages, [CB("pages", 2 * round_up(pages.page_size, 64)), *cbs], inputs, output)
    return output


def permute(script: Script, source: Tensor, order: Sequence[int]) -> Tensor:
    shape, rank = source.spec.shape, len(order)
    if list(order) == sorted(order):
        return source
    swaps_last_two = list(order) == [*range(rank - 2), rank - 1, rank - 2]
    if not swaps_last_two:
        script.estimate("permute picks among several kernels")
    result = replace(source.spec, shape=tuple(shape[axis] for axis in order))
    transposing = CB("transposed", 2 * tile_size(source) * (order[-1] != rank - 1))
    return _copy(script, "Transpose" if swaps_last_two else "Permute", [source], result, transposing)


def _permuted(script: Script, order: Sequence[int]) -> list[Tensor]:
    source, result = script.operands[0], script.results[0]
    if source.spec.memory != result.memory:
        script.estimate("permute picks among several kernels")
        return [_copy(script, "Permute", [source], result)]
    return [permute(script, source, order)]


def _permute(script: Script) -> list[Tensor]:
    return _permuted(script, [axis % len(script.results[0].shape) for axis in script.settings.integers("permutation")])


def _transpose(script: Script) -> list[Tensor]:
    order = list(range(len(script.results[0].shape)))
    first, second = script.settings.integer("dim0"), script.settings.integer("dim1")
    order[first], order[second] = order[second], order[first]
    return _permuted(script, order)


def _through_rows(script: Script, name: str, inputs: Sequence[Tensor], result: TensorSpec) -> Tensor:
    """What cuts through tiles is done on untilized copies."""
    script.estimate("it works on untilized copies, whose CBs are not modelled")
    dtype = DType.BFLOAT16 if result.dtype.is_block else result.dtype
    rows = [retile(script, tensor, replace(tensor.spec, tile=None, dtype=dtype)) for tensor in inputs]
    output = _copy(script, name, rows, replace(result, tile=None, dtype=dtype))
    for tensor in rows:
        script.free(tensor)
    return replacing(script, output, retile(script, output, result))


def _slice(script: Script) -> list[Tensor]:
    source, result = script.operands[0], script.results[0]
    if source.spec == result:
        return [source]
    begins, steps = script.settings.integers("begins"), script.settings.integers("step")
    starts = [begin + size * (begin < 0) for begin, size in zip(begins, source.spec.shape, strict=True)]
    cuts_tiles = any(start % TILE_SIDE for start in starts[-2:]) or any(step != 1 for step in steps)
    if source.spec.tile and cuts_tiles and not is_sharded(source):
        return [_through_rows(script, "Slice", [source], result)]
    return [_copy(script, "Slice", [source], result, CB("position", 4 * max(len(starts), 2)))]


def _concat(script: Script) -> list[Tensor]:
    inputs, result = script.operands, script.results[0]
    if len(inputs) == 1 and inputs[0].spec == result:
        return [inputs[0]]
    axis = script.settings.integer("dim") % len(result.shape) - len(result.shape)
    if result.tile and axis >= -2 and any(tensor.spec.shape[axis] % TILE_SIDE for tensor in inputs):
        if axis == -2 and not any(map(is_sharded, inputs)):
            return [_through_rows(script, "Concat", inputs, result)]
        script.estimate("the CBs that join partial tiles are approximate")
        row = sum(tiles_of(spec).across for spec in (result, *(tensor.spec for tensor in inputs)))
        if (rows := CB("rows", (3 * row - 2) * tile_size(inputs[0]))).size > script.cb_room:
            return [_through_rows(script, "Concat", inputs, result)]
        return [_copy(script, "Concat", inputs, result, rows)]
    return [_copy(script, "Concat", inputs, result)]


RULES: dict[str, Rule] = {
    "ttnn.concat": _concat,
    "ttnn.permute": _permute,
    "ttnn.slice_static": _slice,
    "ttnn.transpose": _transpose,
}
