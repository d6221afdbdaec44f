"""Brings kernels into this process: from memory, from the cache on disk, or from the code generator."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from ttbin.kernels.cache import cache_folder
from ttbin.kernels.compiling import Wanted, helped, machine_code
from ttbin.kernels.specs import Kernel, Product, Spec, Steps
from ttbin.kernels.target import Target

_addresses: dict[tuple[Spec, Target], int] = {}
_libraries: list[llvm.ResourceTracker] = []  # code is unloaded when its tracker goes
_lock = threading.Lock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@cache
def _fingerprint(target: Target) -> str:
    """Changes with anything but the spec that could change a kernel's code."""
    digest = hashlib.sha256(f"{llvmlite.__version__}{target}".encode())
    package = Path(__file__).parent
    for source in (
        *sorted(package.glob("codegen/*.py")),
        *(package / f"{name}.py" for name in ("layout", "specs", "target")),
    ):
        digest.update(source.read_bytes())
    return digest.hexdigest()


@cache
def _linker() -> llvm.LLJIT:
    """JITLink keeps a kernel's code and constants in one block. MCJIT can put them over 2 GiB apart, and abort."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def _link(name: str, code: bytes, imports: dict[str, int]) -> int:
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(name)
    for symbol, address in imports.items():
        library.import_symbol(symbol, address)
    _libraries.append(library.link(_linker(), name))
    return int(_libraries[-1][name])


def _name(spec: Spec, target: Target) -> str:
    return "k" + hashlib.sha256(f"{_fingerprint(target)}{spec}".encode()).hexdigest()[:40]


def callees(spec: Spec) -> list[Steps]:
    steps = spec.method.steps if isinstance(spec, Kernel) and isinstance(spec.method, Product) else None
    return [steps] if steps else []


def load(
    specs: Iterable[Spec], target: Target, progress: Callable[[float], None] | None = None, processes: int = 1
) -> list[int]:
    """The address of each spec's function."""
    keys, folder = [(spec, target) for spec in specs], cache_folder()
    absent = [spec for spec, _ in dict.fromkeys(keys) if (spec, target) not in _addresses]
    in_order = dict.fromkeys([*(callee for spec in absent for callee in callees(spec)), *absent])
    missing = [
        Wanted(_name(spec, target), spec, target, tuple(_name(callee, target) for callee in callees(spec)))
        for spec in in_order
    ]
    with helped(folder, missing, processes):
        for done, wanted in enumerate(missing):
            if progress:
                progress(done / len(missing))
            with _lock:
                if (wanted.spec, target) not in _addresses:
                    imports = {_name(callee, target): _addresses[callee, target] for callee in callees(wanted.spec)}
                    _addresses[wanted.spec, target] = _link(wanted.name, machine_code(folder, wanted), imports)
    return [_addresses[key] for key in keys]
