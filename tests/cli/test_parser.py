import pkgutil
import re
import shlex
import shutil
import subprocess
import sys

import pytest

import ttbin
from tests.paths import SAMPLES
from ttbin.cli import commands
from ttbin.cli.parser import COMMANDS, command_parser, parse


@pytest.fixture
def help_of(cli, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def printed(*words):
        with pytest.raises(SystemExit, match="0"):
            cli(*words)
        return capsys.readouterr().out

    return printed


def test_the_overview_lists_every_command(help_of):
    overview = help_of()
    assert overview == help_of("help") == help_of("--help")
    assert max(map(len, overview.splitlines())) <= 80
    for module in pkgutil.iter_modules(commands.__path__):
        assert f"\n  {module.name} " in overview
    assert help_of("--version") == f"ttbin {ttbin.__version__}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_80_columns_and_its_examples_parse(name, help_of):
    text = help_of(name, "--help")
    assert text == help_of("help", name)
    assert [line for line in text.splitlines() if len(line) > 80] == []
    examples = re.findall(r"(?m)^  ttbin (.+?)(?:  .*| > .*)?$", re.sub(r"\\\n +", "", command_parser(name).epilog))
    assert examples
    for example in examples:
        parse(shlex.split(example))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rnu", "x"], "there is no command rnu; did you mean run?"),
        (["xyzzy"], "there is no command xyzzy\n"),
        ([SAMPLES / "mlp.ttnn"], f"as in `ttbin read {SAMPLES / 'mlp.ttnn'}`"),
        (["--ops", "read", "x"], "a command comes before --ops"),
        (["run", "x", "--inptus", "y"], "there is no option --inptus; did you mean --inputs?"),
        (["run", "--inputs", "a.npy", "x"], "missing PATH; put it first, since --inputs takes all the words after it"),
        (["run", "x", "--jobs", "2", "a.npy"], "a.npy holds tensors: give it after --inputs"),
        (["unpack", "x", "-o", "y.TTNN"], "writes text, which should not be named .ttnn"),
        (["unpack", "x", "-o", "folder/"], "that names a folder"),
        (["pack", "x", "-o", "y.mlir"], "writes a binary, which should not be named .mlir"),
        (["extract", "x", "--ops", "1", "-o", "missing/y.ttnn"], "its folder is missing"),
        (["report", "x", "--system", "y", "-o", "y"], "y is also an input"),
        (["run", "x", "--junit", "y", "--log-file", "y"], "the same file"),
        (["run", "x", "--timeout", "0"], "must be a number of seconds above 0"),
        (["run", "x", "y", "-o", "z.npy"], "--save-outputs is for a single binary"),
        (["memory", "x", "y"], "did not expect y"),
        (["unpack", "x"], "missing -o/--output\n  usage: ttbin unpack FILE -o FILE [options]"),
        (["run", "x", "--loops", "many"], "--loops: 'many' is not a whole number"),
        (["run", "x", "--program-index", "main"], "'main' is neither a number from 0 nor all"),
    ],
)
def test_a_mistake_gets_advice(cli, words, message):
    outcome = cli(*words)
    assert (outcome.code, outcome.out) == (1, "")
    assert message in outcome.err


def test_an_error_is_folded_between_words_in_a_terminal_only(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    words = "memory", SAMPLES / "mlp.ttnn", "--system", "n15"
    piped = cli(*words).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = cli(*words).err
    assert (piped.count("\n"), piped.split()) == (1, shown.split())
    assert max(map(len, shown.splitlines())) <= 40 < len(piped)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ttbin re", {"read", "report"}),
        ("ttbin run --num", {"--numerics"}),
        ("ttbin run --numerics e", {"exact"}),
        ("ttbin query --system n", {"n150", "n300"}),
        ("ttbin read mlp.t", {"mlp.ttnn"}),
    ],
)
def test_bash_completes(cli, typed, offered):
    press_tab = f'COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; _shtab_ttbin; echo "${{COMPREPLY[@]}}"'
    script = f"{cli('completion', 'bash').out}\n{press_tab}"
    ended = subprocess.run(["bash"], input=script, cwd=SAMPLES, text=True, capture_output=True)
    assert set(ended.stdout.split()) == offered, ended.stderr
