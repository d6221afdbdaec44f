"""Compiles recorded tensors into something that takes arrays and gives arrays."""

from collections.abc import Sequence

import numpy as np

from ttbin.kernels import graph
from ttbin.kernels.arena import Arena, aligned_bytes, require_memory
from ttbin.kernels.chains import make_chains
from ttbin.kernels.fusion import fuse_graph
from ttbin.kernels.graph import Node
from ttbin.kernels.pruning import pruned
from ttbin.kernels.schedule import Place, Progress, Schedule
from ttbin.kernels.stages import make_stages
from ttbin.kernels.tables import with_tables
from ttbin.kernels.target import Target, host_target
from ttbin.kernels.tensor import Tensor
from ttbin.kernels.threads import MOST_THREADS, default_threads
from ttbin.tensors.dtypes import Array, numpy_dtype


def own_nodes(outputs: Sequence[Node]) -> list[Node]:
    """For each output, a node that is written afresh on every run and into nothing else."""
    nodes: dict[Node, None] = {}
    for node in outputs:
        if node.static or node in nodes or isinstance(node, graph.Input):
            node = graph.Map(node.size, node.dtype, (node,), False, "cast", (node,))
        nodes[node] = None
    return list(nodes)


class Executable:
    """Not safe to call from two threads at once. `effects` are host calls that happen, needed or not."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        effects: Sequence[Node] = (),
        *,
        fuse: bool = True,
        threads: int | None = None,
        target: Target | None = None,
        progress: Progress | None = None,
    ) -> None:
        target, threads = target or host_target(), min(threads or default_threads(), MOST_THREADS)
        self._inputs = [(each.size, numpy_dtype(each.dtype)) for each in inputs]
        self._outputs = [(each.shape, numpy_dtype(each.dtype)) for each in outputs]
        self._static_inputs = [block for block, each in enumerate(inputs) if each.node.static]
        self._changing_inputs = [block for block, each in enumerate(inputs) if not each.node.static]
        roots = [*effects, *(output.node for output in outputs)]
        roots = pruned(roots) if fuse else roots
        roots[len(effects) :] = output_nodes = own_nodes(roots[len(effects) :])
        fused = fuse_graph(roots, target, fuse)
        stages = make_stages(fused, roots, fuse)
        if fuse:
            stages = with_tables(stages)
        static, changing = ([stage for stage in stages if stage.static is wanted] for wanted in (True, False))

        # The blocks of memory are the inputs, the outputs, the constants, and one for what `prepare` leaves.
        read = dict.fromkeys(region.node for stage in stages for region in stage.reads)
        constants = [node for node in read if isinstance(node, graph.Constant)]
        whole = [*(each.node for each in inputs), *output_nodes, *constants]
        places: dict[Node, Place] = {node: (block, 0) for block, node in enumerate(whole)}
        read_later = [region.node for stage in changing for region in stage.reads if region.node.static]
        kept = Arena()
        for node in (*read_later, *(node for node in fused.stored if not node.size)):
            if node not in places:
                places[node] = len(whole), kept.take(node.nbytes)
        require_memory(kept.size + sum(node.nbytes for node in output_nodes), "the program's tensors")
        self._once, self._each_run = (
            Schedule(make_chains(part, threads, fuse), places, len(whole) + 1, target, threads, progress)
            for part in (static, changing)
        )
        fixed = [*(node.array for node in constants), aligned_bytes(kept.size)]
        for block, memory in enumerate(fixed, len(inputs) + len(outputs)):
            self._once.bind(block, memory)
            self._each_run.bind(block, memory)
        self._prepared = False

    def _checked(self, blocks: Sequence[int], arrays: Sequence[Array]) -> list[tuple[int, Array]]:
        pairs = list(zip(blocks, arrays, strict=True))
        for block, array in pairs:
            if (array.size, array.dtype) != self._inputs[block] or not array.flags.c_contiguous:
                raise ValueError(f"input {block} is not a contiguous array of {self._inputs[block]}")
        return pairs

    def prepare(self, static_inputs: Sequence[Array] = (), progress: Progress | None = None) -> None:
        """Compute all that depends on the static inputs alone. They must not change until the next `prepare`."""
        self._prepared = False
        for block, array in self._checked(self._static_inputs, static_inputs):
            self._once.bind(block, array)
            self._each_run.bind(block, array)
        self._once.run(progress)
        self._once.bind(-1, None)
        self._prepared = True

    def __call__(self, inputs: Sequence[Array] = (), progress: Progress | None = None) -> list[Array]:
        """Takes the inputs that are not static, and gives new arrays."""
        if not self._prepared:
            self.prepare()
        outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        lent = [*self._checked(self._changing_inputs, inputs), *enumerate(outputs, len(self._inputs))]
        try:
            for block, array in lent:
                self._each_run.bind(block, array)
            self._each_run.run(progress)
        finally:
            for block, _ in lent:
                self._each_run.bind(block, None)
        return outputs
