"""Element types and numbers as MLIR writes them."""

import math
import struct
from collections.abc import Sequence

from ttbin.model.tensor import DType

INTEGERS = range(-(1 << 63), 1 << 64)  # all that an attribute can be

# As a tile's element and in `#ttcore.supportedDataTypes`.
DTYPE_KEYWORDS = {
    DType.FLOAT32: "f32",
    DType.FLOAT16: "f16",
    DType.BFLOAT16: "bf16",
    DType.BFLOAT8_A: "bfp_f8",
    DType.BFLOAT8_B: "bfp_bf8",
    DType.BFLOAT4_A: "bfp_f4",
    DType.BFLOAT4_B: "bfp_bf4",
    DType.BFLOAT2_A: "bfp_f2",
    DType.BFLOAT2_B: "bfp_bf2",
    DType.UINT32: "u32",
    DType.UINT16: "u16",
    DType.UINT8: "u8",
    DType.INT32: "si32",
    DType.BOOL: "i1",
    DType.FLOAT64: "f64",
    DType.INT64: "si64",
    DType.UINT64: "u64",
    DType.INT16: "si16",
    DType.INT8: "si8",
}
# As the element of a tensor.
SCALAR_TYPES = {dtype: word.replace("u", "ui") for dtype, word in DTYPE_KEYWORDS.items() if not dtype.is_block}
DTYPES = {
    **{word: dtype for dtype, word in (*DTYPE_KEYWORDS.items(), *SCALAR_TYPES.items())},
    "i8": DType.INT8,
    "i16": DType.INT16,
    "i32": DType.INT32,
    "i64": DType.INT64,
    "index": DType.INT64,
}

_LONGEST_INTEGER = 100
_STRUCT_CODES = {
    DType.FLOAT64: "d",
    DType.FLOAT32: "f",
    DType.FLOAT16: "e",
    DType.INT64: "q",
    DType.INT32: "i",
    DType.INT16: "h",
    DType.INT8: "b",
    DType.UINT64: "Q",
    DType.UINT32: "I",
    DType.UINT16: "H",
    DType.UINT8: "B",
    DType.BOOL: "?",
}


def encode_float(value: float, dtype: DType) -> bytes:
    """The nearest value of `dtype`, ties to even."""
    if dtype is DType.BFLOAT16:
        bits = int.from_bytes(encode_float(value, DType.FLOAT32), "little")
        if not math.isnan(value):
            bits += 0x7FFF + (bits >> 16 & 1)
        return (bits >> 16).to_bytes(2, "little")
    try:
        return struct.pack("<" + _STRUCT_CODES[dtype], value)
    except OverflowError:
        return encode_float(math.copysign(math.inf, value), dtype)


def _integer(literal: str) -> int:
    if len(literal) > _LONGEST_INTEGER or (value := int(literal, 16 if "x" in literal else 10)) not in INTEGERS:
        raise ValueError(f"{literal:.30} does not fit in 64 bits")
    return value


def encode(literal: str, dtype: DType) -> bytes:
    """The bytes of one number. Raises ValueError if the type cannot hold it."""
    size = dtype.bits // 8
    if dtype.is_float and not literal.startswith("0x"):
        return encode_float(float(literal), dtype)
    if literal in ("true", "false"):
        literal = str(int(literal == "true"))
    value = _integer(literal)
    try:
        return value.to_bytes(size, "little", signed=value < 0)
    except OverflowError:
        raise ValueError(f"{literal} does not fit in {dtype}") from None


def decode(data: bytes | memoryview, dtype: DType) -> Sequence[float]:
    if dtype is DType.BFLOAT16:
        wide = bytearray(2 * len(data))
        wide[2::4], wide[3::4] = bytes(data[0::2]), bytes(data[1::2])
        return decode(bytes(wide), DType.FLOAT32)
    return struct.unpack(f"<{len(data) * 8 // dtype.bits}{_STRUCT_CODES[dtype]}", data)


def parse_number(literal: str, type_name: str) -> bool | int | float:
    """The value of `literal : type_name`. With no type, the literal's own form decides."""
    dtype = DTYPES.get(type_name)
    if dtype is DType.BOOL:
        return literal not in ("0", "false")
    if dtype and dtype.is_float and not dtype.is_block:
        value = decode(encode(literal, dtype), dtype)[0]
        return math.nan if math.isnan(value) else value  # always one object, so that equal ops compare equal
    if "x" not in literal and not literal.lstrip("+-").isdigit():
        return float(literal)
    return _integer(literal)
