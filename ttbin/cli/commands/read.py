"""Say what a file holds: compiler, system, programs, ops, size

examples:
  ttbin read model.ttnn                        a summary
  ttbin read model.ttnn --ops                  every op, with types and sources
  ttbin read model.ttnn --program main -a      one program's ops and attributes
  ttbin read model.ttnn --size                 why it is so large
  ttbin read models/ --section version --read-file out.json     as ttrt does
"""

import argparse
import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from ttbin.analysis.cpu_libraries import save_libraries
from ttbin.analysis.size import sizes
from ttbin.analysis.summary import kernel_sources, summary
from ttbin.cli.cpu_listing import module_lines
from ttbin.cli.output import ExitCode, plain, print_error, print_json
from ttbin.cli.reading import listing_lines, size_lines, summary_lines, tensor_file_lines
from ttbin.errors import Error
from ttbin.files import refuse_overwriting
from ttbin.formats.flat import map_file
from ttbin.formats.json_values import encode
from ttbin.formats.loading import files_in, is_tensor_file, load_bytes
from ttbin.formats.results import result, write_json
from ttbin.formats.tensorbin.header import read_header
from ttbin.model.binary import Binary
from ttbin.model.program import Program

_VIEWS = {
    ("--ops",): "list the ops, with shapes, layouts and source locations",
    ("-a", "--attributes"): "list the ops with their attributes too",
    ("--size",): "break the file's size down",
    ("--cpu",): "show the device and CPU modules, and each CPU library with its callers",
    ("--kernels",): "print the sources of the kernels that the file holds",
}
_SECTIONS = ("all", "version", "system_desc", "mlir", "inputs", "outputs", "op_stats", "mesh_shape")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, views = parser.add_argument, parser.add_mutually_exclusive_group()
    add("paths", nargs="+", metavar="FILE", help="a binary, descriptor, .tensorbin or MLIR text; a folder of binaries")
    for flags, text in _VIEWS.items():
        views.add_argument(*flags, dest="view", action="store_const", const=flags[-1][2:], help=text)
    views.add_argument("--section", choices=_SECTIONS, metavar="NAME", help=f"one of ttrt's: {', '.join(_SECTIONS)}")
    add("--program", "--program-index", metavar="NAME", help="only this program, by its name or its number")
    add("--read-file", metavar="FILE", help="write the section here, as ttrt does, and do not print it")
    add("--result-file", metavar="FILE", help="write ttrt's list of verdicts here")
    add("--save-cpu-library", metavar="FILE", help="write the embedded CPU library here")
    add("--ignore-version", action="store_true", help=argparse.SUPPRESS)  # ttrt needs it for what ttbin always does


def execute(arguments: argparse.Namespace) -> int:
    files = files_in(arguments.paths)
    is_single = files == arguments.paths[:1]
    refuse_overwriting(files, arguments.read_file, arguments.result_file, arguments.save_cpu_library)
    if arguments.save_cpu_library and not is_single:
        raise Error("--save-cpu-library takes one binary")
    if arguments.read_file and not arguments.section:
        arguments.section = "all"
    results, contents, failures = [], [], []
    for file in files:
        try:
            content = _read(file, arguments)
        except Error as error:
            print_error(str(error))
            results.append(result(file, str(error)))
            failures.append({"file": file, "error": str(error)})
            continue
        results.append(result(file))
        if arguments.json or arguments.read_file:
            contents.append(content)
        else:
            names_itself = is_single or not (arguments.section or arguments.view not in (None, "size"))
            print("\n" * (len(results) > 1) + "\n".join([*[f"{plain(file)}:"] * (not names_itself), *content]))
    write_json(arguments.result_file, results)
    if contents or not failures:
        write_json(arguments.read_file, [[content] for content in contents])
    if arguments.json:
        print_json(results if arguments.read_file else (contents + failures)[0] if is_single else contents + failures)
    elif not files:
        print(f"There are no binaries in {plain(', '.join(arguments.paths))}")
    return ExitCode.ERROR if failures else ExitCode.PASSED


def _read(file: str, arguments: argparse.Namespace) -> Any:
    """Data if it is for JSON, and otherwise lines."""
    data = map_file(file)
    if is_tensor_file(data) and not arguments.section:
        header = read_header(data, file)
        return (
            {"file": file, "format": "tensorbin", **encode(header)}
            if arguments.json
            else tensor_file_lines(file, header)
        )
    binary = load_bytes(data, file)
    programs = _chosen(binary, arguments.program)
    saved = list(map(str, save_libraries(binary, arguments.save_cpu_library))) if arguments.save_cpu_library else []
    if arguments.section:
        from ttbin.analysis.sections import section

        content = section(arguments.section, binary, data)
        return (
            content if arguments.json or arguments.read_file else _text_lines(_section_text(arguments.section, content))
        )
    if arguments.json:
        about = summary(binary, programs, with_ops=arguments.view in ("ops", "attributes"))
        kernels = {"kernels": kernel_sources(binary, programs)} if arguments.view == "kernels" else {}
        return {**about, "size": asdict(sizes(binary, data)), **kernels, "saved": saved}
    return [*_lines(arguments.view, binary, programs, data), *(f"Wrote {plain(path)}" for path in saved)]


def _lines(view: str | None, binary: Binary, programs: list[Program], data: memoryview) -> Iterable[str]:
    match view:
        case "ops" | "attributes":
            return listing_lines(binary, programs, with_attributes=view == "attributes")
        case "size":
            return size_lines(binary, sizes(binary, data))
        case "cpu":
            return module_lines(binary)
        case "kernels":
            kernels = [f"// {plain(each['where'])}\n{each['source']}" for each in kernel_sources(binary, programs)]
            return _text_lines("\n".join(kernels) or "There are no kernels.")
    return summary_lines(binary, programs, sizes(binary, data))


def _chosen(binary: Binary, wanted: str | None) -> list[Program]:
    if wanted is None:
        return list(binary.programs)
    found = [each for each in binary.programs if each.name == wanted.removeprefix("@")]
    found = found or [each for index, each in enumerate(binary.programs) if str(index) == wanted]
    if not found:
        names = ", ".join(program.name for program in binary.programs[:8]) + ", ..." * (len(binary.programs) > 8)
        raise Error(f"{binary.name} has no program {wanted}: it has {names or 'none'}")
    return found


def _section_text(name: str, content: Any) -> str:
    if name == "mlir":
        return str(content["source"])
    return content if isinstance(content, str) else json.dumps(content, indent=2)


def _text_lines(text: str) -> Iterable[str]:
    return map(plain, text.replace("\r\n", "\n").expandtabs().removesuffix("\n").split("\n"))
