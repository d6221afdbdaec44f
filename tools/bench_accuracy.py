"""Plants faults in GPT-2, and checks that `accuracy`, the goldens and `extract` find them, and how fast.

python -m tools.bench_accuracy [INPUTS.safetensors]     without inputs, the weights are downloaded
"""

import json
import runpy
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import ttbin
from tools.speed.measuring import SHARED, cost_of_python, show
from ttbin.formats.tensor_files import read_tensors, write_tensors
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.binary import Binary, Golden, op_key
from ttbin.runtime.watching import Executed

MODELS = SHARED / "corpus/models"
MOST_SECONDS = 10
LOFI = Record("device_compute_kernel_config", {"math_fidelity": "lofi", "fp32_dest_acc_en": True})


def planted(binary: Binary, number: int, **attributes: Attribute) -> Binary:
    main, *others = binary.programs
    op = replace(main.ops[number], attributes={**main.ops[number].attributes, **attributes}, spellings={})
    ops = (*main.ops[:number], op, *main.ops[number + 1 :])
    return replace(binary, programs=(replace(main, ops=ops), *others), text=b"")


def with_goldens(binary: Binary, inputs: Path) -> Binary:
    """The inputs, and the reference's result for every product and for the output."""
    tensors: dict[str, Any] = {f"input_{number}": array for number, array in enumerate(read_tensors([inputs]))}

    def keep(executed: Executed) -> None:
        tensors[op_key(executed.site.label)] = executed.results[0]

    (tensors["output_0"],) = ttbin.run(binary, inputs, numerics="reference", on_op=keep, ops=["matmul", "linear"])
    return replace(binary, goldens=tuple(Golden(key, 0, Dense.of(array)) for key, array in tensors.items()))


def command(*words: object) -> tuple[int, Any]:
    line = [sys.executable, "-m", "ttbin", *map(str, words), "--json"]
    done = subprocess.run(line, capture_output=True, check=False)
    return done.returncode, json.loads(done.stdout)


def precision(binary: Binary, number: int, inputs: Path, folder: Path) -> dict[str, bool]:
    write_ttnn(planted(binary, number, compute_config=LOFI), model := folder / "lofi.ttnn")
    _, found = command("accuracy", model, "--inputs", inputs)
    command("extract", model, "--inputs", inputs, "--ops", f"{number}:{number}", "-o", small := folder / "small.ttnn")
    alone = found["ops"][str(number)]["alone"]["error"]
    again = command("accuracy", small)[1]["outputs"][0]["relative_error"]
    return {
        f"LoFi at op {number} is the top contributor": found["contributors"][0] == str(number),
        f"  its reproducer has the same error, {alone:.2%}": abs(again - alone) < 1e-3 * alone,
        "  and fails at --pcc 0.9999": command("run", small, "--pcc", 0.9999)[0] == 42,
    }


def attribute(binary: Binary, number: int, inputs: Path, folder: Path) -> dict[str, bool]:
    write_ttnn(planted(with_goldens(binary, inputs), number, transpose_b=True), model := folder / "wrong.ttnn")
    _, found = command("accuracy", model)
    command("extract", model, "--ops", f"{number}:{number}", "-o", small := folder / "small.ttnn")
    named = any(f"first op that differs: {number} " in problem for problem in found["golden_problems"])
    return {
        f"transpose_b at op {number} is the goldens' first differing op": named,
        "  the graph is blamed": found["cause"] == "graph",
        "  its reproducer fails": command("run", small)[0] == 42,
    }


def timed(binary: Binary, inputs: Path, folder: Path) -> dict[str, bool]:
    rows, checks = [], {}
    for name, model in (("as compiled", binary.name), ("with LoFi", folder / "lofi.ttnn")):
        cache = {"TTBIN_CACHE_DIR": str(folder / name)}
        words = (model, "--inputs", inputs)
        cold, warm = (cost_of_python("-m", "ttbin", "accuracy", *words, environment=cache) for _ in range(2))
        cost_of_python("-m", "ttbin", "run", *words, environment=cache)
        run = cost_of_python("-m", "ttbin", "run", *words, environment=cache)
        rows.append([name, cold.seconds, warm.seconds, warm.seconds / run.seconds, warm.peak_bytes >> 20])
        checks[f"{name}, accuracy takes at most {MOST_SECONDS} s"] = cold.seconds <= MOST_SECONDS
    show("ttbin accuracy on GPT-2", ["", "No kernels cached, s", "Cached, s", "Times `ttbin run`", "Peak MiB"], rows)
    return checks


def main(folder: Path) -> int:
    binary, inputs = ttbin.load(MODELS / "gpt2_prefill/model.ttnn"), folder / "inputs.safetensors"
    if sys.argv[1:]:
        inputs = Path(sys.argv[1])
    else:
        write_tensors(inputs, runpy.run_path(str(MODELS / "models.py"))["inputs"]("gpt2_prefill"))
    products = [(n, op) for n, op in enumerate(binary.programs[0].ops) if op.name in ("ttnn.matmul", "ttnn.linear")]
    square = [number for number, op in products if op.operands[1].shape == (768, 768)]
    checks = precision(binary, products[len(products) // 2][0], inputs, folder)
    checks |= attribute(binary, square[len(square) // 2], inputs, folder)
    checks |= timed(binary, inputs, folder)
    for claim, holds in checks.items():
        print("ok    " if holds else "FAILED", claim)
    return int(not all(checks.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
