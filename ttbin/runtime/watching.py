"""Names and chooses a binary's ops, and shows their results to a callback as the program runs."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ttbin.errors import Error
from ttbin.kernels.tensor import Tensor, host
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program, Value
from ttbin.model.spellings import modern
from ttbin.ops.call import Call, Slot, shards_in
from ttbin.runtime.calls import reachable
from ttbin.runtime.lowering import Observer, Slots
from ttbin.runtime.plan import Output, dtype_shown
from ttbin.tensors.dtypes import Array

Selectors = int | str | Iterable[int | str]
_NUMBERS = re.compile(r"(?:(.+)/)?(?:(\d{1,9})|(\d{0,9}):(\d{0,9})|%(\d{1,9}))")
_FORMS = "a number as `ttbin read --ops` shows it, FIRST:LAST, FUNCTION/NUMBER, an op's name, or a part of its location"


class Site(NamedTuple):
    """Where an op stands."""

    function: str
    number: int  # as `ttbin read --ops` numbers that function's ops
    op: Op
    label: str  # what selects it: "12" in the program that is run, else "main_const_eval_0/2"


class Executed(NamedTuple):
    """One run of an op. The arrays are the callback's own, in the form of a program's outputs."""

    site: Site
    results: list[Output]  # its tensors; for an op that has none, the operands that it wrote to


def sites(binary: Binary, program: Program) -> list[Site]:
    """The ops of `program`, then those of the functions that it reaches."""
    reached = {program.name, *reachable(binary, program.callees)}
    functions = sorted((each for each in binary.programs if each.name in reached), key=lambda f: f.name != program.name)
    return [
        Site(function.name, number, op, f"{function.name}/" * (function.name != program.name) + str(number))
        for function in functions
        for number, op in enumerate(function.ops)
    ]


def select(binary: Binary, program: Program, selectors: Selectors | None = None) -> list[Site]:
    """The ops that any selector chooses, in the order of `sites`. Each selector must choose some."""
    everything = sites(binary, program)
    if selectors is None:
        return everything
    chosen: set[str] = set()
    for selector in selectors if isinstance(selectors, Iterable) and not isinstance(selectors, str) else [selectors]:
        if not (found := _matching(everything, program.name, str(selector).strip())):
            raise Error(f"{binary.name}: {program.name} runs no op {selector!r}. An op is chosen by {_FORMS}")
        chosen.update(site.label for site in found)
    return [site for site in everything if site.label in chosen]


def _matching(among: Sequence[Site], main: str, word: str) -> list[Site]:
    match = _NUMBERS.fullmatch(word)
    if match and (inside := [site for site in among if site.function == (match[1] or main)]):
        _, only, first, last, value = match.groups()
        if value:
            return [site for site in inside if any(result.id == int(value) for result in site.op.results)]
        start, end = int(only or first or 0), int(only or last or len(inside) - 1)
        return inside[start : end + 1] if end < len(inside) else []
    names = {word.lower(), f"ttnn.{word.lower()}"}
    if named := [site for site in among if site.op.name in names or modern(site.op)[0] in names]:
        return named
    # `model.py:3` is spelled `model.py":3:8` in a location, and must not find line 30.
    parts = (re.escape(part).replace(":", '"?:') for part in word.split())
    patterns = [re.compile(part + r"(?!\d)" * part[-1].isdigit()) for part in parts]
    return [site for site in among if patterns and all(each.search(site.op.location) for each in patterns)]


class SiteFinder:
    """Tells which of some sites an op is at while it is lowered."""

    def __init__(self, among: Iterable[Site]) -> None:
        self._sites = {(site.function, id(site.op)): site for site in among}

    def __call__(self, call: Call) -> Site | None:
        return self._sites.get((call.context.callers[-1][1].name, id(call.op)))


class Watcher(Observer):
    """Calls back after each run of the chosen ops, in the order of running: a call comes after the ops that it runs."""

    def __init__(self, chosen: Iterable[Site], callback: Callable[[Executed], object]) -> None:
        self._site_of = SiteFinder(chosen)
        self._callback = callback
        self._shards_before: list[list[tuple[Tensor, ...] | None]] = []

    def before(self, call: Call, operands: Slots) -> None:
        self._shards_before.append(shards_in(operands))

    def after(self, call: Call, operands: Slots, results: Slots) -> None:
        before = self._shards_before.pop()
        if site := self._site_of(call):
            made = [(value, slot) for value, slot in zip(call.op.results, results, strict=True) if slot]
            given = zip(call.op.operands, operands, before, strict=True)
            if shown := made or [(value, slot) for value, slot, old in given if slot and slot.shards != old]:
                self._show(call, site, shown)

    def _show(self, call: Call, site: Site, shown: Sequence[tuple[Value, Slot]]) -> None:
        forms = [(value, len(slot.shards), 1 if slot.whole else call.devices) for value, slot in shown]

        def report(*arrays: Array) -> list[Array]:
            remaining, results = iter(arrays), list[Output]()
            for value, count, devices in forms:
                shards = [next(remaining).astype(dtype_shown(value, call.numerics)) for _ in range(count)]
                results.append(shards[0] if devices == 1 else shards * (devices // count))
            self._callback(Executed(site, results))
            return []

        # Not `call.on_host`, which would blame the op for the callback's exceptions.
        effect, _ = host(report, [shard for _, slot in shown for shard in slot.shards], [], pure=False)
        call.context.effects.append(effect)
