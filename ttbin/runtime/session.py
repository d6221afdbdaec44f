"""The public way to run a binary. What only some options need is imported when they are given."""

import os
import threading
import time
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ttbin.errors import Error, MismatchError
from ttbin.files import StrPath, refuse_overwriting
from ttbin.formats.beside import Beside
from ttbin.formats.loading import load
from ttbin.formats.tensor_files import check_destination, names_of, read_tensors, write_tensors
from ttbin.model.attributes import Attribute
from ttbin.model.binary import Binary
from ttbin.runtime.capacity import check_capacity
from ttbin.runtime.comparison import Tolerance
from ttbin.runtime.entry import choose_program
from ttbin.runtime.inputs import Resident, Shards
from ttbin.runtime.options import Options, paths_among
from ttbin.runtime.plan import Output
from ttbin.runtime.report import Report, summarize
from ttbin.runtime.runner import Runner
from ttbin.runtime.splitting import Splitter
from ttbin.runtime.submeshes import on_its_mesh
from ttbin.runtime.tolerances import tolerance_for
from ttbin.runtime.verdict import conclude, write_verdicts

if TYPE_CHECKING:
    from ttbin.runtime.goldens import Goldens
    from ttbin.runtime.light_metal.replay import Replay

Tensors = StrPath | Sequence[Any]


class Session:
    """One program of a binary, ready to run many times. The keywords are the options of `ttbin run`.

    >>> with Session("model.ttnn") as session:
    ...     weights = [session.put(array) for array in arrays]
    ...     outputs = session.run([x, *weights])
    """

    def __init__(self, binary: Binary | StrPath, **options: Any) -> None:
        self.options = Options.parse(options)
        if self.options.scheduler is not None:
            raise Error("a session runs in this process; `ttbin.run_suite` runs binaries on a scheduler")
        self.binary = binary if isinstance(binary, Binary) else load(binary)
        self.beside = Beside.of(self.binary.name) if self.options.enable_golden else None
        if self.beside and (stated := self.beside.read_record().get("options")):
            try:
                self.options = Options.parse(stated | {key: each for key, each in options.items() if each is not None})
            except Error as error:
                raise Error(f"{self.beside.record}: {error}") from None
        self._check_destinations(self.options.inputs)
        self.replay: Replay | None = None
        if self.binary.light_metal:
            from ttbin.runtime.light_metal import replay

            self.replay = replay.Replay(self.binary, self.options)
            self.binary = self.replay.binary
        self.program = choose_program(self.binary, self.options.program_index)
        self.program_index = [each.name for each in self.binary.programs].index(self.program.name)
        self.binary = on_its_mesh(self.binary, self.program)
        self._runner: Runner | Replay | None = self._make_runner()
        once = self.options.inputs is not None and self.options.loops == 1
        self._splitter = Splitter(self.binary, self.program, self.options.split, self.options.join, once)
        check_capacity(self.binary, self.program, self.options)
        if self.options.clean_artifacts:
            from ttbin.runtime.artifacts import clean_artifacts

            clean_artifacts(self.options.artifact_dir, self._files_read(self.options.inputs))
        # One for each process: after a fork, the parent's may be held by a thread that the child lacks.
        self._locks: dict[int, threading.Lock] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the plans and all that they computed."""
        runner, self._runner = self._runner, None
        if runner:
            runner.resources.close()
        self._splitter.close()

    def put(self, array: Any) -> Resident:
        """An immutable copy, to pass to `run`. Whatever depends on such copies alone is computed once."""
        return Resident(array)

    def run(self, inputs: Tensors | None = None) -> list[Output]:
        """One array for each output, or a list of them for an output on a mesh.

        Inputs default to the binary's goldens, and then to seeded ones.
        """
        report = self.report(inputs)
        if problems := report.problems:
            raise MismatchError("\n  ".join([f"{self.binary.name}: the results are not the expected ones:", *problems]))
        return report.outputs

    def report(self, inputs: Tensors | None = None) -> Report:
        """As `run`, with times and comparisons. Unexpected results raise nothing."""
        try:
            return self._report(inputs)
        except MemoryError:
            raise Error(
                f"{self.binary.name}: {self.program.name} needs more memory than this process can have"
            ) from None

    def _report(self, inputs: Tensors | None) -> Report:
        options, runner = self.options, self._open_runner()
        if options.destinations:
            self._check_destinations(inputs)
        inputs = options.inputs if inputs is None else inputs
        goldens = self._goldens_for(inputs)
        expected = None if options.expect is None else self._expected(options.expect)
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            supplied = self.supplied(inputs)
            report = self._loop(runner, supplied)
            if options.capture is not None:
                runner.capture(supplied, report.outputs)
                report.saved.append(Path(options.capture))
        report.outputs = self._splitter.outputs(report.outputs)
        report.were_inputs_given = inputs is not None
        if goldens or expected is not None:
            self._compare(report, supplied, goldens, expected)
        if options.has_sequels:
            self._sequels(report, supplied)
        return report

    def supplied(self, inputs: Tensors | None = None) -> list[Shards]:
        """The inputs as the devices get them."""
        arrays: Sequence[Any]
        if inputs is not None:
            arrays, is_checked = self._splitter.inputs(_arrays(inputs, self.program.input_attributes)), False
        elif self.goldens and self.goldens.inputs is not None:
            arrays, is_checked = self._splitter.inputs(self.goldens.inputs), bool(self.goldens.outputs)
        else:
            arrays, is_checked = self._open_runner().seeded_inputs(), True
        supplied = [array if isinstance(array, Resident) else Shards(array) for array in arrays]
        if self.options.loops > 1:
            # As on a device, parameters are uploaded once, before the first loop.
            for number, kind in enumerate(self.program.input_kinds[: len(supplied)]):
                if kind in ("parameter", "constant") and not isinstance(supplied[number], Resident):
                    supplied[number] = Resident(arrays[number], copy=False)
        for shards in supplied if is_checked else ():
            shards.is_checked = True
        return supplied

    @cached_property
    def goldens(self) -> "Goldens | None":
        """A binary's goldens do not say which program they are for. Unless enabled, they are for the default one."""
        if self.options.disable_golden or not (self.beside or self.binary.goldens):
            return None
        if not (self.options.enable_golden or self.program.name == choose_program(self.binary, None).name):
            return None
        from ttbin.runtime.goldens import find_goldens

        return find_goldens(self.binary, self.program, self.beside, infer_split=self.options.split is None)

    @cached_property
    def tolerance(self) -> Tolerance:
        return tolerance_for(self.binary, self.program, self.options)

    def _make_runner(self) -> "Runner | Replay":
        options = self.options
        if not (options.on_op or options.debugger or options.save_ops is not None):
            if options.ops is not None:
                raise Error("--ops chooses the ops for --save-ops, --debugger or `on_op`, and none of those is given")
            return self.replay or Runner(self.binary, self.program, options)
        if self.replay:
            raise Error(f"{self.binary.name} is a capture, which has commands but no ops whose results could be shown")
        from ttbin.runtime.probes import watchers

        return Runner(self.binary, self.program, options, watchers(self.binary, self.program, options))

    def _open_runner(self) -> "Runner | Replay":
        if self._runner is None:
            raise Error("the session is closed")
        return self._runner

    def _files_read(self, inputs: Tensors | None) -> list[StrPath]:
        given = map(paths_among, (inputs, self.options.inputs, self.options.expect))
        return [self.binary.name, *(file for files in given for file in files), *(self.beside or ())]

    def _check_destinations(self, inputs: Tensors | None) -> None:
        refuse_overwriting(self._files_read(inputs), *self.options.destinations)
        if self.options.save_outputs is not None:
            check_destination(self.options.save_outputs)

    def _goldens_for(self, inputs: Tensors | None) -> "Goldens | None":
        """Goldens hold for the inputs that they were made with."""
        if inputs is not None:
            return self.goldens if self.options.enable_golden else None
        if (goldens := self.goldens) and goldens.inputs is None:
            return goldens if goldens.is_seeded and not self.options.seed else None
        return goldens

    def _expected(self, given: Tensors) -> dict[int, Any]:
        expected = _arrays(given, self.program.output_attributes)
        if len(expected) != len(self.program.outputs):
            counts = f"{len(self.program.outputs)} outputs, but {len(expected)} are expected"
            raise Error(f"{self.binary.name}: {self.program.name} has {counts}")
        return dict(enumerate(expected))

    def _loop(self, runner: "Runner | Replay", inputs: Sequence[Shards]) -> Report:
        loops, progress = self.options.loops, self.options.progress
        dirty: Sequence[tuple[int, int]] = ()
        if self.options.dirty_tensor_schedule:
            from ttbin.runtime.probes import dirty_schedule

            dirty = dirty_schedule(self.options.dirty_tensor_schedule, len(inputs))
        start = time.perf_counter()
        plan, changing = runner.prepare(inputs)
        report = Report([], time.perf_counter() - start, [])

        def advance(fraction: float) -> None:
            if progress:
                progress("Running", (len(report.loop_seconds) + fraction) / loops)

        for loop in range(loops):
            start = time.perf_counter()
            if dirty and any(loop == when and isinstance(inputs[number], Resident) for number, when in dirty):
                plan, changing = runner.prepare([copy(shards) for shards in inputs])
            report.outputs = plan.run(changing, advance)
            report.loop_seconds.append(time.perf_counter() - start)
        return report

    def _compare(
        self, report: Report, supplied: Sequence[Shards], goldens: "Goldens | None", expected: dict[int, Any] | None
    ) -> None:
        from ttbin.runtime.goldens import check_ops, check_output

        if goldens:
            report.golden_source, report.expected = goldens.source, goldens.outputs
        if goldens and not self.options.disable_ttrt_callbacks:
            report.op_checks = check_ops(self, goldens, supplied) if goldens.ops else []
            report.unchecked = sorted(goldens.op_keys - {check.golden.key for check in report.op_checks})
        if expected is not None:
            report.expected = expected
        mesh_shapes = list(map(self._splitter.submeshes.shape_for, self.program.outputs))
        report.comparisons = {
            number: check_output(report.outputs[number], wanted, mesh_shapes[number], self.tolerance)
            for number, wanted in report.expected.items()
        }

    def _sequels(self, report: Report, supplied: Sequence[Shards]) -> None:
        options = self.options
        if options.save_outputs is not None:
            mesh_shape = None if self._splitter.submeshes.are_several else self.binary.mesh_shape
            report.saved[:0] = write_tensors(options.save_outputs, report.outputs, mesh_shape)
        if options.save_ops is not None:
            report.saved.append(Path(options.save_ops))
        if options.identity or options.non_zero or options.print_input_output_tensors:
            from ttbin.runtime.probes import inspect

            report.printed = list(inspect(self.binary.name, options, supplied, report.outputs))
        if options.keeps_artifacts:
            from ttbin.runtime.artifacts import save_artifacts

            report.saved.append(save_artifacts(self, supplied, report))
        if options.result_file or options.log_file or options.junit:
            write_verdicts(options, [conclude(self.binary.name, [summarize(self, report)], options)])


def _arrays(given: Tensors, attributes: Sequence[Mapping[str, Attribute]]) -> Sequence[Any]:
    if files := paths_among(given):
        return read_tensors(files, names_of(attributes))
    if not isinstance(given, list | tuple):
        raise Error(f"tensors must come as a list of arrays or as a path, not as {type(given).__name__}")
    return given


def run(binary: Binary | StrPath, inputs: Tensors | None = None, **options: Any) -> list[Output]:
    """Run a binary's first public program. The keywords are the options of `ttbin run`."""
    with Session(binary, inputs=inputs, **options) as session:
        return session.run()
