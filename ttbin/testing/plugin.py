"""The pytest plugin: each binary with goldens is a test. Nothing heavy is imported until a binary is found."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ttbin.errors import Error
from ttbin.formats import suffixes
from ttbin.formats.beside import is_test_by_name


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("ttbin").addoption(
        "--ttbin-update",
        action="store_true",
        help="record each binary's goldens, structure, peak memory and predicted time, in files beside it",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ttbin: a Tenstorrent binary that is checked against its goldens")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_named = file_path.suffix.lower() in suffixes.ALL and parent.session.isinitpath(file_path)
    if not (is_named or is_test_by_name(file_path)):
        return None
    from ttbin.testing.checking import has_goldens

    if parent.config.getoption("ttbin_update") or has_goldens(file_path):
        return BinaryFile.from_parent(parent, path=file_path)
    return None


class BinaryFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        test = BinaryTest.from_parent(self, name="goldens")
        test.add_marker("ttbin")
        yield test


class BinaryTest(pytest.Item):
    def runtest(self) -> None:
        from ttbin.testing.checking import UnknownInputs, check, update

        is_updating = self.config.getoption("ttbin_update")
        try:
            problems = (update if is_updating else check)(self.path)
        except UnknownInputs as reason:
            pytest.skip(str(reason))
        if problems and is_updating:
            raise Error("\n".join([*problems, "Nothing was recorded: its expected values are not ttbin's to replace."]))
        if problems:
            raise Error("\n".join([*problems, "If this is meant, --ttbin-update records it."]))

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        from ttbin.formats.results import printable

        is_ours = isinstance(excinfo.value, Error)
        return printable(str(excinfo.value)) if is_ours else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.nodeid.partition("::")[0]
