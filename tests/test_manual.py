"""The manual's examples run and print what it says. tests/manual.py has the conventions."""

import doctest
import os
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ttbin
from tests.manual import PAGES, anchors, blocks, links
from tests.paths import ROOT, SAMPLES
from tools import make_cli_reference
from ttbin.cli.parser import parse

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)).removeprefix("docs/"))


@pytest.fixture
def shell(tmp_path, monkeypatch, cli):
    """Runs a line in a copy of the files that the manual uses, and gives its exit code and output."""
    shutil.copytree(SAMPLES, tmp_path / "samples")
    shutil.copytree(ROOT / "docs/tutorial", tmp_path / "docs/tutorial")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)  # the README's `pytest` then tests the samples
    monkeypatch.setenv("PYTEST_XDIST_AUTO_NUM_WORKERS", "0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def run(line):
        program, *words = shlex.split(line, comments=True)
        if program == "cd":
            monkeypatch.chdir(*words)
            return 0, ""
        if program == "ttbin":
            outcome = cli(*words)
            return outcome.code, outcome.out + outcome.err
        ended = subprocess.run(line, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return ended.returncode, ended.stdout

    return run


def matches(shown, printed):
    shown = re.sub(r"(?m)^Emulat.*", lambda line: re.sub(r"[\d.]+ [mµ]?s\b", "...", line[0]), shown)
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


@each_page
def test_examples(page, shell, capsys):
    names = {}
    for block in blocks(page):
        assert block.language, f"{block.place} names no language"
        if "file" in block.notes:
            Path(block.notes["file"]).write_text(block.text, encoding="utf-8")
        code = compile(block.text if block.language == "python" else "", block.place, "exec")
        if "not run" in block.notes:
            for command in block.commands:
                if command.line.startswith("ttbin "):
                    parse(shlex.split(command.line.partition(" > ")[0], comments=True)[1:])
            continue
        exec(code, names)
        capsys.readouterr()
        assert block.commands or block.language != "console", f"{block.place} has no command: call it text"
        for command in block.commands:
            exit_code, printed = shell(command.line)
            is_right = exit_code == command.exit_code if command.output is None else matches(command.output, printed)
            assert is_right, f"{block.place}: `{command.line}` exits with {exit_code} and prints\n{printed}"


def test_an_output_must_match_but_for_times_and_gaps():
    shown = "a 1 ms\n...\nEmulated in 2.0 ms.\n"
    assert matches(shown, "a 1 ms\nb\nc\nEmulated in 912.2 µs.\n")
    assert not matches(shown, "a 2 ms\nb\nEmulated in 2.0 ms.\n")


@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        if "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_command_reference_is_current():
    assert make_cli_reference.PAGE.read_text() == make_cli_reference.page(), "run: python tools/make_cli_reference.py"


def test_the_api_page_has_every_public_name():
    assert set(ttbin.__all__) <= set(re.findall(r"`ttbin\.(\w+)", (ROOT / "docs/api.md").read_text()))


def test_the_stated_limits_are_the_codes():
    stated = re.findall(r"([\d,]+) <!-- ([\w.]+) -->", (ROOT / "docs/limits.md").read_text())
    assert stated
    assert [(f"{pkgutil.resolve_name(f'ttbin.{name}'):,}", name) for _, name in stated] == stated


def test_the_tutorial_quotes_its_script():
    script = (ROOT / "docs/tutorial/model.py").read_text()
    quoted = [block.text for block in blocks(ROOT / "docs/tutorial.md") if block.language == "python"]
    assert quoted and all(text in script for text in quoted)
