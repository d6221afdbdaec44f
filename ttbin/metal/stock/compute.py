"""The stock compute kernels. Where a define holds C++, they read its calls and never run it."""

import re
import struct
from collections.abc import Callable, Mapping

from ttbin.errors import UnsupportedError
from ttbin.metal.compute import Compute, activation_named
from ttbin.metal.tiles import Tiles

_OUT = 16
_TILES_AT_ONCE = 1024
_LONGEST_CHAIN = 4096  # characters
_CALL = re.compile(r"\s*(\w+)\s*(<[^<>()]*>)?\s*\(([^()]*)\)\s*")
_BINARY = {"add_tiles": "add", "sub_tiles": "subtract", "mul_tiles": "multiply"}
# Functions whose parameters are integers, and those whose first template argument asks for a rough result.
_COUNTING = ("left_shift", "right_shift", "bitwise_and", "bitwise_or", "bitwise_xor", "round")
_WITH_ROUGH_MODE = ("exp", "log", "sqrt", "rsqrt", "gelu", "erf", "tanh")

Chain = list[tuple[str, tuple[float, ...]]]


def _expanded(text: str, defines: Mapping[str, str]) -> str:
    for _ in range(8):
        if len(text) > _LONGEST_CHAIN:
            break
        expanded = re.sub(r"\b[A-Z]\w+", lambda word: defines.get(word[0], word[0])[: _LONGEST_CHAIN + 1], text)
        if expanded == text:
            return text
        text = expanded
    raise UnsupportedError("its SFPU_OP_CHAIN_0 is too long, or its macros never stop expanding")


def _parameter(function: str, text: str) -> float:
    """An integer is the bits of a float32, but for the functions that count with it."""
    word = text.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    if not re.fullmatch("(0x[0-9a-f]{1,8}|[0-9]{1,10})u?", word):
        try:
            return float(word.removesuffix("f"))
        except ValueError:
            raise UnsupportedError(f"its SFPU_OP_CHAIN_0 gives {function} `{text.strip()}`, not a number") from None
    number = int(word.removesuffix("u"), 16 if "x" in word else 10)
    if function in _COUNTING or (function == "power" and number < 1 << 16):
        return number
    return float(struct.unpack("<f", struct.pack("<I", number % (1 << 32)))[0])


def _chain(defines: Mapping[str, str]) -> Chain:
    chain = []
    for statement in filter(str.strip, _expanded(defines.get("SFPU_OP_CHAIN_0", ""), defines).split(";")):
        call = _CALL.fullmatch(statement)
        if call and call[1].endswith("_init"):
            continue
        register, *parameters = call[3].split(",") if call else [""]
        if not (call and call[1].endswith("_tile") and register.strip() in ("0", "i")):
            raise UnsupportedError(f"its SFPU_OP_CHAIN_0 has `{statement.strip()}`, not a call such as exp_tile(0)")
        function = activation_named(call[1])
        if function in _WITH_ROUGH_MODE and re.match(r"<\s*(true|1)", call[2] or ""):
            parameters = ["true"]
        chain.append((function, tuple(_parameter(function, text) for text in parameters)))
    return chain


def _each_tile(k: Compute, blocks: int, block: int, cbs: list[int], compute: Callable[..., Tiles]) -> None:
    chain, left = _chain(k.defines), blocks * block
    if left:
        k.cb_reserve_back(_OUT, block)  # the original works in blocks, and hangs if one does not fit
    while left:
        tiles = compute(*k.take(min(left, _TILES_AT_ONCE), *cbs))
        for function, parameters in chain:
            tiles = tiles.apply(function, *parameters)
        k.put(_OUT, tiles)
        left -= len(tiles)


def eltwise_sfpu(k: Compute) -> None:
    _each_tile(k, k.get_compile_time_arg_val(0), k.get_compile_time_arg_val(1), [0], Tiles.loaded)


def eltwise_binary(k: Compute) -> None:
    blocks, block = k.args(2)
    if not (function := _BINARY.get(k.defines.get("ELTWISE_OP", "").strip())):
        raise UnsupportedError(f"its define ELTWISE_OP must be one of {', '.join(_BINARY)}")
    for cb in (0, 1) if blocks else ():
        k.cb_wait_front(cb, block)
    _each_tile(k, blocks, block, [0, 1], lambda a, b: _relu_if_packed(k, a.combined(function, b)))


def _relu_if_packed(k: Compute, tiles: Tiles) -> Tiles:
    return tiles.apply("relu") if "PACK_RELU" in k.defines else tiles


def bmm(k: Compute) -> None:
    batch, rows, depth, columns = map(k.get_compile_time_arg_val, range(4))
    left = batch * rows * columns
    while left:
        a, b = k.take(min(left, max(_TILES_AT_ONCE // 2 // max(depth, 1), 1)) * depth, 0, 1, group=depth)
        k.put(_OUT, a.matmul(b, depth))
        left -= len(a) // depth
