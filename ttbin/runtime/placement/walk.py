"""Follows a program through its calls, const-eval functions, traces, loops and branches, as upstream's runtime does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ttbin.errors import Error
from ttbin.model.program import Op, Program
from ttbin.model.spellings import NAMES, destinations
from ttbin.ops.trips import trip_count
from ttbin.runtime.placement.ledger import Handle, Ledger, allocations_of
from ttbin.runtime.placement.records import Allocation, Scope, Step

Handles = Sequence[Handle | None]


class Walker:
    def __init__(self, programs: Mapping[str, Program], ledger: Ledger) -> None:
        self._programs, self._ledger = programs, ledger
        self.leaks: list[Allocation] = []
        self._const_evals: dict[tuple[object, ...], Handles] = {}
        self._calls: dict[str, Callable[[Step, Handles], Handles]] = {
            **dict.fromkeys(("func.call", "ttcore.composite", "ttnn.trace"), self._call),
            "ttcore.load_cached": self._load_cached,
            "ttcore.while_loop": self._loop,
            "ttcore.case": self._branch,
            "ttnn.capture_or_execute_trace": self._trace,
        }

    def walk(self, program: Program, arguments: Handles, scope: Scope) -> Handles:
        """The handles of the outputs. Whatever else the function still holds when it ends is released."""
        held = {value.id: handle for value, handle in zip(program.inputs, arguments, strict=False)}
        made = self._walk_ops(program, held, scope)
        outputs = [held.get(value.id) for value in program.outputs]
        returned = {*outputs, *arguments}
        for handle in made:
            if handle not in returned and not (handle.released or handle.retained):
                alive = handle.allocation.died is None
                self._ledger.release(handle)
                if alive and handle.allocation.died is not None:
                    self.leaks.append(handle.allocation)
        return outputs

    def _walk_ops(self, program: Program, held: dict[int, Handle | None], scope: Scope) -> list[Handle]:
        ledger, outside = self._ledger, scope
        made: list[Handle] = []
        written = destinations(program)
        for position, op in enumerate(program.ops):
            operands = [held.get(value.id) for value in op.operands]
            results: Handles = ()
            if NAMES.get(op.name, op.name) == "ttnn.deallocate":
                ledger.begin(op, scope, operands)
                ledger.release(operands[0] if operands else None, bool(op.attributes.get("force")))
            elif op.name in self._calls and not op.is_cpu_call:
                step = ledger.begin(op, scope, operands)
                results = self._calls[op.name](step, operands)
                step.results = allocations_of(results)
            else:
                if position in written and written[position].type == op.results[0].type:
                    ledger.release(held.get(written[position].id))  # the result takes its place
                results = ledger.run(op, scope, operands)
                if op.name == "ttnn.begin_trace_capture" and scope.caller:
                    scope = replace(outside, first_run_only=scope.caller.scope.first_run_only)
                elif op.name == "ttnn.end_trace_capture":
                    scope = outside
            for value, handle in zip(op.results, results, strict=False):
                held[value.id] = handle
                if handle:
                    made.append(handle)
        return made

    def _function(self, step: Step, name: object) -> Program:
        if not isinstance(name, str) or name not in self._programs:
            raise Error(f"{step.op.name} in {step.scope.function} calls {name}, which the file does not have")
        return self._programs[name]

    def _enter(self, step: Step, name: object, arguments: Handles, **changes: int) -> Handles:
        function = self._function(step, name)
        scope = replace(step.scope, function=function.name, caller=step, **changes)  # type: ignore[arg-type]
        outputs = self.walk(function, arguments, scope)
        self._ledger.step = step
        return outputs

    def _lend(self, step: Step, name: object, arguments: Handles, **changes: int) -> Handles:
        """Enter a function with handles of its own, so that it cannot deallocate the caller's tensors."""
        lent = [self._ledger.hold(allocation) for allocation in allocations_of(arguments)]
        outputs = self._enter(step, name, lent, **changes)
        for handle in lent:
            if handle not in outputs:
                self._ledger.release(handle)
        return outputs

    def _call(self, step: Step, operands: Handles) -> Handles:
        return self._enter(step, next(iter(step.op.callees), None), operands)

    def _load_cached(self, step: Step, operands: Handles) -> Handles:
        callee = self._function(step, step.op.attributes.get("callee")).name
        # A host tensor has no handle, so only the op itself can tell that it is the same again.
        key = (callee, *step.operands, None if all(operands) else id(step.op))
        if key not in self._const_evals:
            self._const_evals[key] = self._retain(self._lend(step, callee, operands, first_run_only=True, repeats=1))
        return self._const_evals[key]

    def _retain(self, handles: Handles) -> Handles:
        return [self._ledger.hold(allocation, retained=True) for allocation in allocations_of(handles)]

    def _loop(self, step: Step, operands: Handles) -> Handles:
        """One pass stands for all. From the second on, the carried tensors are not those that the caller holds."""
        attributes, ledger = step.op.attributes, self._ledger
        body, trips = self._function(step, attributes.get("body_program")), _trip_count(step.op)
        how = {"repeats": step.scope.repeats * (1 if trips is None else trips)}
        how["conditional"] = trips is None or step.scope.conditional
        step.footprint = step.footprint._replace(doubt="one pass of the loop stands for all")
        state = [ledger.hold(allocation) for allocation in allocations_of(operands[: len(body.inputs)])]
        for index, (before, after) in enumerate(zip(body.inputs[: len(state)], body.outputs, strict=False)):
            if trips != 1 and before.id != after.id:
                ledger.release(state[index])
                state[index] = ledger.upload(before.type, "loop state")
        if "condition_program" in attributes:
            for verdict in self._lend(step, attributes["condition_program"], state, **how):
                ledger.release(verdict)
        final = self._enter(step, body.name, state, **how)
        wanted = attributes.get("output_indices")
        kept = (
            [final[i] for i in wanted if isinstance(i, int) and 0 <= i < len(final)]
            if isinstance(wanted, tuple)
            else final
        )
        results = [ledger.hold(allocation) for allocation in allocations_of(kept)]
        for handle in (*state, *final):
            ledger.release(handle)
        return results

    def _branch(self, step: Step, operands: Handles) -> Handles:
        """Each branch is placed in turn, and the last one's results stay."""
        results: Handles = ()
        for name in step.op.callees:
            for handle in results:
                self._ledger.release(handle)
            results = self._lend(step, name, operands[1:], conditional=True)
        return results

    def _trace(self, step: Step, operands: Handles) -> Handles:
        """A trace's inputs and outputs have slots on the device, which stay for as long as the trace."""
        attributes, count = step.op.attributes, len(step.op.results)
        tensors = [held for held, value in zip(operands, step.op.operands, strict=True) if type(value.type) is not str]
        if "allocate_slots_callee" not in attributes:  # older: the capture returns the trace's id, outputs and slots
            outputs = self._lend(step, attributes.get("capture_callee"), tensors, first_run_only=True)
            return self._retain(outputs)[1 : 1 + count]
        wanted = len(self._function(step, attributes["allocate_slots_callee"]).inputs)
        resident = [handle for handle in tensors if handle][:wanted]
        slots = self._retain(self._lend(step, attributes["allocate_slots_callee"], resident, first_run_only=True))
        written = [handle for handle in tensors if handle not in resident]
        self._lend(step, attributes.get("capture_callee"), [*written, *slots], first_run_only=True)
        return slots[len(slots) - count :]


def _trip_count(op: Op) -> int | None:
    initial, limit, step = (op.attributes.get(name) for name in ("initial", "limit", "step"))
    if isinstance(initial, int) and isinstance(limit, int) and isinstance(step, int) and step > 0:
        return trip_count(initial, limit, step)
    return None
