"""Libraries that misbehave. They aim only at the test's own folder, listener and child processes."""

import fcntl
import gc
import os
import platform
import re
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ttbin
from tests.libraries import calling, doubling, library, string, when_negative
from tests.paths import ROOT
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.runtime.cpu.confinement import MACHINES, SYSTEM_CALLS, seccomp_filter

GOOD, BAD = np.float32([1, 2, 3, 4]), np.float32([-1, 2, 3, 4])
CREATE = f"call i32 (ptr, i32, ...) @open(ptr @path, i32 {os.O_WRONLY | os.O_CREAT}, i32 384)"
OPEN = "declare i32 @open(ptr, i32, ...)\n"
SPIN = "br label %spin\nspin:\nbr label %spin\nnever:"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="an x86 instruction")


def fails_and_carries_on(source, message, **options):
    with ttbin.Session(calling(library(source)), **options) as session:
        with pytest.raises(ttbin.Error, match=rf"test.ttnn: the CPU function f_helper .*{message}") as raised:
            session.run([BAD])
        assert "model.py" in str(raised.value)
        assert session.run([GOOD])[0].tolist() == [2, 4, 6, 8]


def run_trusted(source):
    ttbin.run(calling(library(source)), [BAD], trust_cpu_library=True)


def test_it_cannot_write_a_file(tmp_path):
    source = when_negative(CREATE, OPEN + string("path", tmp_path / "made"))
    fails_and_carries_on(source, "tried to open or change a file")
    assert not list(tmp_path.iterdir())
    run_trusted(source)
    assert (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("function", "arguments"),
    [("open", f"i32 {os.O_RDONLY | os.O_CLOEXEC}"), ("stat", "ptr @room"), ("truncate", "i64 0"), ("unlink", "i64 0")],
)
def test_it_cannot_read_examine_or_change_a_file(tmp_path, function, arguments):
    (tmp_path / "own").write_text("kept")
    declarations = f"declare i32 @{function}(ptr, {arguments.split()[0]})\n@room = global [256 x i8] zeroinitializer\n"
    source = when_negative(
        f"call i32 @{function}(ptr @path, {arguments})", declarations + string("path", tmp_path / "own")
    )
    fails_and_carries_on(source, "confinement forbids")
    assert (tmp_path / "own").read_text() == "kept"


AT_LOAD = {
    "constructor": (
        "@llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] [{i32, ptr, ptr} {i32 0, ptr @early, ptr null}]\n"
        "define internal void @early() {\nACT\nret void\n}",
        "",
    ),
    "ifunc resolver": (
        "@chosen = hidden ifunc void (), ptr @early\ndefine internal void @nothing() {\nret void\n}\n"
        "define internal ptr @early() {\nACT\nret ptr @nothing\n}",
        "call void @chosen()",
    ),
}


@pytest.mark.parametrize("kind", AT_LOAD)
def test_code_that_runs_at_load_is_confined_too(tmp_path, kind):
    definitions, use = AT_LOAD[kind]
    source = doubling(use, OPEN + string("path", tmp_path / "made") + definitions.replace("ACT", CREATE))
    with pytest.raises(ttbin.Error, match="f_helper could not be loaded: its library tried to open"):
        ttbin.run(calling(library(source)), [GOOD])
    assert not list(tmp_path.iterdir())
    run_trusted(source)
    assert (tmp_path / "made").exists()


def test_it_cannot_connect():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = struct.pack("H", socket.AF_INET) + struct.pack(">H4B8x", listener.getsockname()[1], 127, 0, 0, 1)
        source = when_negative(
            "%socket = call i32 @socket(i32 2, i32 1, i32 0)\ncall i32 @connect(i32 %socket, ptr @address, i32 16)",
            "declare i32 @socket(i32, i32, i32)\ndeclare i32 @connect(i32, ptr, i32)\n"
            f"@address = private constant [16 x i8] [{', '.join(f'i8 {byte}' for byte in address)}]",
        )
        fails_and_carries_on(source, "tried to use the network")
        with pytest.raises(BlockingIOError):
            listener.accept()
        run_trusted(source)
        listener.accept()[0].close()


def test_it_cannot_fork(tmp_path):
    source = when_negative(
        "%pid = call i32 @fork()\n%is_child = icmp eq i32 %pid, 0\nbr i1 %is_child, label %child, label %parent\n"
        f"child:\n{CREATE}\ncall void @_exit(i32 0)\nunreachable\nparent:\ncall i32 @wait(ptr null)",
        f"declare i32 @fork()\ndeclare i32 @wait(ptr)\ndeclare void @_exit(i32)\n{OPEN}"
        + string("path", tmp_path / "made"),
    )
    fails_and_carries_on(source, "tried to start a process")
    assert not list(tmp_path.iterdir())
    run_trusted(source)
    assert (tmp_path / "made").exists()


def test_it_cannot_start_a_program(tmp_path):
    source = when_negative(
        "call i32 (ptr, ptr, ...) @execl(ptr @python, ptr @python, ptr @flag, ptr @script, ptr null)",
        "declare i32 @execl(ptr, ptr, ...)\n"
        + string("python", sys.executable)
        + string("flag", "-Sc")
        + string("script", f"open({str(tmp_path / 'made')!r}, 'w')"),
    )
    fails_and_carries_on(source, "tried to start a program")
    assert not list(tmp_path.iterdir())


def test_it_cannot_signal_another_process():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as own:
        source = when_negative(f"call i32 @kill(i32 {own.pid}, i32 9)", "declare i32 @kill(i32, i32)")
        fails_and_carries_on(source, "tried to signal")
        assert own.poll() is None
        run_trusted(source)
        assert own.wait() == -9


@pytest.mark.parametrize(
    ("instructions", "declarations", "message"),
    [
        ("store volatile i32 1, ptr inttoptr (i64 8 to ptr)", "", r"crashed \(Segmentation fault\)"),
        ("call void @abort()", "declare void @abort()", "tried to abort"),
        ("call void @_exit(i32 3)", "declare void @_exit(i32)", "exited with code 3"),
        ("ret ptr null\nnever:", "", "returned no results"),
        ("ret ptr inttoptr (i64 64 to ptr)\nnever:", "", "crashed"),
        ("call void @no_such_function()", "declare void @no_such_function()", "needs the symbol 'no_such_function'"),
        (
            "call ptr @mmap(ptr null, i64 4096, i32 3, i32 33, i32 -1, i64 0)",
            "declare ptr @mmap(ptr, i64, i32, i32, i32, i64)",
            "tried to map shared memory",
        ),
        pytest.param(
            'call i32 asm sideeffect "int $$0x80", "={ax},{ax}"(i32 20)', "", "(forbids|crashed)", marks=on_x86
        ),
        pytest.param(
            'call i64 asm sideeffect "syscall", "={ax},{ax},~{rcx},~{r11}"(i64 1073741863)', "", "forbids", marks=on_x86
        ),
    ],
    ids=[
        "crash",
        "abort",
        "exit",
        "null",
        "wild results",
        "missing import",
        "shared pages",
        "i386 getpid",
        "x32 getpid",
    ],
)
def test_a_failure_names_the_function(instructions, declarations, message):
    fails_and_carries_on(when_negative(instructions, declarations), message)


def test_it_cannot_spin():
    fails_and_carries_on(when_negative(SPIN), "did not finish in 1 s", cpu_library_seconds=1)


def test_it_cannot_allocate_without_end():
    source = when_negative(
        "br label %more\nmore:\n%block = call ptr @malloc(i64 1000000)\n"
        "call ptr @memset(ptr %block, i32 1, i64 1000000)\nbr label %more\nnever:",
        "declare ptr @memset(ptr, i32, i64)",
    )
    fails_and_carries_on(source, "ran out of its 100 MiB", cpu_library_mib=100)


def test_what_it_writes_to_its_descriptors_stays_away_from_the_terminal(capfd):
    writes = "\n".join(f"call i64 @write(i32 {descriptor}, ptr @text, i64 9)" for descriptor in range(200))
    source = when_negative(writes, "declare i64 @write(i32, ptr, i64)\n" + string("text", "\x1b[2Jhello"))
    fails_and_carries_on(source, "garbled its answer")
    assert capfd.readouterr() == ("", "")


def children(pid):
    return {
        int(each) for task in Path(f"/proc/{pid}/task").iterdir() for each in (task / "children").read_text().split()
    }


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "gone"


def eventually(condition):
    for _ in range(6000):
        if result := condition():
            return result
        time.sleep(0.05)
    pytest.fail("it did not happen")


def test_it_inherits_no_descriptor_and_no_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("TTBIN_TEST_SECRET", "1")
    with (tmp_path / "own").open("wb") as own:
        os.set_inheritable(own.fileno(), True)
        descriptor = fcntl.fcntl(own, fcntl.F_DUPFD, 300)
        source = doubling(
            f"call i64 @write(i32 {descriptor}, ptr @name, i64 4)\n%value = call ptr @getenv(ptr @name)\n"
            "%found = icmp ne ptr %value, null\n%answer = uitofp i1 %found to float\nstore float %answer, ptr %in",
            "declare i64 @write(i32, ptr, i64)\ndeclare ptr @getenv(ptr)\n" + string("name", "TTBIN_TEST_SECRET"),
        )
        try:
            assert ttbin.run(calling(library(source)), [GOOD])[0].tolist() == [0, 4, 6, 8]
        finally:
            os.close(descriptor)
    assert (tmp_path / "own").read_bytes() == b""
    assert GOOD[0] == 1


def test_one_process_serves_a_session_and_uses_no_time_between_calls():
    before, descriptors = children(os.getpid()), set(Path("/proc/self/fd").iterdir())
    with ttbin.Session(calling(library(doubling()))) as session:
        session.run([GOOD])
        (pid,) = children(os.getpid()) - before
        session.run([GOOD])
        assert children(os.getpid()) - before == {pid}
        eventually(lambda: state(pid) == "T")
    assert state(pid) == "gone"
    del session
    gc.collect()
    assert set(Path("/proc/self/fd").iterdir()) <= descriptors


def python(script, *arguments):
    return [sys.executable, "-c", script, *map(str, arguments)]


def test_it_dies_with_its_parent(tmp_path):
    write_ttnn(calling(library(doubling(SPIN))), tmp_path / "spin.ttnn")
    script = "import sys, ttbin; ttbin.run(sys.argv[1], cpu_library_seconds=600)"
    with subprocess.Popen(python(script, tmp_path / "spin.ttnn"), cwd=ROOT) as parent:
        try:
            pid = eventually(lambda: next((each for each in children(parent.pid) if spinning(each)), None))
        finally:
            parent.kill()
    try:
        eventually(lambda: state(pid) in ("gone", "Z"))
    except BaseException:
        os.kill(pid, 9)
        raise


def test_ctrl_c_ends_a_call_and_its_process(tmp_path):
    write_ttnn(calling(library(doubling(SPIN))), tmp_path / "spin.ttnn")
    words = [sys.executable, "-m", "ttbin", "run", tmp_path / "spin.ttnn", "--cpu-library-seconds", "600"]
    with subprocess.Popen(words, cwd=ROOT, stderr=subprocess.PIPE, text=True) as parent:
        try:
            pid = eventually(lambda: next((each for each in children(parent.pid) if spinning(each)), None))
            parent.send_signal(signal.SIGINT)
            assert (parent.communicate(timeout=60)[1], state(pid)) == ("ttbin: interrupted\n", "gone")
        finally:
            parent.kill()


def spinning(pid):
    """Whether it has had far more processor time than starting takes."""
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11]) > 0.3 * os.sysconf(
            "SC_CLK_TCK"
        )


WITHOUT_SECCOMP = """
import ctypes, struct, sys
from ttbin.cli.main import main
prctl = {"x86_64": 157, "aarch64": 167}[__import__("platform").machine()]
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, prctl), (6, 0, 0, 0x50000 | 22), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
libc, zero = ctypes.CDLL(None), ctypes.c_long(0)
assert not libc.prctl(38, ctypes.c_long(1), zero, zero, zero)
assert not libc.prctl(22, ctypes.c_long(2), struct.pack("HP", 4, ctypes.addressof(code)))
print("codes", main(["run", sys.argv[1]]), main(["run", sys.argv[1], "--trust-cpu-library"]))
"""


def test_where_the_host_cannot_confine_it_must_be_trusted(tmp_path):
    """The test's own child gives up prctl, as a strict container would."""
    write_ttnn(calling(library(doubling())), tmp_path / "f.ttnn")
    done = subprocess.run(python(WITHOUT_SECCOMP, tmp_path / "f.ttnn"), capture_output=True, text=True, cwd=ROOT)
    assert "codes 1 0" in done.stdout
    assert re.search("f_helper is native code.* not let ttbin confine it.*--trust-cpu-library", done.stderr)


def test_on_another_kind_of_machine_it_must_be_trusted(monkeypatch):
    binary = calling(library(doubling()))
    elf = bytearray(binary.cpu_libraries[0])
    elf[18:20] = struct.pack("H", 243)
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(ttbin.Error, match=r"cannot confine on riscv64.*--trust-cpu-library"):
        ttbin.run(replace(binary, cpu_libraries={0: bytes(elf)}), [GOOD])


def verdict(program, arch, number, *arguments):
    """Classic BPF, as far as the filter uses it."""
    data, position, value = struct.pack("<II8x6Q", number, arch, *arguments, *[0] * (6 - len(arguments))), 0, 0
    while True:
        code, if_true, if_false, constant = struct.unpack_from("HBBI", program, 8 * position)
        if code == 0x06:
            return {0x7FFF: "allow", 0x8000: "kill", 3: "trap", 5: "errno"}[constant >> 16]
        position += 1 + ((if_true if value == constant else if_false) if code == 0x15 else 0)
        value = (
            struct.unpack_from("<I", data, constant)[0] if code == 0x20 else value & constant if code == 0x54 else value
        )


@pytest.mark.parametrize("name", MACHINES)
def test_the_filter_allows_these_calls_and_no_others(name):
    machine = MACHINES[name]
    program = seccomp_filter(machine, [7])
    always = (
        "brk clock_gettime clock_nanosleep exit exit_group fstat getpid getrandom gettid gettimeofday mprotect mremap "
        "munmap nanosleep pread64 read restart_syscall rt_sigreturn sched_yield sysinfo write writev"
    )
    allowed = {number for number in range(1024) if verdict(program, machine.audit_arch, number) == "allow"}
    assert allowed == set(map(machine.number, always.split()))
    assert verdict(program, 0x40000003, machine.number("read")) == "kill"
    for call, yes, no in [("close", [7], [8]), ("mmap", [0, 1, 3, 0x22], [0, 1, 3, 0x21]), ("futex", [0, 129], [0, 1])]:
        outcomes = [verdict(program, machine.audit_arch, machine.number(call), *each) for each in (yes, no)]
        assert outcomes == ["allow", "trap"]


@pytest.mark.parametrize(("name", "header"), [("x86_64", "*/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")])
def test_the_numbers_are_the_kernels(name, header):
    texts = [path.read_text() for path in Path("/usr/include").glob(header) if name == "aarch64" or name in str(path)]
    if not texts:
        pytest.skip("needs the kernel's headers")
    numbers = {call: int(number) for call, number in re.findall(r"#define __NR(?:3264)?_(\w+) (\d+)", texts[0])}
    numbers.setdefault("newfstatat", numbers.get("fstatat"))
    assert {call: MACHINES[name].number(call) for call in SYSTEM_CALLS} == {
        call: numbers.get(call, -1) for call in SYSTEM_CALLS
    }
