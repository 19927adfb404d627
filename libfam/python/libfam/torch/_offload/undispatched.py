# SPDX-License-Identifier: MIT
"""Makes operators of the work that PyTorch does on the CPU past its dispatcher.

A block has only what an operator allocates, and brings only an operator's operands to HBM. The
code that Inductor generates allocates and calls its kernels directly, and FSDP2 makes room for a
gathered parameter by resizing a storage. Here the same calls run inside an operator, so the
results have the same bits.
"""

import contextlib
import functools
import importlib
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import torch

from . import cpu_shim
from .aliases import storage_of
from .wrapping import Call, Wrappers

if TYPE_CHECKING:
    from torch._inductor.output_code import CompiledFxGraph

_GRAPHS = "torch._inductor.output_code"
# A kernel's name, and the C++ types of its arguments.
_KERNEL = re.compile(r"^(\w+) = async_compile\.cpp_pybinding\(\[([^\]]*)\]", re.MULTILINE)


class _Thread(threading.local):
    stack: contextlib.ExitStack | None = None  # of its block
    work: Callable[[], None]

    def __init__(self) -> None:
        self.seen: set[object] = set()  # what the stack has wrapped


_thread = _Thread()

_library = torch.library.Library("libfam", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("kernel(Tensor[] read, Tensor(a!)[] written) -> ()")  # type: ignore[no-untyped-call]
_library.impl("kernel", lambda *_: _thread.work(), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
_library.impl("kernel", torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]


def _as_operator(
    call: Call,
    arguments: Sequence[object],
    read: Sequence[object] = (),
    written: Sequence[object] = (),
) -> object:
    results = []
    _thread.work = lambda: results.append(call(*arguments))
    try:
        # The program's modes would not have seen the call itself.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            torch.ops.libfam.kernel.default(read, written)
    finally:
        del _thread.work
    return results.pop()


def _allocating(allocate: Call) -> Call:
    def wrapper(*arguments: object) -> object:
        return _as_operator(allocate, arguments) if _thread.stack else allocate(*arguments)

    return wrapper


def _resizing(resize: Call) -> Call:
    @functools.wraps(resize)
    def wrapper(storage: torch.UntypedStorage, size: int) -> object:
        # Others are resized to be filled by a system call, or have bytes that would be operands.
        if _thread.stack and size and storage.device.type == "cpu" and storage.nbytes() == 0:
            return _as_operator(resize, (storage, size))
        return resize(storage, size)

    return wrapper


def _declaring(types: Sequence[str], kernel: Call) -> Call:
    read = [i for i, kind in enumerate(types) if "*" in kind and "const " in kind]
    written = [i for i, kind in enumerate(types) if "*" in kind and "const " not in kind]

    def wrapper(*arguments: object) -> object:
        if not _thread.stack:
            return kernel(*arguments)
        return _as_operator(
            kernel, arguments, [arguments[i] for i in read], [arguments[i] for i in written]
        )

    return wrapper


_sets: dict[str, Wrappers] = {}  # by module, which the blocks of several threads may share


def _wrap_generated(graph: "CompiledFxGraph", stack: contextlib.ExitStack) -> None:
    name = getattr(graph.current_callable, "__module__", "")
    if name in _thread.seen or not hasattr(module := sys.modules.get(name), "empty_strided_cpu"):
        return
    _thread.seen.add(name)
    kernels = [
        (module, kernel, functools.partial(_declaring, types.split(",")))
        for kernel, types in _KERNEL.findall(graph.source_code)
    ]
    wrappers = Wrappers([(module, "empty_strided_cpu", _allocating), *kernels])
    stack.enter_context(_sets.setdefault(name, wrappers).installed())


def _storages_of(inputs: object) -> list[torch.UntypedStorage]:
    values = inputs if isinstance(inputs, list | tuple) else ()
    found = (storage_of(value) for value in values if isinstance(value, torch.Tensor))
    return [storage for storage in found if storage is not None]


def _running(run: Call) -> Call:
    @functools.wraps(run)
    def wrapper(graph: "CompiledFxGraph", *arguments: object) -> object:
        if _thread.stack:
            _wrap_generated(graph, _thread.stack)
            return run(graph, *arguments)
        # Its kernels are no operators here, and would take a lost tensor for zeros.
        with contextlib.ExitStack() as stack:
            for storage in _storages_of(arguments[0]):
                stack.enter_context(cpu_shim.checked(storage))
            return run(graph, *arguments)

    return wrapper


_graphs = Wrappers(
    lambda: [(importlib.import_module(_GRAPHS).CompiledFxGraph, "__call__", _running)]
)


def _wrap_graphs() -> None:
    if _thread.stack and _graphs not in _thread.seen:
        _thread.seen.add(_graphs)
        _thread.stack.enter_context(_graphs.installed())


def _compiling(compile_graph: Call) -> Call:
    """Inductor takes seconds to import, so a block waits for the program to do that."""

    @functools.wraps(compile_graph)
    def wrapper(*arguments: object, **options: object) -> object:
        _wrap_graphs()
        return compile_graph(*arguments, **options)

    return wrapper


_wrappers = Wrappers(
    [
        (torch.UntypedStorage, "resize_", _resizing),
        (torch._TorchCompileInductorWrapper, "__call__", _compiling),
    ]
)


def guarded() -> contextlib.AbstractContextManager[None]:
    """For all threads, if the program has compiled anything so far."""
    return _graphs.installed() if _GRAPHS in sys.modules else contextlib.nullcontext()


@contextlib.contextmanager
def declared() -> Iterator[None]:
    """For the calling thread."""
    with _wrappers.installed(), contextlib.ExitStack() as stack:
        _thread.stack, _thread.seen = stack, set()
        try:
            if _GRAPHS in sys.modules:
                _wrap_graphs()
            yield
        finally:
            _thread.stack = None
