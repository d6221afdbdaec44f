"""Rewrite the table at the end of docs/ops.md from the ops' definitions and their tests."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ttbin.model.spellings import NAMES
from ttbin.ops.definition import definitions

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "ops.md"
RECORDED = ROOT / "tests" / "ops" / "recorded"
CORPUS_OPS = RECORDED / "corpus_ops.json"  # a copy, for those who do not have the corpus
START = "<!-- tools/make_op_table.py writes the rest of this page -->\n"


def _marked(path: Path) -> Iterator[tuple[str, str]]:
    """Each op that a `pytest.mark.checks` names, and what it is checked against."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "checks":
            (against,) = node.keywords
            yield from ((ast.literal_eval(op), ast.literal_eval(against.value)) for op in node.args)


def references() -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for op in json.loads(CORPUS_OPS.read_text()):
        found[NAMES.get(op, op)].add("JAX")
    for case in json.loads((RECORDED / "cases.json").read_text()):
        found[case["op"]].add("PyTorch")
    for path in (ROOT / "tests").rglob("test_*.py"):
        for op, against in _marked(path):
            found[op].add(against)
    return found


def page() -> str:
    found, families = references(), defaultdict(list)
    for op, definition in sorted(definitions().items()):
        older = "".join(f", `{old.removeprefix('ttnn.')}`" for old, new in NAMES.items() if new == op)
        against = "; ".join(sorted(found[op], key=str.lower)) or "nothing"
        families[definition.compute.__module__.rpartition(".")[2]].append(
            f"| `{op.removeprefix('ttnn.')}`{older} | {against} |"
        )
    lines = [f"There are {len(definitions())} ops, grouped as in `ttbin/ops/families/`. Older names follow the first."]
    for family, rows in sorted(families.items()):
        heading = family.replace("_", " ").capitalize()
        lines += ["", f"### {heading}", "", "| Op | Checked against |", "|---|---|", *rows]
    return PAGE.read_text().partition(START)[0] + START + "\n".join(["", *lines, ""])


def main() -> None:
    if cases := sorted((ROOT.parent / "shared" / "corpus" / "compiled").glob("*/case.json")):
        ops = {op for case in cases for op in json.loads(case.read_text())["ops"]}
        CORPUS_OPS.write_text(json.dumps(sorted(ops), indent=0) + "\n")
    PAGE.write_text(page())


if __name__ == "__main__":
    main()
