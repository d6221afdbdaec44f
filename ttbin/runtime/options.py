"""The options of a run. `ttbin run`, `ttbin.run` and `ttbin.Session` share them, under the same names."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from ttbin.errors import Error, did_you_mean
from ttbin.files import StrPath
from ttbin.formats.ttrt_flags import IGNORED_FLAGS
from ttbin.ops.numerics import Numerics
from ttbin.runtime.placement import L1_SMALL_SIZE
from ttbin.runtime.splitting import Rules

if TYPE_CHECKING:
    from ttbin.runtime.watching import Executed, Selectors


class Init(StrEnum):
    RANDN = "randn"
    ARANGE = "arange"
    ZEROS = "zeros"
    ONES = "ones"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Options:
    numerics: Numerics = Numerics.FAST
    program_index: int | None = None  # among all programs; the first public one if None
    loops: int = 1
    threads: int | None = None
    fuse: bool = True
    while_seconds: float | None = None  # cap on one of the program's own loops; the default grows with its size
    progress: Callable[[str, float], None] | None = None  # is told what is being done, and how far it is from 0 to 1

    inputs: StrPath | Sequence[Any] | None = None
    init: Init = Init.RANDN
    seed: int = 0
    ones_density: int = 1  # with `init="ones"`, one value in this many is 1
    split: Rules | None = None  # how whole inputs go onto a mesh: {input: a dimension, or one for each mesh axis}
    join: Rules | None = None  # the same, for putting outputs together again
    save_outputs: StrPath | None = None
    on_op: "Callable[[Executed], object] | None" = None  # is given each op that has run, with its results
    save_ops: StrPath | None = None  # a folder for those results
    ops: "Selectors | None" = None  # the ops that these two and `debugger` are for; all if None
    tensor_dir: StrPath | None = None  # the only folder that the binary may load and dump tensors in

    expect: StrPath | Sequence[Any] | None = None
    enable_golden: bool = False  # use the files beside the binary too, and whatever the inputs are
    disable_golden: bool = False
    pcc: float = 0.99
    atol: float = 1e-8
    rtol: float = 1e-5
    golden_diff_topk: int = 10

    capture: StrPath | None = None  # a .ttlm file to record the run in
    kernel_path: StrPath | Sequence[StrPath] = ()  # folders or files with Python kernels, for a .ttlm
    memory_map: str | Mapping[str, object] | None = None  # of the process that captured a .ttlm: "dram_base=32"
    system: StrPath | None = None
    l1_small_size: int = L1_SMALL_SIZE
    enforce_memory: bool = False
    trust_cpu_library: bool = False  # run it unconfined
    cpu_library_seconds: float | None = None  # for one call; this cap and the next grow with its tensors by default
    cpu_library_mib: int | None = None

    jobs: int = 1  # this and the next are for suites
    scheduler: str | None = None
    junit: StrPath | None = None

    # The rest are ttrt's.
    result_file: StrPath | None = None
    log_file: StrPath | None = None
    artifact_dir: StrPath = "ttrt-artifacts"
    save_artifacts: bool = False
    clean_artifacts: bool = False
    save_golden_tensors: bool = False
    memory: bool = False
    check_memory_leak: bool = False
    benchmark: bool = False
    disable_ttrt_callbacks: bool = False
    dirty_tensor_schedule: str = ""
    print_input_output_tensors: bool = False
    identity: bool = False
    non_zero: bool = False
    debugger: bool = False

    @cached_property
    def destinations(self) -> list[StrPath]:
        """The single files that a run writes."""
        files = self.save_outputs, self.capture, self.result_file, self.log_file, self.junit
        return [file for file in files if file]

    @property
    def keeps_artifacts(self) -> bool:
        return self.save_artifacts or self.save_golden_tensors or self.memory

    @cached_property
    def has_sequels(self) -> bool:
        """Whether there is more to do with the outputs than to return them."""
        inspects = self.identity or self.non_zero or self.print_input_output_tensors
        return bool(self.destinations) or self.keeps_artifacts or inspects or self.save_ops is not None

    @staticmethod
    def parse(given: Mapping[str, Any]) -> "Options":
        """None stands for an option that is not given."""
        if unknown := [name for name in given if name not in NAMES and name not in IGNORED_FLAGS]:
            advice = did_you_mean(unknown[0], NAMES) or "; `ttbin run --help` lists them"
            raise Error(f"there is no option {unknown[0]!r}{advice}")
        chosen = {name: _checked(name, value) for name, value in given.items() if value is not None and name in NAMES}
        if chosen.get("enable_golden") and chosen.get("disable_golden"):
            raise Error("enable_golden and disable_golden contradict each other")
        if chosen.get("benchmark"):
            chosen["loops"] = max(chosen.get("loops", 1), 2)
        has_own_data = chosen.keys() & {"inputs", "seed"} and not chosen.get("enable_golden")
        if has_own_data or chosen.get("benchmark") or "init" in chosen:
            chosen |= {"enable_golden": False, "disable_golden": True}
        return Options(**chosen)


NAMES = tuple(field.name for field in fields(Options))
_CHOICES: dict[str, type[StrEnum]] = {"numerics": Numerics, "init": Init}
_LEAST = dict.fromkeys(("program_index", "seed", "l1_small_size", "golden_diff_topk"), 0)
_LEAST |= dict.fromkeys(("loops", "threads", "cpu_library_mib", "ones_density", "jobs"), 1)
_RANGES: dict[str, tuple[float, float]] = {"pcc": (-1, 1), "atol": (0, math.inf), "rtol": (0, math.inf)}
_RANGES |= dict.fromkeys(("cpu_library_seconds", "while_seconds"), (0.001, math.inf))


def paths_among(given: Any) -> Sequence[StrPath]:
    """The paths that stand for tensors, if they are not given as themselves."""
    listed = given if isinstance(given, list | tuple) else [given]
    return listed if all(isinstance(each, str | os.PathLike) for each in listed) else ()


def _checked(name: str, value: Any) -> Any:
    wanted = None
    if name in _CHOICES:
        value = str(value).strip().lower()
        if value in list(_CHOICES[name]):
            return _CHOICES[name](value)
        wanted = f"can be {', '.join(_CHOICES[name])}"
    elif name in _LEAST and not (isinstance(value, Integral) and int(value) >= _LEAST[name]):
        wanted = f"must be a whole number, at least {_LEAST[name]}"
    elif name in _RANGES and not (isinstance(value, Real) and _RANGES[name][0] <= float(value) <= _RANGES[name][1]):
        wanted = "must be a number from {} to {}".format(*_RANGES[name])
    elif isinstance(getattr(Options, name), bool) and not isinstance(value, bool):
        wanted = "must be True or False"
    elif name in ("on_op", "progress") and not callable(value):
        wanted = "must be a function"
    if wanted:
        raise Error(f"{name} is {value!r}; it {wanted}")
    return value
