# SPDX-License-Identifier: MIT
"""Stand-ins for the kernels of Triton and of extensions. They are not operators."""

import ctypes
from ctypes import c_float, c_size_t, c_void_p

import torch

from ._library import call, load


def current_raw_stream() -> int:
    """The driver's handle of the current stream. That of the default stream is 0."""
    load()
    return int(torch.accelerator.current_stream().stream_id)


class RawStream:
    """A stream that PyTorch does not know, and that waits for no other unless it is told to."""

    def __init__(self) -> None:
        created = c_size_t()
        call("create_stream", ctypes.byref(created))
        self.handle = created.value

    def wait_for_current(self) -> None:
        call("wait_stream", c_size_t(self.handle), c_size_t(current_raw_stream()))

    def make_current_wait(self) -> None:
        call("wait_stream", c_size_t(current_raw_stream()), c_size_t(self.handle))

    def synchronize(self) -> None:
        call("synchronize_stream", c_size_t(self.handle))

    def __enter__(self) -> "RawStream":
        return self

    def __exit__(self, *_: object) -> None:
        call("destroy_stream", c_size_t(self.handle))


def _handle(stream: RawStream | int | None) -> c_size_t:
    if isinstance(stream, RawStream):
        return c_size_t(stream.handle)
    return c_size_t(current_raw_stream() if stream is None else stream)


def raw_axpy(a: float, x: int, y: int, count: int, stream: RawStream | int | None = None) -> None:
    """y = a * x + y, for `count` float32 at the addresses that Tensor.data_ptr() gave."""
    call("raw_axpy", _handle(stream), c_float(a), c_void_p(x), c_void_p(y), c_size_t(count))


def raw_copy(target: int, source: int, size: int, stream: RawStream | int | None = None) -> None:
    """Copies `size` bytes between addresses."""
    call("raw_copy", _handle(stream), c_void_p(target), c_void_p(source), c_size_t(size))


def scale(x: torch.Tensor, a: float, out: torch.Tensor | None = None) -> torch.Tensor:
    """a * x, for contiguous float32, as a C++ extension computes it.

    It takes the const pointer of x, then allocates the result with at::empty unless there is `out`,
    and then takes the mutable pointer of the result.
    """
    made = c_void_p()
    target = c_void_p(None if out is None else out._cdata)
    call("scale", c_void_p(x._cdata), c_float(a), target, ctypes.byref(made))
    if out is not None:
        return out
    try:
        return torch.Tensor(cdata=made.value)
    finally:
        call("release_tensor", made)
