from dataclasses import replace

import pytest

import ttbin
from tests.flatc import FBS, from_json, to_json
from tests.paths import SAMPLES
from ttbin.formats.flat import map_file
from ttbin.formats.layouts import distinct_layouts
from ttbin.formats.layouts.stamp import write_root
from ttbin.formats.systems import read_ttsys, system_named
from ttbin.formats.systems.cards import CARDS
from ttbin.formats.systems.tables import SYSTEM_TYPES, system_table
from ttbin.formats.systems.text import parse_system, print_system
from ttbin.formats.systems.writing import descriptor_layout, write_ttsys
from ttbin.model.system import System


@pytest.mark.parametrize("name", ["n150", "n300", "n300-llmbox", "p150"])
def test_the_cards_are_the_published_ones(shared, name):
    assert system_named(name) == system_named(shared / "corpus/public" / f"{name}-2026.ttsys")


@pytest.mark.parametrize(("sample", "card"), [("mlp", "p150"), ("mesh", "n300")])
def test_the_compiler_understood_the_descriptor(sample, card):
    """The samples were compiled for what `write_ttsys` wrote, and the compiler printed what it read there."""
    binary = ttbin.load(SAMPLES / f"{sample}.ttnn")
    assert binary.system == system_named(card)
    assert print_system(binary.system).encode() in bytes(binary.text)


@pytest.mark.parametrize("name", CARDS)
def test_through_flatc_and_through_text(name, tmp_path):
    system = system_named(name)
    write_ttsys(system, tmp_path / "a.ttsys")
    tree = to_json(FBS / "ttsys.fbs", tmp_path / "a.ttsys")
    chip = tree["system_desc"]["chip_descs"][0]
    assert chip["grid_size"] == ({"y": 10, "x": 11} if name == "p150" else {"y": 8, "x": 8})
    assert read_ttsys(from_json(FBS / "ttsys.fbs", tree), "flatc's").system == system
    assert parse_system(print_system(system)) == system


def test_each_chip_of_a_galaxy_has_sixteen_links_on_channels_of_their_own():
    ends = {
        end for link in system_named("galaxy").links for end in ((link.chip_a, link.core_a), (link.chip_b, link.core_b))
    }
    assert len(ends) == 32 * 16


@pytest.mark.parametrize("card", ["n300", "p150"])
def test_a_descriptor_of_an_unknown_compiler_reads_as_if_it_were_known(card, tmp_path):
    path = tmp_path / "a.ttsys"
    for layout in distinct_layouts("ttsys", ("SystemDescRoot", *SYSTEM_TYPES)):
        if layout.date < "2024-08-10":  # links were smaller until then, and nothing in a file tells
            break
        write_root(path, layout, {"system_desc": system_table(system_named(card), layout.schema)})
        known = read_ttsys(path.read_bytes(), "known")
        data = path.read_bytes().replace(layout.commit.encode(), b"0" * 40)
        unknown = read_ttsys(data.replace(layout.schema_hash.encode() or b"no hash", b"0" * 64), "unknown")
        assert (known.origin.layout_date, unknown.origin.layout_date) == (layout.date, "")
        assert unknown.system == known.system, layout.date
        assert known.system.chips[0].arch == system_named(card).chips[0].arch


def test_descriptors_of_three_ages(shared):
    def chip(name):
        return read_ttsys(map_file(shared / "corpus/public" / name), name).system.chips[0]

    bases = [chip(name).l1_unreserved_base for name in ("system-2024.ttsys", "n300-older.ttsys", "n150-2026.ttsys")]
    assert bases == [107_360, 99_104, 103_840]


def test_the_text_of_june_2024():
    text = """#tt.system_desc<[{arch = <wormhole_b0>, grid = 7x8, l1_size = 1048576, num_dram_channels = 12}],
        [0], [<pcie|host_mmio>], [<0, 0, 0, 0>]>"""
    system = parse_system(text)
    assert (system.chips[0].grid, system.chips[0].l1_size, system.host_attached) == ((8, 7), 1 << 20, (True,))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "#ttcore.system_desc<[{arch = <blackhole>}], [0], [1], [0x0x0x0]>",
        "#ttcore.system_desc<[{arch = <blackhole>, grid = 8x8, l1_size = -1}], [0], [1], [0x0x0x0]>",
        "#ttcore.system_desc<[{role = host}], [], [], []>",
        "<[{arch = <a>, grid = 8}]",
    ],
)
def test_malformed_text(text):
    with pytest.raises(ttbin.Error, match="malformed"):
        parse_system(text)


def test_a_descriptor_with_no_chip(tmp_path):
    write_ttsys(System(()), tmp_path / "a.ttsys")
    with pytest.raises(ttbin.Error, match="has no chip"):
        system_named(tmp_path / "a.ttsys")


def test_names_are_forgiving_and_unknown_ones_are_explained():
    assert system_named(" N300_LLMBox ") == system_named("llmbox")
    with pytest.raises(ttbin.Error, match="choose from n150, n300, p150, llmbox, galaxy"):
        system_named("n151")
    with pytest.raises(ttbin.Error, match="not a TTSY file"):
        system_named(SAMPLES / "mlp.ttnn")


@pytest.mark.parametrize(
    ("compiler", "expected"),
    [
        ("7f252e8a", "7f252e8a"),  # a descriptor's hash
        ("2026-05-29", "7f252e8a"),
        ("jax-tt-plugin==0.1.3", "f0b54f15"),
        ("912b70aa", "f0b54f15"),  # the hash of that release's binaries
        ("f36068002aa895e8e8abb85f8ea0b818812a4ffa7f2c24f3ede1df3183dd6478", "92f6a8a8"),  # and of upstream's newest
        ("CD" * 32, "cdcdcdcd"),
    ],
)
def test_the_hash_that_a_compiler_wants(compiler, expected):
    assert descriptor_layout(compiler)[1].startswith(expected)


def test_an_architecture_that_the_layout_lacks(tmp_path):
    system = system_named("p150")
    with pytest.raises(ttbin.Error, match=r"ChipDesc\.arch cannot hold 'Quasar'"):
        write_ttsys(replace(system, chips=(replace(system.chips[0], arch="quasar"),)), tmp_path / "a.ttsys", "2026-01")
    assert not list(tmp_path.iterdir())
