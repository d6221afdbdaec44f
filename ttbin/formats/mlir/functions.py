"""Parses a function's signature and its ops."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ttbin.errors import UnsupportedError
from ttbin.formats.mlir.scanner import WORD
from ttbin.formats.mlir.values import Type, ValueParser
from ttbin.model.attributes import Attribute
from ttbin.model.program import Op, Value

_VALUE = r"%[\w$.-]++"
_USE = re.compile(_VALUE + r"(?:#\d+)?")
_RESULTS = re.compile(rf"({_VALUE})(?::(\d{{1,9}}))?")
_BLOCK_LABEL = re.compile(r"\^[\w$.-]+")
# An op as compilers print it: result, count, name or cached function, operands, and the rest of its line.
_LINE = re.compile(
    rf'\s*+(?:({_VALUE})(?::(\d{{1,9}}))? = )?(?:"([\w.]++)"\(|ttcore\.load_cached\(@(\w++), \[)'
    r"([%\w#, ]*+)\]?\)(.{1,4096}+)(?=\n)"
)
_OPERAND_PUNCTUATION = re.compile(r"[,()\[\]]")
_RENAMED = {"call": "func.call", "return": "func.return"}


class _Tail(NamedTuple):
    """All that follows an op's operands, but for its location."""

    attributes: dict[str, Attribute]
    spellings: dict[str, str]
    operand_types: list[Type]
    result_types: list[Type]


@dataclass
class Signature:
    names: list[str] = field(default_factory=list)
    input_types: list[Type] = field(default_factory=list)
    output_types: list[Type] = field(default_factory=list)
    input_attributes: list[dict[str, Attribute]] = field(default_factory=list)
    output_attributes: list[dict[str, Attribute]] = field(default_factory=list)
    locations: list[str] = field(default_factory=list)
    attributes: dict[str, Attribute] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)


class Body(NamedTuple):
    inputs: tuple[Value, ...]
    ops: tuple[Op, ...]
    outputs: tuple[Value, ...]


def canonical_name(name: str) -> str:
    return "ttcore" + name[2:] if name.startswith("tt.") else _RENAMED.get(name, name)


class FunctionParser(ValueParser):
    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        super().__init__(text, name, first_line)
        self._tails: dict[str, _Tail] = {}
        self._locations: dict[str, str] = {}
        self._values: dict[str, Value] = {}
        self._count = 0

    def arguments(self, signature: Signature) -> None:
        for index in self.items("(", ")"):
            if name := self.match(_USE):
                signature.names.append(name[0])
                self.expect(":")
            signature.input_types.append(self.type())
            signature.input_attributes.append(self._optional_dictionary(signature.spellings, f"input {index} "))
            signature.locations.append(self.aliases.location())

    def results(self, signature: Signature) -> None:
        if not self.at("("):
            signature.output_types.append(self.type())
            return
        for index in self.items("(", ")"):
            signature.output_types.append(self.type())
            signature.output_attributes.append(self._optional_dictionary(signature.spellings, f"output {index} "))

    def properties(self, signature: Signature) -> dict[str, Attribute]:
        """Read the `{...}` that holds a signature in the generic form, and return its other entries."""
        others: dict[str, Attribute] = {}
        for _ in self.items("{", "}"):
            name = self.identifier()
            self.expect("=")
            if name == "function_type":
                signature.input_types = self.types()
                self.expect("->")
                signature.output_types = self.types()
            elif name in ("arg_attrs", "res_attrs"):
                side = "input" if name == "arg_attrs" else "output"
                found = [self._optional_dictionary(signature.spellings, f"{side} {n} ") for n in self.items("[", "]")]
                (signature.input_attributes if side == "input" else signature.output_attributes).extend(found)
            else:
                others[name] = self.attribute()
        return others

    def types(self) -> list[Type]:
        return [self.type() for _ in self.items("(", ")")] if self.at("(") else [self.type()]

    def body(self, signature: Signature) -> Body:
        """Read `{ ops }`. In the generic form the arguments are inside, and are added to `signature`."""
        self.expect("{")
        if self.match(_BLOCK_LABEL):
            if self.at("("):
                block = Signature()
                self.arguments(block)
                signature.names, signature.locations = block.names, block.locations
            self.expect(":")
        self._values, self._count = {}, 0
        if len(signature.names) != len(signature.input_types):
            self.fail("each argument of a function with a body needs a name")
        inputs = self._define([(name, 1) for name in signature.names], signature.input_types, self.position)
        ops = []
        while (op := self._printed_op() or self._op()).name != "func.return":
            ops.append(op)
        self.expect("}")
        return Body(inputs, tuple(ops), op.operands)

    def _optional_dictionary(self, spellings: dict[str, str], prefix: str) -> dict[str, Attribute]:
        values: dict[str, Attribute] = {}
        if self.at("{"):
            self.dictionary(values, spellings, prefix)
        return values

    def _printed_op(self) -> Op | None:
        """Read an op as compilers print it. Most differ from an earlier one only in their values and location."""
        line = _LINE.match(self.text, self.position)
        if not line:
            return None
        result, count, name, callee, uses, rest = line.groups()
        key, _, alias = rest.partition(" loc(#")
        self.position = line.start(6) + len(key)
        if (tail := self._tails.get(key)) is None:
            end, self.position = self.position, line.start(6)
            allowance = self.aliases.allowance
            tail = self._generic_tail(name or "ttcore.load_cached")
            if self.position != end:
                alias = ""
            elif self.aliases.grew_little(allowance):
                self._tails[key] = tail
        if (place := self._locations.get(alias)) is None:
            place = self.aliases.location()
            if alias and self.position == line.end():
                self._locations[alias] = place
        else:
            self.position = line.end()
        if callee:
            name, tail = "ttcore.load_cached", tail._replace(attributes={"callee": callee, **tail.attributes})
        groups = [(result, int(count or 1))] if result else []
        return self._make(name, groups, uses.replace(",", " ").split(), tail, place, line.start(1 if result else 5))

    def _op(self) -> Op:
        start = self.skip()
        groups = []
        while group := self.match(_RESULTS):
            groups.append((group[1], int(group[2] or 1)))
            if not self.accept(","):
                self.expect("=")
                break
        if self.at('"'):
            name = self.string()
            uses = [self.need(_USE, "an operand")[0] for _ in self.items("(", ")")]
            tail = self._generic_tail(name)
        else:
            name = self.need(WORD, "an op" if groups else "an op or `return`")[0]
            uses, tail = self._custom_form(canonical_name(name))
        return self._make(name, groups, uses, tail, self.aliases.location(), start)

    def _generic_tail(self, name: str) -> _Tail:
        tail = _Tail({}, {}, [], [])
        if self.accept("<"):
            self.dictionary(tail.attributes, tail.spellings)
            self.expect(">")
        if self.at(("(", "[")):
            self.fail(f"{name} has regions or branches, which no op of a TTNN program has", kind=UnsupportedError)
        if self.at("{"):
            self.dictionary(tail.attributes, tail.spellings)
        self.expect(":")
        tail.operand_types.extend(self.types())
        self.expect("->")
        tail.result_types.extend(self.types())
        return tail

    def _custom_form(self, name: str) -> tuple[list[str], _Tail]:
        """`name [@symbol] operands [{attributes}] : types`, with the operands in any brackets."""
        if name == "ttnn.d2m_subgraph":
            return self._subgraph()
        tail = _Tail({}, {}, [], [])
        uses: list[str] = []
        while True:
            if use := self.match(_USE):
                uses.append(use[0])
            elif self.at("@"):
                start, key = self.position, "sym_name" if name == "ttcore.get_global" else "callee"
                tail.attributes[key] = self.symbol()
                tail.spellings[key] = self.text[start : self.position]
            elif not self.match(_OPERAND_PUNCTUATION):
                break
        if name == "func.return" and not uses:
            return uses, tail
        if self.at("{"):
            self.dictionary(tail.attributes, tail.spellings)
        if not self.accept(":"):
            self.fail(f"cannot read this form of {name}: print it with --mlir-print-op-generic", kind=UnsupportedError)
        types = self.types()
        while self.accept(","):
            types.append(self.type())
        if self.accept("->"):
            tail.operand_types.extend(types)
            tail.result_types.extend(self.types())
        else:
            (tail.operand_types if uses else tail.result_types).extend(types)
        return uses, tail

    def _subgraph(self) -> tuple[list[str], _Tail]:
        """`@function ins(operands : types) outs(operands : types) : types`"""
        tail = _Tail({"d2m_func": self.symbol()}, {}, [], [])
        tail.attributes.update(self._optional_dictionary(tail.spellings, ""))
        groups = []
        for keyword in ("ins", "outs"):
            self.expect(keyword)
            groups.append([self.need(_USE, "an operand")[0] for _ in self.items("(", ":")])
            tail.operand_types.extend([self.type() for _ in self.items("", ")")])
        tail.attributes["operandSegmentSizes"] = tuple(map(len, groups))
        while self.accept(",") or self.accept(":"):
            tail.result_types.append(self.type())
        return groups[0] + groups[1], tail

    def _make(self, name: str, groups: list[tuple[str, int]], uses: list[str], tail: _Tail, place: str, at: int) -> Op:
        try:
            operands = tuple([self._values[use.removesuffix("#0")] for use in uses])
        except KeyError as missing:
            self.fail(f"{name} uses {missing.args[0]}, which is not defined before it", at)
        if [operand.type for operand in operands] != tail.operand_types:
            self._refuse_types(name, uses, tail.operand_types, at)
        results = self._define(groups, tail.result_types, at) if groups or tail.result_types else ()
        return Op(canonical_name(name), operands, results, tail.attributes, place, tail.spellings)

    def _refuse_types(self, name: str, uses: list[str], types: list[Type], at: int) -> None:
        if len(uses) != len(types):
            self.fail(f"{name} has {len(uses)} operands but {len(types)} operand types", at)
        for use, written in zip(uses, types, strict=True):
            if (actual := self._values[use.removesuffix("#0")].type) != written:
                how = "in another layout" if str(actual) == str(written) else f"as {actual}"
                self.fail(f"{name} takes {use} as {written}, but it was defined {how}", at)

    def _define(self, groups: list[tuple[str, int]], types: list[Type], at: int) -> tuple[Value, ...]:
        if len(types) == 1 == len(groups) and groups[0][1] == 1 and groups[0][0] not in self._values:
            value = self._values[groups[0][0]] = Value(self._count, types[0])  # nearly every op, so it goes first
            self._count += 1
            return (value,)
        values = tuple([Value(number, kind) for number, kind in enumerate(types, self._count)])
        self._count += len(values)
        named = sum([count for _, count in groups])
        if groups and (named != len(values) or not all(count for _, count in groups)):
            self.fail(f"{named} values are named here, but there are {len(values)} types", at)
        first = 0
        for name, count in groups:
            if name in self._values:
                self.fail(f"{name} is defined twice", at)
            self._values[name] = values[first]
            for index in range(1, count):
                self._values[f"{name}#{index}"] = values[first + index]
            first += count
        return values
