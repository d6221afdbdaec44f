import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ttbin
from tests.formats.mlir.test_values import doubling
from tests.paths import SAMPLES
from tests.texts import ALIASES, CALLS, MODULE, SYSTEM, T, with_attribute
from ttbin.formats.mlir.parser import parse_module


def parse(text, **options):
    return parse_module(text, "m", **options)


def test_a_module():
    binary = parse(MODULE)
    (main,) = binary.programs
    assert [(op.name, [value.id for value in op.operands], [value.id for value in op.results]) for op in main.ops] == [
        ("ttnn.add", [0, 1], [2]),
        ("ttnn.deallocate", [0], []),
        ("ttnn.softmax", [2], [3]),
        ("ttnn.deallocate", [2], []),
    ]
    assert main.ops[0].location == 'loc("add"("model.py":3:8))'
    assert main.ops[2].attributes == {"dimension": -1, "numericStable": True}
    assert (main.name, main.private, main.outputs[0].id) == ("main", False, 3)
    assert main.input_attributes == ({"ttir.name": "x"}, {})
    assert (binary.system.chips[0].grid, binary.module.name) == ((8, 7), "example")


GENERIC = f"""\
{ALIASES}"builtin.module"() <{{sym_name = "example"}}> ({{
  "func.func"() <{{arg_attrs = [{{ttir.name = "x"}}, {{}}], function_type = ({T}, {T}) -> {T}, sym_name = "main"}}> ({{
  ^bb0(%a: {T}, %b: {T}):
    %sum = "ttnn.add"(%a, %b) : ({T}, {T}) -> {T} loc("add"("model.py":3:8))
    "ttnn.deallocate"(%a) {{force = false}} : ({T}) -> () loc("add"("model.py":3:8))
    %p = "ttnn.softmax"(%sum#0) <{{dimension = -1 : si32}}> {{numericStable = true}} : ({T}) -> ({T}) loc("softmax")
    "ttnn.deallocate"(%sum) <{{force = false}}> : ({T}) -> () loc("softmax")
    "func.return"(%p) : ({T}) -> ()
  }}) : () -> ()
}}) {{ttcore.system_desc = {SYSTEM}}} : () -> ()
"""
TTIR = 'module {\n  func.func @main(%a: tensor<2xf32>) {\n    %0 = "ttir.relu"(%a) : (tensor<2xf32>) -> tensor<2xf32>\n'
TTIR += "    return\n  }\n}\n"
EARLIER = MODULE.replace("ttnn.add", "ttnn.multiply").replace("#tiled =", "#tiled = #l1 //")


def dump(title, text):
    return f"// -----// IR Dump After {title} //----- //\n{text}\n"


FORMS = {
    "generic": GENERIC,
    "crlf": MODULE.replace("\n", "\r\n"),
    "comments": MODULE.replace("\n", ' // CHECK: "ttnn.relu"(%0) {{.*}} }\n'),
    "a comment like a log's heading": MODULE.replace("    %1 =", "    // The softmax Module:\n    %1 ="),
    "indented": "".join(f"\t  {line}\n" for line in MODULE.splitlines()),
    "spread over lines": MODULE.replace(" : (", "\n      : (").replace(" loc(#", "\n      loc(#"),
    "one line": MODULE.replace("\n  ", " "),
    "old dialect": MODULE.replace("ttcore.", "tt."),
    "a log around it": f"INFO compiling {{ module\n12:00 | dump: {MODULE}Segmentation fault (core dumped)\n",
    "a CI log": "It fails:\n"
    + "".join(f"2026-03-01T10:00:00.1234567Z \x1b[0m{line}\n" for line in MODULE.splitlines()),
    "a front end's log": f"INFO| MLIR Module ttir:\n{TTIR}END\nINFO| MLIR Module ttnn:\n{MODULE}END\n",
    "a bug report": f"From\n```mlir\n{TTIR}```\nI get\n```mlir\n{MODULE}```\nThanks!",
    "IR dumps": dump("A", TTIR)
    + dump("B", EARLIER)
    + dump("C", MODULE)
    + dump("D", 'func.func @f() {\n  "ttnn.x"() : () -> ()\n  return\n}')
    + dump("E", TTIR.replace("ttir", "emitc")),
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_the_text_give_the_same_program(form):
    assert parse(FORMS[form]) == parse(MODULE)


def test_a_name_like_the_heading_of_a_dump_is_only_a_name():
    (main,) = parse(MODULE.replace('"x"', '"// -----// IR Dump"')).programs
    assert main.input_attributes[0] == {"ttir.name": "// -----// IR Dump"}


@pytest.mark.parametrize("between", ["\n", "\n    ", " ", "\n  // next\n  ", "\nINFO next\n  "])
def test_functions_with_no_module_around_them_are_all_read(between):
    text = between.join(f"func.func @{name}() {{\n  return\n}}" for name in "abc")
    assert [program.name for program in parse(text).programs] == ["a", "b", "c"]


def test_the_dump_that_was_read_is_named():
    assert parse(dump("Lower", MODULE)).origin.note == "IR Dump After Lower, from line 1"


def test_modules_are_merged_only_if_they_go_together():
    other = EARLIER.replace("#l1 //", "").replace("@main", "@other")
    assert [program.name for program in parse(f"{MODULE}\n// -----\n{other}").programs] == ["main", "other"]
    with pytest.raises(ttbin.Error, match="2 separate modules, from lines 1, 18"):
        parse(f"{MODULE}\n// -----\n{other.replace('@other', '@main')}")
    with pytest.raises(ttbin.Error, match="`#tiled` is defined twice"):
        parse(MODULE + other.replace("bf16>, #dram", "f32>, #dram"))


def test_calls_and_what_is_not_a_program():
    binary = parse(CALLS)
    assert [(each.name, each.private) for each in binary.programs] == [
        ("first", True),
        ("second", True),
        ("main", False),
    ]
    ops = binary.programs[2].ops
    assert [op.callees for op in ops] == [("first",), ("second",), ("first",), ("on_cpu",), ("fused",)]
    assert (ops[3].name, ops[3].is_cpu_call, [value.id for value in ops[3].operands]) == ("func.call", True, [2, 6])
    assert ops[4].attributes["operandSegmentSizes"] == (1, 1)
    assert binary.mesh_shape == (2, 4)
    assert binary.module.cpu_module == "ttcore.cpu_module {\n  llvm.func @on_cpu() { llvm.return }\n}"
    assert [re.search(r"@\w+", text)[0] for text in binary.module.declarations] == ["@d", "@on_cpu", "@kernel"]


def test_signatures_can_be_read_alone():
    (main,) = parse(MODULE, bodies=False).programs
    assert (main.ops, len(main.inputs), main.input_attributes[0]) == ((), 2, {"ttir.name": "x"})


def test_locations_that_double_stay_short():
    doubling = "".join(f"#loc{n} = loc(fused[#loc{n + 1}, #loc{n + 1}])\n" for n in range(3, 300))
    location = (
        parse(MODULE.replace('#loc3 = loc("softmax")\n', doubling + '#loc300 = loc("deep")'))
        .programs[0]
        .ops[2]
        .location
    )
    assert '"deep"' in location
    assert len(location) < 40_000


def test_a_long_call_stack_and_a_lost_location():
    chain = "".join(f'#loc{n} = loc(callsite("f" at #loc{n + 1}))\n' for n in range(3, 1200))
    ops = parse(MODULE.replace('#loc3 = loc("softmax")\n', chain).replace("#loc2 = ", "#other = ")).programs[0].ops
    assert (ops[0].location, ops[2].location.count('"f"') > 1) == ("", True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('softmax"(%0)', 'softmax"(%7)', "m:8:5: ttnn.softmax uses %7, which is not defined before it"),
        ("%1 = ", "%0 = ", "m:8:5: %0 is defined twice"),
        ("(%arg0, %arg1)", "(%arg0)", "m:6:5: ttnn.add has 1 operands but 2 operand types"),
        (f"%arg1: {T}", "%arg1: tensor<32x64xbf16>", "m:6:5: ttnn.add takes %arg1 .* defined in another layout"),
        ("dimension = -1", "dimension -1", "m:8:41: expected `,` or `}`, found `-1`"),
        (f"-> {T} {{", "-> tensor<f32> {", "m:5:3: @main does not return the types that it declares"),
        (f"    return %1 : {T} loc(#loc)\n", "", "m:10:3: expected an op or `return`"),
        ("%arg1) :", "%arg1) ({}) :", "m:6:35: ttnn.add has regions"),
        ("arch = <wormhole_b0>, grid = 7x8", "arch = <wormhole_b0>", "m:4:28: the system descriptor is incomplete"),
        (
            "attributes {",
            'attributes {tt.meshes = #tt.meshes<[<"m" = 2x2x2>]>, ',
            r"m:4:28: .2, 2, 2. is not .* a mesh",
        ),
        ("attributes {", 'attributes {tt.meshes = #tt.meshes<[<"m" = 999x999>]>, ', "more than 65,536 chips"),
        ('"ttnn.', '"stablehlo.', "m:6: this is MLIR with stablehlo ops and no ttnn op"),
        ("\n", "\n[rank0]: ", "m:6: this is a ttnn op, but no line starts with `module`"),
        (MODULE, "Dear diary", "m is not a binary, and as text it has no MLIR `module`"),
    ],
)
def test_errors_say_where_and_what(old, new, message):
    with pytest.raises(ttbin.Error, match=message):
        parse(MODULE.replace(old, new))


def test_modules_share_what_aliases_may_write_out():
    def module(number):
        return with_attribute(f"[{', '.join(['#a16'] * 90)}]", above=doubling(16)).replace("@main", f"@f{number}")

    assert len(parse(module(0)).programs) == 1
    with pytest.raises(ttbin.Error, match="over 100 times as long"):
        parse("\n// -----\n".join(map(module, range(4))))


@pytest.mark.parametrize("text", ["#a16", "#ttnn.x<#a16>"])
def test_an_op_that_is_repeated_counts_its_aliases_each_time(text):
    op = f'    "ttnn.example"() <{{a = {text}}}> : () -> ()\n'
    with pytest.raises(ttbin.Error, match="over 100 times as long"):
        parse(with_attribute(text, above=doubling(16)).replace(op, op * 1000))


def test_a_module_that_is_cut_anywhere_is_refused():
    for end in range(MODULE.index("} loc(#loc)\n#loc") + 1):
        with pytest.raises(ttbin.Error):
            parse(MODULE[:end])


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.sampled_from([MODULE, GENERIC, CALLS]), st.data())
def test_damage_gives_a_program_or_an_error(text, data):
    start = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.text('<>(){}[]"#!%@:,=-x019e \n', max_size=4))
    try:
        binary = parse(text[:start] + junk + text[start + data.draw(st.integers(0, 8)) :])
    except ttbin.Error as error:
        assert str(error).startswith("m")
    else:
        assert len(binary.programs) <= 4


def test_reading_imports_neither_numpy_nor_the_emulator():
    code = (
        "import sys; from ttbin.cli.main import main; main(['read', sys.argv[1]]);"
        "print([name for name in sys.modules if name.startswith(('numpy', 'ttbin.runtime', 'ttbin.ops'))])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, SAMPLES / "mlp.ttnn"], capture_output=True, text=True, check=True
    )
    assert done.stdout.endswith("\n[]\n")
