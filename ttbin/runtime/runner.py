"""Runs one program on arrays, planning it once for each way in which its inputs are supplied."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

from ttbin.errors import Error, UnsupportedError
from ttbin.model.binary import Binary
from ttbin.model.program import Program, Value
from ttbin.ops.numerics import Numerics
from ttbin.runtime.calls import check_calls
from ttbin.runtime.inputs import Cut, Resident, Shards, check_inputs, uploaded
from ttbin.runtime.lowering import Observer
from ttbin.runtime.options import Options
from ttbin.runtime.plan import Output, Plan, Supply
from ttbin.runtime.prepared import refusal
from ttbin.runtime.resources import Resources
from ttbin.runtime.submeshes import Submeshes
from ttbin.runtime.support import require_support
from ttbin.tensors.dtypes import Array

_MOST_PLANS = 4  # each holds its own packed weights


class Runner:
    def __init__(self, binary: Binary, program: Program, options: Options, observers: Sequence[Observer] = ()) -> None:
        require_support(binary, program)
        self._binary, self._program, self._options = binary, program, options
        self._submeshes, self._observers = Submeshes(binary, program), observers
        if self._submeshes.are_several and (observers or options.capture is not None):
            cannot = "can be run, but not captured or looked into op by op"
            raise UnsupportedError(f"{binary.name}: {program.name} is on several submeshes, so it {cannot}")
        self.resources = Resources()
        self._plans: dict[tuple[Supply, ...], Plan] = {}
        # The last plan, and the inputs that it was prepared with: a resident one itself, any other as its form.
        self._prepared: tuple[Plan, list[object]] | None = None

    def _plan(self, supplies: tuple[Supply, ...]) -> Plan:
        if supplies not in self._plans:
            if len(self._plans) == _MOST_PLANS:
                del self._plans[next(iter(self._plans))]
            how = self._options, supplies, self.resources, self._observers
            self._plans[supplies] = Plan(self._binary, self._program, *how, stacks=not self._observers)
        return self._plans[supplies]

    def seeded_inputs(self) -> list[Output]:
        from ttbin.runtime.seeding import seeded_inputs

        return seeded_inputs(self._binary, self._program, self._options, self._plan_that_shows_uses())

    def _plan_that_shows_uses(self) -> Plan:
        supplies = tuple(Supply(shapes=(value.shape,)) for value in self._program.inputs)
        # The chip's algorithms hide what an input is used for, and a seed must mean the same under all numerics.
        is_exact = self._options.numerics is Numerics.EXACT
        options = replace(self._options, numerics=Numerics.FAST) if is_exact else self._options
        how = options, supplies, self.resources
        if self._binary.module.cpu_module:
            from ttbin.formats.cpu_calls import with_cpu_sources  # it brings in the MLIR parser

            # Inputs should suit what hoisted ops do with them, too, where the binary says what those were.
            with suppress(Error):
                sources = with_cpu_sources(self._binary)
                program = next(each for each in sources.programs if each.name == self._program.name)
                require_support(sources, program)
                check_calls(sources, program)
                return Plan(sources, program, *how, stacks=False)
        if is_exact or self._binary.mesh_shape != (1, 1):
            return Plan(self._binary, self._program, *how, stacks=False)
        return self._plan(supplies)  # the one that will run

    def _cut(self, value: Value, shards: Shards) -> Cut | None:
        """Blocks are rounded shard by shard, and an observer follows each device's tensors."""
        return shards.cut if shards.cut and not (value.dtype.is_block or self._observers) else None

    def _supply(self, value: Value, shards: Shards) -> Supply:
        shapes = tuple(array.shape for array in shards.arrays)
        return Supply(isinstance(shards, Resident), shards.sharing, shapes, self._cut(value, shards))

    def _uploaded(self, inputs: Sequence[Shards], static: bool) -> list[Array]:
        arrays = []
        for value, shards in zip(self._program.inputs, inputs, strict=True):
            if isinstance(shards, Resident) is static:
                try:
                    for array in [shards.whole] if self._cut(value, shards) else shards.arrays:
                        arrays.append(uploaded(array, value.spec))
                except ValueError as problem:
                    raise Error(f"{self._binary.name}: input {value.id} of {self._program.name}: {problem}") from None
        return arrays

    def capture(self, inputs: Sequence[Shards], outputs: Sequence[Output]) -> None:
        from ttbin.runtime.light_metal.capture import capture_run

        capture_run(self._binary, self._program, self._options, self.resources, inputs, outputs)

    def prepare(self, inputs: Sequence[Shards]) -> tuple[Plan, list[Array]]:
        """Do all that need not be done again while the resident inputs stay the same. Gives the other inputs."""
        identities: list[object] = [
            each
            if isinstance(each, Resident)
            else (each.sharing, each.cut, each.is_checked, [(array.shape, array.dtype) for array in each.arrays])
            for each in inputs
        ]
        if self._prepared and self._prepared[1] == identities:
            return self._prepared[0], self._uploaded(inputs, static=False)
        values = self._program.inputs
        check_inputs(self._binary.name, self._program, inputs, list(map(self._submeshes.devices_for, values)))
        static, changing = self._uploaded(inputs, static=True), self._uploaded(inputs, static=False)
        plan = self._plan(tuple(map(self._supply, values, inputs)))
        for number, call in plan.unreadable.items():
            if not inputs[number].is_checked:
                raise refusal(call, f"input {number}")
        self._prepared = None
        plan.prepare(static)
        self._prepared = plan, identities
        return plan, changing


def run_watched(
    binary: Binary, program: Program, options: Options, inputs: Sequence[Shards], *observers: Observer
) -> list[Output]:
    """One run, with a plan of its own."""
    runner = Runner(binary, program, options, observers)
    with closing(runner.resources):
        plan, changing = runner.prepare(inputs)
        return plan.run(changing, None)
