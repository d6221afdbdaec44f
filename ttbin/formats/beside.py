"""The files that lie beside a binary and say what it should do."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from ttbin.errors import Error, did_you_mean
from ttbin.files import StrPath
from ttbin.formats import suffixes

# What a file may set. The others write files or run code, which is for the user to ask for.
OPTIONS = ("numerics", "program_index", "pcc", "atol", "rtol", "split", "join", "l1_small_size")
RECORD = "golden.json"
_ALONE = "model"  # a binary of this name has its folder to itself


def is_test_by_name(path: Path) -> bool:
    """Whether a file that was found in a folder is worth a look: it is a binary that runs, or has been recorded."""
    suffix = path.suffix.lower()
    return suffix in suffixes.RUNNABLE or (suffix in suffixes.ALL and os.path.lexists(f"{path}.{RECORD}"))


class Beside(NamedTuple):
    """Each may be missing."""

    inputs: Path
    expected: Path
    recorded: Path  # the tensors that were recorded for want of those two
    record: Path  # the options, and all that was recorded but tensors

    @staticmethod
    def of(binary: StrPath) -> "Beside":
        path = Path(binary)
        # x.mlir takes what x.ttnn takes, and x.ttlm takes nothing. Each has a record of its own.
        given = path.name if path.suffix.lower() == ".ttlm" else path.stem
        made = path.stem if path.suffix.lower() == ".ttnn" else path.name

        def named(stem: str, end: str) -> Path:
            own, bare = path.parent / f"{stem}.{end}", path.parent / end
            return bare if stem.lower() == _ALONE and os.path.lexists(bare) and not os.path.lexists(own) else own

        beside = Beside(
            named(given, "inputs.safetensors"),
            named(given, "expected.safetensors"),
            named(made, "golden.safetensors"),
            named(made, RECORD),
        )
        if broken := next((each for each in beside if os.path.lexists(each) and not each.is_file()), None):
            raise Error(f"{broken} should hold goldens for {binary}, but it is not a file")
        return beside

    @property
    def has_tensors(self) -> bool:
        return any(map(os.path.lexists, (self.inputs, self.expected, self.recorded)))

    def read_record(self) -> dict[str, Any]:
        from ttbin.formats.flat import map_file  # every pytest run imports this module
        from ttbin.formats.json_values import parse_json

        if not os.path.lexists(self.record):
            return {}
        record = parse_json(bytes(map_file(self.record)), str(self.record))
        for key in record.need(dict).keys() - {"options"}:
            if guess := did_you_mean(key, ["options"], 0.8):
                record.fail(f'it has no use for "{key}"{guess}')
        options = record.get("options", {})
        if unknown := options.need(dict).keys() - OPTIONS:
            options.fail(f'"{min(unknown)}" cannot be set in a file, whose `options` are among {", ".join(OPTIONS)}')
        return {**record.data, "options": options.data}
