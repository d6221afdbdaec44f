"""Parses types and attributes."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from ttbin.errors import UnsupportedError
from ttbin.formats.mlir import constants, dialect
from ttbin.formats.mlir.aliases import Aliases
from ttbin.formats.mlir.numbers import parse_number
from ttbin.formats.mlir.scanner import STRING, WORD, Backtrack, Scanner, unquote
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.tensor import DType, MemoryConfig, Quantization, TensorSpec, shape_problem

T = TypeVar("T")
Type = TensorSpec | str
_Element = tuple[DType, tuple[int, int] | None, Quantization | None]  # with its tile

_NAME = re.compile(r"[#!]?[A-Za-z_][\w$.]*")
_KEY = re.compile(rf"([A-Za-z_][\w$.]*+|{STRING})\s*+=")
_SIZES = re.compile(r"(?:\d{1,18}\s*x\s*)*+")
_DIMENSIONS = re.compile(r"-?\d{1,18}(?:x-?\d{1,18}){1,64}+(?![\w.]|\s*:)")
_NUMBER = re.compile(r"([-+]?(?:0x[0-9A-Fa-f]++|\d++(?:\.\d*)?(?:[eE][-+]?\d+)?))(?:\s*:\s*([a-z]\w*))?")
_TAG = re.compile(r"<\s*(\w+)\s")
_RAW_CONSTANT = re.compile(r"<([^<>]*+)>")
_AFFINE_ARROW = re.compile(r"(?:\[[\w\s,]*\]\s*)?->\s*(?=\()")
_AFFINE_MAP = re.compile(r"\((?:\s*d\d+\s*,?)*+\s*\)\s*" + _AFFINE_ARROW.pattern)
_QUANTIZED = re.compile(r"<\s*(\w+)(?:<[^>]*>)?\s*:\s*\w+\s*+(?::\s*(\d+)\s*)?,\s*+\{?([^{}>]*+)\}?\s*>")
# Most types and attributes are short and shallow and come many times, so they are looked up by their text.
_SHORT = re.compile(r'[#!]?[\w.]++<(?:[^<>"\n{\[(]{1,1000}+|<[^<>"\n{\[(]{0,400}+>){0,64}+>')
_SHORT_ENTRY = re.compile(rf'[\w.]++ = (?:{_SHORT.pattern}|"\w*+"|[-\w.]++(?: : \w++)?)(?=[,}}])')


def parse_attribute(text: str) -> Attribute:
    """The value of one attribute whose text has no aliases."""
    parser = ValueParser(text, "attribute")
    value = parser.attribute()
    if parser.skip() < len(text):
        parser.fail_expecting("the end of the attribute")
    return value


class ValueParser(Scanner):
    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        super().__init__(text, name, first_line)
        self.aliases = Aliases(self)
        self.scope = dialect.Scope()
        self._types: dict[str, Type] = {}
        self._attributes: dict[str, Attribute] = {}
        self._elements: dict[str, _Element] = {}
        self._entries: dict[str, tuple[str, Attribute, str]] = {}

    def type(self) -> Type:
        return self._remembered(self._types, self._type)

    def attribute(self, kind: str = "") -> Attribute:
        """Read any attribute. `kind` is what it is if it is written as a bare `<...>`."""
        return self._remembered(self._attributes, lambda: self._attribute(kind))

    def dictionary(self, values: dict[str, Attribute], spellings: dict[str, str], prefix: str = "") -> None:
        """Read `{name = value, ...}` into `values`, and the text of each value into `spellings`."""
        for _ in self.items("{", "}"):
            start = self.skip()
            name, value, spelling = self._remembered(self._entries, self._spelled_entry, _SHORT_ENTRY)
            if name in values:
                self.fail(f"the attribute `{name}` is given twice", start)
            values[name] = value
            if spelling:
                spellings[prefix + name] = spelling

    def _spelled_entry(self) -> tuple[str, Attribute, str]:
        name = self.identifier()
        if not self.accept("="):
            return name, True, "unit"
        start = self.skip()
        value = self.attribute()
        return name, value, "" if isinstance(value, Dense) else self._one_line(self.text[start : self.position])

    def _one_line(self, text: str) -> str:
        return " ".join(map(str.strip, self.aliases.write_out(text).split("\n")))

    def _remembered(self, known: dict[str, T], parse: Callable[[], T], form: re.Pattern[str] = _SHORT) -> T:
        start = self.skip()
        short = form.match(self.text, start)
        if short and short[0] in known:
            self.position = short.end()
            return known[short[0]]
        allowance = self.aliases.allowance
        try:
            value = parse()
        except ValueError as error:
            self.fail(str(error), start)
        if short and short.end() == self.position and self.aliases.grew_little(allowance):
            known[short[0]] = value
        return value

    def _alias(self, name: str, known: dict[str, T], parse: Callable[[], T]) -> T:
        start = self.aliases.use(name)
        if name not in known:
            resume, tentative = self.position, self.tentative
            self.position, self.tentative = start, False
            self.descend()
            known[name] = parse()
            self.ascend()
            self.aliases.require_end(name)
            self.position, self.tentative = resume, tentative
        return known[name]

    def _type(self) -> Type:
        start = self.position
        name = self.need(_NAME, "a type")[0]
        if name == "tensor":
            return self._shaped(is_memref=False)
        if name.startswith("!") and "." not in name and not self.at("<"):
            return self._alias(name, self._types, self.type)
        if self.at("<"):
            self.skip_brackets()
        if name.endswith((".device", ".global_semaphore")):
            return name.rpartition(".")[2]
        return self.aliases.write_out(self.text[start : self.position]).strip()

    def _shaped(self, is_memref: bool) -> Type:
        self.expect("<")
        self.descend()
        shape = tuple(map(int, self.need(_SIZES, "a shape")[0].replace("x", " ").split()))
        if self.at(("?", "*")):
            self.fail("a tensor's shape must be static", kind=UnsupportedError)
        if problem := shape_problem(shape):
            self.fail(problem)
        dtype, tile, quantization = self._element()
        encoding = None
        while self.accept(","):
            encoding = self.attribute()
        self.expect(">")
        self.ascend()
        if is_memref:
            return TensorSpec(shape, dtype, tile, MemoryConfig(dialect.buffer_type(encoding or "system_memory")))
        if isinstance(encoding, TensorSpec):
            return replace(encoding, shape=shape, quantization=quantization)
        if encoding == Record("trace_id", {}):
            return "trace_id"
        if encoding is not None:
            self.fail("this tensor's encoding is not a TTNN layout", self.position - 1, UnsupportedError)
        return TensorSpec(shape, dtype, tile, quantization=quantization)

    def _element(self) -> _Element:
        name = self.need(_NAME, "an element type")[0]
        if name.endswith(".tile"):
            parameters = self._parameters("")
            size = dialect.integers(parameters.get("0"), "a tile's size")
            if len(size) != 2 or min(size) < 1:
                raise ValueError("a tile needs a height and a width of at least 1")
            return dialect.data_type(parameters.get("1")), (size[0], size[1]), None
        if name == "!quant.uniform":
            storage, axis, pairs = self.need(_QUANTIZED, "`<storage:expressed, scale:zero>`").groups()
            scales, _, zeros = zip(*(pair.partition(":") for pair in pairs.split(",")), strict=True)
            quantization = Quantization(
                tuple(map(float, scales)), tuple(int(zero or 0) for zero in zeros), int(axis) if axis else None
            )
            return dialect.data_type(storage), None, quantization
        if name.startswith("!") and "." not in name:
            return self._alias(name, self._elements, self._element)
        return dialect.data_type(name), None, None

    def _attribute(self, kind: str) -> Attribute:
        start = self.position
        match self.text[start : start + 1]:
            case "#":
                return self._dialect_attribute()
            case "<":
                return dialect.interpret(kind, self._parameters(kind), self.scope)
            case "[":
                return tuple([self.attribute(kind) for _ in self.items("[", "]")])
            case "{":
                # System descriptors of 2024 have no commas between some entries.
                return Record("", dict([self._entry() for _ in self.items("{", "}", commas=False)]))
            case "(" if self.match(_AFFINE_MAP):
                self.skip_brackets()
                return self.text[start : self.position]
            case "(":
                return tuple([self.attribute() for _ in self.items("(", ")")])
            case '"':
                return self.string()
            case "@":
                return self.symbol()
            case "!":
                return self.type()
        if dimensions := self.match(_DIMENSIONS):
            return tuple(map(int, dimensions[0].split("x")))
        if number := self.match(_NUMBER):
            return parse_number(number[1], number[2] or "")
        return self._keyword(self.need(WORD, "an attribute")[0], start)

    def symbol(self) -> str:
        self.expect("@")
        name = self.identifier()
        while self.accept("::@"):
            name += "::" + self.identifier()
        return name

    def _keyword(self, word: str, start: int) -> Attribute:
        if word in ("true", "false", "unit"):
            return word != "false"
        if word == "loc" and self.at("("):
            self.position = start
            return self.aliases.location()
        if not self.at("<"):
            return word
        if word in ("tensor", "memref"):
            return self._shaped(is_memref=word == "memref")
        if word == "array":
            return self._array()
        if word in ("dense", "dense_resource"):
            return self._constant(word)
        return word + self.skip_brackets()

    def _array(self) -> Attribute:
        type_name, _, numbers = self.need(_RAW_CONSTANT, "an array")[1].partition(":")
        return tuple(parse_number(number, type_name.strip()) for number in numbers.replace(",", " ").split())

    def _constant(self, keyword: str) -> Dense:
        literal = self.need(_RAW_CONSTANT, "a constant that ends with `>`")[1]
        self.expect(":")
        spec = dialect.expect(self.type(), TensorSpec, "a constant's tensor type")
        if keyword == "dense":
            return constants.from_literal(literal, spec)
        return constants.from_resource(self._resources.get(literal.strip().strip('"')), spec)

    @cached_property
    def _resources(self) -> dict[str, bytes]:
        return constants.find_resources(self.text)

    def _entry(self) -> tuple[str, Attribute]:
        name = self.identifier()
        return name, self.attribute() if self.accept("=") else True

    def _dialect_attribute(self) -> Attribute:
        name = self.need(_NAME, "an attribute")[0]
        owner, _, kind = name.partition(".")
        if not self.at("<"):
            return Record(kind, {}) if kind else self._alias(name, self._attributes, self.attribute)
        start, depth, tentative = self.position, self._depth, self.tentative
        if owner in ("#ttnn", "#ttcore", "#tt") and kind != "system_desc":
            opening = "<" if kind else ""
            kind = kind or self.need(_TAG, "the name of an attribute")[1]
            self.tentative = tentative or not dialect.is_known(kind)
            try:
                return dialect.interpret(kind, self._parameters(kind, opening), self.scope)
            except Backtrack:
                if dialect.is_known(kind):
                    raise
            finally:
                self.tentative = tentative
        # Any attribute may have a syntax of its own. What cannot be taken apart is kept whole.
        self.position, self._depth = start, depth
        return Record(self.aliases.write_out(f"{name}<")[1:-1], {"text": self._one_line(self.skip_brackets())})

    def _parameters(self, kind: str, opening: str = "<") -> dict[str, Attribute]:
        names = dialect.PARAMETERS.get(kind, ())
        parameters: dict[str, Attribute] = {}
        for index in self.items(opening, ">", commas=False):
            if key := self.match(_KEY):
                name = unquote(key[1]) if key[1].startswith('"') else key[1]
            else:
                name = names[index] if index < len(names) else str(index)
            inner = "core_range" if kind == "core_range_set" else dialect.KINDS.get(name, "")
            parameters[name] = None if self.at((",", ">")) else self.attribute(inner)
        return parameters
