"""Ops that read and write `.tensorbin` files. Both happen on every run, in order, so neither sees a stale file."""

from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define
from ttbin.ops.nesting import Leaders, leaders_of, packed, unpacked
from ttbin.tensors.dtypes import Array


@define("ttnn.dump_tensor", "debug.dump", whole_mesh=True)
def dump_tensor(call: Call, x: Slot, *, file_path: str) -> list[Slot]:
    folder = call.context.folder()
    path, leaders = folder.locate(file_path), leaders_of(1 if x.whole else call.devices, x)

    def write(*distinct: Array) -> list[Array]:
        held = dict(zip(dict.fromkeys(leaders), distinct, strict=True))
        folder.write(path, [held[leader] for leader in leaders], call.operand(0))
        return []

    call.on_host(write, *packed(x, leaders), results=[], effect=True)
    call.context.dumped[path] = Slot(x.shards, x.whole)
    return [x][: len(call.op.results)]


@define("ttnn.load_tensor", whole_mesh=True)
def load_tensor(call: Call, *, file_path: str) -> list[Slot]:
    """The shards' shapes, and which are copies, are settled now: by an earlier dump, or by the file as it is."""
    folder, spec, devices = call.context.folder(), call.result, call.devices
    path = folder.locate(file_path)

    def sharing(shards: list[Array]) -> Leaders:
        return leaders_of(devices, tuple(id(shards[device % len(shards)]) for device in range(devices)))

    if dumped := call.context.dumped.get(path):
        leaders, whole, shapes = leaders_of(devices, dumped), dumped.whole, [each.shape for each in dumped.shards]
    else:
        stored = folder.read(path, spec)
        leaders, whole, shapes = sharing(stored), len(stored) == 1, [each.shape for each in stored]

    def read() -> list[Array]:
        shards = folder.read(path, spec)
        if leaders_of(devices, sharing(shards), leaders) != leaders:
            raise ValueError(f"{path} no longer holds copies where it did when the session began; open a new one")
        return [shards[leader % len(shards)] for leader in dict.fromkeys(leaders)]

    results = [(shapes[leader], call.held(spec.dtype)) for leader in dict.fromkeys(leaders)]
    tensors = iter(call.on_host(read, results=results, effect=True))
    return [Slot(unpacked(lambda _: next(tensors), leaders).shards, whole and not spec.on_device)]
