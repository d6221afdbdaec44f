"""Measures what one op's error does to the outputs: the reference runs with that error added, and no other."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np

from ttbin.analysis.accuracy.streams import Operands, Stream, pairs, widened, written
from ttbin.analysis.accuracy.what_if import Change
from ttbin.ops.call import Call, Slot, shards_in
from ttbin.ops.numerics import Numerics, rounded
from ttbin.runtime.lowering import Observer, Slots
from ttbin.runtime.watching import Site, SiteFinder
from ttbin.tensors.dtypes import Array
from ttbin.tensors.rounding import Rounding

# The device's run has written their files and messages already.
_REPORTING = ("ttnn.dump_tensor", "debug.dump", "debug.print", "debug.breakpoint", "debug.memory_snapshot")


class Probe(Observer):
    """Watches a run of the reference. One plan serves all the sites: each run adds the error of the `active` one."""

    def __init__(self, sites: Iterable[Site], changes: Mapping[str, Change], numerics: Numerics) -> None:
        self._site_of = SiteFinder(sites)
        self._changes, self._numerics = changes, numerics
        self._before: list[Operands] = []
        self.active = ""

    def before(self, call: Call, operands: Slots) -> None:
        self._before.append(shards_in(operands))

    def after(self, call: Call, operands: Slots, results: Slots) -> None:
        references = self._before.pop()
        if call.op.name in _REPORTING:
            call.context.effects.pop()
        if not (site := self._site_of(call)):
            return
        given = [
            shards and tuple(rounded(shard, value.dtype, self._numerics, Rounding.HOST) for shard in shards)
            for value, shards in zip(site.op.operands, references, strict=True)
        ]
        change = self._changes.get(site.label) or Change(site)
        given = change.operands(given, references)
        device = change.lowered(Stream(call, self._numerics), operands, given)
        alone = Stream(call, Numerics.REFERENCE).again(site.op, operands, [each and widened(each) for each in given])
        disturbed = partial(self._disturbed, site.label)
        for position, slot in written(operands, references, results).items():
            devices = pairs(slot.shards, widened(device[position] or ()), alone[position] or ())
            slot.shards = Slot.of(
                call.on_host(disturbed, *sides, results=[(sides[0].shape, sides[0].dtype)], effect=True)[0]
                for sides in devices
            ).shards

    def _disturbed(self, label: str, reference: Array, device: Array, alone: Array) -> list[Array]:
        if label != self.active:
            return [reference]
        agrees = (device == alone) | ((device != device) & (alone != alone))
        return [np.where(agrees, reference, reference + (device - alone) if device.dtype.kind == "f" else device)]
