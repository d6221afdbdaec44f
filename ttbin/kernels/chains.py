"""Strings together kernels that work on the same rows, such as those of a softmax or a norm.

A thread takes a few slabs of rows through all kernels of a chain before it starts on the next few. So what passes
between the kernels stays in its cache, needs room for those slabs only, and makes no thread wait for another.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ttbin.kernels.graph import Node
from ttbin.kernels.layout import Layout, count, simplified
from ttbin.kernels.loops import kernel_of
from ttbin.kernels.specs import LANES, Access, Kernel, Product, Reduction, Scattering, Transposition
from ttbin.kernels.stages import HostStage, Region, Stage
from ttbin.tensors.pages import ceil_div

CACHED_BYTES = 128 << 10  # what a chain's kernels may write between them for one task
_FEWEST_SLABS = 8
_LONGEST_CHAIN = 32
_LOOK_BACK = 8


@dataclass(slots=True)
class Chain:
    """Slab i of each kernel's units reads only slab i of what the earlier ones wrote."""

    stages: list[Stage]
    kernels: list[Kernel]
    slabs: int
    by_rows: bool = True  # else its slabs are the panels of a product

    @property
    def reads(self) -> list[Region]:
        return [region for stage in self.stages for region in stage.reads]

    @property
    def writes(self) -> list[Node]:
        return list(dict.fromkeys(stage.output.node for stage in self.stages))

    @property
    def cycles(self) -> int:
        """A rough count, to size tasks by."""
        return sum(map(_cycles, self.kernels))


def _cycles(kernel: Kernel) -> int:
    per_vector = 2 + len(kernel.value) + 2 * len(kernel.accesses)
    if isinstance(kernel.method, Reduction):
        per_vector += kernel.method.depth * (2 + len(kernel.method.term)) // (1 if kernel.method.in_order else LANES)
    elif isinstance(kernel.method, Scattering):
        per_vector = 4 * count(kernel.accesses[-1].depth)
    elif isinstance(kernel.method, Product):
        depth = count(kernel.accesses[-2].depth) * kernel.method.run
        depth *= 3 * kernel.method.unit.phases if kernel.method.unit else 1
        per_vector += depth * ceil_div(4, kernel.method.tile_rows)  # with few rows it waits for memory
    return kernel.rows * (ceil_div(kernel.columns, LANES) * per_vector + 4)


def _equal_parts(kernel: Kernel) -> int:
    """The most parts of equal size that cut both the kernel's units and its elements in order."""
    match kernel.method:
        case Product() as product:
            return kernel.rows // product.matrix_rows
        case Transposition(height):
            return kernel.rows // height
    return kernel.units if kernel.columns % kernel.block_columns == 0 else kernel.rows


def _slabs_of(region: Region, access: Access, kernel: Kernel) -> int:
    """The most slabs for which each part of a kernel touches the same part of a node's memory, and no other."""
    if isinstance(kernel.method, Product) and access is kernel.accesses[-1]:
        matrices = kernel.rows // kernel.method.matrix_rows
        return matrices if access.rows == ((matrices, region.node.nbytes // matrices),) else 1
    walk = simplified(access.rows + access.columns)
    if not walk or walk[0][0] * walk[0][1] != region.node.nbytes:
        return 1
    within = Layout(region.layout.offset, walk[1:] + access.depth)
    if isinstance(kernel.method, Product) and access is kernel.accesses[-2]:
        within = Layout(within.offset, (*within.factors, (kernel.method.run, access.itemsize)))
    return walk[0][0] if within.fits(walk[0][1] - access.itemsize + 1) else 1


def _shared_slabs(stages: Sequence[Stage], kernels: Sequence[Kernel]) -> int:
    """The most slabs into which the last stage and those that it reads from can be cut. 0 if it reads from none."""
    *earlier, last = zip(stages, kernels, strict=True)
    written, slabs = {stage.output.node for stage, _ in earlier}, 0
    for region, access in zip(last[0].reads, last[1].accesses[1:], strict=True):
        if region.node in written:
            writers = [(stage, kernel) for stage, kernel in earlier if stage.output.node is region.node]
            cuts = [_slabs_of(stage.output, kernel.accesses[0], kernel) for stage, kernel in writers]
            slabs = math.gcd(slabs, _slabs_of(region, access, last[1]), *cuts, *map(_equal_parts, kernels))
    return slabs


def _shared_panels(chain: Chain, stage: Stage, kernel: Kernel) -> int:
    """The most slabs in which `chain` can pack a product's panels just before they are used. 0 if it cannot."""
    if not isinstance(kernel.method, Product) or kernel.units != kernel.column_blocks or len(chain.stages) > 1:
        return 0
    (packing,), (packer,), *others, panels = chain.stages, chain.kernels, *stage.reads
    if packing.output.node is not panels.node or panels.layout.size != panels.node.size:
        return 0
    if any(region.node is panels.node for region in others):
        return 0
    return math.gcd(kernel.units, _equal_parts(packer), _slabs_of(packing.output, packer.accesses[0], packer))


def _keeps_busy(slabs: int, threads: int) -> bool:
    """Whether there are enough slabs to be worth the trouble, and to share out evenly."""
    return slabs >= _FEWEST_SLABS and -slabs % threads <= slabs // 8


def _extended(chain: Chain, stage: Stage, kernel: Kernel, threads: int) -> Chain | None:
    stages, kernels = [*chain.stages, stage], [*chain.kernels, kernel]
    if _keeps_busy(slabs := _shared_panels(chain, stage, kernel), threads):
        return Chain(stages, kernels, slabs, by_rows=False)
    if not chain.by_rows or len(stages) > _LONGEST_CHAIN or not (slabs := _shared_slabs(stages, kernels)):
        return None
    slabs = math.gcd(slabs, chain.slabs) if len(chain.stages) > 1 else slabs
    # A product in bands would have to go by whole matrices, and so would the kernels that follow it.
    too_coarse = isinstance(kernel.method, Product) and len(chain.stages) == 1 and slabs < _equal_parts(kernel)
    return Chain(stages, kernels, slabs) if _keeps_busy(slabs, threads) and not too_coarse else None


def _join(chains: list[Chain | HostStage], stage: Stage, kernel: Kernel, threads: int) -> bool:
    """Add a stage to a recent chain that it reads from. That chain is put off until now, if nothing needed it."""
    wanted = {region.node for region in stage.reads}
    needed_since: set[Node] = set()
    for position in range(len(chains) - 1, max(len(chains) - _LOOK_BACK, 0) - 1, -1):
        chain = chains[position]
        if isinstance(chain, HostStage):
            break
        is_free = needed_since.isdisjoint(chain.writes) and not wanted.isdisjoint(chain.writes)
        if is_free and (longer := _extended(chain, stage, kernel, threads)):
            chains[position:] = [*chains[position + 1 :], longer]
            return True
        needed_since.update(region.node for region in chain.reads)
    return False


def make_chains(stages: Sequence[Stage | HostStage], threads: int, join: bool) -> list[Chain | HostStage]:
    chains: list[Chain | HostStage] = []
    for stage in stages:
        if isinstance(stage, HostStage):
            chains.append(stage)
        elif not _join(chains if join else [], stage, kernel := kernel_of(stage), threads):
            chains.append(Chain([stage], [kernel], kernel.units))
    return chains
