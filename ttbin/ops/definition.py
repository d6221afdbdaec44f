"""The registry of ops.

A definition is a function of a `Call`, the op's tensor operands, and its attributes as keyword-only parameters. Those
parameters are the attributes that it understands: any other is refused, unless it cannot change a result. Their
annotations say which values it takes (see `signature`).
"""

import math
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, TypeVar

from ttbin.kernels.arena import require_memory
from ttbin.model.spellings import NOTES
from ttbin.ops.call import Call, Slot
from ttbin.ops.signature import Signature

Function = TypeVar("Function", bound=Callable[..., Any])

# These say where a result lives, repeat its type, or tune speed. A definition that needs one may still ask for it.
_HARMLESS = frozenset({"memory_config", "layout", "dtype", "compute_config", "operandSegmentSizes", "sub_device_id"})
_OWN_DIALECTS = ("ttnn.", "ttcore.", "tt.")
_SMALL = 1 << 24  # elements, for which any machine has room


@dataclass(frozen=True)
class Definition:
    compute: Callable[..., Any]
    attributes: frozenset[str]
    ignored: frozenset[str]
    whole_mesh: bool

    def strangers(self, attributes: Mapping[str, object]) -> list[str]:
        """The attributes that it does not understand. Those with another dialect's prefix are annotations."""
        ours = (name for name in attributes if "." not in name or name.startswith(_OWN_DIALECTS))
        return [name for name in ours if name not in self.attributes and name not in self.ignored and name not in NOTES]

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self.compute)

    def accepted(self, call: Call, operands: Sequence[Slot | None], attributes: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes to pass to it. Raises ValueError unless the op fits its parameters."""
        own = {name: value for name, value in attributes.items() if name in self.attributes}
        self._signature.check(operands, own)
        # Definitions make tables as long as a dimension, also one of a tensor that is empty or never stored.
        for value in (*call.op.operands, *call.op.results):
            if not isinstance(value.type, str) and (size := math.prod(filter(None, value.shape))) > _SMALL:
                require_memory(2 * size, f"{call.context.file}: {call.op.name}: a tensor of {list(value.shape)}")
        return own


_registry: dict[str, Definition] = {}


def define(*names: str, ignoring: tuple[str, ...] = (), whole_mesh: bool = False) -> Callable[[Function], Function]:
    """Register a definition. `ignoring` names attributes that it is not passed: they cannot change its results, or
    their names have a dot and it reads them from `call.op`.

    It takes and returns one device's `Tensor`s; its results are rounded to their declared types, and checked against
    their declared shapes. With `whole_mesh` it takes and returns `Slot`s, and sees all devices at once.
    """

    def register(compute: Function) -> Function:
        code = compute.__code__
        keywords = frozenset(code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount])
        for name in names:
            assert name not in _registry, f"{name} is defined twice"
            _registry[name] = Definition(compute, keywords, _HARMLESS.union(ignoring), whole_mesh)
        return compute

    return register


@cache
def definitions() -> Mapping[str, Definition]:
    families = import_module("ttbin.ops.families")
    for family in pkgutil.iter_modules(families.__path__):
        import_module(f"{families.__name__}.{family.name}")
    return _registry
