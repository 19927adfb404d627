# SPDX-License-Identifier: MIT
"""Steers and questions the software GPU. ../soft/soft.hpp explains the settings and counts."""

import ctypes
from ctypes import c_bool, c_double, c_int, c_int64, c_size_t, c_uint64

from ._library import call

SCHEDULES = ("latest", "earliest", "random")


class Settings(ctypes.Structure):
    _fields_ = (
        ("memory", c_uint64),
        ("pinnable", c_uint64),
        ("granularity", c_uint64),
        ("schedule", c_int),
        ("seed", c_uint64),
        ("bandwidth", c_double),
        ("copy_latency", c_int64),
        ("hollow", c_bool),
    )


class Counts(ctypes.Structure):
    _fields_ = (
        ("now", c_int64),
        ("device_bytes", c_uint64),
        ("peak_device_bytes", c_uint64),
        ("pinned_bytes", c_uint64),
        ("host_waits", c_uint64),
        ("stream_waits", c_uint64),
        ("bytes_in", c_uint64),
        ("bytes_out", c_uint64),
        ("kernel_host_bytes", c_uint64),
        ("calls", c_uint64),
        ("handles", c_uint64),
        ("context_references", c_uint64),
        ("dropped_waits", c_uint64),
    )

    def __repr__(self) -> str:
        return f"Counts({', '.join(f'{name}={getattr(self, name)}' for name, _ in self._fields_)})"


def configure(**settings: float | str) -> None:
    """Drains the streams, and clears the findings, the counts and the faults.

    A setting that is not given gets its default. `schedule` is one of SCHEDULES, and `workspace` is
    the size of the memory that matrix products keep for each thread and stream.
    """
    chosen, workspace = Settings(), c_size_t()
    call(
        "default_settings",
        ctypes.byref(chosen),
        c_size_t(ctypes.sizeof(chosen)),
        ctypes.byref(workspace),
    )
    names = [name for name, _ in Settings._fields_]
    for name, value in settings.items():
        if name == "workspace":
            workspace = c_size_t(int(value))
        elif name not in names:
            raise TypeError(f"there is no setting {name!r}; use one of {[*names, 'workspace']}")
        elif name == "schedule" and value not in SCHEDULES:
            raise ValueError(f"there is no schedule {value!r}; use one of {SCHEDULES}")
        else:
            setattr(chosen, name, SCHEDULES.index(value) if name == "schedule" else value)
    call("configure", ctypes.byref(chosen), workspace)


def findings() -> list[str]:
    """What was done wrong since configure(), each in a sentence."""
    found: list[str] = []
    take = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(lambda text: found.append(text.decode()))
    call("findings", take)
    return found


def counts() -> Counts:
    result = Counts()
    call("counts", ctypes.byref(result), c_size_t(ctypes.sizeof(result)))
    return result


def fail_call(name: str, nth: int, error: int, times: int = 1) -> None:
    """The driver's call number `nth` from now gives the CUresult `error`. "" names any function."""
    call("fail_call", name.encode(), c_uint64(nth), c_int(error), c_uint64(times))


def drop_wait(nth: int) -> None:
    """cuStreamWaitEvent number `nth` from now, from 0, succeeds and does nothing."""
    call("drop_wait", c_uint64(nth))


def drop_waits_of(stream: int) -> None:
    """Each cuStreamWaitEvent that is to make this stream wait succeeds and does nothing."""
    call("drop_waits_of", c_size_t(stream))


def streams() -> list[int]:
    """The handles of the streams that were created and still exist, the oldest first."""
    found: list[int] = []
    call("streams", ctypes.CFUNCTYPE(None, c_size_t)(found.append))
    return found


def deny_attribute(attribute: int) -> None:
    """The GPU denies that it has this CUdevice_attribute."""
    call("deny_attribute", c_int(attribute))


def free_workspaces() -> None:
    call("free_workspaces")
