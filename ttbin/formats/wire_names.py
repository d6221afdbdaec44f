"""The model's enums, shapes and cores, as the fields of upstream's schemas hold them."""

import re
from collections.abc import Iterable
from functools import cache

from ttbin.formats.flat import Table
from ttbin.formats.flat.schema import Scalar, TableType, Unwritable
from ttbin.model.cores import CoreCoord
from ttbin.model.metal import FIDELITIES
from ttbin.model.tensor import BufferType, DType, Shape, shape_problem

DTYPES = {
    "Float32": DType.FLOAT32,
    "Float16": DType.FLOAT16,
    "BFloat16": DType.BFLOAT16,
    "BFP_Float8": DType.BFLOAT8_A,
    "BFP_BFloat8": DType.BFLOAT8_B,
    "BFP_Float4": DType.BFLOAT4_A,
    "BFP_BFloat4": DType.BFLOAT4_B,
    "BFP_Float2": DType.BFLOAT2_A,
    "BFP_BFloat2": DType.BFLOAT2_B,
    "UInt32": DType.UINT32,
    "UInt16": DType.UINT16,
    "UInt8": DType.UINT8,
    "Int32": DType.INT32,
    "Float64": DType.FLOAT64,
    "Int64": DType.INT64,
    "UInt64": DType.UINT64,
    "Int16": DType.INT16,
    "Int8": DType.INT8,
    "Bool": DType.BOOL,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
BUFFER_TYPES = {
    "DRAM": BufferType.DRAM,
    "L1": BufferType.L1,
    "SystemMemory": BufferType.SYSTEM_MEMORY,
    "L1Small": BufferType.L1_SMALL,
    "Trace": BufferType.TRACE,
}

# An enum's keyword in MLIR is its name in snake case, but for these.
_KEYWORDS = {
    **{name: name.lower() for name in FIDELITIES},
    "NDSharded": "nd_sharded",
    "RoundRobin1D": "round_robin_1d",
    "Grid2D": "grid_2d",
    "FullToShardShape": "full_to_shard",
    "ShardToFullShape": "shard_to_full",
    "SwiGLU": "swiglu",
    "Isinf": "is_inf",
    "Isposinf": "is_pos_inf",
    "Isneginf": "is_neg_inf",
    "Isnan": "is_nan",
    "Isfinite": "is_finite",
    "Softplus": "soft_plus",
    "Lez": "Lez",
}


@cache
def keyword(name: str) -> str:
    return _KEYWORDS.get(name) or re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def enum_name(table: TableType, field: str, word: str) -> str:
    """What the enum in a field calls the keyword `word`."""
    kind = table.fields[field].type
    for name in kind.values if isinstance(kind, Scalar) else ():
        if keyword(name) == word:
            return name
    raise Unwritable(f"{table.name}.{field} cannot hold {word}")


def core_struct(core: CoreCoord) -> dict[str, int]:
    return {"x": core.x, "y": core.y}


def read_keyword(table: Table, field: str) -> str:
    if not isinstance(name := table[field], str):
        raise table.damaged(f"{table.kind}.{field} has the unknown value {name}")
    return keyword(name)


def read_shape(table: Table, field: str = "shape") -> Shape:
    return checked_shape(table, table.get(field, ()))


def checked_shape(table: Table, sizes: Iterable[int]) -> Shape:
    if problem := shape_problem(shape := tuple(sizes)):
        raise table.damaged(problem)
    return shape


def read_dtype(table: Table, name: str | int) -> DType:
    """The type that `table` calls `name`."""
    if (dtype := DTYPES.get(str(name).replace("BC_", "BFP_"))) is None:
        raise table.damaged(f"a {table.kind} has the unknown data type {name}")
    return dtype
