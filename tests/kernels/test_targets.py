"""One kernel source serves every processor, and gives the same bits on each."""

import platform

import numpy as np
import pytest

from tests.kernels.running import assert_same_bits, compiled, evaluate, normal
from ttbin.kernels import loader
from ttbin.kernels.codegen.builder import F32
from ttbin.kernels.codegen.generate import generate
from ttbin.kernels.codegen.machine import optimized, target_machine
from ttbin.kernels.codegen.product import ProductWriter
from ttbin.kernels.folding import convolve, fold, matmul
from ttbin.kernels.specs import MatrixUnit, Scheduler
from ttbin.kernels.target import Target, host_target
from ttbin.kernels.tensor import apply, maximum
from ttbin.model.tensor import DType

AVX512 = ("+avx", "+avx2", "+fma", "+avx512f", "+avx512bw", "+avx512dq", "+avx512vl", "+avx512bf16")
ZEN5 = Target("x86_64-unknown-linux-gnu", "znver5", AVX512)
ARRAYS = normal(37, 67), normal(67, 200), normal(2, 9, 11, 3), normal(32, 3, 3, 3)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")


def every_kind_of_kernel(a, b, image, weight):
    return [
        apply("erf", matmul(a, b)).astype(DType.BFLOAT16),
        matmul(a[:1], b),
        matmul(maximum(b.permute(1, 0)[:, :64], 0).astype(DType.BFLOAT16), b[:64, :128]),
        apply("erf", b.broadcast_to((5, 67, 200))).astype(DType.BFLOAT16),
        matmul(a.astype(DType.FLOAT32), b.astype(DType.FLOAT32)[:, :21]),
        convolve(image, weight, (1, 1), [(1, 1), (1, 1)], (1, 1)),
        apply("exp", b) * apply("log", abs(b)) + apply("sin", b) / apply("tanh", b),
        fold("add", b * b, 1),
        fold("add", b * b, 0),
        b.permute(1, 0),
        matmul(a, b, unit=MatrixUnit(2, False, 1, DType.BFLOAT16, adds_in_l1=True)),
        matmul(a * 1e-30, b, unit=MatrixUnit(4, True)) + matmul(a * 1.1, b, unit=MatrixUnit(4, True)) * 1e-30,
        apply("sfpu_mad", apply("sfpu_reciprocal", b), b * 1.1, apply("fpu_multiply32x4", b, b)),
    ]


def assert_same_bits_as_the_host(target):
    outputs = (evaluate(every_kind_of_kernel, *ARRAYS, target=each, threads=1) for each in (target, host_target()))
    for actual, expected in zip(*outputs, strict=True):
        assert_same_bits(actual, expected)


def assembly(target, monkeypatch):
    specs = [Scheduler(leads=True), Scheduler(leads=False)]
    monkeypatch.setattr(loader, "load", lambda kernels, *_: specs.extend(kernels) or [0] * len(kernels))
    compiled(every_kind_of_kernel, *ARRAYS, target=target)
    specs += [callee for spec in specs for callee in loader.callees(spec)]
    machine = target_machine(target)
    return "".join(machine.emit_assembly(optimized(generate("kernel", spec, target), target)) for spec in specs)


@pytest.mark.skipif("+avx512f" not in host_target().features, reason="this processor has no AVX-512 to mask")
def test_same_bits_with_avx512_masked_off():
    assert_same_bits_as_the_host(host_target().without_avx512())


@on_x86
def test_same_bits_on_four_lanes_without_fma_instructions():
    assert_same_bits_as_the_host(Target(host_target().triple, "x86-64", ("+sse2",)))


@on_x86
def test_same_bits_from_the_avx512_kernels_with_their_instruction_modelled(monkeypatch):
    """Their tiles, panels and pairs run on any x86; only `vdpbf16ps` is replaced, by the manual's two FMAs."""

    class Wide(Target):
        register_lanes, registers, has_bf16_dot = 16, 32, True

    def dot(self, total, left, right):
        total = (left & 0xFFFF0000).bitcast(F32).fma((right & 0xFFFF0000).bitcast(F32), total)
        return (left << 16).bitcast(F32).fma((right << 16).bitcast(F32), total)

    monkeypatch.setattr(ProductWriter, "_dot", dot)
    host = host_target().without_avx512()
    assert_same_bits_as_the_host(Wide(host.triple, host.cpu, (*host.features, "+sse2")))


def test_avx512_code_uses_the_bfloat16_dot_product_and_masking_removes_it(monkeypatch):
    assert "vdpbf16ps\t%zmm" in assembly(ZEN5, monkeypatch)
    masked = assembly(ZEN5.without_avx512(), monkeypatch)
    assert "vfmadd231ps\t%ymm" in masked
    assert "%zmm" not in masked


def test_aarch64_code_is_neon(monkeypatch):
    code = assembly(Target("aarch64-unknown-linux-gnu", "neoverse-n1", ("+neon",)), monkeypatch)
    assert "fmla\tv" in code
    assert "\tbl\t" not in code.replace("\tbl\tsteps", ""), "a kernel calls a library function"


def test_denormals_are_flushed_in_kernels_and_nowhere_else():
    tiny = np.full(3, 1e-20, np.float32)
    assert evaluate(lambda x: x * x, tiny).tolist() == [0, 0, 0]
    assert (tiny * tiny > 0).all()
