"""Where a program's tensors lie on the chip and which programs it launches, worked out without any tensor data."""

from ttbin.device.allocator import L1_SMALL_SIZE
from ttbin.device.device import Device
from ttbin.errors import Error
from ttbin.model.binary import Binary
from ttbin.model.program import Program
from ttbin.model.system import Chip
from ttbin.runtime.calls import check_calls
from ttbin.runtime.placement.ledger import Ledger, allocations_of
from ttbin.runtime.placement.records import Allocation, Overflow, Peak, Placement, Scope, Step
from ttbin.runtime.placement.walk import Handles, Walker

__all__ = ["L1_SMALL_SIZE", "Allocation", "Overflow", "Peak", "Placement", "Scope", "Step", "place"]


def place(
    binary: Binary, program: Program, chip: Chip, l1_small_size: int = L1_SMALL_SIZE, keep_inputs: bool = False
) -> Placement:
    """Place the first run of `program`. It carries on after an overflow, as if the chip had room.

    With `keep_inputs` the caller holds on to the inputs, as a framework does, so that deallocating them frees nothing.
    """
    ledger = Ledger(Device(chip, l1_small_size))
    if binary.light_metal:
        from ttbin.runtime.placement.commands import place_commands  # costs start-up time

        place_commands(binary.light_metal, program, ledger)
        return _placement(ledger, [], (), ())
    check_calls(binary, program)
    walker = Walker({function.name: function for function in binary.programs}, ledger)
    inputs = [ledger.upload(value.type, "input", program.name_of(value)) for value in program.inputs]
    for handle in filter(None, inputs):
        handle.retained = keep_inputs
    try:
        outputs = walker.walk(program, inputs, Scope(program.name))
    except Error as error:
        raise type(error)(f"{binary.name}: {error}") from error
    return _placement(ledger, walker.leaks, inputs, outputs)


def _placement(ledger: Ledger, leaks: list[Allocation], inputs: Handles, outputs: Handles) -> Placement:
    books = ledger.steps, ledger.allocations, ledger.peaks, ledger.overflows
    return Placement(ledger.device, *books, leaks, allocations_of(inputs), allocations_of(outputs))
