"""The options that look into a run: at its ops as they happen, and at its tensors afterwards."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ttbin.errors import Error
from ttbin.files import all_or_none, make_folder
from ttbin.formats.tensor_files import write_tensors
from ttbin.model.binary import Binary
from ttbin.model.program import Program
from ttbin.runtime.artifacts import file_name
from ttbin.runtime.inputs import Shards
from ttbin.runtime.options import Options
from ttbin.runtime.plan import Output, shards_of
from ttbin.runtime.watching import Executed, Watcher, select


class _Saver:
    def __init__(self, folder: Path) -> None:
        self._folder, self._runs = folder, Counter[str]()

    def __call__(self, executed: Executed) -> None:
        site = executed.site
        again = f"-run{self._runs[site.label]}" * (self._runs[site.label] > 0)
        self._runs[site.label] += 1
        name = file_name(f"{site.label}-{site.op.name}")
        with all_or_none():
            write_tensors(make_folder(self._folder) / f"{name}{again}.npy", executed.results)


def _debug(executed: Executed) -> None:
    site, results = executed  # noqa: RUF059 (for whoever is at the prompt)
    breakpoint()


def watchers(binary: Binary, program: Program, options: Options) -> list[Watcher]:
    chosen = select(binary, program, options.ops)
    saver = None if options.save_ops is None else _Saver(Path(options.save_ops))
    return [Watcher(chosen, each) for each in (options.on_op, saver, _debug if options.debugger else None) if each]


def dirty_schedule(text: str, inputs: int) -> list[tuple[int, int]]:
    """Which input to upload again before which loop."""
    matches = [re.fullmatch(r"\s*(\d{1,9})\s*:\s*(\d{1,9})\s*", entry) for entry in str(text).split(",")]
    pairs = [(int(match[1]), int(match[2])) for match in matches if match and int(match[1]) < inputs]
    if len(pairs) < len(matches):
        raise Error(f"dirty_tensor_schedule is {text!r}; it must be INPUT:LOOP,..., and there are {inputs} inputs")
    return pairs


def inspect(file: str, options: Options, supplied: Sequence[Shards], outputs: Sequence[Output]) -> Iterator[str]:
    """Gives what is to be printed. As in ttrt, `identity` and `non_zero` only warn."""
    inputs = [shards.arrays[0] for shards in supplied]
    firsts = [shards_of(output)[0] for output in outputs]
    for number, (given, got) in enumerate(zip(inputs, firsts, strict=False) if options.identity else ()):
        wide, wanted = [each.astype(np.float64) for each in (got, given)]
        if given.shape != got.shape or not np.allclose(wide, wanted, options.rtol, options.atol):
            warnings.warn(f"{file}: output {number} is not close to input {number}", stacklevel=2)
    for number, output in enumerate(outputs if options.non_zero else ()):
        if not any(shard.any() for shard in shards_of(output)):
            warnings.warn(f"{file}: output {number} is all zeros", stacklevel=2)
    for side, arrays in (("Input", inputs), ("Output", firsts)) if options.print_input_output_tensors else ():
        yield from (f"{side} {number}:\n{array}" for number, array in enumerate(arrays))
