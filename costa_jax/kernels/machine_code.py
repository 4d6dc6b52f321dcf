"""Compiling LLVM's assembly language for this processor, and keeping the result on disk."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import llvmlite
import llvmlite.binding as llvm

from costa_jax.files import cache_folder
from costa_jax.kernels.scalars import UnsupportedError

_REFUSAL = b"unsupported: "  # Finding that out takes as long as compiling, so it is kept too.
_LIBRARIES: list[Any] = []  # Each owns the memory of its code.


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def lanes(self) -> int:
        """How many float32 its widest vectors hold. NEON's and SSE's hold 4."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx2" in features else 4

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.lanes < 16 else 32

    def machine(self) -> llvm.TargetMachine:
        # LLVM's default for a JIT would load a 64-bit address before every constant.
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.name, self.features, opt=2, reloc="pic", codemodel="small", jit=True
        )


def runs_here() -> bool:
    """Whether JAX computes on a CPU, with the C library that our code calls."""
    return jax.default_backend() == "cpu" and os.name == "posix"


@functools.cache
def processor() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def fingerprint(identity: bytes) -> str:
    """A name for the code that this stands for, as this compiler makes it for this processor."""
    context = repr((processor(), llvmlite.__version__)).encode()
    return hashlib.sha256(source_digest(Path(__file__).parent) + context + identity).hexdigest()


@functools.cache
def source_digest(folder: Path) -> bytes:
    """A checkout changes without a new version number, so kept code goes by its writer's text."""
    files = sorted([*folder.rglob("*.py"), *folder.glob("*.ll")])
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()


def load(name: str, write: Callable[[], str], symbol: str) -> int:
    """The address of a function in the module that `write()` gives, whose fingerprint is `name`."""
    code = _kept(name, write)
    if code.startswith(_REFUSAL):
        raise UnsupportedError(code.removeprefix(_REFUSAL).decode())
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    _LIBRARIES.append(builder.export_symbol(symbol).link(_linker(), name))
    return _LIBRARIES[-1][symbol]


@functools.cache
def _linker() -> Any:
    # Unlike LLVM's older linker, this one keeps the code within reach of its constants.
    return llvm.create_lljit_compiler(processor().machine(), use_jit_link=True)


def compile_module(text: str) -> bytes:
    """An object file. The programs come simplified, so few of LLVM's passes repay their time."""
    machine = processor().machine()
    module = llvm.parse_assembly(f'target triple = "{processor().triple}"\n{text}')
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_dead_code_elimination_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    return machine.emit_object(module)


def _kept(name: str, write: Callable[[], str]) -> bytes:
    """A file starts with the digest of the rest, so that a damaged one is never run."""
    path = _folder() / name
    enabled = jax.config.values["jax_enable_compilation_cache"]
    with contextlib.suppress(OSError):
        digest, _, code = path.read_bytes().partition(b"\n")
        if enabled and digest == _digest(code):
            return code
    try:
        code = compile_module(write())
    except UnsupportedError as error:
        code = _REFUSAL + str(error).encode()
    if enabled:
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_digest(code) + b"\n" + code)
    return code


def _digest(code: bytes) -> bytes:
    return hashlib.sha256(code).hexdigest().encode()


def _folder() -> Path:
    """Within JAX's compile cache, if that is a local folder."""
    shared = jax.config.values["jax_compilation_cache_dir"]
    return Path(shared if shared and "://" not in shared else cache_folder(), "kernels")
