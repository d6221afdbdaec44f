"""The fuzzer's targets on seeded mutations, without atheris."""

from random import Random

import pytest

from tests.paths import ROOT, SAMPLES
from tools.fuzz.folder import Folder
from tools.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_mutated_input_is_read_or_refused(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TTBIN_DATA_DIR", str(tmp_path))
    target, random, path = TARGETS[name], Random(0), tmp_path / "input"
    if not (seeds := list(target.seeds((SAMPLES, ROOT / "tests/formats")))):
        pytest.skip("needs flatc")
    assert all(target.accepts(seed, path) for seed in seeds)
    inputs = (target.mutate(random.choice(seeds), random.choice(seeds), random) for _ in range(80))
    assert {target.accepts(data, path) for data in inputs} == {True, False}


def test_a_finding_keeps_its_shortest_input_and_is_tried_again(tmp_path):
    folder = Folder(tmp_path)
    for data in (b"long", b"a", b"longer"):
        with pytest.raises(ZeroDivisionError) as raised:
            TARGETS["elf"]._replace(parse=lambda *_: 1 / 0).accepts(data, folder.current)
        folder.keep_exception(raised.value, data)
    assert [path.read_bytes() for path in folder.failing()] == [b"a"]
    folder.forget_findings()
    assert (folder.failing(), [path.read_bytes() for path in folder.corpus.iterdir()]) == ([], [b"a"])
