"""The functions of a binary's CPU libraries, as functions of arrays."""

import os
import platform
import re
import signal
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from ttbin.errors import Error
from ttbin.formats.cpu_calls import Convention, CpuCall, CpuLibraries
from ttbin.kernels.arena import Arena
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Value
from ttbin.model.tensor import TensorSpec, row_major_strides
from ttbin.runtime.cpu import child
from ttbin.runtime.cpu.confinement import MACHINES, attempt
from ttbin.runtime.cpu.process import Failure, Process
from ttbin.runtime.options import Options
from ttbin.tensors.dtypes import Array, numpy_dtype

# The default caps grow with the tensors of a call.
_SECONDS, _SECONDS_PER_MIB = 15, 2
_BYTES, _BYTES_PER_BYTE = 2 << 30, 16
_SUPPLIED = ("libc.so.", "libm.so.", "ld-linux")
_MISSING_IMPORT = re.compile(r"undefined symbol: ([^\s,]{1,200})")
_TRUST = "If you trust the file as you would a program, pass --trust-cpu-library"


@dataclass(frozen=True, slots=True)
class _Site:
    """A function with the types that it is called with, and where its tensors lie in the shared memory."""

    number: int
    call: CpuCall
    in_place: bool
    operands: list[tuple[TensorSpec, int]]
    results: list[tuple[TensorSpec, int]]
    size: int

    def for_child(self) -> child.Function:
        operands = [(start, (*spec.shape, *row_major_strides(spec.shape))) for spec, start in self.operands]
        returned = [] if self.in_place else [(start, _bytes_of(spec)) for spec, start in self.results]
        return self.call.library, self.call.symbol.encode(errors="replace"), operands, returned


def _bytes_of(spec: TensorSpec) -> int:
    return spec.size * numpy_dtype(spec.dtype).itemsize


def _default_memory(tensor_bytes: int) -> int:
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(_BYTES + _BYTES_PER_BYTE * tensor_bytes, installed * 3 // 4)


def _signature(op: Op) -> Hashable:
    types = [tuple(value.type for value in values) for values in (op.operands, op.results)]
    return op.callees, str(op.attributes.get("dylib_id")), *types


class Library:
    """One for each session. Its process starts at the first call, and again after a failure or a fork."""

    def __init__(self, binary: Binary, options: Options) -> None:
        self._binary, self._options = binary, options
        self._libraries = CpuLibraries(binary)
        self._process: Process | None = None
        self._sites: dict[Hashable, _Site] = {}
        for call in self._libraries.calls:
            if _signature(call.op) not in self._sites:
                self._sites[_signature(call.op)] = self._site(call)
        self._largest = max([site.size for site in self._sites.values()], default=0)
        self._memory = (options.cpu_library_mib or 0) << 20 or _default_memory(self._largest)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._process:
            self._process.close()
        self._process = None

    def _site(self, call: CpuCall) -> _Site:
        arena = Arena()

        def placed(values: Sequence[Value]) -> list[tuple[TensorSpec, int]]:
            return [(value.spec, arena.take(_bytes_of(value.spec))) for value in values]

        if any(isinstance(each.type, str) or each.dtype.is_block for each in (*call.op.operands, *call.op.results)):
            raise self._error(call, "can take and give only tensors, and none in a block format")
        in_place = self._libraries.convention(call) is Convention.DESTINATION_PASSING
        operands = placed(call.op.operands)
        results = operands[-len(call.op.results) :] if in_place else placed(call.op.results)
        return _Site(len(self._sites), call, in_place, operands, results, arena.size)

    def function(self, op: Op) -> tuple[Callable[..., list[Array]], bool]:
        """With whether it writes to its last operands. Its results are valid until the next call of any function."""
        site = self._sites[_signature(op)]
        return partial(self._call, site, op), site.in_place

    def _call(self, site: _Site, op: Op, *operands: Array) -> list[Array]:
        seconds = self._options.cpu_library_seconds or _SECONDS + _SECONDS_PER_MIB * site.size / 2**20
        stage = "could not start: its process"
        try:
            process = self._running(site.call)
            stage = "could not be loaded: its library"
            process.load(site.number, seconds)
            stage = ""
            for place, operand in zip(site.operands, operands, strict=True):
                np.copyto(_view(process, *place), operand, casting="unsafe")
            process.call(site.number, seconds)
        except Failure as failure:
            problem = self._explained(failure, site.call, stage, seconds)
            raise self._error(site.call, problem, op.location) from None
        if process.mapped_bytes() > self._memory // 2:
            process.close()  # older libraries never free their temporaries
        return [_view(process, *place) for place in site.results]

    def _check_host(self, call: CpuCall) -> None:
        if sys.platform != "linux" or sys.maxsize < 2**32:
            raise self._error(call, "is in an ELF library, which ttbin can run only on 64-bit Linux")
        if not self._options.trust_cpu_library and platform.machine() not in MACHINES:
            self._check_fit(call)
            raise self._error(call, f"is native code, which ttbin cannot confine on {platform.machine()}. {_TRUST}")

    def _running(self, call: CpuCall) -> Process:
        if call.library not in self._binary.cpu_libraries:
            self._check_fit(call)
        if not (self._process and self._process.alive):
            self._check_host(call)
            functions = [site.for_child() for site in self._sites.values()]
            confined = not self._options.trust_cpu_library
            try:
                self._process = Process(self._binary.cpu_libraries, functions, self._largest, self._memory, confined)
            except (OSError, OverflowError) as error:
                raise self._error(call, f"could not be given a process: {error}") from None
        return self._process

    def _explained(self, failure: Failure, call: CpuCall, stage: str, seconds: float) -> str:
        """`stage` names what failed, if it is not the function."""
        if failure.kind == child.UNCONFINED and "start" in stage:
            return (
                f"is native code, and this system does not let ttbin confine it (seccomp: {failure.detail}). {_TRUST}"
            )
        if stage:
            self._check_fit(call)
        last_words = failure.log.strip().rpartition("\n")[2][:200]
        return f"{stage} {self._fault(failure, seconds)}".strip() + f"\n  It printed {last_words!a}" * bool(last_words)

    def _fault(self, failure: Failure, seconds: float) -> str:
        if failure.timed_out:
            return f"did not finish in {seconds:.3g} s. If it needs longer, raise --cpu-library-seconds"
        if missing := _MISSING_IMPORT.search(failure.detail or failure.log):
            return f"needs the symbol {missing[1]!a}, which neither the library, libc nor libm has"
        if failure.kind == child.DENIED and failure.detail.isdecimal() and platform.machine() in MACHINES:
            return f"tried to {attempt(MACHINES[platform.machine()], int(failure.detail))}, which confinement forbids"
        if failure.kind == child.NOT_LOADED:
            return f"was refused by the loader: {failure.detail.split(': ', 1)[-1]!a}"
        if failure.kind == child.NO_SYMBOL:
            return "does not export it"
        cap = f"If it ran out of its {self._memory >> 20:,} MiB of memory, raise --cpu-library-mib"
        if failure.kind == child.NO_RESULTS:
            return f"returned no results. {cap}"
        if failure.kind:
            return "garbled its answer"
        if failure.status == -signal.SIGSYS:
            return "made a system call that confinement forbids"
        if failure.status < 0:
            crash = f"crashed ({signal.strsignal(-failure.status)})"
            return (
                f"{crash}: it may be for a newer processor" if failure.status == -signal.SIGILL else f"{crash}. {cap}"
            )
        return f"exited with code {failure.status}"

    def _check_fit(self, call: CpuCall) -> None:
        """Raise an error if the file itself shows why its function cannot run here."""
        try:
            library = self._libraries.describe(call.library)
        except Error as error:
            raise self._error(call, f"cannot run: {str(error).removeprefix(self._binary.name + ': ')}") from None
        if library.architecture != platform.machine():
            machines = f"is compiled for {library.architecture}, and this machine is {platform.machine()}"
            raise self._error(call, f"{machines}: run the binary on {library.architecture}, or compile it here")
        if call.symbol not in library.exports:
            raise self._error(call, "is missing from its library: `ttbin read --cpu` lists what that exports")
        others = [name for name in library.needed if not name.startswith(_SUPPLIED)]
        if others and not self._options.trust_cpu_library:
            raise self._error(call, f"needs {others[0]!a}, and a confined library gets only libc and libm. {_TRUST}")

    def _error(self, call: CpuCall, problem: str, location: str = "") -> Error:
        place = location or call.op.location
        return Error(f"{self._binary.name}: the CPU function {call.symbol} {problem}" + f"\n  at {place}" * bool(place))


def _view(process: Process, spec: TensorSpec, start: int) -> Array:
    return np.ndarray(spec.shape, numpy_dtype(spec.dtype), process.tensors, start)
