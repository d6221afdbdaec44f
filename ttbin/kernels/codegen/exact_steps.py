"""The matrix unit's accumulate steps for one slice of depth and one patch of the result.

A step takes 16 products as two groups of 8. Each product is rounded 10 bits below the largest of its group, and the
groups' sums are added to the accumulator. `fpu` does that in integers. Where exponents are moderate, floats give the
same bits several times sooner: a sum that starts at `1.5 * 2 ** (exponent + 13)` rounds each FMA at the right place.
"""

from dataclasses import dataclass
from functools import reduce
from typing import ClassVar

from ttbin.kernels.codegen import fpu
from ttbin.kernels.codegen.builder import F32, I16, I32, POINTER, U16, U32, U64, Function, Type, Value, Variable
from ttbin.kernels.specs import LANES, SLICE, MatrixUnit, Steps

_GROUP = 8
_TIES_AWAY = 1 + 2.0**-13  # a factor that moves a short number off a tie, and past nothing else
# Biased exponents. Products from the lowest to the highest keep every sum of a slice above the floor, and finite.
_FLOOR, _LOWEST, _HIGHEST = 127 - 100, 127 - 64, 127 + 80
_UNFIT = 8000  # the exponent given to an operand whose pieces no float holds: above the highest, even beside a zero
_RAW, _HIGH, _LOW, _EXPONENTS = (part * SLICE for part in range(4))


@dataclass(frozen=True, slots=True)
class Slice:
    """32 depths of one row, or of `width` columns, on the stack: values, high pieces, low pieces, and exponents.

    Low pieces are scaled up to the high ones' size. The exponents of a step's two groups share words.
    """

    WORDS: ClassVar[int] = 4 * SLICE

    memory: Value
    width: int

    @staticmethod
    def of_row(slices: Value, row: Value | int) -> "Slice":
        return Slice(slices.at(row * (4 * Slice.WORDS)), 1)

    def _at(self, position: Value) -> Value:
        return self.memory.at(position * (4 * self.width))

    def read(self, position: Value, type: Type = F32) -> Value:
        at = self._at(position)
        return at.load(type).splat(LANES) if self.width == 1 else at.load(type(LANES))

    def write(self, unit: MatrixUnit, depth: Value, first: Value, second: Value) -> None:
        """Values at a depth in a step's first group, and at the same place in its second."""
        is_left, exponents = self.width == 1, []
        offset, scale = (fpu.LEFT_OFFSET, _TIES_AWAY) if is_left else (fpu.RIGHT_OFFSET, 1.0)
        for position, given in ((depth, first), (depth + _GROUP, second)):
            x = fpu.truncated(given, unit.wide)
            high, both = ((x.bitcast(I32) & -(1 << 24 - bits)).bitcast(F32) for bits in (offset, 2 * offset))
            self._at(position + _RAW).store(x)
            self._at(position + _HIGH).store(high * scale)
            if unit.phases > (2 if is_left else 1):
                self._at(position + _LOW).store((both - high) * (scale * 2**offset))
            exponent = fpu.exponent_of(x)
            unfit = exponent.equals(255) | ((exponent > 0) & (exponent <= 10))
            exponents.append(unfit.select(exponent.like(_UNFIT), exponent if is_left else exponent - 127))
        self._at(depth + _EXPONENTS).store(exponents[0] & 0xFFFF | exponents[1] << 16)


def _within(uppers: Value, lowers: Value, lowest: int, highest: int) -> Value:
    """Whether no upper is above the highest, and no lower below the lowest."""
    while (half := uppers.type.lanes // 2) * uppers.type.bits >= 256:
        uppers = uppers.shuffle(range(half)).at_least(uppers.shuffle(range(half, 2 * half)))
        lowers = lowers.shuffle(range(half)).at_most(lowers.shuffle(range(half, 2 * half)))
    return ((uppers <= highest) & (lowers >= lowest)).all()


def _power(bits: Value) -> Value:
    return bits.bitcast(F32)


def write_steps(name: str, steps: Steps) -> Function:
    """It adds one slice to the sums of 16 columns, in a number of rows that whole patches make."""
    code = Function(name, POINTER, POINTER, POINTER, U64, U64)
    slices, columns, sums, row_bytes, rows = code.parameters
    for top in code.range(0, rows, steps.patch_rows):
        _Patch(
            steps, Slice.of_row(slices, top).memory, Slice(columns, LANES), sums.at(top * row_bytes), row_bytes
        ).add_slice()
    return code


class _Patch:
    """A few rows of 16 columns."""

    def __init__(self, unit: Steps, slices: Value, columns: Slice, sums: Value, row_bytes: Value) -> None:
        self.unit, self.columns, self.row_bytes = unit, columns, row_bytes
        self.rows = [Slice.of_row(slices, row) for row in range(unit.patch_rows)]
        self.sums = [sums.at(row_bytes * row) for row in range(unit.patch_rows)]
        self.code, self.lanes = slices.code, LANES * unit.patch_rows
        # For each group, where its sum starts; for each step, its largest power; and each phase's sums of groups.
        self._starts, self._largest, self._group_sums = (
            self.code.stack(F32, count * self.lanes) for count in (4, 2, 4 * unit.phases)
        )

    def _kept(self, memory: Value, number: Value) -> Value:
        return memory.at(number * (4 * self.lanes))

    def add_slice(self) -> None:
        code = self.code
        held = Variable(code.joined([row.load(F32(LANES)) for row in self.sums]))
        moderate = Variable(self._is_moderate(held.value))
        for half in code.range(0, 2):
            top = self._top_exponents(half * (2 * _GROUP))
            empty = fpu.ABSENT // 2  # what is lower wraps round
            moderate.value &= _within(top, (top - empty).to(U16), _LOWEST - empty, _HIGHEST)
            both = top.at_least(_FLOOR).bitcast(I32(self.lanes))
            powers = [both << 23, both >> 16 << 23]
            self._kept(self._largest, half).store(powers[0].at_least(powers[1]))
            for group, power in enumerate(powers):
                self._kept(self._starts, 2 * half + group).store(power + (13 << 23 | 1 << 22))
        with code.when(moderate.value):
            self._sum_groups()
            self._steps_in_floats(held)
            for number, row in enumerate(self.sums):
                row.store(held.value.shuffle(range(number * LANES, (number + 1) * LANES)))
        with code.when(moderate.value.equals(0)):
            for which in code.range(0, len(self.rows)):
                row_slice = Slice.of_row(self.rows[0].memory, which)
                self._steps_in_integers(row_slice, self.sums[0].at(which * self.row_bytes))

    def _is_moderate(self, held: Value) -> Value:
        size = held.bitcast(U32) & 0x7FFF_FFFF
        return _within(size, size - 1, _FLOOR << 23, _HIGHEST << 23)  # a zero wraps round

    def _top_exponents(self, first: Value) -> Value:
        """Of the largest product in each of a step's groups, in the two halves of a word."""
        halves, tops = I16(2 * LANES), []
        columns = [self.columns.read(first + (_EXPONENTS + k), I32).bitcast(halves) for k in range(_GROUP)]
        for row in self.rows:
            sums = [row.read(first + (_EXPONENTS + k), I32).bitcast(halves) + columns[k] for k in range(_GROUP)]
            tops.append(reduce(Value.at_least, sums))
        return self.code.joined(tops)

    def _sum_groups(self) -> None:
        """All of them, before any step: they wait for nothing, so they keep the multipliers busy."""
        for number in self.code.range(0, 4 * self.unit.phases):
            phase, group = number >> 2, number & 3
            left, right = (_HIGH + piece * SLICE + group * _GROUP for piece in (phase >> 1, phase & 1))
            starts = [self._kept(self._starts, group).at(4 * LANES * row) for row in range(len(self.rows))]
            totals = [start.load(F32(LANES)) for start in starts]
            for k in range(_GROUP):
                column = self.columns.read(right + k)
                totals = [row.read(left + k).fma(column, total) for row, total in zip(self.rows, totals, strict=True)]
            sums = [total - start.reload(F32(LANES)) for total, start in zip(totals, starts, strict=True)]
            self._kept(self._group_sums, number).store(self.code.joined(sums))

    def _steps_in_floats(self, held: Variable) -> None:
        """The accumulator is scaled as the phase's pieces are, so every phase works at the same exponents."""
        for phase in self.code.range(0, self.unit.phases):
            scale = _power((fpu.phase_offset(phase.to(I32)) + 127) << 23)
            held.value *= scale.splat(self.lanes)
            for half in self.code.range(0, 2):
                sums = [self._kept(self._group_sums, 4 * phase + 2 * half + group) for group in (0, 1)]
                largest = self._kept(self._largest, half).load(I32(self.lanes))
                held.value = self._accumulated(held.value, [each.load(F32(self.lanes)) for each in sums], largest)
            held.value *= _power((254 << 23) - scale.bitcast(I32)).splat(self.lanes)

    def _accumulated(self, held: Value, sums: list[Value], power: Value) -> Value:
        """`fpu.accumulate`, in units of the last bit that survives the alignment."""
        unit = power.at_least(held.bitcast(I32) & 0x7F80_0000) - ((23 if self.unit.wide else 10) << 23)
        per_unit = _power((254 << 23) - unit)
        if not self.unit.wide:
            # Adding both halves at once does what the two roundings do, at 23 bits and then at 10.
            first, second = (each.fma(per_unit, 0.5 + 2.0**-14).intrinsic("floor") for each in sums)
            total = (held * _TIES_AWAY * per_unit).intrinsic("roundeven") + (first + second)
            return ((total * _power(unit)).bitcast(I32) + 0x8000 & -0x1_0000).bitcast(F32)
        first, second = (each.fma(per_unit, 0.5).intrinsic("floor").to(I32) for each in sums)
        total = held.fma(per_unit, held.like(0.5 - 2.0**-25).intrinsic("copysign", held)).to(I32) + (first + second)
        # The conversion takes ties to even. Adding back what it lost, and a little more, takes them away from zero.
        nearest = total.to(F32)
        return (nearest + nearest.fma(2.0**-40, (total - nearest.to(I32)).to(F32))) * _power(unit)

    def _steps_in_integers(self, row: Slice, sums: Value) -> None:
        code = self.code
        for step in code.range(0, 2 * self.unit.phases):
            phase, first = (step >> 1).to(I32).splat(LANES), (step & 1) * (2 * _GROUP)
            terms = [self._group_term(row, first + group, phase) for group in (0, _GROUP)]
            sums.store(fpu.accumulate(terms, sums.load(F32(LANES)), self.unit.wide))

    def _group_term(self, row: Slice, first: Value, phase: Value) -> fpu.Term:
        top, units = Variable(phase.like(3 * fpu.ABSENT)), Variable(phase.like(0))
        for k in self.code.range(first, first + _GROUP):
            top.value = top.value.at_least(fpu.product_exponent(row.read(k + _RAW), self.columns.read(k + _RAW)))
        for k in self.code.range(first, first + _GROUP):
            units.value += fpu.product_units(row.read(k + _RAW), self.columns.read(k + _RAW), phase, top.value)
        return fpu.Term(units.value, top.value - fpu.phase_offset(phase))
