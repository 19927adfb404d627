# SPDX-License-Identifier: MIT
"""All that differs between a GPU and the software device. A dry run executes everything else."""

import abc
import functools
import importlib
import os
import statistics
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore

from . import GIB
from .case import Facts
from .job import require
from .nvml import Nvml


class Device(abc.ABC):
    name: str
    driver_library: str
    # How far held_bytes() may rise beside any tensor: the context grows as kernels are loaded.
    context_growth: int

    def __init__(self) -> None:
        self.module = torch.get_device_module(self.name)
        torch.ones(1, device=self.name).item()  # makes the context
        self.module.empty_cache()

    @abc.abstractmethod
    def facts(self) -> Facts: ...

    @abc.abstractmethod
    def driver_version(self) -> str: ...

    @abc.abstractmethod
    def held_bytes(self) -> int:
        """By a count that is not PyTorch's or fam's."""

    @abc.abstractmethod
    def limit(self, size: int) -> None:
        """PyTorch's own allocator is to raise OutOfMemoryError rather than hold more."""

    @abc.abstractmethod
    def scale(self, source: torch.Tensor, factor: float, target: torch.Tensor) -> None:
        """By a kernel that is no operator, on contiguous float32."""

    @abc.abstractmethod
    def collectives_backend(self) -> str: ...

    def join_group(self) -> None:
        """Makes the default process group, of one rank."""
        dist.init_process_group(self.collectives_backend(), store=HashStore(), rank=0, world_size=1)

    def check(self) -> None:
        """Raises if any work so far has gone wrong."""
        self.module.synchronize()

    def seconds(self, work: Callable[[], object], repeats: int = 3) -> float:
        """The median time that it takes on the current stream."""
        times = []
        for _ in range(repeats):
            start, end = (self.module.Event(enable_timing=True) for _ in range(2))
            start.record()
            work()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) / 1000)
        return float(statistics.median(times))


class Cuda(Device):
    name = "cuda"
    driver_library = "libcuda.so.1"
    context_growth = GIB

    def __init__(self) -> None:
        require(
            torch.cuda.is_available(),
            f"PyTorch {torch.__version__} finds no GPU; set PYTHON to a Python with a CUDA build "
            "of PyTorch, or add --dry to use the software device",
        )
        super().__init__()
        # For the baseline that updates on the CPU.
        torch.set_num_threads(len(os.sched_getaffinity(0)))
        self._properties = torch.cuda.get_device_properties(0)

    @functools.cached_property
    def _nvml(self) -> Nvml:
        return Nvml(str(self._properties.uuid))

    def facts(self) -> Facts:
        return {
            "gpu": self._properties.name,
            "gpu_bytes": self._properties.total_memory,
            "cuda": torch.version.cuda,
        }

    def driver_version(self) -> str:
        return self._nvml.driver_version()

    def held_bytes(self) -> int:
        return self._nvml.used_bytes()

    def limit(self, size: int) -> None:
        torch.cuda.set_per_process_memory_fraction(min(size / self._properties.total_memory, 1.0))

    def scale(self, source: torch.Tensor, factor: float, target: torch.Tensor) -> None:
        from .triton_kernel import scale

        scale(source, factor, target)

    def collectives_backend(self) -> str:
        os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        return "nccl"


class Soft(Device):
    name = "soft"
    context_growth = 0

    def __init__(self) -> None:
        self._softgpu = importlib.import_module("softgpu")
        self._softgpu.load()
        self.driver_library = self._softgpu.DRIVER
        super().__init__()

    def facts(self) -> Facts:
        return {"gpu": "the software device"}

    def driver_version(self) -> str:
        return "libsoftcuda"

    def held_bytes(self) -> int:
        return int(self._softgpu.counts().device_bytes)

    def limit(self, size: int) -> None:
        self._softgpu.configure(memory=size)

    def scale(self, source: torch.Tensor, factor: float, target: torch.Tensor) -> None:
        self._softgpu.scale(source, factor, target)

    def collectives_backend(self) -> str:
        """PyTorch's own stand-in, which is right for one rank."""
        importlib.import_module("torch.testing._internal.distributed.fake_pg")
        return f"{self.name}:fake"

    def check(self) -> None:
        super().check()
        findings = self._softgpu.findings()
        require(not findings, "; ".join(findings))
