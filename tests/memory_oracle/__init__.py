"""What ttnn 0.81.1 allocates: a selection beside this file, and every recording in ../shared when that is there."""

import gzip
import json
import re
from dataclasses import replace
from pathlib import Path

from tests.paths import SHARED
from ttbin.analysis.memory.conv import L1Meter
from ttbin.device.device import Device
from ttbin.model.attributes import Record
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.program import Op, Value
from ttbin.model.system import Chip
from ttbin.model.tensor import (
    TILE,
    BufferType,
    DType,
    MemoryConfig,
    MemoryLayout,
    ShardOrientation,
    ShardSpec,
    TensorSpec,
)
from ttbin.runtime.placement import Scope
from ttbin.runtime.placement.ledger import Ledger


def recordings(kind):
    """Each file of that kind, as (label, content)."""
    paths = [
        *sorted(Path(__file__).parent.glob(f"{kind}-*.json.gz")),
        *sorted(SHARED.glob(f"oracle/memory/**/{kind}.json")),
    ]
    return [
        (
            f"{path.parent.name}/{path.name}",
            json.loads((gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes())),
        )
        for path in paths
    ]


def chip_of(device):
    dram_end = device["dram_base"] + device["dram_bank_size"]
    return Chip(
        device["arch"],
        tuple(device["grid"]),
        device["l1_size"],
        device["l1_base"],
        device["l1_alignment"],
        device["dram_banks"],
        dram_end,
        device["dram_base"],
        dram_end,
        device["dram_alignment"],
    )


def cores_of(ranges):
    return CoreRangeSet(tuple(CoreRange(CoreCoord(x0, y0), CoreCoord(x1, y1)) for x0, y0, x1, y1 in ranges))


def memory_of(tensor):
    shard = None
    if tensor.get("shard_shape"):
        orientation = ShardOrientation(tensor["shard_orientation"])
        shard = ShardSpec(cores_of(tensor["core_ranges"]), tuple(tensor["shard_shape"]), orientation)
    return MemoryConfig(BufferType(tensor["buffer_type"]), MemoryLayout(tensor["memory_layout"]), shard)


def spec_of(tensor):
    tile = TILE if tensor["layout"] == "tile" else None
    return TensorSpec(tuple(tensor["shape"]), DType(tensor["dtype"]), tile, memory_of(tensor))


def _program_config(fields):
    kind = re.sub("(?<=[a-z])(?=[A-Z1])", "_", fields["type"]).lower()
    return Record(kind, {name.lower(): value for name, value in fields.items() if isinstance(value, int)})


def _attributes(case):
    """The attributes that the TTNN dialect has for a call of ttnn."""
    kwargs, attributes = case["kwargs"], {}
    for name, value in kwargs.items():
        value = tuple(value) if isinstance(value, list) else value
        attributes[_DIALECT_NAMES.get(name, name)] = value
    if "compute" in kwargs:
        attributes["compute_config"] = Record("device_compute_kernel_config", kwargs["compute"])
    if "attention" in case["op"] and (config := kwargs.get("program_config")):
        grid = {"compute_with_storage_grid_size": CoreCoord(*config["compute_with_storage_grid_size"])}
        attributes["program_config"] = Record("sdpa_program_config", config | grid)
    elif "program_config" in kwargs:
        attributes["matmul_program_config"] = _program_config(kwargs["program_config"])
    attributes |= dict.fromkeys(("dimension", "dim_arg"), attributes.get("dim"))
    attributes |= dict.fromkeys(("permutation", "begins"), tuple(kwargs.get("args", [[]])[0]))
    return {"numericStable": True} | attributes


_DIALECT_NAMES = {
    "input_h": "input_height",
    "input_w": "input_width",
    "numeric_stable": "numericStable",
    "config_tensor_in_dram": "config_tensors_in_dram",
}


def _conv_op(case):
    p = case["params"]
    image = {"shape": [1, 1, p["batch"] * p["input_height"] * p["input_width"], p["in_channels"]]}
    image |= {"dtype": p["input_dtype"], "layout": p["input_layout"], "buffer_type": p["input_buffer_type"]}
    weights = (p["out_channels"], p["in_channels"] // p["groups"], p["kernel_h"], p["kernel_w"])
    specs = [spec_of(image | {"memory_layout": "interleaved"} | case.get("input_shards", {}))]
    specs += [TensorSpec(shape, DType.BFLOAT16) for shape in [weights, (1, 1, 1, weights[0])][: 1 + p["has_bias"]]]
    values = [Value(index, spec) for index, spec in enumerate([*specs, spec_of(case["result"]["output"])])]
    attributes = {name: p[name] for name in ("in_channels", "out_channels", "input_height", "input_width", "groups")}
    attributes |= {name: (p[f"{name}_h"], p[f"{name}_w"]) for name in ("stride", "dilation")}
    attributes |= {"batch_size": p["batch"], "kernel_size": weights[2:]}
    attributes["compute_config"] = Record("compute", p | {"math_fidelity": p.get("math_fidelity", "HiFi4").lower()})
    attributes["padding"] = tuple(p[f"pad_{side}"] for side in ("top", "bottom", "left", "right"))
    attributes["conv2d_config"] = Record("conv2d_config", p | {"weights_dtype": DType(p["weights_dtype"])})
    if p["slice_config"]:
        slicing = {"slice_type": p["slice_config"], "num_slices": p["num_slices"]}
        attributes["conv2d_slice_config"] = Record("conv2d_slice_config", slicing)
    return Op("ttnn.conv2d", tuple(values[:-1]), (values[-1],), attributes)


def op_of(case):
    """The recorded call as an op. One that ran out of memory has no recorded output; only matmuls do that."""
    if "params" in case:
        return _conv_op(case)
    inputs = [spec_of(tensor) for tensor in case["inputs"]]
    output = case["result"].get("output")
    result = spec_of(output) if output else replace(inputs[0], shape=(*inputs[0].shape[:-1], inputs[1].shape[-1]))
    name = "ttnn." + {"pow": "pow_tensor", "slice": "slice_static"}.get(case["op"], case["op"])
    values = [Value(index, spec) for index, spec in enumerate([*inputs, result])]
    return Op(name, tuple(values[:-1]), (values[-1],), _attributes(case))


def play(device, op):
    """Place one op on an empty chip."""
    ledger = Ledger(Device(chip_of(device), device["l1_small_size"]))
    ledger.device.recorder = L1Meter()
    ledger.run(op, Scope("main"), [ledger.upload(value.type, "input") for value in op.operands])
    return ledger
