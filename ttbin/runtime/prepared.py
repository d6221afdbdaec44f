"""Finds convolutions whose weights a real device prepared. A device arranges those to suit the sharding.

ttbin's own prepare ops use one arrangement for all, so it would misread most weights that come from anywhere else.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ttbin.errors import UnsupportedError
from ttbin.kernels.graph import Node, in_dependency_order
from ttbin.kernels.tensor import Tensor
from ttbin.model import kinds
from ttbin.model.attributes import Record
from ttbin.model.tensor import TILE, Shape
from ttbin.ops.call import Call, Slot

_PREPARING = {f"ttnn.prepare_{conv}_{part}" for conv in ("conv2d", "conv_transpose2d") for part in ("weights", "bias")}
CONVERSIONS = {*kinds.CONVERSIONS, "ttnn.assign"}
CONCERNED = {*kinds.CONVOLUTIONS} | _PREPARING | CONVERSIONS


def _is_readable(name: str, shape: Shape, attributes: Mapping[str, Any]) -> bool:
    """Whether a weight is raw, or prepared in the one way that is known: ungrouped, by height, in whole tiles."""
    channels, filters, groups = (attributes[key] for key in ("in_channels", "out_channels", "groups"))
    window = (1, attributes["kernel_size"]) if name == "ttnn.conv1d" else tuple(attributes["kernel_size"])
    if name == "ttnn.conv_transpose2d":
        return shape == (channels, filters // groups, *window)
    if shape[:2] == (filters, channels // groups) and (*[1] * (4 - len(shape)), *shape[2:]) == window:
        return True
    taps = math.prod(window)
    return _is_by_height(attributes) and groups == 1 and (taps == 1 or shape[-2] == taps * channels)


def _is_by_height(attributes: Mapping[str, Any]) -> bool:
    config = attributes.get("conv2d_config")
    return isinstance(config, Record) and config.get("shard_layout") == "height_sharded"


def _unreadable(name: str, attributes: Mapping[str, Any], weight: Slot, bias: Slot | None = None) -> Iterator[Slot]:
    if not _is_readable(name, weight.shards[0].shape, attributes):
        yield weight
    # A bias with a tile or more to spare may be padded for each core, not only at its end.
    if bias and bias.shards[0].shape[-1] >= attributes["out_channels"] + TILE[1] and not _is_by_height(attributes):
        yield bias


class PreparedWeights:
    def __init__(self) -> None:
        self._ours: set[Node] = set()
        self._converted: list[tuple[Tensor, Tensor]] = []
        self._used: list[tuple[Call, list[Node]]] = []

    def note(
        self,
        call: Call,
        name: str,
        attributes: Mapping[str, Any],
        operands: Sequence[Slot | None],
        results: Sequence[Slot | None],
    ) -> None:
        """Is told of each op in `CONCERNED`, once that is lowered."""
        (source, *others), result = filter(None, operands), results[0]
        assert result
        if name in _PREPARING:
            self._ours.update(shard.node for shard in result.shards)
        elif name in CONVERSIONS:
            pairs = zip(result.shards, source.shards, strict=False)
            self._converted += [(after, before) for after, before in pairs if after.node is not before.node]
        else:
            self._used += [
                (call, [each.node for each in slot.shards]) for slot in _unreadable(name, attributes, *others[:2])
            ]

    def foreign(self, links: Iterable[tuple[Tensor, Tensor]]) -> Iterator[tuple[Call, Node]]:
        """Each convolution that would misread its weight, with where that comes from."""
        fed: dict[Node, list[Node]] = {}
        for tensor, source in (*self._converted, *links) if self._used else ():
            if tensor.node not in self._ours:
                fed.setdefault(tensor.node, []).append(source.node)
        for call, weights in self._used:
            origins = in_dependency_order(weights, lambda node: fed.get(node, ()))
            yield from ((call, node) for node in origins if node not in fed and node not in self._ours)


def refusal(call: Call, weight: str) -> Exception:
    problem = f"{weight} was prepared by a device, in an arrangement that ttbin does not know"
    return call.error(f"{problem}. Use a binary that prepares its own weights", UnsupportedError)
