import random
import struct

import pytest

from tests.flatc import from_json, to_json
from ttbin.errors import Error, FormatError
from ttbin.formats.flat import Schema, map_file, open_root
from ttbin.formats.flat.reader import shared_tables
from ttbin.formats.flat.schema import Unwritable
from ttbin.formats.flat.writer import build

FBS = """
enum Colour : uint16 { Red, Green = 4 }
struct Point { x: int8; y: float64; colour: Colour; }
table Leaf { name: string; }
union Choice { Leaf, Other: Node }
table Node {
  flag: bool = true; small: int8; wide: uint64; real: float32 = 0.5; maybe: int32 = null; colour: Colour;
  point: Point; points: [Point]; text: string; blob: [uint8]; numbers: [int64]; colours: [Colour];
  choice: Choice; choices: [Choice]; children: [Node];
}
root_type Node;
file_identifier "TEST";
"""
SCHEMA = Schema(
    {
        "Colour": {"enum": {"Red": 0, "Green": 4}, "base": "u16"},
        "Point": {"struct": [["x", "i8", 0], ["y", "f64", 8], ["colour", "Colour", 16]], "size": 24, "align": 8},
        "Leaf": {"table": [["name", "string"]]},
        "Choice": {"union": [["Leaf", "Leaf"], ["Other", "Node"]]},
        "Node": {
            "table": [
                *(["flag", "bool", 1], ["small", "i8"], ["wide", "u64"], ["real", "f32", 0.5], ["maybe", "i32", None]),
                *(
                    ["colour", "Colour"],
                    ["point", "Point"],
                    ["points", "[Point]"],
                    ["text", "string"],
                    ["blob", "[u8]"],
                ),
                *(["numbers", "[i64]"], ["colours", "[Colour]"], ["choice_type", "tag"], ["choice", "Choice"]),
                *(["choices_type", "[tag]"], ["choices", "[Choice]"], ["children", "[Node]"]),
            ]
        },
    },
    root="Node",
    identifier="TEST",
    size_prefixed=True,
)
DEFAULTS = {"flag": True, "small": 0, "wide": 0, "real": 0.5, "colour": "Red"}
POINT = {"x": -3, "y": 2.25, "colour": "Green"}
TREE = {
    "flag": False,
    "small": -7,
    "wide": 2**63 + 1,
    "real": 0.0,
    "maybe": 0,
    "colour": "Green",
    "point": POINT,
    "points": [POINT, {**POINT, "x": 9}],
    "text": "größe",
    "blob": [1, 2, 255],
    "numbers": [-1, 2**40],
    "colours": ["Green", "Red"],
    "choice_type": "Other",
    "choice": {**DEFAULTS, "small": 1},
    "choices_type": ["Leaf", "Other"],
    "choices": [{"name": "a"}, DEFAULTS],
    "children": [DEFAULTS, DEFAULTS],
}


@pytest.fixture
def fbs(tmp_path):
    (tmp_path / "test.fbs").write_text(FBS)
    return tmp_path / "test.fbs"


def written(tree):
    return bytes(build(SCHEMA, tree))


def read(data):
    return open_root(data, SCHEMA, "test.bin")


def test_reads_what_flatc_writes(fbs):
    tree = read(from_json(fbs, TREE)).to_dict()
    assert {**tree, "blob": list(tree["blob"])} == TREE


def test_flatc_reads_what_we_write(fbs, tmp_path):
    (tmp_path / "ours.bin").write_bytes(written(TREE))
    tree = to_json(fbs, tmp_path / "ours.bin")
    for node in (tree["choice"], tree["choices"][1], *tree["children"]):
        assert (node.pop("maybe", None), node.pop("choice_type", "NONE")) == (None, "NONE")
    assert tree == TREE


def test_every_value_is_aligned():
    for padding in range(9):
        root = read(written({**TREE, "text": "x" * padding, "blob": bytes(5)}))
        assert root.place("wide") % 8 == root.place("point") % 8 == 0
        assert (
            (root.target("numbers") + 4) % 8 == (root.target("points") + 4) % 8 == (root.target("blob") + 4) % 16 == 0
        )


def test_absent_fields():
    root = read(written({}))
    assert (root["flag"], root.get("maybe"), root.get("text", "none"), root.get("no such field", 3)) == (
        True,
        None,
        "none",
        3,
    )
    with pytest.raises(FormatError, match=r"test.bin is damaged at byte \d+: a Node has no text"):
        root["text"]


def test_bytes_are_a_view_of_the_file():
    data = bytearray(written({"blob": b"abc"}))
    blob = read(data)["blob"]
    data[data.index(b"abc")] = ord("x")
    assert blob == b"xbc"


def test_equal_parts_are_stored_once_whatever_their_order():
    one, other = {"text": "same", "small": 1}, {"small": 1, "text": "sa" + "me"}
    first, second = read(written({"children": [one, other]}))["children"]
    assert first.position == second.position


def test_minus_zero_is_not_taken_for_the_default():
    schema = Schema({"T": {"table": [["x", "f32"]]}}, "T")
    value = open_root(bytes(build(schema, {"x": -0.0})), schema, "")["x"]
    assert struct.pack("f", value) == struct.pack("f", -0.0)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"small": 128}, "Node.small cannot hold 128"),
        ({"flag": 2}, "Node.flag cannot hold 2"),
        ({"real": 1e39}, "Node.real cannot hold 1e"),
        ({"colour": "Blue"}, "Node.colour cannot hold 'Blue'"),
        ({"numbers": "12"}, "Node.numbers cannot hold '12'"),
        ({"choice_type": "Twig", "choice": {}}, "Node.choice_type is 'Twig', not one of Leaf, Other"),
        ({"text": "\ud800"}, "Node.text cannot hold"),
        ({"choices_type": ["Leaf"], "choices": []}, "Node.choices cannot hold"),
        ({"choice": {}}, "Node.choice_type is None"),
        ({"children": [{"height": 1}]}, "Node.height does not exist"),
    ],
)
def test_what_the_schema_cannot_hold_is_refused(tree, message):
    with pytest.raises(Unwritable, match=message):
        written(tree)


def test_every_truncation_is_reported():
    data = written(TREE)
    for size in range(len(data)):
        with pytest.raises(FormatError, match="is truncated"):
            read(data[:size])


def test_damage_causes_nothing_but_format_errors():
    data, rng, refused = written(TREE), random.Random(0), 0
    for position in range(len(data)):
        for byte in (0, 1, 4, 0x7F, 0xFF, rng.randrange(256)):
            try:
                read(data[:position] + bytes([byte]) + data[position + 1 :]).to_dict()
            except FormatError:
                refused += 1
    assert refused > len(data)


def test_a_tree_that_doubles_at_each_level_is_refused():
    node = {}
    for _ in range(28):
        node = {"children": [node, node]}
    with pytest.raises(FormatError, match="shared offsets expand"):
        read(written(node)).to_dict()


def test_a_shared_vector_counts_once_and_overlapping_ones_are_refused():
    data = bytearray(
        written({"children": [{"small": index, "children": [{}] * (index + 300)} for index in range(120)]})
    )
    owners = read(data)["children"]
    assert sum(1 for _ in shared_tables([owners[0]] * 3, "children")) == 300
    for owner in owners:  # each vector now runs on through those after it
        start = owner.target("children")
        struct.pack_into("<I", data, start, (len(data) - start) // 4 - 1)
    with pytest.raises(FormatError, match="shared offsets expand"):
        shared_tables(owners, "children")


@pytest.mark.parametrize("field", [{"text": "x" * 50_000}, {"blob": bytes(50_000)}], ids=["text", "blob"])
def test_a_long_value_cannot_be_used_without_bound(field):
    children = read(written({"children": [field] * 5000}))["children"]
    with pytest.raises(FormatError, match="shared offsets expand"):
        [child[name] for child in children for name in field]


def test_deep_nesting_is_refused():
    node = {}
    for _ in range(70):
        node = {"choice_type": "Other", "choice": node}
    with pytest.raises(FormatError, match="nested more than 64 deep"):
        read(written(node)).to_dict()


def test_mapping_what_is_not_a_file(tmp_path):
    (tmp_path / "empty").touch()
    assert len(map_file(tmp_path / "empty")) == 0
    for path in (tmp_path, tmp_path / "missing"):
        with pytest.raises(Error, match="cannot read"):
            map_file(path)
