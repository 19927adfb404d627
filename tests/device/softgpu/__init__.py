# SPDX-License-Identifier: MIT
"""The PyTorch device "soft": the software GPU, behaving as a CUDA device does.

Call load() before the process's first backward pass, at which autograd counts the devices. There is
no way back, and PyTorch then uses one compute thread. LIBRARY is the path of the library with
fam_torch_backend(), and DRIVER is the path of libsoftcuda.so. To read either loads the device.
"""

from ._control import (
    Counts,
    configure,
    counts,
    deny_attribute,
    drop_wait,
    drop_waits_of,
    fail_call,
    findings,
    free_workspaces,
    streams,
)
from ._kernels import RawStream, current_raw_stream, raw_axpy, raw_copy, scale
from ._library import driver_path, library_path, load

__all__ = [
    "Counts",
    "RawStream",
    "configure",
    "counts",
    "current_raw_stream",
    "deny_attribute",
    "drop_wait",
    "drop_waits_of",
    "fail_call",
    "findings",
    "free_workspaces",
    "load",
    "raw_axpy",
    "raw_copy",
    "scale",
    "streams",
]


def __getattr__(name: str) -> str:
    paths = {"LIBRARY": library_path, "DRIVER": driver_path}
    if name not in paths:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    load()
    return str(paths[name]())
