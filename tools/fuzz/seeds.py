"""Small valid inputs, made from the files in some folders."""

import csv
import io
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import cycle
from pathlib import Path

import numpy as np

import ttbin
from ttbin.formats.flat import open_root
from ttbin.formats.flat.writer import build
from ttbin.formats.json_form import print_json_form
from ttbin.formats.layouts import upstream_layouts
from ttbin.formats.layouts.adding import compile_schema
from ttbin.formats.mlir.printer import print_module
from ttbin.formats.tensor_files import SUFFIXES, write_tensors
from ttbin.formats.ttlm.json_form import write_json
from ttbin.formats.ttlm.writing import as_tree, build_ttlm, write_ttlm
from ttbin.formats.ttnn.container import Container
from ttbin.formats.ttnn.decoding import FIRST_DATE
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.model.attributes import Dense
from ttbin.model.binary import Binary, Golden
from ttbin.model.commands import LightMetal
from ttbin.model.program import Module, Op, Program, Value
from ttbin.model.tensor import DType

ROOT = Path(__file__).parent.parent.parent
LARGEST = 16384
Folders = tuple[Path, ...]


def _files(folders: Folders, *suffixes: str, largest: int = LARGEST) -> list[Path]:
    paths = (path for folder in folders for suffix in suffixes for path in folder.rglob(f"*{suffix}"))
    return sorted((path for path in paths if path.stat().st_size <= largest), key=lambda it: (it.stat().st_size, it))


def _written(write: Callable[[Path], object], suffix: str = "") -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, f"seed{suffix}"))
        return path.read_bytes()


@cache
def _binaries(folders: Folders) -> list[Binary]:
    binaries = []
    for path in _files(folders, ".ttnn", ".mlir", largest=100_000):
        with suppress(ttbin.Error):
            binaries.append(ttbin.load(path))
    return binaries


def _alone(op: Op) -> Program:
    inputs = tuple(Value(number, value.type) for number, value in enumerate(op.operands))
    results = tuple(Value(number, value.type) for number, value in enumerate(op.results, len(inputs)))
    return Program("main", False, inputs, results, (replace(op, operands=inputs, results=results),))


@cache
def _single_ops(folders: Folders) -> list[Binary]:
    """A module for each op and each set of its attributes."""
    found: dict[object, Binary] = {}
    for binary in _binaries(folders):
        for op in (op for program in binary.programs for op in program.ops):
            programs = (_alone(op), *(each for each in binary.programs if each.name in op.callees))
            found.setdefault((op.name, *op.attributes), replace(binary, programs=programs, module=Module(), goldens=()))
    return list(found.values())


@cache
def _single_commands(folders: Folders) -> list[LightMetal]:
    """A capture for each kind of command in each file, and one with its traces."""
    found: dict[object, LightMetal] = {}
    for path in _files(folders, ".ttlm", largest=100_000):
        with suppress(ttbin.Error):
            whole = ttbin.load(path).light_metal
            found[path] = replace(whole, commands=())
            for command in whole.commands:
                found[path, type(command), type(getattr(command, "config", None))] = LightMetal((command,), {})
    return [each for each in found.values() if len(build_ttlm(as_tree(each))) <= 2048]


def _without(data: bytes, fields: Sequence[str]) -> bytes:
    container = Container(data, "seed")
    assert container.layout
    root = open_root(data, container.layout.schema, "seed").to_dict()
    for table in (root, *(program["debug_info"] for program in root["programs"])):
        table.update(dict.fromkeys(table.keys() & fields))
    return bytes(build(container.layout.schema, root))


def ttnn(folders: Folders) -> Iterator[bytes]:
    """Most have no text and no system, which would take the time and the mutations."""
    yield from (path.read_bytes() for path in _files(folders, ".ttnn")[:8])
    dates = cycle([layout.date for layout in upstream_layouts("ttnn") if layout.date >= FIRST_DATE][::20])
    extras = {"goldens": (Golden("input_0", 0, Dense((2,), DType.FLOAT32, bytes(8))),), "cpu_libraries": {0: b"ELF"}}
    for number, binary in enumerate(_single_ops(folders)):
        whole = replace(binary, **extras) if number % 8 == 0 else binary
        for layout in (None, next(dates)):
            with suppress(ttbin.Error):
                data = _written(partial(write_ttnn, whole, layout=layout))
                yield data if number % 8 == 0 else _without(data, ("mlir", "system_desc"))


def mlir(folders: Folders) -> Iterator[bytes]:
    yield from (path.read_bytes() for path in _files(folders, ".mlir", largest=4096))
    yield from (bytes(binary.text) for binary in _binaries(folders)[:8])
    yield from (print_module(replace(binary, system=None)).encode() for binary in _single_ops(folders))


def json_forms(folders: Folders) -> Iterator[bytes]:
    for number, binary in enumerate(_single_ops(folders)):
        yield print_json_form(binary if number % 16 == 0 else replace(binary, system=None)).encode()
    yield from (_written(partial(write_json, each)) for each in _single_commands(folders))


def ttlm(folders: Folders) -> Iterator[bytes]:
    yield from map(Path.read_bytes, _files(folders, ".ttlm", largest=2048))
    yield from (_written(partial(write_ttlm, each)) for each in _single_commands(folders))


def ttm_and_ttsys(folders: Folders) -> Iterator[bytes]:
    return map(Path.read_bytes, _files(folders, ".ttm", ".ttsys", largest=2 * LARGEST))


def tensors(folders: Folders) -> Iterator[bytes]:
    yield from map(Path.read_bytes, _files(folders, ".tensorbin"))
    yield from map(Path.read_bytes, _files(folders, ".safetensors")[:4])
    values = np.arange(6, dtype=np.int32).reshape(2, 3)
    for suffix in SUFFIXES:
        tensor = values if suffix == ".npy" else [values, -values, values[:1]]
        yield _written(partial(write_tensors, tensors=[tensor]), suffix)


def elf(folders: Folders) -> Iterator[bytes]:
    yield from map(Path.read_bytes, _files(folders, ".so"))
    yield from (bytes(library) for binary in _binaries(folders) for library in binary.cpu_libraries.values())


def schemas(_: Folders) -> Iterator[bytes]:
    if shutil.which("flatc"):
        yield (data := compile_schema(ROOT / "fbs/ttsys.fbs", ROOT / "fbs"))
        yield b"bfbsData[] = {" + b",".join(b"0x%02X" % byte for byte in data) + b"}"


def profiles(_: Folders) -> Iterator[bytes]:
    """Each family of ops has a cost model of its own, which reads the row."""
    ops = {
        "Matmul": "{'program_config': 'Config(in0_block_w=4;per_core_M=4;per_core_N=4;fp32_dest_acc_en=1)'}",
        "UnaryDeviceOperation": "{'op_chain': '{U(op_type=UnaryOpType::GELU;param={})}'}",
        "BinaryNgDeviceOperation": "{'binary_op_type': 'BinaryOpType::ADD'; 'is_sfpu': 'false'}",
        "Conv2dDeviceOperation": "{'sliding_window_config': 'Config(window_hw=(3;3);stride_hw=(1;1))'; 'groups': '1'}",
        "Pool2D": "{'sliding_window_config_': 'Config(window_hw=(3;3))'}",
        "Reduce": "{'dim': 'ReduceOpDim::W'; 'math_op': 'ReduceOpMath::SUM'}",
        "ScaledDotProductAttention": "{'is_causal': 'true'}",
    } | dict.fromkeys(("LayerNorm", "Softmax", "Transpose", "Tilize", "Embeddings", "AllGather", "Concat"), "")
    for (code, attributes), delimiter in zip(ops.items(), cycle(",;\t")):
        row = {"OP CODE": code, "OP TYPE": "tt_dnn_device", "ATTRIBUTES": attributes, "MATH FIDELITY": "HiFi2"}
        row |= {"CORE COUNT": "64", "DEVICE KERNEL DURATION [ns]": "41,234.5", "DEVICE FW DURATION [ns]": "100"}
        row |= {"DEVICE FW START CYCLE": "1000", "DEVICE FW END CYCLE": "1135"}
        row |= {"DEVICE ARCH": "wormhole_b0"} if delimiter == "," else {}
        for name in ("INPUT_0", "INPUT_1", "OUTPUT_0"):
            row |= {f"{name}_{axis}": size for axis, size in zip("WZYX", ("1", "2", "64[50]", "32"), strict=True)}
            row |= {
                f"{name}_LAYOUT": "TILE",
                f"{name}_DATATYPE": "BFLOAT16",
                f"{name}_MEMORY": "DEV_0_DRAM_INTERLEAVED",
            }
        csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([row, row.values()])
        yield text.getvalue().encode()
