"""Open, inspect and run Tenstorrent binaries without a card."""

from importlib import import_module

from ttbin.errors import Error

TYPE_CHECKING = False  # importing `typing` takes longer than all else before Ctrl-C can be handled
if TYPE_CHECKING:
    from ttbin.analysis.accuracy import accuracy
    from ttbin.analysis.extract import extract
    from ttbin.analysis.hoist import hoist
    from ttbin.analysis.memory.conv import conv2d_l1_usage
    from ttbin.formats.builder import Builder
    from ttbin.formats.loading import load
    from ttbin.formats.tensor_files import load_tensor
    from ttbin.runtime.session import Session, run
    from ttbin.testing.suite import run_suite

__version__ = "0.1.0"
__all__ = [
    "Builder",
    "Error",
    "Session",
    "accuracy",
    "conv2d_l1_usage",
    "extract",
    "hoist",
    "load",
    "load_tensor",
    "run",
    "run_suite",
]

# Imported on first use, so that reading a file does not pay for the emulator.
_HOMES = {
    "accuracy": "ttbin.analysis.accuracy",
    "Builder": "ttbin.formats.builder",
    "conv2d_l1_usage": "ttbin.analysis.memory.conv",
    "extract": "ttbin.analysis.extract",
    "hoist": "ttbin.analysis.hoist",
    "load": "ttbin.formats.loading",
    "load_tensor": "ttbin.formats.tensor_files",
    "run": "ttbin.runtime.session",
    "run_suite": "ttbin.testing.suite",
    "Session": "ttbin.runtime.session",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ttbin' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
