"""The command in a process of its own."""

import os
import subprocess
import sys
import time


def start_ttbin(*words, first="", environment=(), **settings):
    """`first` is Python that runs before it."""
    # A shell's background job starts with Ctrl-C ignored.
    script = ["import signal, sys", "for each in 1, 2: signal.signal(each, signal.SIG_DFL)", first]
    script += ["from ttbin.cli.main import start", "sys.exit(start())"]
    settings = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True} | settings
    env = os.environ | {"PYTHONUNBUFFERED": ""} | dict(environment)
    return subprocess.Popen([sys.executable, "-c", "\n".join(script), *map(str, words)], env=env, **settings)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
