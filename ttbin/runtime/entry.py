"""Chooses the program at which a run enters a binary."""

from dataclasses import replace
from itertools import compress

from ttbin.errors import Error
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program


def choose_program(binary: Binary, index: int | None) -> Program:
    public = [(number, program) for number, program in enumerate(binary.programs) if not program.private]
    if not public:
        raise Error(f"{binary.name} has no program to run")
    if index is None:
        return _finding_its_device(public[0][1])
    if not 0 <= index < len(binary.programs) or binary.programs[index].private:
        listed = ", ".join(f"{number} ({program.name})" for number, program in public)
        raise Error(f"{binary.name} has no public program {index}; it has {listed}")
    return _finding_its_device(binary.programs[index])


def _finding_its_device(program: Program) -> Program:
    """A device that a hand-written function takes as an argument is none of the caller's inputs."""
    devices = [value for value in program.inputs if value.type == "device"]
    if not devices:
        return program
    kept = [value.type != "device" for value in program.inputs]
    return replace(
        program,
        inputs=tuple(compress(program.inputs, kept)),
        input_attributes=tuple(compress(program.input_attributes, kept)),
        input_locations=tuple(compress(program.input_locations, kept)),
        ops=(*(Op("ttnn.get_device", (), (device,), {}) for device in devices), *program.ops),
    )
