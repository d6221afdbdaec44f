"""An attribute's value to and from a field, as the field's type directs."""

import math
from typing import Any

from ttbin.formats.flat import Schema, Table
from ttbin.formats.flat.schema import Scalar, StructType, TableType, Type, Union, Unwritable, Vector
from ttbin.formats.ttnn import specs
from ttbin.formats.ttnn.specs import NotUnderstood, SpecReader
from ttbin.formats.wire_names import DTYPE_NAMES, core_struct, enum_name, keyword, read_dtype
from ttbin.model.attributes import Attribute, Record
from ttbin.model.cores import CoreCoord, CoreRangeSet
from ttbin.model.tensor import DType, MemoryConfig

RECORD_KINDS = {
    "Conv2dConfig": "conv2d_config",
    "Conv2dSliceConfig": "conv2d_slice_config",
    "Conv3dConfig": "conv3d_config",
    "DeviceComputeKernelConfig": "device_compute_kernel_config",
    "LayerNormShardedMultiCoreProgramConfig": "layernorm_sharded_multicore_program_config",
    "MatmulMultiCoreReuseProgramConfig": "matmul_multi_core_reuse_program_config",
    "MatmulMultiCoreReuseMultiCastProgramConfig": "matmul_multi_core_reuse_multi_cast_program_config",
    "MatmulMultiCoreReuseMultiCast1DProgramConfig": "matmul_multi_core_reuse_multi_cast_1d_program_config",
    "MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig": (
        "matmul_multi_core_reuse_multi_cast_dram_sharded_program_config"
    ),
    "MeshComposerConfig": "mesh_composer_config",
    "MeshMapperConfig": "mesh_mapper_config",
    "SDPAConfig": "sdpa_program_config",
    "UnaryWithParam": "unary_with_param",
}
# Members of unions that only wrap one value, and the type of that value.
_WRAPPERS = {
    "FloatingPointType": float,
    "IntegralType": int,
    "UIntegralType": int,
    "UniformScale2D": int,
    "NonUniformScale2D": tuple,
}
# Enums that upstream stores as plain numbers.
_NUMBERED = {
    "reduce_type": ("sum", "mean", "max", "min", "std", "var", "prod", "invalid"),
    "mask_type": ("none", "causal", "arbitrary"),
}
_WHOLE_FLOATS = ("ArangeOp",)  # its attributes are integers and its fields floats
_GRID_AS_SIZES = "Conv3dConfig"  # its grid is written as rows x columns, not as a core


def read_field(table: Table, name: str, reader: SpecReader) -> Attribute:
    """None if the field is absent."""
    value = table.get(name)
    if isinstance(value, Table):
        return _read_table(value, reader)
    if value is None:
        return None
    kind = table.type.fields[name].type
    if isinstance(kind, Vector):
        table.buffer.budget.spend(len(value))
        if isinstance(kind.element, Scalar) and not kind.element.names and kind.element.code not in "fd":
            return tuple(value)
        return tuple(_read_inline(table, name, kind.element, element) for element in value)
    return _read_inline(table, name, kind, value)


def _read_inline(table: Table, name: str, kind: Type, value: Any) -> Attribute:
    if isinstance(kind, Scalar):
        return _read_scalar(table, name, kind, value)
    if isinstance(value, str):
        return value
    if kind.name == "Dim2d" or table.kind == _GRID_AS_SIZES:
        return value["y"], value["x"]
    if kind.name == "CoreCoord":
        return CoreCoord(**value)
    if kind.name == "Placement":
        return Record("placement", {"type": str(value["type"]).lower(), "dim": value["dim"]})
    raise NotUnderstood(f"{table.kind}.{name} is a {kind.name}")


def _read_scalar(table: Table, name: str, kind: Scalar, value: Any) -> Attribute:
    if kind.name == "DataType":
        return read_dtype(table, value)
    if isinstance(value, str):
        return keyword(value)
    if kind.names or (name in _NUMBERED and value >= len(_NUMBERED[name])):
        raise table.damaged(f"{table.kind}.{name} has the unknown value {value}")
    if name in _NUMBERED:
        return _NUMBERED[name][int(value)]
    if isinstance(value, float):
        if table.kind in _WHOLE_FLOATS and value.is_integer():
            return int(value)
        return math.nan if math.isnan(value) else value
    assert isinstance(value, int)
    return value


def _read_table(table: Table, reader: SpecReader) -> Attribute:
    if table.kind == "MemoryConfig":
        return reader.memory(table)
    if table.kind == "CoreRangeSet":
        return specs.read_cores(table)
    if table.unknown_fields or not (table.kind in _WRAPPERS or table.kind in RECORD_KINDS):
        raise NotUnderstood(f"it has a {table.kind} that ttbin cannot interpret")
    fields = {name: read_field(table, name, reader) for name in table.type.fields}
    if table.kind in _WRAPPERS:
        return next(iter(fields.values()))
    return Record(RECORD_KINDS[table.kind], {name: value for name, value in fields.items() if value not in (None, ())})


def write_field(table: TableType, name: str, value: Attribute, schema: Schema) -> dict[str, Any]:
    """The entries that give the field this value. A union has two."""
    if name not in table.fields:
        raise Unwritable(f"{table.name} has no field {name}")
    kind = table.fields[name].type
    if not isinstance(kind, Union):
        return {name: _write(table, name, kind, value, schema)}
    for member_name, tag in kind.tags.items():
        member = kind.member(tag)
        assert isinstance(member, TableType)
        if _WRAPPERS.get(member_name) is type(value):
            wrapped = write_field(member, next(iter(member.fields)), value, schema)
            return {name: wrapped, f"{name}_type": member_name}
        if isinstance(value, Record) and value.kind == RECORD_KINDS.get(member_name):
            return {name: _write_record(member, value, schema), f"{name}_type": member_name}
    raise _cannot_hold(table, name, value)


def _cannot_hold(table: TableType, name: str, value: Attribute) -> Unwritable:
    return Unwritable(f"{table.name}.{name} cannot hold {value.kind if isinstance(value, Record) else value!s:.60}")


def _write(table: TableType, name: str, kind: Type, value: Attribute, schema: Schema) -> Any:
    match kind, value:
        case Scalar(), _:
            return _write_scalar(table, name, kind, value)
        case Vector(), tuple():
            return [_write(table, name, kind.element, element, schema) for element in value]
        case TableType(name="MemoryConfig"), MemoryConfig():
            return specs.memory_table(value, schema)
        case TableType(name="CoreRangeSet"), CoreRangeSet():
            return specs.cores_table(value)
        case TableType(), Record() if value.kind == RECORD_KINDS.get(kind.name):
            return _write_record(kind, value, schema)
        case StructType(name="CoreCoord"), CoreCoord() if table.name != _GRID_AS_SIZES:
            return core_struct(value)
        case StructType(), (y, x) if kind.name == "Dim2d" or table.name == _GRID_AS_SIZES:
            return {"y": y, "x": x}
        case StructType(name="Placement"), Record():
            return {"type": str(value.get("type")).capitalize(), "dim": value.get("dim", -1)}
        case _, str() if kind.name == "string":
            return value
    raise _cannot_hold(table, name, value)


def _write_scalar(table: TableType, name: str, kind: Scalar, value: Attribute) -> Any:
    if kind.name == "DataType" and isinstance(value, DType):
        return DTYPE_NAMES[value]
    if kind.values and isinstance(value, str):
        return enum_name(table, name, value)
    if name in _NUMBERED and value in _NUMBERED[name]:
        return _NUMBERED[name].index(value)
    if kind.values or name in _NUMBERED or not isinstance(value, int | float):
        raise _cannot_hold(table, name, value)
    if isinstance(value, int) and kind.code == "f" and abs(value) > 2**24:
        raise Unwritable(f"{table.name}.{name} is a float32, which would round {value}")
    return value


def _write_record(table: TableType, record: Record, schema: Schema) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for name, value in record.items():
        if value is not None:
            entries |= write_field(table, name, value, schema)
    for name, field in table.fields.items():
        if name not in entries:
            if field.default is not None or (isinstance(field.type, StructType) and table.name != _GRID_AS_SIZES):
                raise Unwritable(f"{table.name}.{name} needs a value")
            if name == "params":  # the runtime takes this vector for granted
                entries[name] = []
    return entries
