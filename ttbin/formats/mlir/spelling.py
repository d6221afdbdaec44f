"""Writes attribute values as MLIR."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from ttbin.errors import Error
from ttbin.formats.mlir import layouts
from ttbin.formats.mlir.dialect import PARAMETERS
from ttbin.formats.mlir.numbers import DTYPE_KEYWORDS, INTEGERS, decode, encode_float
from ttbin.formats.mlir.scanner import WORD, quote
from ttbin.formats.mlir.signatures import FIELD_FORMS, form_of
from ttbin.formats.mlir.values import parse_attribute
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.tensor import BufferType, DType, MemoryConfig, MemoryLayout, ShardSpec, TensorSpec

_BARE = "bare"  # the form of most fields of a structured attribute
_INTEGER_TYPE = re.compile(r"[su]?i(\d+)")
_LISTED_ELEMENTS = 64  # a larger constant is written in hexadecimal
_TTCORE_KINDS = ("loop_bound", "fabric_connection_config")


def identifier(name: str) -> str:
    return name if WORD.fullmatch(name) else quote(name)


def spell_all(op: str, attributes: Mapping[str, Attribute], spellings: Mapping[str, str]) -> dict[str, str]:
    """The text of each attribute of `op`, in MLIR's order. One that has not changed since it was read is as it was."""
    return {
        name: original
        if (original := spellings.get(name)) and _meaning(original) == repr(attributes[name])
        else spell(attributes[name], form_of(op, name))
        for name in sorted(attributes)
        if attributes[name] is not None
    }


@lru_cache(maxsize=4096)
def _meaning(spelling: str) -> str | None:
    """The value as `repr` writes it, which unlike `==` tells 1 from 1.0 and 0.0 from -0.0."""
    try:
        return repr(parse_attribute(spelling))
    except Error:
        return None


def dictionary(texts: Mapping[str, str]) -> str:
    entries = [identifier(name) if text == "unit" else f"{identifier(name)} = {text}" for name, text in texts.items()]
    return "{" + ", ".join(entries) + "}"


def spell(value: Attribute, form: str = "") -> str:
    """`value` as MLIR. Where it does not suit `form` (see `signatures`), it is written in its own form."""
    match value:
        case bool():
            return "unit" if value and form == "unit" else str(value).lower()
        case int() | float():
            return _number(value, form)
        case DType():
            keyword = DTYPE_KEYWORDS[value]
            return keyword if form == _BARE else f"#ttcore.supportedDataTypes<{keyword}>"
        case str():
            return _text(value, form)
        case tuple():
            return _sequence(value, form)
        case Record():
            return _record(value)
        case Dense():
            return _constant(value)
        case TensorSpec():
            return (form if "{}" in form else "{}").format(layouts.tensor_type(value))
        case MemoryConfig():
            return _memory_config(value)
        case ShardSpec():
            return f"#ttnn.shard_spec<{_shard(value)}>"
        case CoreRangeSet():
            return "#ttnn.core_range_set" + layouts.core_ranges(value)
        case CoreRange():
            return layouts.core_ranges(CoreRangeSet((value,)))[2:-2]
        case CoreCoord():
            return f"#ttnn.core_coord<{value.x}, {value.y}>"
    raise Error(f"{value!r} cannot be the value of an attribute")


def _number(value: int | float, form: str) -> str:
    if isinstance(value, int) and int(value) not in INTEGERS:
        raise Error("an attribute's integer must fit in 64 bits")
    if isinstance(value, float) or form in ("f32", "[f32]"):
        return f"{_float(encode_float(value, DType.FLOAT32), DType.FLOAT32)} : f32"
    if form == _BARE:
        return str(value)
    if "{}" in form and "shape" not in form:
        return form.format(value)
    wanted = "si32" if form == "array<i32>" else form.strip("[]")
    return f"{value} : {next(name for name in (wanted, 'i32', 'i64', 'ui64') if _holds(name, value))}"


def _holds(type_name: str, value: int) -> bool:
    if not (integer := _INTEGER_TYPE.fullmatch(type_name)):
        return False
    span = 1 << int(integer[1])
    return 0 <= value < span if type_name.startswith("u") else -span <= 2 * value < span


def _float(data: bytes, dtype: DType) -> str:
    """The shortest of MLIR's spellings that gives these bytes back."""
    value = decode(data, dtype)[0]
    if not math.isfinite(value):
        return "0x" + data[::-1].hex().upper()
    return next(text for digits in (6, 8, 17) if encode_float(float(text := f"{value:.{digits}e}"), dtype) == data)


def _text(value: str, form: str) -> str:
    if form == "@":
        return "@" + "::@".join(map(identifier, value.split("::")))
    if WORD.fullmatch(value) and value not in ("true", "false", "unit"):
        if form == _BARE:
            return value
        if form.endswith("<{}>") and "shape" not in form:
            return form.format(value)
    return quote(value)


def _sequence(values: tuple[Attribute, ...], form: str) -> str:
    numbers = tuple(value for value in values if type(value) is int)
    if len(numbers) == len(values):
        if form.startswith("array<"):
            return f"{form[:-1]}: {', '.join(map(str, numbers))}>" if numbers else form
        if "shape" in form or "grid" in form or "offset" in form:
            return form.format(layouts.dimensions(numbers))
    inner = form if form in ("@", _BARE) or form.startswith("[") else ""
    return f"[{', '.join(spell(value, inner) for value in values)}]"


def _record(record: Record) -> str:
    kind = record.kind
    fields = {name: value for name, value in record.items() if value is not None}
    if not kind:
        return dictionary({name: spell(value) for name, value in fields.items()})
    if list(fields) == ["text"]:
        return f"#{kind}{fields['text']}"
    positional = PARAMETERS.get(kind, ())
    names = [*(name for name in positional if name in fields), *(name for name in fields if name not in positional)]
    if kind == "unary_with_param":
        names = [name for name in ("op_type", "params") if fields.get(name, ()) != ()]
    parts = [
        ("" if name in positional or name.isdigit() else f"{identifier(name)} = ")
        + spell(fields[name], "@" if name == "symbol_ref" else FIELD_FORMS.get((kind, name), _BARE))
        for name in names
    ]
    return f"#{'ttcore' if kind in _TTCORE_KINDS else 'ttnn'}.{kind}<{', '.join(parts)}>"


def _shard(shard: ShardSpec) -> str:
    return f"{layouts.core_ranges(shard.cores)}, <{layouts.dimensions(shard.shape)}>, <{shard.orientation}>"


def _memory_config(memory: MemoryConfig) -> str:
    parts = [f"#ttnn.buffer_type<{memory.buffer_type}>"]
    if memory.shard and memory.layout is MemoryLayout.ND_SHARDED:
        shard = f"#ttnn.nd_shard_spec<{_shard(memory.shard)}, <{memory.shard.distribution}>>"
        parts += ["<block_sharded>", f"ndShardSpec = {shard}"]
    elif memory.buffer_type is not BufferType.SYSTEM_MEMORY:
        parts += [f"<{memory.layout}>", *([spell(memory.shard)] if memory.shard else [])]
    return f"#ttnn.memory_config<{', '.join(parts)}>"


def _constant(constant: Dense) -> str:
    spec = TensorSpec(constant.shape, constant.dtype)
    size = constant.dtype.bits // 8
    tensor = layouts.tensor_type(spec)
    if constant.elided:
        return f"dense_resource<__elided__> : {tensor}"
    if constant.dtype.is_block or len(constant.data) not in (size, size * spec.size):
        raise Error(f"{len(constant.data):,} bytes cannot be a constant of {spec}")
    if len(constant.data) > size * _LISTED_ELEMENTS and constant.dtype is not DType.BOOL:
        return f'dense<"0x{constant.data.hex().upper()}"> : {tensor}'
    data = bytes(constant.data)
    if constant.dtype.is_float:
        texts = [_float(data[start : start + size], constant.dtype) for start in range(0, len(data), size)]
    else:
        texts = [str(number).lower() for number in decode(data, constant.dtype)]
    for length in reversed(constant.shape) if len(texts) > 1 else ():
        texts = [f"[{', '.join(texts[start : start + length])}]" for start in range(0, len(texts), length)]
    return f"dense<{''.join(texts)}> : {tensor}"
