"""The bytes of `dense<...>` and `dense_resource<...>` constants."""

import re

from ttbin.formats.mlir.numbers import encode
from ttbin.model.attributes import Dense
from ttbin.model.tensor import DType, TensorSpec

_RESOURCE = re.compile(r'(?<![\w$.])("[^"\n]*+"|[\w$.]++)\s*+:\s*+"0x([0-9A-Fa-f]*+)"')
_SEPARATORS = str.maketrans("[],", "   ")
_ALIGNMENT_BYTES = 4  # at the start of each resource


def find_resources(text: str) -> dict[str, bytes]:
    """The data in the `{-# ... #-}` section below a module, by name."""
    start = text.find("{-#")
    found = _RESOURCE.findall(text, start) if start >= 0 else []
    return {name.strip('"'): bytes.fromhex(digits[2 * _ALIGNMENT_BYTES :]) for name, digits in found}


def from_literal(literal: str, spec: TensorSpec) -> Dense:
    """The constant `dense<literal>`. Raises ValueError if it does not fit its type."""
    literal = literal.strip()
    if literal == "...":
        return Dense(spec.shape, spec.dtype, b"")
    if literal.startswith('"0x'):
        data = bytes.fromhex(literal[3:-1])
        if spec.dtype is DType.BOOL and len(data) == (spec.size + 7) // 8:
            data = bytes(data[index // 8] >> index % 8 & 1 for index in range(spec.size))
        return _checked(data, spec, may_repeat=True)
    dtype = _stored_as(spec)
    data = b"".join([encode(number, dtype) for number in literal.translate(_SEPARATORS).split()])
    return _checked(data, spec, may_repeat=not literal.startswith("["))


def from_resource(data: bytes | None, spec: TensorSpec) -> Dense:
    """The constant `dense_resource<name>`, which is elided if the text has no such resource."""
    return Dense(spec.shape, spec.dtype, b"") if data is None else _checked(data, spec, may_repeat=False)


def _stored_as(spec: TensorSpec) -> DType:
    if spec.dtype.is_block:
        raise ValueError(f"a constant cannot be written as {spec.dtype}")
    return spec.dtype


def _checked(data: bytes, spec: TensorSpec, may_repeat: bool) -> Dense:
    count = len(data) / (_stored_as(spec).bits // 8)
    if count != spec.size and not (may_repeat and count == 1):
        raise ValueError(f"this constant has {count:.10g} values, but {spec} has {spec.size}")
    return Dense(spec.shape, spec.dtype, data)
