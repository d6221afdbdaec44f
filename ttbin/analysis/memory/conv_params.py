"""A convolution as flat keywords, checked and turned into what the footprint takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from ttbin.device.memory_map import CARDS
from ttbin.errors import Error, did_you_mean
from ttbin.formats.systems import system_named
from ttbin.model.system import Chip
from ttbin.model.tensor import TILE, BufferType, DType, MemoryConfig, MemoryLayout, TensorSpec
from ttbin.ops.footprints.parts import Compute
from ttbin.ops.footprints.windows.conv_settings import PLAIN_SETTINGS, Conv, ConvSettings
from ttbin.ops.footprints.windows.geometry import Window
from ttbin.ops.footprints.windows.slicing import AXES, Slicing
from ttbin.ops.numerics import LEVELS

# For each architecture: where ttnn 0.81.1 lets L1's allocations start.
ARCHITECTURES = {"blackhole": 111744, "wormhole_b0": 105824}
_DTYPES = ("bfloat16", "float32", "bfloat8_b", "bfloat4_b")
_LAYOUTS = ("tile", "row_major")
CHOICES: Mapping[str, tuple[str, ...]] = {
    "input_dtype": _DTYPES,
    "weights_dtype": _DTYPES,
    "output_dtype": _DTYPES,
    "input_layout": _LAYOUTS,
    "output_layout": _LAYOUTS,
    "input_buffer_type": ("dram", "l1"),
    "shard_layout": ("height_sharded", "block_sharded", "width_sharded"),
    "slice_config": ("l1_full", *AXES),
    "math_fidelity": LEVELS,
}
_LARGEST = 1 << 31


@dataclass(frozen=True, kw_only=True)
class ConvParams(ConvSettings):
    """The input is an interleaved `[1, 1, N*H*W, C]` tensor, and the weights come from the host."""

    input_height: int
    input_width: int
    in_channels: int
    out_channels: int
    kernel_h: int
    kernel_w: int
    batch: int = 1
    stride_h: int = 1
    stride_w: int = 1
    pad_top: int = 0
    pad_bottom: int = 0
    pad_left: int = 0
    pad_right: int = 0
    dilation_h: int = 1
    dilation_w: int = 1
    groups: int = 1
    has_bias: bool = True
    input_dtype: str = "bfloat16"
    input_layout: str | None = None  # row_major, but tile for block formats
    input_buffer_type: str = "dram"
    weights_dtype: str = "bfloat16"
    output_dtype: str | None = None  # as the input
    output_layout: str = "tile"
    shard_layout: str | None = None  # automatic
    activation: str | None = None
    math_fidelity: str = "hifi4"
    fp32_dest_acc_en: bool = False
    packer_l1_acc: bool = False
    dst_full_sync_en: bool = False
    slice_config: str | None = "l1_full"  # None is automatic
    num_slices: int = 0  # 0 is automatic

    @classmethod
    def checked(cls, params: Mapping[str, object]) -> "ConvParams":
        kinds = {field.name: field.type for field in fields(cls)}
        for name in params.keys() - kinds.keys():
            raise Error(f"a convolution has no parameter {name}{did_you_mean(name, kinds)}")
        if missing := [name for name in kinds if name not in params and not hasattr(cls, name)]:
            raise Error(f"a convolution needs {', '.join(missing)}")
        return cls(**{name: _checked(name, value, kinds[name]) for name, value in params.items()})

    @property
    def source(self) -> TensorSpec:
        dtype, pixels = DType(self.input_dtype), self.batch * self.input_height * self.input_width
        if dtype.is_block and self.input_layout == "row_major":
            raise Error(f"a {dtype} input must be tiled")
        tile = TILE if dtype.is_block or self.input_layout == "tile" else None
        return TensorSpec(
            (1, 1, pixels, self.in_channels), dtype, tile, MemoryConfig(BufferType(self.input_buffer_type))
        )

    @property
    def conv(self) -> Conv:
        window = Window(
            self.batch,
            (self.input_height, self.input_width),
            (self.kernel_h, self.kernel_w),
            (self.stride_h, self.stride_w),
            (self.pad_top, self.pad_bottom, self.pad_left, self.pad_right),
            (self.dilation_h, self.dilation_w),
        )
        if self.groups and (self.in_channels % self.groups or self.out_channels % self.groups):
            raise Error(f"{self.groups} groups do not divide {self.in_channels} and {self.out_channels} channels")
        return Conv(
            window,
            self.in_channels,
            self.out_channels,
            self.groups,
            self.has_bias,
            DType(self.weights_dtype),
            DType(self.output_dtype or self.input_dtype),
            Compute(self.fp32_dest_acc_en, self.packer_l1_acc),
            self.output_layout == "tile",
            bool(self.activation),
            MemoryLayout(self.shard_layout) if self.shard_layout else None,
            **{name: getattr(self, name) for name in PLAIN_SETTINGS},
        )

    @property
    def slicing(self) -> Slicing | None:
        if self.num_slices and self.slice_config not in AXES:
            raise Error("num_slices needs the slice_config dram_height or dram_width")
        if self.slice_config is None:
            return Slicing() if self.input_buffer_type == "dram" else None
        return Slicing(AXES[self.slice_config], self.num_slices) if self.slice_config in AXES else None


def _checked(name: str, value: object, kind: Any) -> Any:
    if value is None and isinstance(None, kind):
        return None
    if isinstance(value, str) and isinstance("", kind):
        word = value.strip().lower()
        if word not in CHOICES.get(name, (word,)):
            raise Error(f"{name} must be one of {', '.join(CHOICES[name])}, not {value!r}")
        return word
    if kind is int and isinstance(value, Integral) and 0 <= int(value) < _LARGEST:
        return int(value)
    if kind is not int and isinstance(True, kind) and value in (True, False):
        return bool(value)
    number = f"a whole number from 0 to {_LARGEST - 1:,}"
    wanted = number if kind is int else "a string" if isinstance("", kind) else "true or false"
    raise Error(f"{name} must be {wanted}, not {value!r}")


def chip_named(arch: str, grid: tuple[int, int] | None) -> Chip:
    name = str(arch).strip().lower()
    if (name := "wormhole_b0" if name == "wormhole" else name) not in ARCHITECTURES:
        raise Error(f"arch must be one of {', '.join(ARCHITECTURES)}, not {arch!r}")
    chip = system_named(CARDS[name]).chips[0]
    sides = chip.grid if grid is None else grid if isinstance(grid, Sequence) else ()
    if len(sides) != 2 or not all(side in range(1, 65) for side in sides):
        raise Error(f"grid must be the worker cores as (x, y), each from 1 to 64, not {grid!r}")
    return replace(chip, l1_unreserved_base=ARCHITECTURES[name], grid=(int(sides[0]), int(sides[1])))
