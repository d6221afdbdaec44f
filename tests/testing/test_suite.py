import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

import ttbin
from tests.layers import layer
from tests.paths import SAMPLES
from tests.processes import start_ttbin, wait_for
from ttbin.formats.builder import tensor
from ttbin.testing.case import run_case


@pytest.fixture
def folder(tmp_path):
    """It has one binary of each outcome."""
    layer(tmp_path / "suite/good.ttnn")
    layer(tmp_path / "suite/deeper/good.ttnn", dimension=0)
    layer(tmp_path / "suite/unchecked.ttnn", goldens={})
    (tmp_path / "suite/broken <\x1b&.ttnn").write_bytes(b"\0" * 40)
    for file in SAMPLES.glob("mesh.*"):
        shutil.copy(file, tmp_path / "suite")
    return tmp_path / "suite"


def verdicts(results, folder):
    return {os.path.relpath(each["file_path"], folder): each["result"] for each in results}


VERDICTS = {
    "broken <\x1b&.ttnn": "error",
    "deeper/good.ttnn": "test_error",
    "good.ttnn": "pass",
    "mesh.ttnn": "pass",
    "unchecked.ttnn": "pass",
}


def workers_of(pid):
    return [child for child in psutil.Process(pid).children(recursive=True) if child.status() != psutil.STATUS_ZOMBIE]


def test_a_folder(cli, folder, tmp_path):
    before = set(workers_of(os.getpid()))
    files = ["--junit", tmp_path / "j.xml", "--result-file", tmp_path / "r.json"]
    outcome = cli("run", folder, "--jobs", 2, *files, "--save-artifacts", "--artifact-dir", folder / "kept")
    assert outcome.code == 1 and "\x1b" not in outcome.out
    assert "2 passed, 1 failed, 1 error, 1 ran with nothing to compare" in outcome.out
    assert verdicts(json.loads((tmp_path / "r.json").read_text()), folder) == VERDICTS
    suite = ElementTree.parse(tmp_path / "j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["5", "1", "1"]
    assert "1 ttnn.softmax" in suite.find("testcase/failure").text
    assert (folder / "kept/deeper/good.ttnn/run/program_0/input_0.pt").exists()
    assert set(workers_of(os.getpid())) <= before
    next(folder.glob("broken*")).unlink()
    again = cli("run", folder, "--json", "--artifact-dir", folder / "kept")
    assert (again.code, len(json.loads(again.out)["results"])) == (42, 4)


def test_every_public_program_runs(tmp_path):
    builder = ttbin.Builder()
    for name in ("neg", "exp"):
        program = builder.program(name)
        program.returns(program.op(name, program.input(tensor([2, 2]))))
    builder.golden("input_0", np.ones((2, 2), np.float32))
    builder.golden("output_0", -np.ones((2, 2), np.float32))
    builder.save(tmp_path / "two.ttnn")
    result = run_case(str(tmp_path / "two.ttnn"), {"program_index": "all", "enable_golden": True})
    assert [(run["program"], run["passed"]) for run in result["runs"]] == [("neg", True), ("exp", None)]
    assert list(result["program_results"]) == ["program_index_0", "program_index_1"]


def test_what_a_suite_refuses(cli, tmp_path):
    assert "no binaries" in cli("run", tmp_path).err
    assert "single binary" in cli("run", SAMPLES, "--save-outputs", tmp_path / "y.npy").err
    assert "cannot write" in cli("run", SAMPLES, "--junit", tmp_path / "missing/j.xml").err
    assert "needs the address" in cli("run", SAMPLES, "--scheduler", "").err


@pytest.fixture
def with_kernel(tmp_path):
    """Gives a folder in which the capture runs that Python code, and the option that makes it do so."""

    def make(code):
        layer(tmp_path / "suite/a.ttnn")
        layer(tmp_path / "suite/z.ttnn")
        shutil.copy(SAMPLES / "matmul.ttlm", tmp_path / "suite")
        (tmp_path / "kernels.py").write_text(f"import os, signal, time\n{code}\n")
        return tmp_path / "suite", tmp_path / "kernels.py"

    return make


def check_a_crash(with_kernel, **options):
    folder, kernels = with_kernel("os.kill(os.getpid(), signal.SIGKILL)")
    results = ttbin.run_suite(folder, kernel_path=kernels, **options)
    assert verdicts(results, folder) == {"a.ttnn": "pass", "matmul.ttlm": "error", "z.ttnn": "pass"}
    assert results[1]["exception"].startswith(f"{folder}/matmul.ttlm crashed")


def test_a_crash_fails_one_binary(with_kernel):
    check_a_crash(with_kernel)


def test_a_binary_that_hangs_is_stopped(with_kernel):
    folder, kernels = with_kernel("signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)")
    before = set(workers_of(os.getpid()))
    (result,) = ttbin.run_suite(folder / "matmul.ttlm", kernel_path=kernels, timeout=1.5)
    assert (result["result"], "stopped after 1.5 s" in result["exception"]) == ("error", True)
    assert set(workers_of(os.getpid())) <= before
    assert ttbin.run_suite(folder / "a.ttnn", timeout=float("inf"))[0]["result"] == "pass"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_child_or_draft_outlives_a_suite(with_kernel, tmp_path, stop):
    writing = f"with ttbin.files.atomic_write({str(tmp_path / 'out')!r}): time.sleep(600)"
    folder, kernels = with_kernel(f"import ttbin.files\n{writing}")
    with start_ttbin("run", folder / "matmul.ttlm", folder / "a.ttnn", "--kernel-path", kernels) as suite:
        wait_for(lambda: any(tmp_path.glob(".ttbin-*")))
        (child,) = workers_of(suite.pid)
        suite.send_signal(stop)
        assert suite.communicate()[1] == ("" if stop == signal.SIGKILL else "ttbin: interrupted\n")
    assert stop == signal.SIGKILL or not child.is_running()
    wait_for(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)
    assert {path.name for path in tmp_path.iterdir()} == {"suite", "kernels.py"}


@contextmanager
def cluster_on_loopback(scratch):
    """A scheduler here and two worker processes. Gives its address, and the processes."""
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs=settings, dashboard_address=None) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--nthreads", "1"]
        workers = [subprocess.Popen(command, cwd=scratch, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            wait_for(lambda: len(cluster.scheduler.workers) == 2)
            yield cluster.scheduler_address, workers
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_a_cluster_gives_the_same_verdicts_though_it_loses_a_worker(folder, with_kernel, tmp_path, monkeypatch):
    with cluster_on_loopback(tmp_path) as (address, workers):
        monkeypatch.chdir(folder)  # so that the workers cannot find a file by the path that it has here
        results = ttbin.run_suite(".", lambda _: workers[0].kill(), scheduler=address, save_artifacts=True)
        assert verdicts(results, ".") == VERDICTS
        assert results[1]["runs"][0]["file"] == "deeper/good.ttnn"
        assert (folder / "ttrt-artifacts/mesh.ttnn/run/program_0/device_output_0.pt").exists()
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(folder)
        check_a_crash(with_kernel, scheduler=address)
        wait_for(lambda: not workers_of(workers[1].pid))
