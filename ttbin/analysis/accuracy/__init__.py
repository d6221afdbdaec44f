"""Finds where a program loses accuracy, and whether its graph or its precision is at fault."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttbin.analysis.accuracy import findings
from ttbin.analysis.accuracy.distance import Tally
from ttbin.analysis.accuracy.findings import Accuracy, Oddity
from ttbin.analysis.accuracy.probing import Probe
from ttbin.analysis.accuracy.shadowing import Shadow
from ttbin.analysis.accuracy.what_if import Change, changes_of
from ttbin.analysis.opening import open_session, planned
from ttbin.errors import Error
from ttbin.files import StrPath
from ttbin.model.binary import Binary
from ttbin.model.program import Op
from ttbin.ops.numerics import Numerics
from ttbin.runtime.comparison import Comparison, compare
from ttbin.runtime.inputs import Shards
from ttbin.runtime.plan import Output, shards_of
from ttbin.runtime.session import Session, Tensors
from ttbin.runtime.watching import Selectors, Site, select, sites

_MOST_PROBES = 4  # unasked; each is a run of the reference


def accuracy(
    binary: Binary | StrPath,
    inputs: Tensors | None = None,
    *,
    what_if: str | Sequence[str] = (),
    effect_of: Selectors | None = None,
    **options: Any,
) -> Accuracy:
    """Compare every op with the reference. The other keywords are those of `ttbin run` that say what is computed.

    `what_if` changes ops first, as in "12 40:80 fidelity=lofi". The effect on the outputs is measured for the ops that
    stand out, and for those in `effect_of`.
    """
    requests, options = [what_if] if isinstance(what_if, str) else list(what_if), options | {"inputs": inputs}
    if not options.get("numerics") and any(re.search(r"(?i)accumulator\s*=", request) for request in requests):
        options["numerics"] = Numerics.EXACT  # no other has an accumulator
    with open_session(binary, options, "expect", "join") as session:
        if session.options.numerics is Numerics.REFERENCE:
            raise Error("accuracy compares with the reference, so its numerics must be fast or exact")
        changes = changes_of(session.binary, session.program, requests)
        asked = [] if effect_of is None else select(session.binary, session.program, effect_of)
        supplied = session.supplied(inputs)
        found, references = _measured(session, supplied, changes, asked)
        if changes:
            with planned(session, session.program, supplied, (), "Running unchanged") as run:
                found.changed, found.unchanged_outputs = list(changes), _compared(run(), references, session)
        elif session.options.expect is not None or session.goldens:
            report = session.report()
            found.golden_problems = report.problems if report.comparisons or report.op_checks else None
    if found.golden_problems:
        with open_session(session.binary, options | {"numerics": Numerics.REFERENCE}, "expect", "join") as reference:
            found.reference_problems = reference.report().problems
    return found


def _compared(outputs: Sequence[Output], references: Sequence[Output], session: Session) -> list[Comparison]:
    return [compare(*pair, session.tolerance) for pair in zip(outputs, references, strict=True)]


def _measured(
    session: Session, supplied: Sequence[Shards], changes: Mapping[str, Change], asked: Sequence[Site]
) -> tuple[Accuracy, list[Output]]:
    """Also gives the reference's outputs."""
    program, numerics, pcc = session.program, session.options.numerics, session.options.pcc
    last = Op("ttcore.optimization_barrier", program.outputs, program.outputs, {})
    shadow = Shadow(sites(session.binary, program), changes, last)
    with planned(session, replace(program, ops=(*program.ops, last)), supplied, [shadow], "Comparing ops") as run:
        outputs = run()
    del run  # so that its plan can be freed
    comparisons = _compared(outputs, shadow.outputs, session)
    ops = findings.measured_ops(shadow.trails.values(), numerics)
    suspects = [group[0].label for group in findings.outstanding(ops.values())[:_MOST_PROBES]]
    suspects += [site.label for site in asked if site.label in ops and findings.own_error(ops[site.label])]
    probe = Probe([shadow.trails[label].site for label in suspects], changes, numerics)
    if suspects and any(value.dtype.is_float for value in program.outputs):
        with planned(session, program, supplied, [probe], "Measuring effects", Numerics.REFERENCE) as run:
            for label in dict.fromkeys(suspects):
                probe.active = label
                ops[label].effect = _float_error(run(), shadow.outputs)
    failing = [maker for maker, each in zip(shadow.output_makers, comparisons, strict=True) if each.problem]
    oddities = findings.first_oddities(list(shadow.trails.values()))
    return Accuracy(
        session.binary.name,
        program.name,
        numerics,
        pcc,
        comparisons,
        ops,
        findings.ranked(ops, _float_error(outputs, shadow.outputs)),
        next((label for label, op in ops.items() if op.accumulated.is_under(pcc)), None),
        findings.lasting_from(failing, ops, pcc),
        [*_in_inputs(supplied, oddities), *oddities],
    ), shadow.outputs


def _float_error(outputs: Sequence[Output], references: Sequence[Output]) -> float:
    """That of the worst output that is not of integers."""
    errors = [0.0]
    for sides in zip(outputs, references, strict=True):
        tally = Tally()
        for got, want in zip(*map(shards_of, sides), strict=True):
            if want.dtype.kind == "f":
                tally.add(got, want)
        distance = tally.distance()
        errors.append(np.inf if distance.broken else distance.error)
    return max(errors)


def _in_inputs(supplied: Sequence[Shards], oddities: Sequence[Oddity]) -> Iterator[Oddity]:
    """Inputs can be large, so they are searched only for what an op has shown."""
    for kind in dict.fromkeys(each.kind for each in oddities if each.in_reference):
        test = np.isnan if kind == "nan" else np.isinf
        having = (number for number, shards in enumerate(supplied) if any(test(each).any() for each in shards.arrays))
        if (number := next(having, None)) is not None:
            yield Oddity(kind, None, number)
